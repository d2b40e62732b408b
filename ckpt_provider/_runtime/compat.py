"""All that we use of Airflow's private modules, which any release of Airflow may change."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from airflow.sdk import Connection
from airflow.sdk.definitions.callback import AsyncCallback
from airflow.sdk.execution_time import context
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.execution_time.xcom import XCom

__all__ = ["RuntimeTaskInstance", "XCom", "preset_connection", "run_in_triggerer", "task_and_xcom_tables"]


@contextlib.contextmanager
def preset_connection(connection: Connection) -> Iterator[None]:
    """Make hooks find this connection without a lookup, if this release of Airflow can."""
    presets: ContextVar[Any] = getattr(context, "_preset_connections", ContextVar("unused"))
    token = presets.set({connection.conn_id: connection})
    try:
        yield
    finally:
        presets.reset(token)


def task_and_xcom_tables() -> tuple[Any, Any]:
    """The database's models are imported late, because a worker has no database."""
    from airflow.models.taskinstance import TaskInstance
    from airflow.models.xcom import XComModel

    return TaskInstance, XComModel


def run_in_triggerer(session: Any, function: Callable[..., Awaitable[None]], arguments: dict[str, Any]) -> None:
    """Have a triggerer call the function once the database session commits."""
    from airflow.models.callback import TriggererCallback

    callback = TriggererCallback(AsyncCallback(function, arguments))
    callback.queue(session=session)
    session.add(callback)
