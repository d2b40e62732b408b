"""Merge what several tasks and DAGs have published of each folder into one row. No I/O."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from ckpt_provider._engine.config.parsing import duration_text
from ckpt_provider._engine.summaries import Best, Blocked, FolderSummary, Save
from ckpt_provider._runtime import summary_keys
from ckpt_ui._overview import by_folder, disk_trend, training
from ckpt_ui._overview.by_folder import FolderSummaries, Place
from ckpt_ui._overview.rows import RECENT_SECONDS, Link, Problem, Row, failure_problem, in_order
from ckpt_ui._overview.training import Training
from ckpt_ui._summaries import Found

_SOON_FULL_SECONDS = 86400

Samples = Sequence[tuple[float, int]]


class Disk(BaseModel):
    free_bytes: int
    total_bytes: int
    trend: disk_trend.Trend | None


class FolderRow(Row):
    name: str
    unchanged: float | None = None
    """When it was last found to be as it was ``seen``."""
    is_gone: bool = False
    looked: float | None = None
    """When ``latest`` was last known to hold. A task that trains is seen more often, and does not tell it."""
    latest: Save | None = None
    training: Training | None = None
    has_archive: bool = False
    archived: Save | None = None
    checkpoints: int | None = None
    size: int | None = None
    disk: Disk | None = None
    collected: float | None = None
    """When ``best`` and ``blocked`` were last known to hold."""
    best: Best | None = None
    blocked: Blocked | None = None

    @property
    def last_change(self) -> float:
        return self.latest.saved if self.latest else super().last_change


def rows(found: Sequence[Found[Any]], samples: Mapping[str, Samples], now: float) -> list[FolderRow]:
    """:param samples: Of the disks' free bytes, as ``Summaries.free_bytes`` gives them."""
    return in_order(
        _row(place, folder, samples.get(summary_keys.disk_suffix(*place), ()), now)
        for place, folder in by_folder.group(found, now).items()
        if folder.looks or folder.trainings or folder.failures or folder.selections
    )


def _newest(folder: FolderSummaries, *kinds: str) -> Found[FolderSummary] | None:
    looks = (each for each in folder.looks if each.summary.kind in kinds)
    return max(looks, key=lambda each: (folder.checked(each), each.time), default=None)


def _by_our_clock(save: Save | None, found: Found[FolderSummary]) -> Save | None:
    return save and save.model_copy(update={"saved": save.saved + found.seen - found.summary.at})


def _row(place: Place, folder: FolderSummaries, samples: Samples, now: float) -> FolderRow:
    look, collection = _newest(folder, "collection", "uploads", "evals"), _newest(folder, "collection")
    sources: list[Found[Any]] = [
        *folder.trainings[::-1],
        *folder.failures[::-1],
        *folder.looks[::-1],
        *folder.selections,
    ]
    row = FolderRow(
        conn_id=place[0],
        path=place[1],
        name=folder.name or posixpath.basename(place[1].rstrip("/")) or place[1],
        link=Link.to(collection, "checkpoints") if collection else Link.to(sources[0]),
        is_gone=folder.is_gone,
        is_paused=all(each.is_paused for each in sources),
        seen=max((each.seen for each in (*folder.looks, *folder.trainings)), default=None),
    )
    if look:
        _enter_look(row, folder, look, samples)
    if collection:
        row.collected = folder.checked(collection)
        row.best, row.blocked = collection.summary.best, collection.summary.blocked
    problems = [*folder.problems, *_enter_training(row, folder, look, now), *_failed_evals(look, collection)]
    problems += [failure_problem(each) for each in folder.failures if not _is_told_otherwise(each, folder, row)]
    problems += [*_warnings(collection), *_about_disk(row, now)]
    by_text = {each.text: each for each in problems}
    row.problems = [] if folder.is_gone else sorted(by_text.values(), key=lambda each: each.level != "error")
    is_current = any(each.is_live or now - each.seen < RECENT_SECONDS for each in sources)
    row.needs_person = bool(row.problems) and is_current
    return row


def _enter_look(row: FolderRow, folder: FolderSummaries, look: Found[FolderSummary], samples: Samples) -> None:
    summary = look.summary
    row.latest, row.checkpoints, row.size = _by_our_clock(summary.latest, look), summary.checkpoints, summary.size
    row.looked = folder.checked(look)
    row.unchanged = row.looked if row.looked > (row.seen or 0) else None
    # An eval task knows only of the copies that we have recorded.
    copies = _newest(folder, "collection", "uploads") or look
    row.has_archive, row.archived = copies.summary.has_archive, _by_our_clock(copies.summary.archived, copies)
    if (last := folder.looks[-1].summary).total_bytes:  # a disk changes while its folder does not
        row.disk = Disk(free_bytes=last.free_bytes, total_bytes=last.total_bytes, trend=disk_trend.trend(samples))


def _enter_training(
    row: FolderRow, folder: FolderSummaries, look: Found[FolderSummary] | None, now: float
) -> list[Problem]:
    task = max(folder.trainings, key=lambda each: (each.is_live, each.time), default=None)
    problems: list[Problem] = []
    if task and not training.has_been_overtaken(task, row.latest.saved if row.latest else None):
        has_failure = any(each.task == task.task for each in folder.failures)
        row.training, problems = training.by_task(task, has_failure=has_failure, now=now)
    elif look and row.latest and not (folder.is_gone or folder.problems):  # it must still be there
        row.training = training.by_saves(row.latest.saved, look.summary.save_interval, folder.checked(look), now)
    row.is_active = bool(row.training and row.training.state in training.ACTIVE)
    return problems


def _is_told_otherwise(failure: Found[Any], folder: FolderSummaries, row: FolderRow) -> bool:
    """Whether the task failed because an eval did, or it was to train and another has taken over."""
    if any(each.task == failure.task for each in folder.trainings):
        return not (row.training and row.training.link == Link.to(failure))
    own = (each.summary for each in folder.looks if each.task == failure.task)
    return any(each.kind == "evals" and each.failed_eval for each in own)


def _failed_evals(look: Found[FolderSummary] | None, collection: Found[FolderSummary] | None) -> Iterable[Problem]:
    if look and (failed := look.summary.failed_eval):
        more = f", and {count - 1:,} more" if (count := look.summary.failed_evals) > 1 else ""
        # The tab shows a collection's report, so it knows only of what had failed by then.
        link = Link.to(look)
        if collection and collection.summary.failed_eval == failed:
            link = Link(**dict(collection.task), tab="checkpoints", checkpoint=failed.checkpoint)
        yield Problem(level="error", text=f"Eval {failed.name} of {failed.checkpoint} failed{more}", link=link)


def _warnings(collection: Found[FolderSummary] | None) -> Iterable[Problem]:
    if not collection:
        return
    for text in collection.summary.warnings:
        shorter = re.sub(rf"{re.escape(collection.summary.path)}(?=[\s:,]|$)", "this folder", text)
        yield Problem(level="warning", text=shorter, link=Link.to(collection, "checkpoints"))


def _about_disk(row: FolderRow, now: float) -> Iterable[Problem]:
    """Only for a folder that is being written to, or one full disk would flag every finished run on it."""
    full_at = row.disk.trend.full_at if row.disk and row.disk.trend else None
    if row.is_active and full_at and full_at - now < _SOON_FULL_SECONDS:
        when = f"in about {duration_text(full_at - now)}" if full_at > now else "by now"
        yield Problem(level="warning", text=f"At this rate, the disk will be full {when}")
