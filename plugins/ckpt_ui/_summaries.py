"""Read the summaries that tasks have published, from the DAGs that the user may read. See ``summary_keys``."""

import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends
from pydantic import BaseModel
from sqlalchemy import ColumnElement, FromClause, Select, and_, exists, func, select

from ckpt_provider._engine.summaries import FailureSummary, Origin, Preparation, Published, Subject
from ckpt_provider._runtime import summary_keys
from ckpt_provider._runtime.compat import DagModel, GetUserDep, SessionDep, State, TaskInstance, XComModel
from ckpt_provider._runtime.xcom_keys import FAILURE
from ckpt_ui import _access

_XCOM, _TASK, _DAG = XComModel.__table__, TaskInstance.__table__, DagModel.__table__
_IDS = ("dag_id", "run_id", "task_id", "map_index")
_LIVE = [state.value for state in State.unfinished if state]

_S_co = TypeVar("_S_co", covariant=True)


class TaskIds(BaseModel, frozen=True):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int


class NewestReport(TaskIds, frozen=True):
    time: datetime


@dataclass(frozen=True)
class Found(Generic[_S_co]):
    """A summary, and the task that published it."""

    summary: _S_co
    origin: Origin
    task: TaskIds
    time: datetime
    """When it was written, by Airflow's clock."""
    state: str | None = "success"
    """The task's, now. It is None while a new try has yet to start."""
    is_paused: bool = False

    @property
    def seen(self) -> float:
        return self.time.timestamp()

    @property
    def is_live(self) -> bool:
        return self.state not in State.finished


class Summaries:
    def __init__(self, user: GetUserDep, session: SessionDep) -> None:
        self._session = session
        self._may_read = functools.cache(functools.partial(_access.may_read, user))

    def current(self, subject: Subject, since: datetime | None = None) -> list[Found[Any]]:
        """The newest of each task about each path, unless older than ``since``, and those of all unfinished tasks."""
        prefix = summary_keys.prefix(subject)
        newest = self._newest(subject, prefix)
        newest = newest.where(_XCOM.c.timestamp >= since) if since else newest
        live = _rows().where(_TASK.c.state.in_(_LIVE), _XCOM.c.key.startswith(prefix, autoescape=True))
        found = (*self._read(newest), *self._read(live))
        return list({(each.task, each.summary.kind): each for each in found}.values())

    def campaigns(self, since: datetime) -> list[Found[Any]]:
        """
        As :meth:`current`, with what has come of each ``Preparation``.

        It is left out once its campaign has begun. Until then it is live while its DAG run has a task to run, and it
        becomes the failure of the first that fails.
        """
        found = self.current("campaign", since)
        others = [each for each in found if not isinstance(each.summary, Preparation)]
        begun = {_run(each.task) for each in others}
        before = {_run(e.task): e for e in found if isinstance(e.summary, Preparation) and _run(e.task) not in begun}
        outcomes: dict[tuple[str, str], Found[Any]] = {}
        for row in self._session.execute(_tasks_before_campaigns(before.values())) if before else ():
            if (preparation := before.get(_run(row))) and row.state == "failed":
                failure = FailureSummary(path=preparation.summary.path, at=0, message=_first_line(row.value))
                ended = row.end_date or preparation.time
                outcomes[_run(row)] = replace(preparation, summary=failure, task=_ids(row), time=ended, state="failed")
            elif preparation:
                outcomes.setdefault(_run(row), replace(preparation, state=row.state))
        return [*others, *outcomes.values()]

    def newest_report(self, task: TaskIds, path: str | None = None) -> NewestReport | None:
        """
        The newest collection of the folder that this task has collected. It may be the task itself.

        :param path: The folder, for a task of a release that published no summary. Only its own DAG is searched then.
        """
        own = _rows().where(*(_XCOM.c[name] == value for name, value in task))
        own = own.where(_XCOM.c.key.startswith(summary_keys.prefix("folder"), autoescape=True))
        mine = next((each for each in self._read(own) if each.summary.kind == "collection"), None)
        if not (path := mine.summary.path if mine else path):
            return None
        found = [
            each
            for each in self._read(self._newest("folder", summary_keys.prefix("folder", path)))
            if each.summary.kind == "collection"
            if (each.origin.conn_id == mine.origin.conn_id if mine else each.task.dag_id == task.dag_id)
        ]
        newest = max(found, key=lambda each: each.time, default=None)
        return NewestReport(**dict(newest.task), time=newest.time) if newest else None

    def failed_after(self, found: Sequence[Found[Any]]) -> dict[TaskIds, TaskIds]:
        """For each task that has succeeded, the first of its DAG run that started later and failed, such as a merge."""
        done = [each for each in found if each.state == "success"]
        if not done:
            return {}
        query = (
            select(*(_TASK.c[name] for name in _IDS), _TASK.c.start_date)
            .where(_TASK.c.dag_id.in_({each.task.dag_id for each in done}), _TASK.c.state == "failed")
            .where(_TASK.c.run_id.in_({each.task.run_id for each in done}), _TASK.c.start_date.is_not(None))
            .order_by(_TASK.c.start_date.desc())
        )
        failed = [(_ids(row), row.start_date) for row in self._session.execute(query)]
        with_summary = {each.task for each in found}
        return {
            each.task: task
            for task, started in failed
            if task not in with_summary
            for each in done
            if (each.task.dag_id, each.task.run_id) == (task.dag_id, task.run_id) and started >= each.time
        }

    def free_bytes(self, since: float) -> dict[str, list[tuple[float, int]]]:
        """By ``disk_suffix``, the time and the free bytes of the last look in each hour."""
        start, key = summary_keys.disk_prefix(since), _XCOM.c.key
        last = (
            select(key, _XCOM.c.dag_id, func.max(_XCOM.c.timestamp).label("timestamp"))
            .where(key > start, key < start.rstrip("0123456789") + "9")
            .group_by(key, _XCOM.c.dag_id)
            .subquery()
        )
        query = select(key, _XCOM.c.dag_id, _XCOM.c.timestamp, _XCOM.c.value)
        query = query.join(last, and_(key == last.c.key, _XCOM.c.timestamp == last.c.timestamp))
        samples = defaultdict(list)
        for name, dag_id, time, value in self._session.execute(query):
            if self._may_read(dag_id):
                with contextlib.suppress(TypeError, ValueError):
                    samples[name[len(start) :]].append((time.timestamp(), int(value)))
        return samples

    def _newest(self, subject: Subject, prefix: str) -> Select[Any]:
        is_mysql = self._session.get_bind().dialect.name == "mysql"
        keys = (_last_keys_by_grouping if is_mysql else _last_keys)(prefix, summary_keys.source_length(subject))
        return _rows().where(_XCOM.c.key.in_(select(keys.c.key)))

    def _read(self, query: Select[Any]) -> Iterator[Found[Any]]:
        for row in self._session.execute(query).all():
            if not self._may_read(row.dag_id):
                continue
            try:
                value = Published.model_validate(json.loads(row.value) if isinstance(row.value, str) else row.value)
            except ValueError:  # a person has edited it, or a newer release wrote it
                continue
            # A task that is queued, and not to resume from a deferral, still has the XComs of its last try.
            state = None if row.state in ("scheduled", "queued") and not row.next_method else row.state
            yield Found(value.summary, value.origin, _ids(row), row.timestamp, state, bool(row.is_paused))


def _ids(row: Any) -> TaskIds:
    return TaskIds(**{name: getattr(row, name) for name in _IDS})


def _run(task: Any) -> tuple[str, str]:
    return task.dag_id, task.run_id


def _tasks_before_campaigns(preparations: Collection[Found[Any]]) -> Select[Any]:
    """Of their DAG runs, the tasks that are unfinished or have failed, with why. The last to start comes first."""
    other = _XCOM.alias()
    # A campaign's summary is not among the current ones once a later DAG run has published its own.
    has_begun = exists().where(
        other.c.dag_id == _TASK.c.dag_id,
        other.c.run_id == _TASK.c.run_id,
        other.c.task_id.not_in({each.task.task_id for each in preparations}),
        other.c.key.startswith(summary_keys.prefix("campaign"), autoescape=True),
    )
    is_its_failure = and_(_XCOM.c.key == FAILURE, *(_XCOM.c[name] == _TASK.c[name] for name in _IDS))
    return (
        select(*(_TASK.c[name] for name in (*_IDS, "state", "end_date")), _XCOM.c.value)
        .select_from(_TASK.outerjoin(_XCOM, is_its_failure))
        .where(_TASK.c.dag_id.in_({each.task.dag_id for each in preparations}))
        .where(_TASK.c.run_id.in_({each.task.run_id for each in preparations}), ~has_begun)
        .where(_TASK.c.state.is_(None) | _TASK.c.state.in_([*_LIVE, "failed"]))
        .order_by(_TASK.c.start_date.desc())
    )


def _first_line(failure: Any) -> str:
    """Of the XCom ``failure``. It is empty if there is none, or if a custom XCom backend has it."""
    with contextlib.suppress(ValueError, TypeError, KeyError):
        return str((json.loads(failure) if isinstance(failure, str) else failure)["message"]).partition("\n")[0]
    return ""


def _rows() -> Select[Any]:
    tables = _XCOM.join(_TASK, and_(*(_XCOM.c[name] == _TASK.c[name] for name in _IDS)))
    return (
        select(*(_XCOM.c[name] for name in (*_IDS, "value", "timestamp")), _TASK.c.state, _TASK.c.next_method)
        .add_columns(select(_DAG.c.is_paused).where(_DAG.c.dag_id == _XCOM.c.dag_id).label("is_paused"))
        .select_from(tables)
    )


def _last_keys(prefix: str, length: int) -> FromClause:
    """
    Of the keys with this prefix, the last of those that agree in their first ``length`` characters.

    This is a loose index scan: one step for each result, however many older keys lie between them.
    """

    def last_before(bound: ColumnElement[str] | str) -> ColumnElement[str]:
        key = _XCOM.alias().c.key
        return select(func.max(key)).where(key > prefix, key < bound).correlate_except(key.table).label("key")

    steps = select(last_before(_after(prefix))).cte("steps", recursive=True)
    return steps.union_all(select(last_before(func.substr(steps.c.key, 1, length))).where(steps.c.key.is_not(None)))


def _last_keys_by_grouping(prefix: str, length: int) -> FromClause:
    """The same in one pass over the index. MySQL would make such a pass for each step of the other."""
    key = _XCOM.alias().c.key
    query = select(func.max(key).label("key")).where(key > prefix, key < _after(prefix))
    return query.group_by(func.substr(key, 1, length)).subquery()


def _after(prefix: str) -> str:
    """No part of a key begins with a 9."""
    return f"{prefix}9"


SummariesDep = Annotated[Summaries, Depends()]
