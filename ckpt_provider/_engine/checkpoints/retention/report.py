"""The report of a collection, as values and as text."""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

from ckpt_provider._engine.agent.replies import TrashEntry
from ckpt_provider._engine.checkpoints import metrics
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.jobs import eval_needs
from ckpt_provider._engine.checkpoints.retention import rules
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
from ckpt_provider._engine.checkpoints.retention.copy_states import CopyState
from ckpt_provider._engine.checkpoints.retention.decisions import Decision, Verdict
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from ckpt_provider._engine.config.parsing import duration_text, size_text

_ROWS_LOGGED = 1000
_NAMES_SHOWN = 20
_FAILURE = re.compile(r"(?P<cause>.*?)(?:; log: (?P<log>.*?))?(?:; it ends: (?P<log_tail>.*))?", re.DOTALL)


class EvalDetail(TypedDict, total=False):
    """Why an eval has given no result."""

    cause: str
    log: str
    log_tail: str
    held_by: str
    """An eval that it needs, and that has failed."""
    waits_for: list[str]
    """The evals that it needs, and that have yet to end."""


class Row(TypedDict):
    """One checkpoint of a plan."""

    name: str
    step: int | None
    size: int
    saved: float
    complete: bool
    slimmed: bool
    bytes_dropped: int
    bytes_to_drop: int
    verdict: str
    reasons: list[str]
    pinned: bool
    upload: str | None
    copy_state: str | None
    copy_detail: str
    evals: dict[str, str]
    eval_details: dict[str, EvalDetail]
    metric: float | None
    metrics: dict[str, float | None]


class Report(TypedDict):
    """What ``CheckpointRetentionOperator`` returns. Its docstring explains the keys."""

    path: str
    layout: str | None
    at: float
    delete: bool
    archive_root: str | None
    archive_every: int | None
    checkpoints: list[Row]
    deleted: list[str]
    slimmed: list[str]
    bytes_freed: int
    bytes_to_free: int
    bytes_to_trash: int
    metric: dict[str, Any] | None
    best: dict[str, Any] | None
    unrecognised: list[str]
    trash: list[dict[str, object]]
    disk: dict[str, int]
    history: list[dict[str, Any]]
    notes: list[str]
    warnings: dict[str, str]
    errors: list[str]


def rows(
    catalog: Catalog,
    decisions: Sequence[Decision],
    copies: Mapping[str, CopyState],
    jobs: Mapping[tuple[str, str], list[EvalJob]],
) -> list[Row]:
    return [_row(catalog, e, jobs.get((e.checkpoint.name, e.checkpoint.save), []), copies) for e in decisions]


def _row(catalog: Catalog, decision: Decision, evals: list[EvalJob], copies: Mapping[str, CopyState]) -> Row:
    checkpoint, copy = decision.checkpoint, copies[decision.checkpoint.name]
    return {
        "name": checkpoint.name,
        "step": checkpoint.step,
        "size": checkpoint.size,
        "saved": checkpoint.saved,
        "complete": checkpoint.complete,
        "slimmed": checkpoint.slimmed,
        "bytes_dropped": checkpoint.dropped_bytes,
        "bytes_to_drop": sum(decision.drop.values()),
        "verdict": decision.verdict.value,
        "reasons": decision.reasons,
        "pinned": checkpoint.name in catalog.pins,
        "upload": copy.upload,
        "copy_state": copy.state,
        "copy_detail": copy.detail,
        "evals": {job.name: job.state for job in evals},
        "eval_details": {job.name: detail for job in evals if (detail := _eval_detail(job, evals))},
        "metric": _finite(decision.metric),
        "metrics": {key: _finite(value) for key, value in metrics.to_show(checkpoint, evals).items()},
    }


def _eval_detail(job: EvalJob, of_save: Sequence[EvalJob]) -> EvalDetail:
    """A collection may be the first to see an eval fail, and its dependants are then not stored as held yet."""
    if job.state == "due" or job.held_by:
        if held_by := job.held_by or eval_needs.failed_need(job, of_save):
            return {"held_by": held_by}
        awaited = [each.name for each in eval_needs.needed(job, of_save) if each.state != "done"]
        return {"waits_for": awaited} if awaited else {}
    if not (job.detail and (parts := _FAILURE.fullmatch(job.detail))):
        return {}
    return {"cause": parts["cause"], "log": parts["log"] or "", "log_tail": job.log_tail or parts["log_tail"] or ""}


def best(
    snapshot: Snapshot, jobs: Mapping[tuple[str, str], list[EvalJob]], policy: RetentionPolicy
) -> dict[str, Any] | None:
    if not (found := rules.best(snapshot, jobs, policy)):
        return None
    checkpoint, value = found
    return {"name": checkpoint.name, "step": checkpoint.step, "path": snapshot.path_of(checkpoint), "value": value}


def trash_row(item: TrashEntry) -> dict[str, object]:
    return {key: item.get(key) for key in ("name", "step", "size", "deleted")} | {"slimmed": "slimmed" in item}


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None  # XCom is strict JSON


def events(tail: str) -> list[dict[str, Any]]:
    """The events in the end of an audit log, whose first line may be cut."""
    found = []
    for line in tail.split("\n"):
        with contextlib.suppress(ValueError):
            found.append(json.loads(line))
    return [event for event in found if isinstance(event, dict) and event.get("format") == 1]


def lines(report: Report) -> Iterator[str]:
    plan = report["checkpoints"]
    cells = [("step", "name", "size", "age", "verdict", "reason")]
    for row in plan[-_ROWS_LOGGED:]:
        step, age = "" if row["step"] is None else str(row["step"]), duration_text(report["at"] - row["saved"])
        cells.append((step, row["name"], size_text(row["size"]), age, row["verdict"], "; ".join(row["reasons"])))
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
    yield from about_best(report)
    yield summary(report)


def about_best(report: Report) -> Iterator[str]:
    if (found := report["best"]) and report["metric"]:
        yield f"The best by {report['metric']['metric']} is {found['name']}, with {found['value']:g}"


def summary(report: Report) -> str:
    counts = Counter(row["verdict"] for row in report["checkpoints"])
    slimmed = (
        len(report["slimmed"]) if report["delete"] else sum(bool(r["bytes_to_drop"]) for r in report["checkpoints"])
    )
    of_them = f" ({slimmed:,} {'just' if report['delete'] else 'to be'} slimmed)" if slimmed else ""
    rest = f"{counts[Verdict.KEEP]:,} kept{of_them}, {counts[Verdict.BLOCKED]:,} blocked"
    trashed = report["bytes_to_trash"]
    later = f" now and {size_text(trashed)} after the undo window" if trashed else ""
    if not report["delete"]:
        freeing = f"freeing {size_text(report['bytes_to_free'])}{later}"
        return f"A plan only: {counts[Verdict.DELETE]:,} would go, {freeing}; {rest}"
    waiting = f"; {len(report['trash']):,} in the trash can still be restored" if report["trash"] else ""
    return f"{len(report['deleted']):,} deleted, {size_text(report['bytes_freed'])} freed{later}; {rest}{waiting}"
