"""
Every difference between the versions of Airflow, and all that we use of its private modules.

Names that have only moved are not here: ``airflow.providers.common.compat.sdk`` finds those. Every Airflow process
loads this module, so it imports the database's models and the API server only when they are asked for.
"""

import asyncio
import importlib
import logging
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import airflow
from airflow.listeners import hookimpl as hookimpl
from airflow.plugins_manager import AirflowPlugin as AirflowPlugin
from airflow.providers.common.compat import sdk
from airflow.triggers import base as _triggers
from airflow.triggers.base import TriggerEvent as TriggerEvent
from asgiref.sync import sync_to_async

if TYPE_CHECKING:
    from airflow.api_fastapi.app import get_auth_manager as get_auth_manager
    from airflow.api_fastapi.auth.managers.models.base_user import BaseUser as BaseUser
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity as DagAccessEntity
    from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails as DagDetails
    from airflow.api_fastapi.common.dagbag import DagBagDep as DagBagDep
    from airflow.api_fastapi.common.dagbag import get_dag_for_run_or_latest_version as get_dag_for_run_or_latest_version
    from airflow.api_fastapi.common.dagbag import get_latest_version_of_dag as get_latest_version_of_dag
    from airflow.api_fastapi.common.db.common import SessionDep as SessionDep
    from airflow.api_fastapi.core_api.security import GetUserDep as GetUserDep
    from airflow.api_fastapi.core_api.security import requires_access_dag as requires_access_dag
    from airflow.models.dag import DagModel as DagModel
    from airflow.models.dagrun import DagRun as DagRun
    from airflow.models.taskinstance import TaskInstance as TaskInstance
    from airflow.models.xcom import XComModel as XComModel
    from airflow.utils.state import State as State

_P = ParamSpec("_P")
_T = TypeVar("_T")

_VERSION = tuple(int(part) for part in airflow.__version__.split(".")[:2])
_AIRFLOW_2 = _VERSION < (3, 0)

_LATE_IMPORTS = {
    "api_fastapi.app": ["get_auth_manager"],
    "api_fastapi.auth.managers.models.base_user": ["BaseUser"],
    "api_fastapi.auth.managers.models.resource_details": ["DagAccessEntity", "DagDetails"],
    "api_fastapi.common.dagbag": ["DagBagDep", "get_dag_for_run_or_latest_version", "get_latest_version_of_dag"],
    "api_fastapi.common.db.common": ["SessionDep"],
    "api_fastapi.core_api.security": ["GetUserDep", "requires_access_dag"],
    "models.dag": ["DagModel"],
    "models.dagrun": ["DagRun"],
    "models.taskinstance": ["TaskInstance"],
    "models.xcom": ["XComModel"],
    "utils.state": ["State"],
}


def _import_late(name: str) -> Any:
    for module, names in _LATE_IMPORTS.items():
        if name in names:
            found = importlib.import_module(f"airflow.{module}")
            return getattr(found, "BaseXCom" if _AIRFLOW_2 and name == "XComModel" else name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:  # or mypy would accept any name
    __getattr__ = _import_late


def _session() -> Any:
    """A transaction in Airflow's database. Only in Airflow 2 may workers and triggers open one."""
    return resolve_name("airflow.utils.session:create_session")()


# Settings


def base_url() -> str:
    return str(sdk.conf.get("webserver" if _AIRFLOW_2 else "api", "base_url", fallback=""))


def heartbeat_seconds() -> int:
    """How long a worker can take to notice that its task has ended, or was given up."""
    if _AIRFLOW_2:  # it acts at the second heartbeat
        return 2 * int(sdk.conf.getfloat("scheduler", "job_heartbeat_sec"))
    return int(sdk.conf.getint("workers", "min_heartbeat_interval"))


# Forms


def nothing_chosen() -> list[str] | None:
    """The default of a field in which several values can be chosen. Airflow 2 cannot show the form if it is None."""
    return [] if _AIRFLOW_2 else None


# Tasks


async def call(function: Callable[_P, _T], *arguments: _P.args, **keywords: _P.kwargs) -> _T:
    """From an event loop, call a blocking function that talks to Airflow."""
    if _VERSION >= (3, 3):
        return await asyncio.to_thread(function, *arguments, **keywords)
    # The line to Airflow takes one request at a time, and only asgiref's thread finds its way back to the triggerer's
    # loop. A request that is cancelled halfway would leave its answer for the next one to read.
    return await asyncio.shield(sync_to_async(function)(*arguments, **keywords))


def current_context() -> Any:
    """The context of the task that is running. None outside a task."""
    try:
        return sdk.get_current_context()
    except (RuntimeError, sdk.AirflowException):  # the second is Airflow 2's
        return None


def task_states(dag_id: str, run_id: str, task_id: str) -> dict[int, str | None]:
    """The state of each instance of a task, by map index."""
    if _AIRFLOW_2:
        table = _import_late("TaskInstance")
        with _session() as session:
            rows = session.query(table.map_index, table.state).filter_by(dag_id=dag_id, run_id=run_id, task_id=task_id)
            return dict(rows.all())
    runtime = resolve_name("airflow.sdk.execution_time.task_runner:RuntimeTaskInstance")
    states = runtime.get_task_states(dag_id, task_ids=[task_id], run_ids=[run_id]).get(run_id, {})
    return {-1 if name == task_id else int(name.rpartition("_")[2]): state for name, state in states.items()}


def clear_number(context: Any) -> int:
    """A number that rises when the task is cleared, and stays the same for an automatic retry."""
    number = int(context["dag_run"].clear_number or 0)
    # Before 3.2, only a DAG run that has ended counts a clear. But clearing a task that has ended gives it more tries.
    return number if _VERSION >= (3, 2) else number + int(context["ti"].max_tries)


def run_after(dag_run: Any) -> datetime:
    """When a DAG run was due, or was asked for."""
    if _AIRFLOW_2:  # a scheduled run's logical date is the start of its interval
        return max(filter(None, (dag_run.logical_date, dag_run.data_interval_end)))  # type: ignore[no-any-return]
    return dag_run.run_after  # type: ignore[no-any-return]


def timed_out_while_deferred() -> Any:
    """
    In an operator's ``on_kill``: the task instance, if Airflow is failing it in place of resuming it.

    Airflow 2 does so once ``execution_timeout`` has passed. Later versions leave that time-out to us.
    """
    if not (_AIRFLOW_2 and (context := current_context())):
        return None
    ti = context["ti"]
    limit = ti.task.execution_timeout
    return ti if ti.next_method and limit and datetime.now(UTC) >= ti.start_date + limit else None


# Logs

_LOG_LINE = "_ckpt_log_line"


def log_without_traceback(error: BaseException, line: str) -> None:
    """When Airflow logs this error as it fails the task, have it write the line in place of the traceback."""
    vars(error)[_LOG_LINE] = line
    for handler in (*logging.getLogger().handlers, *logging.getLogger("airflow.task").handlers):
        handler.addFilter(_shorten_record)
    # Airflow 3 logs with structlog too. Loggers that exist already share this list, so it is changed in place.
    if not _AIRFLOW_2 and _shorten_event not in (processors := resolve_name("structlog:get_config")()["processors"]):
        processors.insert(0, _shorten_event)


def _shorten_event(logger: Any, method: str, event: dict[str, Any]) -> dict[str, Any]:
    if event.get("exc_info") is True and (line := getattr(sys.exception(), _LOG_LINE, None)):
        del event["exc_info"]
        event["event"] = line
    return event


def _shorten_record(record: logging.LogRecord) -> bool:
    if record.exc_info and (line := getattr(record.exc_info[1], _LOG_LINE, None)):
        # Airflow 2's task runner logs the error a second time, and quotes it itself.
        if not str(record.msg).startswith("Failed to execute job"):
            record.msg, record.args = sdk.redact(line), ()
        record.exc_info = record.exc_text = None
    return True


# XComs. ``ids`` are a task instance's dag_id, run_id, task_id and map_index.


def get_xcom(key: str, **ids: Any) -> Any:
    return sdk.XCom.get_one(key=key, **ids)


def set_xcom(key: str, value: Any, **ids: Any) -> None:
    """Also has a custom XCom backend remove the value that is replaced, which Airflow leaves behind."""
    old = _xcom_row(key, **ids) if _has_xcom_backend() else None
    sdk.XCom.set(key, value, **ids)
    if old and (new := _xcom_row(key, **ids)) and new.value != old.value:  # some backends write to the same place
        _purge(old)


def delete_xcom(key: str, **ids: Any) -> None:
    if not _AIRFLOW_2:
        sdk.XCom.delete(key, **ids)
    elif row := _xcom_row(key, **ids):
        _purge(row)
        with _session() as session:
            session.query(type(row)).filter_by(key=key, **ids).delete()


def from_xcom_backend(reference: str) -> Any:
    """The value that a custom XCom backend keeps, for the text that it left in the database."""
    return sdk.XCom.deserialize_value(SimpleNamespace(value=reference)) if _has_xcom_backend() else reference


def _has_xcom_backend() -> bool:
    return bool(sdk.XCom.__name__ != "BaseXCom")


def _xcom_row(key: str, **ids: Any) -> Any:
    """What the database holds, if anything."""
    if _AIRFLOW_2:
        with _session() as session:
            return session.query(_import_late("XComModel")).filter_by(key=key, **ids).first()
    row = sdk.XCom._get_xcom_db_ref(key=key, **ids)
    return None if row.value is None else row


def _purge(row: Any) -> None:
    if _AIRFLOW_2:
        with _session() as session:
            sdk.XCom.purge(row, session)
    else:
        sdk.XCom.purge(row)


# Assets


class _HashableDict(dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def add_asset_event(context: Any, alias: Any, asset: Any, extra: dict[str, Any]) -> None:
    """Have Airflow store the event if the task succeeds. ``alias`` is one of the task's outlets."""
    if _AIRFLOW_2:  # it puts the values in a set
        extra = {key: _HashableDict(value) if isinstance(value, dict) else value for key, value in extra.items()}
    context["outlet_events"][alias].add(asset, extra=extra)


def asset_event_extras(context: Any, asset: Any, since: float) -> list[dict[str, Any]]:
    """The ``extra`` of each recent event of an asset, which is one of the task's inlets."""
    after = datetime.fromtimestamp(since, UTC)
    if _AIRFLOW_2:
        table = resolve_name("airflow.models.dataset:DatasetEvent")
        with _session() as session:
            rows = session.query(table.extra).filter(table.dataset.has(uri=asset.uri), table.timestamp >= after)
            return [row.extra for row in rows]
    events = context["inlet_events"][asset]
    return [each.extra for each in (events.after(after.isoformat()) if _VERSION >= (3, 2) else events)]


# State that outlives a try


class _VariableStore:
    """Stands in for the state stores of Airflow 3.3."""

    def __init__(self, *owner: object) -> None:
        from ckpt_provider._engine.operation import digest

        self._name, self._about = f"ckpt_state_{digest(*owner)}", f"The state of {' '.join(map(str, owner))}"

    def get(self, key: str) -> Any:
        return self._all().get(key)

    def set(self, key: str, value: Any) -> None:
        sdk.Variable.set(self._name, self._all() | {key: value}, self._about, serialize_json=True)

    def delete(self, context: Any) -> None:
        if self._all():
            sdk.Variable.delete(self._name)

    def _all(self) -> dict[str, Any]:
        return dict(sdk.Variable.get(self._name, {}, deserialize_json=True))


def task_store(context: Any) -> Any:
    """A store with ``get`` and ``set``, whose values survive a retry, a clear and a reschedule."""
    if "task_state_store" not in context:
        ti, task = context["ti"], context["task"]
        store = _VariableStore(
            ti.dag_id, ti.run_id, ti.task_id, ti.map_index, run_after(context["dag_run"]).timestamp()
        )
        context["task_state_store"] = store
        callbacks = task.on_success_callback or []  # Variables do not expire
        task.on_success_callback = [*([callbacks] if callable(callbacks) else callbacks), store.delete]
    return context["task_state_store"]


def asset_store(trigger: Any) -> Any:
    """A store with ``aget`` and ``aset`` for an asset's watcher. None if the trigger watches no asset."""
    store: Any = trigger.asset_state_store if _VERSION >= (3, 3) else _VariableStore(*trigger.serialize())
    if store is None or hasattr(store, "aget"):  # since 3.3.2
        return store
    return SimpleNamespace(aget=partial(call, store.get), aset=partial(call, store.set))


# Triggers


def overwrites_trigger_logs() -> bool:
    """Airflow 3's triggerer has one log file for each try, and empties it at each deferral. Remote logs only grow."""
    return not (_AIRFLOW_2 or sdk.conf.getboolean("logging", "remote_logging", fallback=False))


class _TriggerWithOnKill(_triggers.BaseTrigger):
    async def cleanup(self) -> None:
        """Like Airflow's own providers, take a cancellation for the sign. A triggerer that stops gives it too."""
        if (running := asyncio.current_task()) and running.cancelling():
            await self.on_kill()


if TYPE_CHECKING:
    BaseTrigger = _triggers.BaseTrigger
    BaseEventTrigger = _triggers.BaseEventTrigger
else:
    BaseTrigger = _triggers.BaseTrigger if _VERSION >= (3, 3) else _TriggerWithOnKill
    BaseEventTrigger = _triggers.BaseTrigger if _AIRFLOW_2 else _triggers.BaseEventTrigger


# Cancelling for a task that no worker or trigger is running

CANCELLING_LIMIT = (
    "Airflow 2 tells no provider when a task is marked failed. Jobs are cancelled only if their task is running or "
    "deferred then, and with cancel_with only if the named task is deferred. Otherwise cancel them by hand"
    if _AIRFLOW_2
    else ""
)
"""What a task that can cancel jobs says in its log."""


def run_in_triggerer(session: Any, function: Callable[..., Awaitable[None]], arguments: dict[str, Any]) -> None:
    """
    Have a triggerer call the function once the database session commits. Airflow 2 cannot.

    :param arguments: Its keyword arguments, with ``dag_id`` and ``run_id``. Airflow may add ``context``.
    """
    if _VERSION >= (3, 2):
        definition = resolve_name("airflow.sdk.definitions.callback:AsyncCallback")(function, arguments)
        callback = resolve_name("airflow.models.callback:TriggererCallback")(definition)
        callback.queue(**{"session": session} if _VERSION >= (3, 3) else {})
        session.add(callback)
    elif not _AIRFLOW_2:  # only a missed deadline has a callback there
        definition = resolve_name("airflow.sdk.definitions.deadline:AsyncCallback")(function, arguments)
        run = session.query(_import_late("DagRun").id).filter_by(dag_id=arguments["dag_id"], run_id=arguments["run_id"])
        session.add(resolve_name("airflow.models.deadline:Deadline")(datetime.now(UTC), definition, run.scalar()))


def xcom_holders_without_listener(key: str, dag_id: str, run_id: str) -> list[tuple[str, int]]:
    """The task id and map index of those that have an XCom, for a trigger that must do the listener's work."""
    if not _AIRFLOW_2:
        return []
    table = _import_late("XComModel")
    with _session() as session:
        return list(session.query(table.task_id, table.map_index).filter_by(key=key, dag_id=dag_id, run_id=run_id))


# The tabs

HAS_TABS = not _AIRFLOW_2


def templates_of(task: Any) -> str:
    """The arguments of a stored task that Airflow renders, as one text. A mapped task keeps them elsewhere."""
    values = [getattr(task, name, None) for name in (*task.template_fields, "partial_kwargs")]
    return repr([*values, getattr(getattr(task, "expand_input", None), "value", None)])


def save_link(link: Any, url: str, **ids: Any) -> None:
    """Store a link's URL where Airflow 3 looks for it."""
    if HAS_TABS:
        set_xcom_for_pages(link.xcom_key, url, **ids)


def set_xcom_for_pages(key: str, value: Any, **ids: Any) -> None:
    """Store a small JSON value in the database itself, and never in a custom XCom backend. Airflow 2 has no pages."""
    if HAS_TABS:
        sdk.XCom._set_xcom_in_db(key, value, **ids)
