"""Turn the summaries of campaigns and sweeps into rows. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ckpt_provider._engine.summaries import CampaignSummary, FailureSummary, Preparation
from ckpt_ui._overview.rows import (
    Link,
    Problem,
    Row,
    failure_problem,
    in_order,
    is_outage,
    is_polling,
    silence,
    stop_problem,
    without_past_outages,
)
from ckpt_ui._summaries import Found, TaskIds


class CampaignRow(Row):
    state: Literal["preparing", "running", "queued", "no jobs", "waiting", "done", "incomplete", "failed", "stopped"]
    """
    It is ``preparing`` until its task has looked at it, ``waiting`` for that task to start again, and ``stopped`` if
    that has ended before the campaign. It is ``incomplete`` if the task has made its own tiles, and the campaign lacks
    others.
    """
    progress: CampaignSummary | None = None
    """None until its task has got that far."""


def rows(found: Sequence[Found[Any]], now: float, failed_after: Mapping[TaskIds, TaskIds] = {}) -> list[CampaignRow]:
    """
    One for each task that is unfinished, or is of its campaign's last DAG run.

    :param failed_after: As ``Summaries.failed_after`` gives it.
    """
    found = without_past_outages(found)
    failures = {each.task: each for each in found if isinstance(each.summary, FailureSummary)}
    begun = sorted((e for e in found if isinstance(e.summary, CampaignSummary)), key=lambda each: each.origin.began)
    last_of_campaign = {_campaign(each): each for each in begun}
    shown = [each for each in begun if each.is_live or not _is_replaced(each, last_of_campaign[_campaign(each)])]
    last_seen = {_campaign(each): each for each in sorted(shown, key=lambda each: each.time)}
    made = [
        _row(
            each, failures.get(each.task), failed_after.get(each.task), now, is_last=each is last_seen[_campaign(each)]
        )
        for each in shown
    ]
    return in_order([*made, *map(_row_without_progress, _not_begun(found))])


def _not_begun(found: Sequence[Found[Any]]) -> list[Found[Any]]:
    """Their paths are not resolved, so only a later DAG run that was asked for the same one takes their place."""

    def request(each: Found[Any]) -> tuple[str, str, str]:
        return each.task.dag_id, each.origin.conn_id, each.origin.asked

    last = {request(each): each for each in sorted(found, key=lambda each: each.origin.began)}
    begun = {each.task for each in found if isinstance(each.summary, CampaignSummary)}
    unfinished = (each for each in found if each.task not in begun and each.state != "success")
    return [each for each in unfinished if each.is_live or not _is_replaced(each, last[request(each)])]


def _campaign(found: Found[Any]) -> tuple[str, str]:
    return found.origin.conn_id, found.summary.path


def _is_replaced(found: Found[Any], last: Found[Any]) -> bool:
    """The tasks of one DAG run may each have a part of a campaign, so only another DAG run replaces them."""
    is_same_run = (found.task.dag_id, found.task.run_id) == (last.task.dag_id, last.task.run_id)
    return not is_same_run and last.origin.began > found.origin.began


def _row_without_progress(found: Found[Any]) -> CampaignRow:
    row = CampaignRow(**_place(found), state="preparing", is_active=found.is_live)
    if not isinstance(found.summary, Preparation):
        row.problems, row.needs_person = [failure_problem(found)], True
        row.state = "failed" if not found.is_live else "preparing" if is_outage(found) else "waiting"
    return row


def _place(found: Found[Any]) -> dict[str, Any]:
    place = {"conn_id": found.origin.conn_id, "path": found.summary.path, "link": Link.to(found, "tiles")}
    return place | {"seen": found.seen, "is_paused": found.is_paused and found.is_live}


def _row(
    found: Found[CampaignSummary],
    failure: Found[FailureSummary] | None,
    failed_after: TaskIds | None,
    now: float,
    *,
    is_last: bool,
) -> CampaignRow:
    """:param is_last: No other task has seen the campaign since, so this one's count of missing tiles still holds."""
    progress = found.summary if is_last else found.summary.model_copy(update={"missing_elsewhere": 0})
    if not is_polling(found):  # whatever its last poll saw, nobody can say that these jobs still run
        progress = progress.model_copy(update={"running": 0, "queued": 0, "eta_seconds": None, "stuck": ""})
    row = CampaignRow(**_place(found), state="stopped", progress=progress, is_active=found.is_live)
    if progress.final and not found.is_live:
        row.state = (
            "failed" if progress.done < progress.total else "incomplete" if progress.missing_elsewhere else "done"
        )
    elif is_polling(found):
        row.state = "running" if progress.running else "queued" if progress.queued else "no jobs"
    elif found.is_live:
        row.state = "waiting"
    if found.state != "success":  # a person who marks it so has seen to it
        row.problems = _problems(progress, row.link) + silence(found, now, Link.to(found))
        if failure and not (progress.final and row.problems):
            row.problems.insert(0, failure_problem(failure))
        elif row.state == "stopped":
            row.problems.insert(0, stop_problem(found))
    elif failed_after:
        text = f"The task {failed_after.task_id} failed afterwards, in the same DAG run"
        row.problems = [Problem(level="error", text=text, link=Link(**dict(failed_after)))]
    row.needs_person = bool(row.problems)
    return row


def _problems(progress: CampaignSummary, link: Link) -> list[Problem]:
    found = []
    if progress.halted:
        found.append(Problem(level="error", text=f"Stopped submitting: {progress.halted}", link=link))
    if failed := progress.failed:
        cause = progress.cause and f"{': ' if failed == 1 else '. The most common cause: '}{progress.cause}"
        text = f"{failed:,} {progress.noun}{'s' * (failed > 1)} failed{cause}"
        found.append(Problem(level="error", text=text, link=link))
    if progress.stuck:
        found.append(Problem(level="warning", text=f"Jobs cannot start: {progress.stuck}", link=link))
    return found
