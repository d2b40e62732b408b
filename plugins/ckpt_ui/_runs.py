"""Read a DAG run, and what its tasks published, from Airflow's database."""

import contextlib
import json
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, HTTPException
from pydantic import BaseModel, ValidationError
from sqlalchemy import ColumnElement, Select, and_, select
from sqlalchemy.orm import Session

from ckpt_provider._runtime.compat import (
    DagBagDep,
    DagRun,
    SessionDep,
    State,
    TaskInstance,
    XComModel,
    from_xcom_backend,
    get_dag_for_run_or_latest_version,
    get_latest_version_of_dag,
    templates_of,
)
from ckpt_provider._runtime.xcom_keys import FAILURE
from ckpt_provider._tabs import TabLink
from ckpt_provider.errors import InputError

_M = TypeVar("_M", bound=BaseModel)


class Task(BaseModel):
    task_id: str
    map_index: int
    label: str
    map_label: str | None
    """What its ``map_index_template`` gave."""
    started: datetime | None
    state: str | None
    finished: bool
    failure: str | None = None
    """Why it failed, or awaits a retry. None after a bug or a killed worker, and for tasks of the first release."""
    failed_upstream: list["Task"] = []
    """The tasks whose failure kept it from running."""


class _Failure(BaseModel):
    message: str


@dataclass(frozen=True)
class Published(Generic[_M]):
    value: _M
    age: float
    """Seconds since it last changed."""


class DagRunReader:
    """Reads the DAG run that a request names. Its id is a query parameter, since it may hold a slash."""

    def __init__(self, dag_id: str, run_id: str, session: SessionDep, dag_bag: DagBagDep) -> None:
        row = session.scalar(select(DagRun).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
        if row is None:
            raise HTTPException(404, f"{dag_id} has no run {run_id}. It may have been deleted.")
        self.dag_id, self.run_id, self.row = dag_id, run_id, row
        self._session, self._dag_bag = session, dag_bag

    @property
    def is_paused(self) -> bool:
        return bool(self.row.dag_model and self.row.dag_model.is_paused)

    def params(self) -> dict[str, Any]:
        """The params that a new DAG run would have, with their defaults."""
        return dict(get_latest_version_of_dag(self._dag_bag, self.dag_id, self._session).params)

    def conf(self) -> dict[str, Any]:
        """The conf that gives a new DAG run this one's params, even if their defaults have been edited since."""
        then = dict(get_dag_for_run_or_latest_version(self._dag_bag, self.row, self.dag_id, self._session).params)
        edited = {name: then[name] for name, default in self.params().items() if then.get(name, default) != default}
        return edited | (self.row.conf or {})

    def templates(self) -> dict[str, str]:
        """By task, the arguments that Airflow would render in a new DAG run."""
        dag = get_latest_version_of_dag(self._dag_bag, self.dag_id, self._session)
        return {task.task_id: templates_of(task) for task in dag.tasks}

    def tasks(self, link: type[TabLink]) -> list[Task]:
        """The tasks that have the link, whatever their operator's class is called."""
        dag = get_dag_for_run_or_latest_version(self._dag_bag, self.row, self.dag_id, self._session)
        ids = [task.task_id for task in dag.tasks if link.name in task.extra_links]
        tasks = _tasks(self._session, self.dag_id, self.run_id, TaskInstance.task_id.in_(ids))
        blocked = [task for task in tasks if task.state == "upstream_failed"]
        failed = self.failed_tasks() if blocked else []
        for task in blocked:
            before = dag.get_task(task.task_id).get_flat_relative_ids(upstream=True)
            task.failed_upstream = [each for each in failed if each.task_id in before]
        return tasks

    def failed_tasks(self) -> list[Task]:
        return failed_tasks(self._session, self.dag_id, self.run_id)

    def published_at(self, task_id: str, map_index: int, key: str) -> datetime | None:
        """When an XCom was last written. It shows whether a large value has changed, without reading it."""
        query = self._xcom(task_id, map_index, key).with_only_columns(XComModel.timestamp)
        stamp: datetime | None = self._session.scalar(query)
        return stamp

    def published(self, task_id: str, map_index: int, key: str, kind: type[_M]) -> Published[_M] | None:
        query = self._xcom(task_id, map_index, key).with_only_columns(XComModel.value, XComModel.timestamp)
        for _ in range(2):  # a task may replace a custom backend's value between our two reads
            if (row := self._session.execute(query).first()) is None:
                return None
            with contextlib.suppress(ValidationError, FileNotFoundError):
                value = kind.model_validate(_stored_value(row.value))
                return Published(value, max(0, time.time() - row.timestamp.timestamp()))
        raise InputError(
            f"The XCom {key} of {task_id} cannot be read. Either the API server cannot reach the XCom backend, or it "
            "and the worker have different versions of airflow-provider-ckpt."
        )

    def _xcom(self, task_id: str, map_index: int, key: str) -> Select[Any]:
        return XComModel.get_many(
            run_id=self.run_id, dag_ids=self.dag_id, task_ids=task_id, map_indexes=map_index, key=key, limit=1
        )


def failed_tasks(session: Session, dag_id: str, run_id: str) -> list[Task]:
    """The tasks of any DAG run that have failed themselves. The caller checks that the user may read its XComs."""
    return _tasks(session, dag_id, run_id, TaskInstance.state == "failed")


def _tasks(session: Session, dag_id: str, run_id: str, which: ColumnElement[bool]) -> list[Task]:
    # An earlier try's XCom stays until the next try starts, so the state decides whether it counts.
    is_its_failure = and_(
        TaskInstance.state.in_(["failed", "up_for_retry"]),
        XComModel.key == FAILURE,
        *(getattr(XComModel, n) == getattr(TaskInstance, n) for n in ("dag_id", "run_id", "task_id", "map_index")),
    )
    rows = session.execute(
        select(TaskInstance.task_id, TaskInstance.map_index, TaskInstance.state)
        .add_columns(TaskInstance.__table__.c.rendered_map_index, TaskInstance.start_date, XComModel.value)
        .outerjoin(XComModel, is_its_failure)
        .where(TaskInstance.dag_id == dag_id, TaskInstance.run_id == run_id, which)
        .order_by(TaskInstance.task_id, TaskInstance.map_index)
    )
    return [
        Task(
            task_id=task_id,
            map_index=index,
            label=task_id if index < 0 else f"{task_id} [{index}]",
            map_label=rendered or None,
            started=started,
            state=state,
            finished=state in State.finished,
            failure=None if failure is None else _message(failure),
        )
        for task_id, index, state, rendered, started, failure in rows
    ]


def _message(column: Any) -> str | None:
    """None for a value that cannot be read, such as that of a user's own XCom with the same key."""
    with contextlib.suppress(ValidationError, FileNotFoundError):
        return _Failure.model_validate(_stored_value(column)).message
    return None


def _stored_value(column: Any) -> Any:
    """Plain JSON is never turned into objects. Only text can be a reference to a custom XCom backend."""
    if isinstance(column, str):
        with contextlib.suppress(ValueError):
            column = json.loads(column)
    return from_xcom_backend(column) if isinstance(column, str) else column


def chosen(tasks: list[Task], task_id: str | None, map_index: int) -> Task | None:
    """The task that was asked for, or else the first."""
    asked = (each for each in tasks if (each.task_id, each.map_index) == (task_id, map_index))
    return next(asked, tasks[0] if tasks else None)


DagRunDep = Annotated[DagRunReader, Depends()]
