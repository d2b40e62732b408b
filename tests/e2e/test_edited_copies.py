"""What a user adds to their copy of a shipped DAG takes effect."""

import sys
from pathlib import Path

import pytest
import yaml
from airflow.dag_processing.dagbag import DagBag
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import select

from ckpt_provider._sandbox.airflow import ready_dags
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.forms import tiled_array, train_resume
from ckpt_provider.operators.tiles import SlurmTileOperator
from tests.released.frozen import FROZEN
from tests.support import trees


@pytest.fixture
def run_copy(inline):
    """Run a copy of a DAG, with more arguments for some of its tasks."""
    copy = inline.folder / "edited_copy.py"

    def run(dag_id, added, folder=None, **conf):
        text = ((folder or ready_dags()) / f"{dag_id}.py").read_text().replace(f'"{dag_id}",', '"edited_copy",')
        for task_id, arguments in added.items():
            assert f'task_id="{task_id}",' in text
            text = text.replace(f'task_id="{task_id}",', f'task_id="{task_id}", {arguments},')
        copy.write_text(text)
        return inline.run("edited_copy", **conf)

    yield run
    copy.unlink()


@pytest.fixture
def configure(site, monkeypatch):
    def write(**settings):
        trees.save(site.work / "a", "hf", 1, 2, 3, 4)
        text = yaml.safe_dump({"runs": {"a": {"ssh_conn_id": "cluster", "path": str(site.work / "a"), **settings}}})
        monkeypatch.setenv("AIRFLOW__CKPT__CHECKPOINTS_CONFIG", site.write("checkpoints.yaml", text))

    return write


def steps(site):
    return sorted(int(path.name.removeprefix("checkpoint-")) for path in site.work.glob("a/checkpoint-*"))


def test_an_argument_wins_over_the_config_but_not_over_plan_only(run_copy, configure, site):
    configure(keep_last=1, keep_steps=[1], delete=False)
    added = {"collect": "keep_last=2, delete=True"}
    assert run_copy("checkpoint_gc", added, plan_only=True).mapped("run.collect") == ["success"]
    assert steps(site) == [1, 2, 3, 4]
    outcome = run_copy("checkpoint_gc", added)
    assert steps(site) == [1, 3, 4]
    assert outcome.xcoms["run.collect", "target"] == {"run": "a", "match": ""}


def test_the_manuals_example_limits_deletions(run_copy, configure, site):
    configure(delete=True)
    trees.save(site.work / "a", "hf", *range(5, 10))
    run_copy("checkpoint_gc", {"collect": "max_deletions=5"})
    assert len(steps(site)) == 4


def test_an_eval_in_the_dag_file_runs_although_the_config_has_none(run_copy, configure, site):
    configure()
    evals = {"qa": {"command": f"echo $CKPT_STEP >> {site.work}/events", "every": 4}}
    outcome = run_copy("checkpoint_lifecycle", {"evaluate": f"evals={evals}"})
    assert (outcome.mapped("run.upload"), outcome.mapped("run.evaluate")) == (["skipped"], ["success"])
    wait_until(lambda: site.read("events") == "4\n", "the eval")


def test_the_task_that_selects_may_be_renamed(configure, site, tmp_path, run_copy):
    configure(delete=True)
    text = (ready_dags() / "checkpoint_gc.py").read_text().replace('task_id="select"', 'task_id="find_folders"')
    (tmp_path / "checkpoint_gc.py").write_text(text)
    assert run_copy("checkpoint_gc", {}, tmp_path).states["find_folders"] == "success"
    assert steps(site) == [3, 4]
    with create_session() as session:
        tasks = session.scalars(select(TaskInstance).filter_by(dag_id="edited_copy", task_id="run.collect"))
        assert {each.rendered_map_index for each in tasks} == {"a"}, "the UI names a mapped task for its training run"


def test_copies_of_the_released_checkpoint_dags_still_do_their_work(run_copy, configure, site):
    configure(delete=True, evals={"qa": {"command": f"echo $CKPT_STEP >> {site.work}/events", "every": 100}})
    released = FROZEN / "dags"
    run_copy("checkpoint_lifecycle", {}, released, checkpoint=4)
    wait_until(lambda: site.read("events") == "4\n", "the eval")
    assert run_copy("checkpoint_admin", {}, released, checkpoint=1).xcoms["admin", "return_value"]["pinned"]
    run_copy("checkpoint_gc", {}, released, plan_only=True)
    assert steps(site) == [1, 2, 3, 4]
    run_copy("checkpoint_gc", {}, released)
    assert steps(site) == [1, 3, 4]


def test_arguments_of_the_tiles_win_over_the_form_and_are_checked_first(run_copy, site):
    site.write("slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\necho $GREETING > out/scola_tileBOX.h5\n")
    form = {"ssh_conn_id": "cluster", "directory": str(site.work), "output_dir": "out", "poll_interval": 0.3}
    assert run_copy("tiled_array", {"tiles": "tiles='8-1'"}, **form).states["check_input"] == "failed"
    run_copy("tiled_array", {"tiles": "tiles='2-3', env={'GREETING': 'hello'}"}, tiles="1", **form)
    assert {path.name: path.read_text() for path in site.work.glob("out/*.h5")} == {
        "scola_tile2.h5": "hello\n",
        "scola_tile3.h5": "hello\n",
    }


@pytest.mark.parametrize("folder", [None, FROZEN / "dags"], ids=["today's", "a released copy"])
def test_the_options_of_a_test_run_are_merged_with_the_forms(run_copy, site, repository, folder):
    site.connect(setup=site.setup.replace("PATH=", f"PATH={Path(sys.executable).parent}:"))
    form = {"backend": "slurm", "ssh_conn_id": "cluster", "workdir": str(site.work), "poll_interval": 0.3}
    added = {} if folder else {"slurm": "options={'comment': 'mine'}"}
    outcome = run_copy("ci_tests", added, folder, repository=str(repository.path), memory="99M", **form)
    assert outcome.states["verdict"] == "success"
    (call,) = site.calls("sbatch")
    assert ("--mem=99M" in call, "--comment=mine" in call) == (True, not folder)


def test_a_new_field_of_the_campaign_form_reaches_the_operator(monkeypatch):
    assert "supersede_key" in set(SlurmTileOperator.template_fields) - set(tiled_array.FORM)
    monkeypatch.setitem(tiled_array.FORM, "supersede_key", tiled_array.FORM["tiles"])
    tiles = DagBag(ready_dags() / "tiled_array.py").dags["tiled_array"].get_task("tiles")
    assert tiles.supersede_key.serialize()["name"] == "supersede_key"


def test_train_resume_uses_every_field_of_its_form():
    text = (ready_dags() / "train_resume.py").read_text()
    assert [name for name in train_resume.FORM if f"params.{name} " not in text] == []
