"""What a failed task leaves in its log and in XCom, under Airflow's task runner."""

import shutil
from types import SimpleNamespace

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.models.dagrun import DagRun
from airflow.providers.common.compat.sdk import AirflowFailException, mask_secret
from airflow.utils.session import create_session
from ckpt_ui._runs import failed_tasks
from sqlalchemy import select

from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._runtime import failures, worker
from ckpt_provider._sandbox.airflow import ready_dags
from ckpt_provider.errors import GaveUpError, InputError, JobFailedError, OutageError
from ckpt_provider.triggers._base import EngineTrigger


def failures_of_the_last_run(dag_id):
    with create_session() as session:
        run_id = session.scalar(select(DagRun.run_id).filter_by(dag_id=dag_id).order_by(DagRun.id.desc()))
        return {task.task_id: task.failure for task in failed_tasks(session, dag_id, run_id)}


def pushed_by(error):
    pushed = []
    context = {"ti": SimpleNamespace(xcom_push=lambda key, value: pushed.append(value["message"]))}
    with pytest.raises(type(error)) as raised, failures.reported(context), failures.reported(context):
        raise error
    assert raised.value is error
    return pushed


@pytest.mark.parametrize(
    ("dag_id", "conf", "task_id", "message"),
    [
        ("retried_job", {"ssh_conn_id": "nope", "command": "true"}, "task", "Airflow has no connection 'nope'"),
        ("sensor", {"job_ids": "7", "poll_interval": "soon"}, "task", "soon"),
        ("sensor", {"job_ids": "7", "poll_interval": "soon", "deferrable": True}, "task", "soon"),
        ("checkpoint_gc", {"runs": ["nope"]}, "select", "has no run 'nope'"),
        ("checkpoint_admin", {"run": "nope", "checkpoint": 5}, "admin", "has no run 'nope'"),
        ("tiled_array", {"tiles": "9-x"}, "check_input", "9-x"),
        ("ci_tests", {}, "verdict", "repository"),
    ],
    ids=["operator", "sensor", "deferrable sensor", "select", "pre_execute", "check_input", "verdict"],
)
def test_a_mistake_is_told_in_the_log_and_in_xcom_without_a_traceback(inline, capfd, dag_id, conf, task_id, message):
    outcome = inline.run(dag_id, **conf)
    assert (outcome.states[task_id], outcome.tries[task_id]) == ("failed", 1)
    failure = failures_of_the_last_run(dag_id)[task_id]
    assert message in failure
    shown = "".join(capfd.readouterr())
    assert f"The task failed: {failure}" in shown
    assert "Task failed with exception" not in shown


@pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])
def test_a_failed_job_is_told_without_a_traceback_and_is_retried(inline, site, capfd, deferrable):
    conf = {"command": "echo no such dataset; exit 3", "workdir": str(site.work), "deferrable": deferrable}
    assert inline.run("retried_job", **conf).tries["task"] == 2
    assert "no such dataset" in failures_of_the_last_run("retried_job")["task"]
    shown = "".join(capfd.readouterr())
    assert (shown.count("The task failed: job "), shown.count("Task failed with exception")) == (2, 0)


@pytest.mark.parametrize("dag_id", ["job", "sensor"])
def test_a_triggerer_that_lacks_an_extra_has_the_worker_say_so(inline, site, capfd, monkeypatch, dag_id):
    def connect(conn_id):
        raise InputError("gql is missing")

    watch = EngineTrigger._watch

    async def watch_without_the_extra(trigger):
        trigger._connect = connect
        return await watch(trigger)

    monkeypatch.setattr(EngineTrigger, "_watch", watch_without_the_extra)
    job = {"command": "sleep 600", "workdir": str(site.work)}
    conf = job if dag_id == "job" else {"job_ids": site.sbatch("sleep 600"), "timeout": 600}
    assert inline.run(dag_id, deferrable=True, **conf).state == "failed"
    assert failures_of_the_last_run(dag_id) == {"task": "the triggerer cannot follow the work: gql is missing"}
    assert "Traceback" not in "".join(capfd.readouterr())
    if dag_id == "sensor":
        assert inline.run(dag_id, deferrable=True, soft_fail=True, **conf).states["task"] == "skipped"


def test_a_mistake_in_the_config_is_logged_without_a_traceback_when_the_dag_is_parsed(inline, tmp_path, caplog):
    shutil.copy(ready_dags() / "checkpoint_gc.py", tmp_path)
    (tmp_path / "checkpoints.yaml").write_text("runs: {a: {path: /a, keep_lsat: 2}}")
    assert "keep_lsat" in str(DagBag(tmp_path).import_errors)
    assert "The DAG cannot be loaded: " in caplog.text
    assert "Traceback" not in caplog.text


def test_a_bug_keeps_its_traceback_and_its_retry(inline, capfd, monkeypatch):
    monkeypatch.setattr(JobRequest, "read_from", lambda *_, **__: 1 / 0)
    assert inline.run("retried_job", command="true").tries["task"] == 2
    assert failures_of_the_last_run("retried_job") == {"task": None}
    shown = "".join(capfd.readouterr())
    assert "Task failed with exception" in shown
    assert "in _make_step" in shown


@pytest.mark.parametrize(
    ("error", "seen_as"),
    [
        (InputError, AirflowFailException),
        (GaveUpError, AirflowFailException),
        (JobFailedError, JobFailedError),
        (OutageError, OutageError),
    ],
)
def test_callbacks_and_retries_see_the_same_classes_as_ever(error, seen_as):
    with pytest.raises(seen_as, match=r"^why$") as raised, worker.fail_without_retry():
        raise error("why")
    assert raised.type is seen_as


def test_a_long_message_is_stored_once_and_keeps_both_ends():
    (message,) = pushed_by(JobFailedError(f"job 7 failed: {'x' * 100_000} CUDA out of memory"))
    assert len(message) <= 2000
    assert message.startswith("job 7 failed")
    assert message.endswith("CUDA out of memory")


def test_the_xcom_holds_no_secret_and_nothing_that_a_database_refuses():
    mask_secret("hunter2-hunter2")
    assert pushed_by(InputError("hunter2-hunter2 in a\0b\udcff")) == ["*** in ab?"]


def test_a_refused_xcom_does_not_hide_the_error():
    context = {"ti": SimpleNamespace(xcom_push=lambda key, value: 1 / 0)}
    with pytest.raises(InputError, match="why"), failures.reported(context):
        raise InputError("why")
