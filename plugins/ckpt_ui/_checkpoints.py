"""The data routes of the Checkpoints tab."""

from datetime import datetime

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel
from sqlalchemy import select

from ckpt_provider._runtime.compat import DagBagDep, SessionDep, TaskInstance
from ckpt_provider.links import CheckpointsLink
from ckpt_ui._admin import DAG_ID, LIFECYCLE_DAG_ID, AdminDep, Availability, Request, Target
from ckpt_ui._report_models import Report
from ckpt_ui._runs import DagRunDep, DagRunReader, Task, chosen
from ckpt_ui._summaries import NewestReport, SummariesDep, TaskIds

router = APIRouter(prefix="/checkpoints")

_REPORT_KEYS = ("return_value", "report")  # a task that fails returns nothing


class Overview(BaseModel):
    tasks: list[Task]
    task: Task | None
    is_paused: bool
    reported: datetime | None = None
    """The page asks for the report, which may be large, only when this changes."""
    target: Target | None = None
    admin_dag_id: str = DAG_ID
    admin: Availability
    lifecycle_dag_id: str = LIFECYCLE_DAG_ID
    lifecycle: Availability
    requests: list[Request] = []


class Newer(BaseModel):
    """A later collection of the same folder."""

    task: NewestReport
    began: datetime
    """It has taken into account the requests that had ended by then."""
    report: Report | None
    """None if the page has it already."""


class LastReport(NewestReport, frozen=True):
    label: str


@router.get("")
def overview(run: DagRunDep, admin: AdminDep, task_id: str | None = None, map_index: int = -1) -> Overview:
    tasks = run.tasks(CheckpointsLink)
    task = chosen(tasks, task_id, map_index)
    answer = Overview(
        tasks=tasks,
        task=task,
        is_paused=run.is_paused,
        admin=admin.availability(DAG_ID),
        lifecycle=admin.availability(LIFECYCLE_DAG_ID),
    )
    if task:
        stamps = (run.published_at(task.task_id, task.map_index, key) for key in _REPORT_KEYS)
        answer.reported = next(filter(None, stamps), None)
        if answer.reported and (target := run.published(task.task_id, task.map_index, "target", Target)):
            answer.target = target.value
            answer.requests = admin.requests(target.value, task.started or answer.reported)
    return answer


@router.get("/report")
def report(run: DagRunDep, task_id: str, map_index: int = -1) -> Report:
    if found := _report_of(run, task_id, map_index):
        return found
    raise HTTPException(404, f"{task_id} has no report. It may have been cleared.")


def _report_of(run: DagRunReader, task_id: str, map_index: int) -> Report | None:
    published = (run.published(task_id, map_index, key, Report) for key in _REPORT_KEYS)
    return next((each.value for each in published if each), None)


@router.get("/newer")
def newer(
    *,
    run: DagRunDep,
    summaries: SummariesDep,
    session: SessionDep,
    dag_bag: DagBagDep,
    task_id: str,
    map_index: int = -1,
    path: str | None = None,
    known: datetime | None = None,
) -> list[Newer]:
    """
    The newest collection of the task's folder; nothing if that is the task's own.

    :param path: The folder, as the task's report has it.
    :param known: The time of the newer collection whose report the page has.
    """
    own = TaskIds(dag_id=run.dag_id, run_id=run.run_id, task_id=task_id, map_index=map_index)
    if not (newest := summaries.newest_report(own, path)) or dict(own).items() <= dict(newest).items():
        return []
    is_the_task = (getattr(TaskInstance, name) == getattr(newest, name) for name in TaskIds.model_fields)
    began = session.scalar(select(TaskInstance.start_date).where(*is_the_task)) or newest.time
    if newest.time == known:
        return [Newer(task=newest, began=began, report=None)]
    its_run = DagRunReader(newest.dag_id, newest.run_id, session, dag_bag)
    if found := _report_of(its_run, newest.task_id, newest.map_index):  # it comes a moment after the summary
        return [Newer(task=newest, began=began, report=found)]
    return []


@router.get("/last-reports")
def last_reports(run: DagRunDep, summaries: SummariesDep) -> list[LastReport]:
    """The last report of each folder that this DAG has collected. A DAG run has no tasks for the idle ones."""
    found = [e for e in summaries.current("folder") if (e.summary.kind, e.task.dag_id) == ("collection", run.dag_id)]
    newest = {
        Target(run=each.origin.run, match=each.origin.match).label or each.summary.path: each
        for each in sorted(found, key=lambda each: each.time)
    }
    return [LastReport(**dict(each.task), time=each.time, label=label) for label, each in sorted(newest.items())]
