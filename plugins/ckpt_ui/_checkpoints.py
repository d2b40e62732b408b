"""The data routes of the Checkpoints tab."""

from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from ckpt_provider.links import CheckpointsLink
from ckpt_ui._admin import DAG_ID, AdminDep, Availability, Request, Target
from ckpt_ui._runs import DagRunDep, Task, chosen

router = APIRouter(prefix="/checkpoints")

_REPORT_KEYS = ("return_value", "report")  # a task that fails returns nothing


class Row(BaseModel):
    name: str
    step: int | None
    size: int
    saved: float
    complete: bool
    slimmed: bool = False
    verdict: Literal["keep", "blocked", "delete"]
    reasons: list[str]
    pinned: bool
    upload: Literal["proven", "unproven", "under way"] | None
    evals: dict[str, Literal["due", "done", "failed"]]
    metric: float | None
    metrics: dict[str, float | None]


class Trashed(BaseModel):
    name: str
    size: int
    deleted: float
    slimmed: bool = False


class Best(BaseModel):
    metric: str
    mode: Literal["min", "max"]


class Disk(BaseModel):
    free_bytes: int
    total_bytes: int


class Report(BaseModel):
    """What the tab shows of a garbage collection's report."""

    path: str
    layout: str | None
    at: float
    delete: bool
    archive_root: str | None = None
    checkpoints: list[Row]
    deleted: list[str]
    bytes_freed: int
    bytes_to_free: int
    bytes_to_trash: int = 0
    metric: Best | None
    unrecognised: list[str]
    trash: list[Trashed]
    disk: Disk
    history: list[dict[str, Any]]
    notes: list[str]
    warnings: dict[str, str]
    errors: list[str]


class Overview(BaseModel):
    tasks: list[Task]
    task: Task | None
    is_paused: bool
    reported: datetime | None = None
    """The page asks for the report, which may be large, only when this changes."""
    target: Target | None = None
    admin_dag_id: str = DAG_ID
    admin: Availability
    requests: list[Request] = []


@router.get("")
def overview(run: DagRunDep, admin: AdminDep, task_id: str | None = None, map_index: int = -1) -> Overview:
    tasks = run.tasks(CheckpointsLink)
    task = chosen(tasks, task_id, map_index)
    answer = Overview(tasks=tasks, task=task, is_paused=run.is_paused, admin=admin.availability())
    if task:
        stamps = (run.published_at(task.task_id, task.map_index, key) for key in _REPORT_KEYS)
        answer.reported = next(filter(None, stamps), None)
        if answer.reported and (target := run.published(task.task_id, task.map_index, "target", Target)):
            answer.target = target.value
            answer.requests = admin.requests(target.value, task.started or answer.reported)
    return answer


@router.get("/report")
def report(run: DagRunDep, task_id: str, map_index: int = -1) -> Report:
    for key in _REPORT_KEYS:
        if found := run.published(task_id, map_index, key, Report):
            return found.value
    raise HTTPException(404, f"{task_id} has no report. It may have been cleared.")
