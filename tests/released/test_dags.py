"""Users' copies of the released DAG files still work, and today's files keep their tasks and params."""

import pytest
from airflow.dag_processing.dagbag import DagBag

from ckpt_provider._sandbox.airflow import ready_dags
from tests.released.frozen import FROZEN, digest, listed
from tests.support import overview, trees

DAGS = listed("dags.json")
NEW_DEFAULTS = {"tiled_array": {"max_running": None}}
"""Those that have changed, without changing what a released form does."""


@pytest.fixture(scope="module", params=[FROZEN / "dags", ready_dags()], ids=["a released copy", "today's"])
def bag(request, inline):
    bag = DagBag(request.param)
    assert bag.import_errors == {}
    return bag


@pytest.mark.parametrize(("dag_id", "released"), DAGS.items())
def test_the_tasks_and_params_are_still_there(bag, dag_id, released):
    dag = bag.dags[dag_id]
    for task_id, downstream in released["tasks"].items():
        assert dag.get_task(task_id).get_flat_relative_ids(upstream=False) >= set(downstream)
    defaults = {name: dag.params.get_param(name).value for name in released["params"]}
    assert defaults == released["params"] | NEW_DEFAULTS.get(dag_id, {})


@pytest.fixture
def run_copy(inline, site):
    copy = inline.folder / "released_tiled_array.py"
    copy.write_text((FROZEN / "dags/tiled_array.py").read_text().replace('DAG("tiled_array"', 'DAG("released_copy"'))
    (site.work / "work").mkdir()
    form = {"ssh_conn_id": "cluster", "directory": str(site.work), "poll_interval": 0.3}
    yield lambda **conf: inline.run("released_copy", **form | conf)
    copy.unlink()


def test_a_copy_of_tiled_array_runs(run_copy, site):
    site.write("slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\n#SBATCH -J sCOLA_BOX\necho BOX > work/scola_tileBOX.h5\n")
    site.write("slurm_scripts/prepare.sh", "#!/bin/sh\necho prepared >> steps\n")
    site.write("slurm_scripts/merge.sh", "#!/bin/sh\ncat work/*.h5 >> steps\n")
    outcome = run_copy(prepare_script="prepare.sh", merge_script="merge.sh", tiles_per_dim=2)
    assert outcome.states == dict.fromkeys(DAGS["tiled_array"]["tasks"], "success")
    assert site.read("steps").split() == ["prepared", *"12345678"]


def test_a_copy_of_checkpoint_gc_gives_its_folders_rows_in_the_overview(inline, site, monkeypatch):
    trees.save(site.work / "run", "hf", 1, 2)
    config = f"runs: {{big: {{path: {site.work}/run, ssh_conn_id: cluster}}}}"
    monkeypatch.setenv("AIRFLOW__CKPT__CHECKPOINTS_CONFIG", site.write("checkpoints.yaml", config))
    copy = inline.folder / "released_gc.py"
    copy.write_text((FROZEN / "dags/checkpoint_gc.py").read_text().replace('DAG("checkpoint_gc"', 'DAG("released_gc"'))
    try:
        assert inline.run("released_gc").dag_state == "success"
    finally:
        copy.unlink()
    shown = overview.folders_under(site.work)
    assert {name: (row.latest.step, row.link.tab) for name, row in shown.items()} == {"big": (2, "checkpoints")}


def test_a_copy_takes_all_tiles_and_refuses_what_it_would_ignore(run_copy, site, capfd):
    site.write("slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\n#SBATCH --array=0-1\necho > work/scola_tile$TILE.h5\n")
    for conf, advice in (
        ({}, "write 0-1 in all_tiles"),
        ({"all_tiles": "0-1", "validate": "false"}, "ignore validate"),
    ):
        assert run_copy(**conf).states["check_input"] == "failed"
        assert advice in capfd.readouterr().out
    assert run_copy(all_tiles="0-1").xcoms["tiles", "report"]["total"] == 2


def test_the_prepare_job_that_the_release_ran_is_not_run_again_after_a_move(released, inline, site):
    """The release's job had the key ``prepare``. The DAG's has the outputs' name too, and nothing of their folder."""
    (site.work / "old").mkdir()
    (site.work / ".ckpt").rename(site.work / "old/.ckpt")
    jobs = site.work / "old/.ckpt/jobs"
    (jobs / digest("prepare")).rename(jobs / digest("prepare tile{tile}.h5"))
    site.write("slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\necho > old/tileBOX.h5\n")
    site.write("slurm_scripts/prepare.sh", "#!/bin/sh\nexit 1\n")
    form = {"ssh_conn_id": "cluster", "directory": str(site.work), "poll_interval": 0.3, "tiles_per_dim": 1}
    states = inline.run("tiled_array", output_dir="old", tilefile="tile", prepare_script="prepare.sh", **form).states
    assert (states["prepare"], states["publish"]) == ("skipped", "success")
