"""The data routes of the Tiles tab."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body
from pydantic import BaseModel

from ckpt_provider._engine.arrays import ui_models
from ckpt_provider._engine.arrays.ui_models import Attempt, TileHistory, TileJobs, TileMap
from ckpt_provider._engine.sweeps.ui_models import ActiveItems, ItemTable
from ckpt_provider._runtime.compat import GetUserDep
from ckpt_provider.links import TilesLink
from ckpt_ui import _access, _backfill
from ckpt_ui._runs import DagRunDep, Task, chosen

router = APIRouter(prefix="/tiles")


class BackfillTerms(BaseModel):
    allowed: bool
    settable: list[str]
    is_scheduled: bool
    run_variables: list[str]
    """What the DAG's templates use that differs from run to run."""
    pulls_xcoms: bool
    """The task's arguments come from other tasks, whose code may use the logical date."""
    suggested: dict[str, str]


class Overview(BaseModel):
    tasks: list[Task]
    task: Task | None
    map: TileMap | None
    age: float | None
    is_paused: bool
    backfill: BackfillTerms
    items_published: list[datetime | None] = []
    """The page asks for a sweep's items, which may be many, only when this changes."""


@router.get("")
def overview(run: DagRunDep, user: GetUserDep, task_id: str | None = None, map_index: int = -1) -> Overview:
    tasks = run.tasks(TilesLink)
    task = chosen(tasks, task_id, map_index)
    found = run.published(task.task_id, task.map_index, TileMap.key, TileMap) if task else None
    noun, templates = found.value.noun if found else "tile", run.templates()
    tables = (ItemTable, ActiveItems) if noun == "item" else ()
    return Overview(
        tasks=tasks,
        task=task,
        map=found.value if found else None,
        age=found.age if found else None,
        is_paused=run.is_paused,
        backfill=BackfillTerms(
            allowed=_access.may_start(user, run.dag_id),
            settable=_backfill.settable(run.params(), noun),
            is_scheduled=run.row.run_type != "manual" or run.row.logical_date is not None,
            run_variables=_backfill.run_variables(templates),
            pulls_xcoms=task is not None and "xcom_pull" in templates.get(task.task_id, ""),
            suggested=_backfill.suggested(found.value) if found else {},
        ),
        items_published=[run.published_at(task.task_id, task.map_index, each.key) for each in tables] if task else [],
    )


@router.get("/items")
def items(run: DagRunDep, task_id: str, map_index: int = -1) -> ItemTable:
    table = run.published(task_id, map_index, ItemTable.key, ItemTable)
    active = run.published(task_id, map_index, ActiveItems.key, ActiveItems)
    whole = table.value if table else ItemTable()
    if active:
        whole.fields, whole.rows = active.value.fields, whole.rows | active.value.rows
    return whole


@router.get("/{tile}")
def attempts(run: DagRunDep, tile: int, task_id: str, map_index: int = -1) -> list[Attempt]:
    shown = run.published(task_id, map_index, TileMap.key, TileMap)
    ended = run.published(task_id, map_index, TileHistory.key, TileHistory)
    jobs = run.published(task_id, map_index, TileJobs.key, TileJobs)
    if not (shown and ended and jobs):
        return []
    state = next((state for state, tiles in shown.value.states.items() if tile in tiles), None)
    return ui_models.attempts(tile, state, ended.value, jobs.value)


@router.post("/backfill", dependencies=_access.MAY_START)
def backfill_conf(
    run: DagRunDep, changes: Annotated[dict[str, str | None], Body()], noun: Literal["tile", "item"] = "tile"
) -> dict[str, Any]:
    """Check the dialog's fields, and return the new DAG run's conf. The page starts it through Airflow's own API."""
    return _backfill.conf_for(_backfill.Changes.read(**changes), run.conf(), run.params(), noun)
