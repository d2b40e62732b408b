"""Tell whether training runs in a folder: by its task if it has one, and otherwise by its saves. No I/O."""

from typing import Literal

from pydantic import BaseModel

from ckpt_provider._engine.summaries import JobState, TrainingSummary
from ckpt_ui._overview.rows import RECENT_SECONDS, Link, Problem, is_polling, silence, stop_problem
from ckpt_ui._summaries import Found

_MISSED_SAVES = 3
_LONGEST_GAP_SECONDS = 6 * 3600
"""The saves between the last two may have been deleted, so a long interval is no sign that training goes on."""
_SLACK_SECONDS = 900
"""A new checkpoint is seen only at the next DAG run."""

ACTIVE = ("submitting", "queued", "running", "stalled", "ended", "waiting", "saving")


class Training(BaseModel):
    state: JobState | Literal["waiting", "failed", "stopped", "saving", "quiet"]
    """``waiting`` is for a task that is to start again. The last two are told from the saves alone."""
    job_id: str | None = None
    detail: str = ""
    resumed_from: int | None = None
    link: Link | None = None


def by_task(found: Found[TrainingSummary], *, has_failure: bool, now: float) -> tuple[Training, list[Problem]]:
    """:param has_failure: The task has said why it failed, and that is a problem of its own."""
    summary, link = found.summary, Link.to(found)
    training = Training(state="stopped", resumed_from=summary.resumed_from, link=link)
    if is_polling(found):
        training.state, training.job_id, training.detail = summary.state, summary.job_id, summary.detail
        problems = silence(found, now, link)
        if summary.state == "stalled":
            problems.append(Problem(level="error", text=f"Job {summary.job_id} has stalled: {summary.detail}"))
        elif summary.stuck:
            problems.append(Problem(level="warning", text=f"Job {summary.job_id} cannot start: {summary.detail}"))
        return training, [each.model_copy(update={"link": link}) for each in problems]
    if found.is_live:
        training.state = "waiting"
    elif summary.state == "complete":
        training.state = "complete"
    elif found.state != "success":
        training.state = "failed"
    is_unexplained = training.state == "failed" and not has_failure and now - found.seen < RECENT_SECONDS
    return training, [stop_problem(found)] if is_unexplained else []


def by_saves(saved: float, interval: float | None, checked: float, now: float) -> Training | None:
    """None if the saves do not tell. A trainer that has finished is as ``quiet`` as one that hangs."""
    gap = _MISSED_SAVES * (interval or 0)
    if interval is not None and checked > saved + gap + _SLACK_SECONDS:
        return Training(state="quiet")
    return Training(state="saving") if now <= saved + min(gap, _LONGEST_GAP_SECONDS) + _SLACK_SECONDS else None


def has_been_overtaken(found: Found[TrainingSummary], saved: float | None) -> bool:
    """Whether something else has saved a checkpoint since the task ended."""
    return not found.is_live and saved is not None and saved > found.seen + _SLACK_SECONDS
