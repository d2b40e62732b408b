"""Read the DAG runs through which the Checkpoints tab acts: it pins and restores, and it retries evals."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Depends
from pydantic import BaseModel
from sqlalchemy import Executable, or_, select, union_all

from ckpt_provider._runtime.compat import DagBagDep, DagModel, DagRun, GetUserDep, SessionDep
from ckpt_ui import _access
from ckpt_ui._runs import failed_tasks

DAG_ID = "checkpoint_admin"
LIFECYCLE_DAG_ID = "checkpoint_lifecycle"
_RUNS_READ = 500
_FAILURES_READ = 20
_FINAL_STATES: dict[str, Literal["done", "failed"]] = {"success": "done", "failed": "failed"}

Availability = Literal["ready", "paused", "missing", "forbidden"]


class Target(BaseModel):
    """One folder, as the params of the two DAGs name it."""

    run: str
    match: str = ""

    @property
    def label(self) -> str:
        return f"{self.run}/{self.match}".rstrip("/")

    def is_meant_by(self, params: dict[str, Any]) -> bool:
        match = str(params.get("match") or "").strip().strip("/")
        return (params.get("run") == self.run or params.get("runs") == [self.run]) and match in (self.match, self.label)


class Request(BaseModel):
    """One DAG run that names a checkpoint."""

    dag_id: str
    run_id: str
    action: str
    """That of ``checkpoint_admin``, or ``retry``."""
    checkpoint: str
    """A name, or a step."""
    note: str
    by: str | None
    state: Literal["pending", "done", "failed"]
    ended: datetime | None
    failure: str | None = None


def triggered_runs(dag_id: str, since: datetime) -> Executable:
    """The last that had not ended at ``since``. The index of run ids passes over the many scheduled runs unread."""
    own = select(DagRun.id).where(DagRun.dag_id == dag_id)
    ids = union_all(own.where(DagRun.run_id < "scheduled__"), own.where(DagRun.run_id > "scheduled__9")).subquery()
    return (
        select(DagRun.id, DagRun.run_id, DagRun.state, DagRun.conf, DagRun.triggering_user_name, DagRun.end_date)
        .join(ids, ids.c.id == DagRun.id)
        .where(or_(DagRun.state.not_in(list(_FINAL_STATES)), DagRun.end_date >= since))
        .order_by(ids.c.id.desc())
        .limit(_RUNS_READ)
    )


class Admin:
    def __init__(self, user: GetUserDep, session: SessionDep, dag_bag: DagBagDep) -> None:
        self._user, self._session, self._dag_bag = user, session, dag_bag

    def availability(self, dag_id: str) -> Availability:
        model = self._session.get(DagModel, dag_id)
        if not (_access.may_start(self._user, dag_id) and _access.may_see_runs(self._user, dag_id)):
            return "forbidden"
        if model is None or model.is_stale:
            return "missing"
        return "paused" if model.is_paused else "ready"

    def requests(self, target: Target, since: datetime) -> list[Request]:
        """The requests that had not ended at ``since``, when a garbage collection began. The oldest comes first."""
        by_id = self._requests(DAG_ID, target, since) | self._requests(LIFECYCLE_DAG_ID, target, since)
        found = [by_id[number] for number in sorted(by_id)]
        for each in [each for each in found if each.state == "failed"][-_FAILURES_READ:]:
            if _access.may_read(self._user, each.dag_id):
                messages = (task.failure for task in failed_tasks(self._session, each.dag_id, each.run_id))
                each.failure = next(filter(None, messages), None)
        return found

    def _requests(self, dag_id: str, target: Target, since: datetime) -> dict[int, Request]:
        if not _access.may_see_runs(self._user, dag_id):
            return {}
        dag = self._dag_bag.get_latest_version_of_dag(dag_id, session=self._session)
        defaults = dict(dag.params) if dag else {}
        rows = self._session.execute(triggered_runs(dag_id, since)).all()
        return {
            number: Request(
                dag_id=dag_id,
                run_id=run_id,
                action=str(params.get("action")) if dag_id == DAG_ID else "retry",
                checkpoint=str(params["checkpoint"]),
                note=str(params.get("note") or ""),
                by=by,
                state=_FINAL_STATES.get(state, "pending"),
                ended=ended,
            )
            for number, run_id, state, conf, by, ended in rows
            if target.is_meant_by(params := defaults | (conf or {})) and params.get("checkpoint") not in (None, "")
        }


AdminDep = Annotated[Admin, Depends()]
