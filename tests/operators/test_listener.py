"""Which cancellations are queued when a task or a run is given up."""

import pytest
from airflow.models.callback import TriggererCallback
from airflow.models.dagrun import DagRun
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select
from sqlalchemy.orm import object_session

from ckpt_provider.triggers import _listener


@pytest.fixture
def queued(inline, site):
    """After a run of two tasks, of which the first may have a live job, and has left another to the second."""
    assert inline.run("chain", workdir=str(site.work), command="true").states["second"] == "success"
    with create_session() as session:
        run = session.scalars(select(DagRun).filter_by(dag_id="chain").order_by(DagRun.id.desc())).first()
        for key in (_listener.LIVE_WORK, f"{_listener.CANCEL_WITH}second"):
            XComModel.set(key, {}, dag_id="chain", run_id=run.run_id, task_id="first", session=session)
        tasks = {each.task_id: each for each in run.get_task_instances(session=session)}

        def after(hook):
            known = set(session.scalars(select(TriggererCallback)))
            hook(run, tasks)
            session.flush()
            news = [each.data["kwargs"] for each in set(session.scalars(select(TriggererCallback))) - known]
            return [(each["task_id"], each.get("submitter", {}).get("task_id")) for each in news]

        yield after
        session.rollback()


def test_each_job_goes_with_the_task_that_is_responsible_for_it(queued):
    def mark_failed(task_id, previous_state=None):
        return queued(lambda _, tasks: _listener.on_task_instance_failed(previous_state, tasks[task_id]))

    def skip_and_fail(run, tasks):
        tasks["second"].state = "skipped"
        object_session(run).flush()
        _listener.on_dag_run_failed(run)

    assert mark_failed("first") == [("first", None)]
    assert mark_failed("second") == [("second", "first")]
    assert mark_failed("second", "running") == [], "it crashed, and no person gave it up"
    assert queued(lambda run, _: _listener.on_dag_run_failed(run)) == []
    assert queued(skip_and_fail) == [("second", "first")]
