"""When a collection has something to do in a folder that does not change. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ckpt_provider._engine.checkpoints.idle import Look
from ckpt_provider._engine.checkpoints.layouts.model import literal
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.decisions import Decision, Verdict
from ckpt_provider._engine.checkpoints.run_folder import RunFolder


def after(
    folder: RunFolder,
    request: RetentionRequest,
    decisions: Sequence[Decision],
    unproven: Mapping[str, str],
    warnings: Mapping[str, str],
    *,
    has_acted: bool,
    waits_for_copies: Iterable[float],
) -> Look:
    """:param unproven: For each copy that a deletion or a slimming called for, what is wrong with it, if anything."""
    # An archive can change with no trace in the folder, so whatever waits for one is asked about in every cycle.
    is_busy = any(unproven.values()) or "archive" in warnings
    is_busy |= any(job.state == "due" for job in folder.catalog.jobs.values())
    if request.delete and not (folder.paused or folder.catalog_lost):
        is_busy |= folder.purging or has_acted or any(each.verdict is Verdict.DELETE for each in decisions)
        is_busy |= any(item["deleted"] + item["undo_seconds"] <= folder.host.now for item in folder.trash)
    look = Look.of(folder, is_busy=is_busy, waits=[*_waits(folder, request, decisions, warnings), *waits_for_copies])
    blocked = [each.checkpoint for each in decisions if each.verdict is Verdict.BLOCKED]
    look.has_warnings, look.awaited = (
        bool(warnings),
        [
            f"{member}/{marker}"
            for checkpoint in blocked
            for marker in request.require_markers
            if "/" in marker and literal(marker) not in checkpoint.found_files
            for member in checkpoint.members
        ],
    )
    return look


def _waits(
    folder: RunFolder, request: RetentionRequest, decisions: Sequence[Decision], warnings: Mapping[str, str]
) -> Iterator[float]:
    now, file_time = folder.host.now, folder.snapshot.now
    yield from (item["deleted"] + item["undo_seconds"] - now for item in folder.trash)
    for topic in warnings:  # one that is overdue has no notifier to go to
        yield max(1, request.warn_every - (now - folder.catalog.warned.get(topic, now)) % max(1, request.warn_every))
    for each in decisions:
        if each.verdict is Verdict.BLOCKED:
            yield each.checkpoint.saved + request.warn_blocked_after - file_time
        if not each.checkpoint.complete and request.remove_incomplete_after is not None:
            yield each.checkpoint.changed + request.remove_incomplete_after - file_time
