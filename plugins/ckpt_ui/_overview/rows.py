"""What the rows of folders and of campaigns share: links, problems, and their order. No I/O."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel

from ckpt_provider._engine.config.parsing import duration_text
from ckpt_provider._engine.summaries import FailureSummary
from ckpt_ui._summaries import Found, TaskIds

RECENT_SECONDS = 7 * 86400
"""For this long, a campaign that has ended is shown, and a problem that nothing has confirmed since needs a person."""
_SILENCE_SECONDS = 600
_POLLING = ("running", "deferred", "scheduled", "queued")


class Link(TaskIds, frozen=True):
    tab: Literal["checkpoints", "tiles"] | None = None
    """Without one, it leads to the task's log."""
    checkpoint: str | None = None
    """The one that the tab is to select."""

    @classmethod
    def to(cls, found: Found[Any], tab: Literal["checkpoints", "tiles"] | None = None) -> Self:
        return cls(**dict(found.task), tab=tab)


class Problem(BaseModel):
    level: Literal["error", "warning"]
    text: str
    link: Link | None = None


class Row(BaseModel):
    conn_id: str
    path: str
    link: Link
    problems: list[Problem] = []
    needs_person: bool = False
    is_active: bool = False
    seen: float | None = None
    """When a task last looked at it."""
    is_paused: bool = False

    @property
    def last_change(self) -> float:
        return self.seen or 0


_Row = TypeVar("_Row", bound=Row)


def in_order(rows: Iterable[_Row]) -> list[_Row]:
    """Errors first, then warnings, then what is under way, and then the rest. Within each, the newest comes first."""

    def place(row: Row) -> tuple[int, float, str]:
        has_error = any(each.level == "error" for each in row.problems)
        group = (0 if has_error else 1) if row.needs_person else 2 if row.is_active else 3
        return group, -row.last_change, row.path

    return sorted(rows, key=place)


def is_polling(found: Found[Any]) -> bool:
    """A task that was cleared, or waits for a retry, has not ended, but nobody follows its jobs."""
    return found.state in _POLLING


def silence(found: Found[Any], now: float, link: Link) -> list[Problem]:
    """A task that polls renews its summary, unless its cluster, its worker or its triggerer is down."""
    if is_polling(found) and now - found.seen > _SILENCE_SECONDS + 3 * found.origin.poll_interval:
        text = f"There has been no news for {duration_text(now - found.seen)}. Is the cluster or the triggerer down?"
        return [Problem(level="warning", text=text, link=link)]
    return []


def task_and_path(found: Found[Any]) -> tuple[str, ...]:
    """It is the same wherever one task was asked for one thing, in whichever DAG run."""
    return found.task.dag_id, found.task.task_id, found.origin.conn_id, found.origin.asked


def without_past_outages(found: Sequence[Found[Any]]) -> list[Found[Any]]:
    answered = {each.task for each in found if not is_outage(each)}
    return [each for each in found if not (is_outage(each) and each.task in answered)]


def is_outage(found: Found[Any]) -> bool:
    return isinstance(found.summary, FailureSummary) and found.summary.is_outage


def failure_problem(found: Found[FailureSummary]) -> Problem:
    if found.summary.is_outage:
        what = "waits for the cluster" if found.is_live else "was stopped while it waited for the cluster"
    else:
        what = "failed, and will be tried again" if found.is_live else "failed"
    text = f"The task {found.task.task_id} {what}" + (found.summary.message and f": {found.summary.message}")
    return Problem(level="warning" if found.is_live else "error", text=text, link=Link.to(found))


def stop_problem(found: Found[Any]) -> Problem:
    """For a task that has ended in the middle of its work, and had no chance to say why."""
    text = f"The task {found.task.task_id} was marked failed, timed out or was killed"
    return Problem(level="error", text=text, link=Link.to(found))
