"""Users' copies of the released DAG files still work, and today's files keep their tasks and params."""

import pytest
from airflow.dag_processing.dagbag import DagBag

from ckpt_provider._sandbox.airflow import ready_dags
from tests.released.frozen import FROZEN, listed

DAGS = listed("dags.json")
NEW_DEFAULTS = {}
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


def test_a_copy_of_tiled_array_runs(inline, site, request):
    copy = inline.folder / "released_tiled_array.py"
    copy.write_text((FROZEN / "dags/tiled_array.py").read_text().replace('DAG("tiled_array"', 'DAG("released_copy"'))
    request.addfinalizer(copy.unlink)
    site.write("slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\n#SBATCH -J sCOLA_BOX\necho BOX > work/scola_tileBOX.h5\n")
    site.write("slurm_scripts/prepare.sh", "#!/bin/sh\necho prepared >> steps\n")
    site.write("slurm_scripts/merge.sh", "#!/bin/sh\ncat work/*.h5 >> steps\n")
    (site.work / "work").mkdir()
    form = {"ssh_conn_id": "cluster", "directory": str(site.work), "tiles_per_dim": 2, "poll_interval": 0.3}
    outcome = inline.run("released_copy", prepare_script="prepare.sh", merge_script="merge.sh", **form)
    assert outcome.states == dict.fromkeys(DAGS["tiled_array"]["tasks"], "success")
    assert site.read("steps").split() == ["prepared", *"12345678"]
