"""
Have the triggerer cancel the jobs of a task that is failed or skipped while no worker or trigger is running it.

This listener acts in the API server and the scheduler. Every Airflow process loads it, so its imports are late.
"""

import importlib
import pkgutil
import sys
from typing import Any

from ckpt_provider._runtime import compat
from ckpt_provider._runtime.compat import AirflowPlugin, hookimpl
from ckpt_provider._runtime.xcom_keys import CANCEL_WITH, LIVE_WORK


class CancellingPlugin(AirflowPlugin):
    """A plugin of its own, so that cancelling goes on if the tabs' plugin cannot be loaded."""

    name = "ckpt_cancelling"
    listeners = [sys.modules[__name__]]


@hookimpl
def on_starting(component: Any) -> None:
    """A triggerer would otherwise import our triggers on its event loop, which takes half a second."""
    if "airflow.cli.commands.triggerer_command" in sys.modules:  # the component does not know its kind yet
        for module in pkgutil.iter_modules(sys.modules[__package__].__path__, f"{__package__}."):
            importlib.import_module(module.name)


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any) -> None:
    if previous_state is None:  # a person did it. The jobs of a task that crashed go on
        _queue_cancellations(task_instance, task_id=task_instance.task_id, map_index=task_instance.map_index)


@hookimpl
def on_task_instance_skipped(previous_state: Any, task_instance: Any) -> None:
    on_task_instance_failed(previous_state, task_instance)


@hookimpl
def on_dag_run_failed(dag_run: Any) -> None:
    """A DAG run that times out or is marked failed skips its waiting tasks, and calls no listener for them."""
    _queue_cancellations(dag_run, state="skipped")


async def cancel_unwatched(submitter: dict[str, Any] | None = None, context: Any = None, **ids: Any) -> None:
    """
    Runs in the triggerer. Airflow's database holds its path, so it must keep its name.

    :param submitter: The task whose job it is, if that is not the task that was given up.
    :param context: Airflow may add it, and it is not used.
    """
    from ckpt_provider._runtime.task_instance import Task
    from ckpt_provider.triggers._base import EngineTrigger

    await EngineTrigger._cancel_unwatched(Task(**ids), Task(**ids | submitter) if submitter else None)


def _queue_cancellations(row: Any, **which: Any) -> None:
    """Store the requests in the transaction that changes the state, so that they wait for a triggerer that is down."""
    from sqlalchemy import select
    from sqlalchemy.orm import object_session

    if not (session := object_session(row)):
        return  # in dag.test(), which has no triggerer either
    TaskInstance, XComModel = compat.TaskInstance, compat.XComModel
    run = {"dag_id": row.dag_id, "run_id": row.run_id}
    notes = select(TaskInstance.task_id, TaskInstance.map_index).filter_by(**run).join(XComModel)
    notes = notes.where((XComModel.key == LIVE_WORK) | XComModel.key.startswith(CANCEL_WITH, autoescape=True))
    for holder, index, key in session.execute(notes.add_columns(XComModel.key)).all():
        task_id = holder if key == LIVE_WORK else key.removeprefix(CANCEL_WITH)
        given_up = select(TaskInstance.map_index).filter_by(**run, **which).where(TaskInstance.task_id == task_id)
        if index >= 0:  # a mapped task goes with its own index, or with a task that is not mapped
            given_up = given_up.where(TaskInstance.map_index.in_([index, -1]))
        for map_index in session.scalars(given_up).all():
            ids = run | {"task_id": task_id, "map_index": map_index}
            ids |= {} if key == LIVE_WORK else {"submitter": {"task_id": holder, "map_index": index}}
            compat.run_in_triggerer(session, cancel_unwatched, ids)
