"""A collection's plan and outcome, as values and as text."""

import contextlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ckpt_provider._engine.checkpoints.catalog import CheckpointJob
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.rules import Decision, Verdict, metrics_of
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.config.parsing import duration_text, size_text

HISTORY_BYTES = 1 << 16
_ROWS_LOGGED = 1000
_NAMES_SHOWN = 20


def rows(
    folder: RunFolder,
    decisions: Sequence[Decision],
    unproven: Mapping[str, str],
    archive: Mapping[tuple[str, str], list[CheckpointJob]] | None = None,
) -> list[dict[str, Any]]:
    """:param archive: Errands that have left the catalog with their checkpoint."""
    jobs = {**(archive or {}), **folder.catalog.jobs_by_save()}
    return [
        _row(folder, each, jobs.get((each.checkpoint.name, each.checkpoint.save), []), unproven) for each in decisions
    ]


def _row(
    folder: RunFolder, decision: Decision, jobs: list[CheckpointJob], unproven: Mapping[str, str]
) -> dict[str, Any]:
    checkpoint = decision.checkpoint
    copy, fault = folder.catalog.copy_of(checkpoint), unproven.get(checkpoint.name)
    if fault is None and copy and copy.gone:
        fault = copy.gone
    upload = "unproven" if fault else "proven" if fault == "" or (copy and copy.proven) else copy and "under way"
    evals = [job for job in jobs if job.kind == "eval"]
    shown = {key: value for key, value in metrics_of(checkpoint, evals).items() if "." in key or "loss" in key}
    return {
        "name": checkpoint.name,
        "step": checkpoint.step,
        "size": checkpoint.size,
        "saved": checkpoint.saved,
        "complete": checkpoint.complete,
        "verdict": decision.verdict.value,
        "reasons": decision.reasons,
        "pinned": checkpoint.name in folder.catalog.pins,
        "upload": upload,
        "evals": {job.name: job.state for job in evals},
        "metric": _finite(decision.metric),
        "metrics": {key: _finite(shown[key]) for key in sorted(shown)[:_NAMES_SHOWN]},
    }


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None  # XCom is strict JSON


def room(folder: RunFolder, decisions: Sequence[Decision], request: RetentionRequest) -> dict[str, int]:
    """What carrying out the plan frees at once, and what it frees only after the undo window."""
    to_delete = sum(each.checkpoint.allocated for each in decisions if each.verdict is Verdict.DELETE)
    expired = [item for item in folder.trash if folder.host.now >= item["deleted"] + item["undo_seconds"]]
    purged = 0 if folder.paused or folder.catalog_lost else sum(item.get("allocated", item["size"]) for item in expired)
    later = to_delete if request.undo_window else 0
    return {"bytes_to_free": to_delete - later + purged, "bytes_to_trash": later}


def history(tail: str) -> list[dict[str, Any]]:
    return events(tail)[-200:]


def events(tail: str) -> list[dict[str, Any]]:
    """Those in the end of an audit log."""
    found = []
    for line in tail.split("\n"):
        with contextlib.suppress(ValueError):
            found.append(json.loads(line))
    return [event for event in found if isinstance(event, dict) and event.get("format") == 1]


def warnings(folder: RunFolder, decisions: Sequence[Decision], request: RetentionRequest) -> dict[str, str]:
    """What a person should hear of, by topic."""
    snapshot, found = folder.snapshot, folder.snapshot.warnings()
    for what, show in (("bytes", size_text), ("inodes", "{:,} inodes".format)):
        free, total = snapshot.disk[f"free_{what}"], snapshot.disk[f"total_{what}"]
        if total and 100 * free < request.warn_free_percent * total:
            found[what] = f"The disk of {snapshot.root} has {show(free)} left, {free / total:.1%} of its {what}"
    blocked = [each for each in decisions if each.verdict is Verdict.BLOCKED]
    if overdue := [each for each in blocked if snapshot.now - each.checkpoint.saved > request.warn_blocked_after]:
        oldest = min(overdue, key=lambda each: each.checkpoint.saved)
        found["blocked"] = (
            f"Checkpoints in {snapshot.root} are blocked for too long: {len(overdue):,}, of "
            f"{size_text(sum(each.checkpoint.size for each in overdue))}. The oldest, {oldest.checkpoint.name}, was "
            f"saved {duration_text(snapshot.now - oldest.checkpoint.saved)} ago: {'; '.join(oldest.reasons)}"
        )
    if refused := [each for each in blocked if each.refusal]:
        found["last check"] = (
            f"{refused[-1].checkpoint.name} in {snapshot.root} is not deleted, since {refused[-1].refusal}. Check that "
            "the checkpoints that stay can be loaded; then remove it yourself, or pin it"
        )
    if causes := _why_idle(folder):
        found["idle"] = causes[0]
    if folder.unreadable:
        found["trash"] = (
            f"{folder.unreadable[0]}/entry.json is damaged or of a newer format, so the files beside it can be neither "
            f"purged nor restored (items like it: {len(folder.unreadable):,}); docs/state.md says how to recover"
        )
    return found


def notes(folder: RunFolder) -> list[str]:
    """Why nothing at all may be deleted, if that is so."""
    paused = ["Keeping everything: the collection is paused by .ckpt/PAUSE"] if folder.paused else []
    return [*_why_idle(folder), *unknown_names.advice(folder.snapshot), *paused]


def _why_idle(folder: RunFolder) -> list[str]:
    """The causes that nobody has chosen."""
    snapshot = folder.snapshot
    found = [
        f"Keeping everything in {snapshot.root}: {doubt}"
        for doubt in (*snapshot.pointer_errors, *snapshot.delete_blockers)
    ]
    if not snapshot.checkpoints:
        what = (
            "holds no checkpoint that we recognise"
            if snapshot.unrecognised
            else "is empty; is its file system mounted?"
        )
        found.append(f"Nothing to do: {snapshot.root} {what}")
    return found


def lines(report: Mapping[str, Any]) -> Iterator[str]:
    plan = report["checkpoints"]
    cells = [
        (
            "" if row["step"] is None else str(row["step"]),
            row["name"],
            size_text(row["size"]),
            duration_text(report["at"] - row["saved"]),
            row["verdict"],
            "; ".join(row["reasons"]),
        )
        for row in plan[-_ROWS_LOGGED:]
    ]
    cells.insert(0, ("step", "name", "size", "age", "verdict", "reason"))
    widths = [max(len(row[column]) for row in cells) for column in range(5)]
    yield f"{report['path']} ({report['layout'] or 'no layout'})"
    if len(plan) > _ROWS_LOGGED:
        yield f"({len(plan) - _ROWS_LOGGED:,} older checkpoints are left out of this table)"
    for step, name, size, age, verdict, reason in cells if plan else ():
        left = f"{step:>{widths[0]}}  {name:<{widths[1]}}  {size:>{widths[2]}}  {age:>{widths[3]}}"
        yield f"{left}  {verdict:<{widths[4]}}  {reason}"
    if others := report["unrecognised"]:
        more = f" and {len(others) - _NAMES_SHOWN:,} more" if len(others) > _NAMES_SHOWN else ""
        yield f"Not recognised, and left alone: {', '.join(others[:_NAMES_SHOWN])}{more}"
    yield summary(report)


def summary(report: Mapping[str, Any]) -> str:
    counts = Counter(row["verdict"] for row in report["checkpoints"])
    rest = f"{counts[Verdict.KEEP]:,} kept, {counts[Verdict.BLOCKED]:,} blocked"
    trashed = report.get("bytes_to_trash")
    later = f" now and {size_text(trashed)} after the undo window" if trashed else ""
    if not report["delete"]:
        freeing = f"freeing {size_text(report['bytes_to_free'])}{later}"
        return f"A plan only: {counts[Verdict.DELETE]:,} would go, {freeing}; {rest}"
    waiting = f"; {len(report['trash']):,} in the trash can still be restored" if report["trash"] else ""
    return f"{len(report['deleted']):,} deleted, {size_text(report['bytes_freed'])} freed{later}; {rest}{waiting}"
