"""Which checkpoints stay, and why: a pure function of a snapshot, its catalog and a policy."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from ckpt_provider._engine.checkpoints.catalog import Catalog, CheckpointJob
from ckpt_provider._engine.checkpoints.layouts.model import Layout, literal
from ckpt_provider._engine.checkpoints.retention import last_check
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.config.parsing import duration_text
from ckpt_provider._engine.config.spelling import argument

_MARKER_SLACK_SECONDS = 60


class Verdict(StrEnum):
    KEEP = "keep"
    BLOCKED = "blocked"
    """No rule wants it, and it goes once its gates are met."""
    DELETE = "delete"


@dataclass
class Decision:
    checkpoint: Checkpoint
    keeps: list[str] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    delete_reasons: list[str] = field(default_factory=list)
    """Why it may go."""
    metric: float | None = None
    needs_proof: bool = False
    """All that keeps it is that S3 has not been asked."""
    refusal: str = ""
    """Why the last check stopped its deletion. It is among the blocks."""
    relied_on: bool = False
    """Others may go because it stays, and is whole."""

    @property
    def verdict(self) -> Verdict:
        return Verdict.KEEP if self.keeps else Verdict.BLOCKED if self.blocks else Verdict.DELETE

    @property
    def reasons(self) -> list[str]:
        return self.keeps or self.blocks or self.delete_reasons


def decide(
    snapshot: Snapshot,
    catalog: Catalog,
    policy: RetentionPolicy,
    unproven: Mapping[str, str],
    *,
    paused: bool = False,
    leased: Collection[str] | None = None,
) -> list[Decision]:
    """
    :param unproven: For each checkpoint that S3 was asked about, why it is not proven there; empty if it is.
    :param leased: The only ones that may go, once a sweep has been opened for them.
    """
    decisions = {each.name: Decision(each) for each in snapshot.checkpoints}
    by_save = catalog.jobs_by_save()
    jobs = {each.name: by_save.get((each.name, each.save), []) for each in snapshot.checkpoints}
    series: dict[str, list[Checkpoint]] = defaultdict(list)
    for each in snapshot.checkpoints:
        series[each.series].append(each)
        if policy.keep_best:
            decisions[each.name].metric = metrics_of(each, jobs[each.name]).get(policy.keep_best.metric)
    for members in series.values():
        complete = [each for each in members if each.complete and each.step is not None]
        for checkpoint, reason in (
            *_always_keep(complete),
            *_rules(members, complete, policy, decisions),
            *_incomplete(members, complete, policy, snapshot.now),
        ):
            decisions[checkpoint.name].keeps.append(reason)
    for name, reason in _holds(snapshot, catalog):
        if name in decisions:
            decisions[name].keeps.append(reason)
    unreadable = [f"{each.name} cannot be read, and may link to it" for each in snapshot.checkpoints if each.unreadable]
    for name, decision in decisions.items():
        decision.keeps += decision.checkpoint.keep_reasons
        if not decision.keeps:
            assert snapshot.layout
            _delete_conditions(decision, snapshot.layout, catalog, jobs[name], policy)
            decision.blocks += [
                *snapshot.pointer_errors,
                *unreadable[:1],
                *(["the collection is paused"] if paused else []),
            ]
            decision.blocks += snapshot.delete_blockers
            _demand_proof(decision, policy, unproven)
    ordered = list(decisions.values())
    _check_last(ordered)
    _keep_what_is_linked(ordered)
    for rank, decision in enumerate(deletion_order(ordered)):
        if policy.max_deletions is not None and rank >= policy.max_deletions:
            decision.blocks.append(
                f"{argument('max_deletions')} ({policy.max_deletions}) is reached; a later run deletes it"
            )
        elif leased is not None and decision.checkpoint.name not in leased:
            decision.blocks.append("a later run deletes it")
    _keep_what_is_linked(ordered)
    return ordered


def metrics_of(checkpoint: Checkpoint, jobs: Sequence[CheckpointJob]) -> dict[str, float]:
    """An eval's metrics go by ``eval.key``, and by the bare key unless that could mean two things."""
    named: dict[str, float] = {}
    bare: dict[str, list[float]] = defaultdict(list)
    for job in jobs:
        for key, value in job.metrics.items():
            named[f"{job.name}.{key}"] = math.nan if value is None else value
            bare[key].append(named[f"{job.name}.{key}"])
    return {key: values[0] for key, values in bare.items() if len(values) == 1} | checkpoint.metrics | named


def _always_keep(complete: Sequence[Checkpoint]) -> Iterator[tuple[Checkpoint, str]]:
    resumable = [each for each in complete if each.resumable]
    named = set()
    for kind, members in (("complete", complete), ("resumable", resumable)):
        if not members:
            continue
        by_step, by_time = max(members, key=lambda each: each.by_step), max(members, key=lambda each: each.by_time)
        reasons = [(by_step, f"the newest {kind} checkpoint")]
        if by_time.step != by_step.step:
            reasons = [
                (by_step, f"the newest {kind} checkpoint by step"),
                (by_time, f"the newest {kind} checkpoint by time; was the run rolled back?"),
            ]
        for newest, reason in reasons:
            # A loose pattern may take the files of one save for several checkpoints.
            for each in (each for each in members if each.step == newest.step and each.name not in named):
                named.add(each.name)
                yield each, reason


def _rules(
    members: Sequence[Checkpoint],
    complete: Sequence[Checkpoint],
    policy: RetentionPolicy,
    decisions: Mapping[str, Decision],
) -> Iterator[tuple[Checkpoint, str]]:
    counted = [each for each in complete if each.in_series]
    last_steps = set(sorted({each.by_step[0] for each in counted}, reverse=True)[: policy.keep_last])
    yield from ((each, f"one of the last {policy.keep_last}") for each in counted if each.step in last_steps)
    for each in members:
        if each.step is not None and each.step in policy.keep_steps:
            yield each, f"named in {argument('keep_steps')}"
        if each.step is not None and policy.keep_every and each.step % policy.keep_every == 0:
            yield each, f"a multiple of {policy.keep_every}"
    if policy.keep_within and complete:
        # Counted from the newest, and not from now, so that a run which has stopped does not drain away.
        since = max(each.saved for each in complete) - policy.keep_within
        reason = f"within {duration_text(policy.keep_within)} of the newest"
        yield from ((each, reason) for each in complete if each.saved >= since)
    if best := policy.keep_best:
        values = {each.name: value for each in counted if (value := decisions[each.name].metric) is not None}
        sign = 1 if best.mode == "max" else -1
        ranked = [each for each in counted if each.name in values]
        ranked.sort(key=lambda e: (-math.inf if math.isnan(values[e.name]) else sign * values[e.name], e.by_step))
        for each in ranked[max(0, len(ranked) - best.count) :]:
            yield each, f"one of the best {best.count} by {best.metric} ({values[each.name]:g})"
        source = policy.require_evals.get(best.metric.partition(".")[0])
        for each in counted:
            if each.name not in values and (source is None or (each.step or 0) % source == 0):
                yield each, f"its {best.metric} is not known"


def _incomplete(
    members: Sequence[Checkpoint], complete: Sequence[Checkpoint], policy: RetentionPolicy, now: float
) -> Iterator[tuple[Checkpoint, str]]:
    good = [each for each in complete if each.resumable]
    for each in members:
        if each.complete:
            continue
        grace_seconds = policy.remove_incomplete_after
        is_old = grace_seconds is not None and not each.in_doubt and now - each.changed >= grace_seconds
        is_superseded = is_old and each.step is not None and _is_superseded(each.step, each.saved, good)
        if not is_superseded:
            yield each, f"{'in doubt' if each.in_doubt and each.damaged else 'incomplete'}: {each.incomplete_reason}"


def _is_superseded(step: int, saved: float, good: Sequence[Checkpoint]) -> bool:
    return any((other.step or 0) >= step and other.saved > saved for other in reversed(good))


def _holds(snapshot: Snapshot, catalog: Catalog) -> Iterator[tuple[str, str]]:
    for source, names in (catalog.pointed | snapshot.pointer_targets).items():
        verb = "points" if source in snapshot.pointer_targets else "last pointed"
        yield from ((name, f"{source} {verb} to it") for name in names)
    for name, pin in catalog.pins.items():
        yield name, "pinned" + (f" by {pin.by}" if pin.by else "") + (f": {pin.note}" if pin.note else "")
    for job in catalog.jobs.values():
        if job.state == "due":
            what = f"eval {job.name}" if job.kind == "eval" else f"its {job.kind}"
            yield job.checkpoint, f"leased: {what} is queued or running"


def _delete_conditions(
    decision: Decision, layout: Layout, catalog: Catalog, jobs: Sequence[CheckpointJob], policy: RetentionPolicy
) -> None:
    checkpoint = decision.checkpoint
    if not checkpoint.complete:
        decision.delete_reasons.append(f"incomplete ({checkpoint.incomplete_reason}), old and superseded")
        return
    decision.delete_reasons.append("no rule keeps it")
    done = {job.name for job in jobs if job.kind == "eval" and job.state == "done"}
    markers = [*policy.require_markers, *(() if policy.skip_evals else layout.eval_markers)]
    if not policy.skip_evals:
        failed = {e.name for e in jobs if e.kind == "eval" and e.state == "failed"}
        decision.blocks += [f"eval {name} failed" for name in sorted(failed)]
        due = [name for name, every in policy.require_evals.items() if (checkpoint.step or 0) % every == 0]
        decision.blocks += [f"eval {name} has not run" for name in due if name not in done | failed]
    if layout.upload_marker and not policy.s3_root:
        if policy.trust_upload_marker:
            markers.append(layout.upload_marker)
        else:
            advice = f"give {argument('s3_root')}, or set {argument('trust_upload_marker')}"
            decision.blocks.append(f"{layout.upload_marker} proves no upload; {advice}")
    if not policy.s3_root and (copy := catalog.copy_of(checkpoint)) and not copy.proven:
        decision.blocks.append(f"its upload to {copy.prefix} is not proven")
    missing = []
    for marker in dict.fromkeys(markers):
        written = checkpoint.found_files.get(literal(marker))
        if {marker, marker.removesuffix("_done")} & done:
            continue
        if written is None:
            missing.append(marker)
        elif written < checkpoint.saved - _MARKER_SLACK_SECONDS:
            decision.blocks.append(f"{marker} is older than this save")
    decision.blocks += [f"lacks {', '.join(missing)}"] if missing else []
    decision.delete_reasons += ["has every required marker"] if markers else []


def _demand_proof(decision: Decision, policy: RetentionPolicy, unproven: Mapping[str, str]) -> None:
    if not (policy.s3_root and decision.checkpoint.complete):
        return
    fault = unproven.get(decision.checkpoint.name)
    if fault is None and not decision.blocks:
        decision.needs_proof, fault = True, "it has not been compared yet"
    if fault:
        decision.blocks.append(f"not proven in S3: {fault}")
    decision.delete_reasons.append("proven in S3" if policy.proof == "content" else "in S3, by size alone")


def _check_last(decisions: Sequence[Decision]) -> None:
    staying = [each.checkpoint for each in decisions if each.verdict is not Verdict.DELETE]
    to_delete = [each.checkpoint for each in decisions if each.verdict is Verdict.DELETE]
    refusals, relied_on = last_check.check(staying, to_delete)
    for each in decisions:
        each.refusal, each.relied_on = refusals.get(each.checkpoint.name, ""), each.checkpoint.name in relied_on
        each.blocks += filter(None, [each.refusal])


def _keep_what_is_linked(decisions: Sequence[Decision]) -> None:
    by_member = {member: each for each in decisions for member in each.checkpoint.members}
    staying = [each for each in decisions if each.verdict is not Verdict.DELETE]
    for source in staying:  # it grows as we go
        for target in (by_member[name] for name in sorted(source.checkpoint.link_targets) if name in by_member):
            if target.verdict is Verdict.DELETE:
                target.keeps.append(f"{source.checkpoint.name} links to it")
                staying.append(target)


def deletion_order(decisions: Sequence[Decision]) -> list[Decision]:
    """
    The oldest first, except that a checkpoint comes before those that it links to.

    One that cannot be moved comes last, or it would use up ``max_deletions`` at every run.
    """
    to_delete = [each for each in decisions if each.verdict is Verdict.DELETE]
    to_delete.sort(key=lambda each: each.checkpoint.read_only)
    linkers: dict[str, list[Decision]] = defaultdict(list)
    for each in to_delete:
        for target in each.checkpoint.link_targets:
            linkers[target].append(each)
    ordered, seen = [], set()
    stack = [(each, False) for each in reversed(to_delete)]
    while stack:
        decision, is_ready = stack.pop()
        if is_ready:
            ordered.append(decision)
        elif decision.checkpoint.name not in seen:
            seen.add(decision.checkpoint.name)
            stack.append((decision, True))
            stack += [(linker, False) for member in decision.checkpoint.members for linker in linkers[member]]
    return ordered
