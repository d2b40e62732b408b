"""Read the DAG runs of ``checkpoint_admin``, through which the Checkpoints tab pins and restores."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Depends
from pydantic import BaseModel
from sqlalchemy import or_, select

from ckpt_provider._runtime.compat import DagBagDep, DagModel, DagRun, GetUserDep, SessionDep
from ckpt_ui import _access

DAG_ID = "checkpoint_admin"
_RUNS_READ = 500
_FINAL_STATES: dict[str, Literal["done", "failed"]] = {"success": "done", "failed": "failed"}

Availability = Literal["ready", "paused", "missing", "forbidden"]


class Target(BaseModel):
    """One folder, as the params of ``checkpoint_admin`` name it."""

    run: str
    match: str = ""

    def is_meant_by(self, params: dict[str, Any]) -> bool:
        match = str(params.get("match") or "").strip().strip("/")
        return params.get("run") == self.run and match in (self.match, f"{self.run}/{self.match}".rstrip("/"))


class Request(BaseModel):
    """One DAG run of ``checkpoint_admin``."""

    run_id: str
    action: str
    checkpoint: str
    """A name, or a step."""
    note: str
    by: str | None
    state: Literal["pending", "done", "failed"]


class Admin:
    def __init__(self, user: GetUserDep, session: SessionDep, dag_bag: DagBagDep) -> None:
        self._user, self._session, self._dag_bag = user, session, dag_bag

    def availability(self) -> Availability:
        model = self._session.get(DagModel, DAG_ID)
        if not (_access.may_start(self._user, DAG_ID) and _access.may_see_runs(self._user, DAG_ID)):
            return "forbidden"
        if model is None or model.is_stale:
            return "missing"
        return "paused" if model.is_paused else "ready"

    def requests(self, target: Target, since: datetime) -> list[Request]:
        """The requests that had not ended at ``since``, when a garbage collection began. The oldest comes first."""
        if not _access.may_see_runs(self._user, DAG_ID):
            return []
        dag = self._dag_bag.get_latest_version_of_dag(DAG_ID, session=self._session)
        defaults = dict(dag.params) if dag else {}
        rows = self._session.execute(
            select(DagRun.run_id, DagRun.state, DagRun.conf, DagRun.triggering_user_name)
            .where(DagRun.dag_id == DAG_ID, or_(DagRun.state.not_in(list(_FINAL_STATES)), DagRun.end_date >= since))
            .order_by(DagRun.id.desc())
            .limit(_RUNS_READ)
        ).all()
        return [
            Request(
                run_id=run_id,
                action=str(params.get("action")),
                checkpoint=str(params["checkpoint"]),
                note=str(params.get("note") or ""),
                by=by,
                state=_FINAL_STATES.get(state, "pending"),
            )
            for run_id, state, conf, by in reversed(rows)
            if target.is_meant_by(params := defaults | (conf or {})) and params.get("checkpoint") is not None
        ]


AdminDep = Annotated[Admin, Depends()]
