"""The operators and the sensor under Airflow's task runner."""

import contextlib
import inspect
import json
import sys

import pytest

from ckpt_provider._arguments import constructor_defaults
from ckpt_provider._sandbox.daemons import run
from ckpt_provider.operators import checkpoints
from ckpt_provider.operators.mcli import McliRunOperator
from ckpt_provider.operators.slurm import SlurmSubmitOperator
from ckpt_provider.operators.tiles import SlurmTileOperator
from ckpt_provider.sensors.checkpoints import NewCheckpointSensor
from ckpt_provider.sensors.s3 import S3SyncedSensor
from ckpt_provider.sensors.slurm import SqueueSensor

SENSORS = [SqueueSensor, S3SyncedSensor, NewCheckpointSensor]
CHECKPOINT_OPERATORS = [getattr(checkpoints, name) for name in checkpoints.__all__]
both_ways = pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])


@pytest.fixture
def dag(inline, site):
    return lambda dag_id, **conf: inline.run(dag_id, workdir=str(site.work), **conf)


def test_airflow_lists_the_provider(inline):
    listed = json.loads(run([sys.executable, "-m", "airflow", "providers", "list", "-o", "json"]).splitlines()[-1])
    assert "airflow-provider-ckpt" in [provider["package_name"] for provider in listed]
    assert not inline.bag.import_errors


def test_no_log_begins_with_the_warnings_of_asyncssh():
    """This module gets to asyncssh by way of Airflow's SSH provider, before any other of ours is loaded."""
    script = "import sys; sys.stderr = sys.stdout; import ckpt_provider._runtime.ssh_connection; print('loaded')"
    shown = run([sys.executable, "-c", script])
    assert "loaded" in shown
    assert "DSA" not in shown


def test_a_triggerer_and_no_other_service_imports_the_triggers_as_it_starts():
    start = "Job(); print('ckpt_provider.triggers.tiles' in sys.modules)"
    script = f"import sys; from airflow.jobs.job import Job; {start}; import airflow.cli.commands.triggerer_command"
    lines = run([sys.executable, "-c", f"{script}; {start}"]).splitlines()
    assert [line for line in lines if line in ("False", "True")] == ["False", "True"]


each_operator = pytest.mark.parametrize(
    "operator", [McliRunOperator, SlurmSubmitOperator, SlurmTileOperator, *SENSORS, *CHECKPOINT_OPERATORS]
)


@each_operator
def test_every_template_field_is_an_argument(operator):
    arguments = {name for kind in operator.__mro__ for name in inspect.signature(kind.__init__).parameters}
    assert set(operator.template_fields) - arguments == set()


@each_operator
def test_every_argument_is_documented(operator):
    docstrings = "".join(kind.__doc__ or "" for kind in operator.__mro__)
    assert {name for name in constructor_defaults(operator) if f":param {name}:" not in docstrings} == set()


@both_ways
def test_a_job_returns_its_id_and_its_usage(dag, site, deferrable, capfd):
    outcome = dag("job", command="sleep 1; echo from the node", deferrable=deferrable)
    assert outcome.state == "success"
    assert site.state(outcome.value) == outcome.xcoms["task", "job"]["state"] == "COMPLETED"
    assert outcome.xcoms["task", "job"]["elapsed_seconds"] >= 1
    assert capfd.readouterr().out.count(f"[{outcome.value}] from the node") == 1


@both_ways
def test_each_task_of_an_array_returns_its_result(dag, deferrable):
    command = """sleep 1; echo '::ckpt-result::{"task":' $SLURM_ARRAY_TASK_ID }"""
    outcome = dag("job", command=command, array="0-9", deferrable=deferrable)
    assert outcome.xcoms["task", "results"] == {str(task): {"task": task} for task in range(10)}
    assert outcome.xcoms["task", "result"] in outcome.xcoms["task", "results"].values()


def test_a_job_on_another_cluster_returns_that_too(dag, other_slurm):
    assert dag("job", command="true", options={"clusters": "other"}).value.endswith(";other")


def test_an_empty_connection_id_means_this_machine(dag, site):
    assert dag("job", command="true", ssh_conn_id="").state == "success"
    assert not site.calls()


def test_jobs_chain_through_xcom(dag, site):
    assert dag("chain").states == {"first": "success", "second": "success"}
    assert site.read("order") == "first\nsecond\n"


@both_ways
def test_a_failed_job_is_retried(dag, deferrable):
    outcome = dag("retried_job", command="mkdir failed && exit 1; true", deferrable=deferrable)
    assert (outcome.state, outcome.tries["task"]) == ("success", 2)


@both_ways
def test_execution_timeout_cancels_the_job(dag, site, deferrable, capfd, monkeypatch):
    if deferrable:  # the deadline is ours then. Airflow's alarm starts anew on each worker, and would cut a slow one
        monkeypatch.setattr("airflow.sdk.execution_time.timeout.timeout", contextlib.nullcontext)
    for seconds in (3, 12, 48):  # on a busy machine, a short time can pass before there is a job
        earlier = len(site.calls("scancel"))
        assert dag("job", command="sleep 600", execution_timeout=seconds, deferrable=deferrable).state == "failed"
        if "Submitted" in capfd.readouterr().out:
            break
    assert len(site.calls("scancel")) == earlier + 1
    site.await_empty_queue()


@pytest.mark.parametrize(
    ("dag_id", "conf"),
    [
        ("retried_job", {"script_path": "missing.sh"}),
        ("retried_job", {"command": "true", "options": {"partition": "gpu"}}),
        ("retried_job", {"command": "true", "ssh_conn_id": "nowhere"}),
        ("retried_job", {"command": "true", "poll_interval": "often"}),
        ("retried_job", {"command": "true", "cancel_with": "nobody"}),
        ("retried_tiles", {"tiles": "9-1"}),
        ("sensor", {"job_ids": "abc"}),
    ],
)
def test_bad_input_is_not_retried(dag, dag_id, conf):
    outcome = dag(dag_id, **conf)
    assert (outcome.state, outcome.tries["task"]) == ("failed", 1)


@both_ways
def test_a_retry_backfills_the_failed_tiles(dag, site, deferrable):
    site.tile_script("(( BOX == 2 )) && once fail && exit 1")
    outcome = dag("retried_tiles", max_attempts=1, deferrable=deferrable)
    assert (outcome.state, outcome.tries["task"], outcome.value["complete"]) == ("success", 2, True)
    assert outcome.xcoms["task", "progress"]["done"] == 4
    assert site.starts() == {1: 1, 2: 2, 3: 1, 4: 1}


def test_a_spent_budget_is_not_retried_and_leaves_a_report(dag, site):
    site.tile_script("exit 1")
    outcome = dag("retried_tiles", max_resubmits=1)
    assert (outcome.state, outcome.tries["task"]) == ("failed", 1)
    assert outcome.xcoms["task", "report"]["unfinished_tiles"] == "1-4"


@both_ways
@pytest.mark.parametrize(
    ("command", "conf", "state"),
    [
        ("sleep 1", {}, "success"),
        ("sleep 1; exit 1", {}, "failed"),
        ("exit 1", {"soft_fail": True}, "skipped"),
        ("sleep 600", {"timeout": 1}, "failed"),
    ],
)
def test_the_sensor(dag, site, deferrable, command, conf, state):
    outcome = dag("sensor", job_ids=site.sbatch(command), deferrable=deferrable, **conf)
    assert (outcome.state, outcome.tries["task"]) == (state, 1)
    assert not site.calls("scancel")


@both_ways
def test_a_platform_run_returns_its_name_after_a_retry(inline, platform, tmp_path, deferrable):
    outcome = inline.run("mcli_run", command=f"mkdir {tmp_path}/failed && exit 1; sleep 1", deferrable=deferrable)
    assert [run.status for run in platform.runs] == ["FAILED", "COMPLETED"]
    assert (outcome.state, outcome.value) == ("success", platform.runs[1].name)


def test_without_the_extra_the_dags_import_and_the_operator_says_what_to_install(inline, monkeypatch, capfd):
    for name in [name for name in sys.modules if name.startswith(("mcli.", "gql.", "ckpt_provider._engine.mcli.sdk"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mcli", None)
    monkeypatch.setitem(sys.modules, "gql", None)
    outcome = inline.run("mcli_run", command="true")
    assert (outcome.state, outcome.tries["task"]) == ("failed", 1)
    assert "pip install 'airflow-provider-ckpt[mcli]'" in capfd.readouterr().out
    blocked = "import sys, runpy; sys.modules.update(mcli=None, gql=None); runpy.run_path(sys.argv[1])"
    run([sys.executable, "-c", blocked, inline.folder / "ci_tests.py"])
