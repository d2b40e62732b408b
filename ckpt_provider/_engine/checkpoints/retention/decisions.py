"""Give each checkpoint its verdict and the reasons, from a snapshot, the catalog and a policy. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from ckpt_provider._engine.checkpoints.archive_root import needs_copy
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.layouts.model import Layout, literal
from ckpt_provider._engine.checkpoints.retention import last_check, rules
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.config.parsing import size_text
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.storage.archive import place

_MARKER_SLACK_SECONDS = 60


class Verdict(StrEnum):
    KEEP = "keep"
    BLOCKED = "blocked"
    """No rule keeps it, but a delete condition is not met yet."""
    DELETE = "delete"


@dataclass
class Decision:
    checkpoint: Checkpoint
    keeps: list[str] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    delete_reasons: list[str] = field(default_factory=list)
    metric: float | None = None
    needs_proof: bool = False
    """It is blocked, or is not slimmed, only because its copy has not been verified yet."""
    refusal: str = ""
    """Why the last check stopped its deletion. This is also in ``blocks``."""
    relied_on: bool = False
    """The last check lets others go because this one stays."""
    drop: dict[str, int] = field(default_factory=dict)
    """If it is kept and is to be slimmed, the size of each file to drop, by its path from the run's folder."""
    slim_block: str = ""
    """Why it is not slimmed, although it is old enough."""
    slim_fault: str = ""
    """The same, if the setting is to blame."""

    @property
    def verdict(self) -> Verdict:
        return Verdict.KEEP if self.keeps else Verdict.BLOCKED if self.blocks else Verdict.DELETE

    @property
    def reasons(self) -> list[str]:
        return [*self.keeps, *self._about_slimming()] if self.keeps else self.blocks or self.delete_reasons

    def _about_slimming(self) -> Iterator[str]:
        if self.checkpoint.slimmed:
            yield f"slimmed by {size_text(self.checkpoint.dropped_bytes)}"
        if self.drop:
            yield f"to be slimmed by {size_text(sum(self.drop.values()))}"
        if self.slim_block:
            yield f"not slimmed{' further' if self.checkpoint.slimmed else ''}: {self.slim_block}"


def decide(
    snapshot: Snapshot,
    catalog: Catalog,
    policy: RetentionPolicy,
    unproven: Mapping[str, str],
    *,
    blockers: Sequence[str] = (),
    leased: Collection[str] | None = None,
) -> list[Decision]:
    """
    :param unproven: For each checkpoint whose copy was verified, what is wrong with the copy; empty if nothing is.
    :param blockers: Reasons to delete nothing at all, beside those in the snapshot.
    :param leased: Once the deletion lease is held, the checkpoints that it covers. No other may go.
    """
    by_save = catalog.evals_by_save()
    jobs = {each.name: by_save.get((each.name, each.save), []) for each in snapshot.checkpoints}
    scores = {each.name: rules.score(each, jobs[each.name], policy) for each in snapshot.checkpoints}
    keeps: dict[str, list[str]] = defaultdict(list)
    for name, reason in _keep_reasons(snapshot, catalog, policy, scores):
        keeps[name].append(reason)
    decisions = [Decision(each, keeps[each.name], metric=scores[each.name]) for each in snapshot.checkpoints]
    held = blocks_on_all(snapshot, blockers)
    for decision in (each for each in decisions if not each.keeps):
        assert snapshot.layout
        _check_conditions(decision, snapshot.layout, catalog, jobs[decision.checkpoint.name], policy)
        decision.blocks += held
        _check_copy(decision, catalog, policy, unproven)
    _check_last(decisions)
    _keep_what_is_linked(decisions)
    limit = policy.max_deletions
    for rank, decision in enumerate(deletion_order(decisions)):
        if limit is not None and rank >= limit:
            decision.blocks.append(f"{argument('max_deletions')} ({limit}) is reached; a later run deletes it")
        elif leased is not None and decision.checkpoint.name not in leased:
            decision.blocks.append("a later run deletes it")
    _keep_what_is_linked(decisions)
    return decisions


def blocks_on_all(snapshot: Snapshot, blockers: Sequence[str]) -> list[str]:
    unreadable = [f"{each.name} cannot be read, and may link to it" for each in snapshot.checkpoints if each.unreadable]
    return [*snapshot.pointer_errors, *unreadable[:1], *blockers, *snapshot.delete_blockers]


def unmet_conditions(
    checkpoint: Checkpoint, layout: Layout, catalog: Catalog, jobs: Sequence[EvalJob], policy: RetentionPolicy
) -> list[str]:
    """The delete conditions, other than a proven copy, that a complete checkpoint does not meet."""
    decision = Decision(checkpoint)
    _check_conditions(decision, layout, catalog, jobs, policy)
    return decision.blocks


def _keep_reasons(
    snapshot: Snapshot, catalog: Catalog, policy: RetentionPolicy, scores: Mapping[str, float | None]
) -> Iterator[tuple[str, str]]:
    """Each name that a rule, a pointer, a pin, a job or the checkpoint's own files keep, with the reason."""
    for series in snapshot.by_series().values():
        for checkpoint, reason in rules.kept(rules.Series(series, scores), policy, snapshot.now):
            yield checkpoint.name, reason
    for source, names in (catalog.pointed | snapshot.pointer_targets).items():
        verb = "points" if source in snapshot.pointer_targets else "last pointed"
        yield from ((name, f"{source} {verb} to it") for name in names)
    for name, pin in catalog.pins.items():
        yield name, "pinned" + (f" by {pin.by}" if pin.by else "") + (f": {pin.note}" if pin.note else "")
    for job in catalog.jobs.values():
        if job.state == "due":
            yield job.checkpoint, f"leased: {job.label} is queued or running"
    yield from (
        (name, "a training job was given it, and has saved no new step") for name in resuming(snapshot, catalog)
    )
    yield from ((each.name, reason) for each in snapshot.checkpoints for reason in each.keep_reasons)


def resuming(snapshot: Snapshot, catalog: Catalog) -> list[str]:
    """The checkpoint that the last training job was given, until a new one can be resumed from."""
    old = set(catalog.resumed_beside)
    last_saved = max((e.saved for e in snapshot.checkpoints if not (e.unusable_reason or e.name in old)), default=0)
    return [name for name, when in catalog.resumed_from.items() if last_saved <= when]


def _check_conditions(
    decision: Decision, layout: Layout, catalog: Catalog, jobs: Sequence[EvalJob], policy: RetentionPolicy
) -> None:
    checkpoint = decision.checkpoint
    if not checkpoint.complete:
        decision.delete_reasons.append(f"incomplete ({checkpoint.incomplete_reason}), old and superseded")
        return
    decision.delete_reasons.append("no rule keeps it")
    done = {job.name for job in jobs if job.state == "done"}
    markers = [*policy.require_markers, *(() if policy.skip_evals else layout.eval_markers)]
    if not policy.skip_evals:
        failed = {e.name: e.held_by for e in jobs if e.state == "failed"}
        decision.blocks += [
            f"eval {name} is held by eval {held_by}" if held_by else f"eval {name} failed"
            for name, held_by in sorted(failed.items())
        ]
        due = [name for name, every in policy.require_evals.items() if (checkpoint.step or 0) % every == 0]
        decision.blocks += [f"eval {name} has not run" for name in due if name not in {*done, *failed}]
    if layout.upload_marker and not policy.archive_root:
        if policy.trust_upload_marker:
            markers.append(layout.upload_marker)
        else:
            advice = f"give {argument('s3_root')}, or set {argument('trust_upload_marker')}"
            decision.blocks.append(f"{layout.upload_marker} proves no upload; {advice}")
    is_verified = policy.archive_root and needs_proven_copy(checkpoint, catalog, policy)
    if not is_verified and (copy := catalog.copy_of(checkpoint)) and not copy.proven:
        decision.blocks.append(f"its upload to {copy.prefix} is not proven")
    # An eval of ours stands in for the marker that has its name.
    decision.blocks += _unmet(checkpoint, [name for name in markers if not {name, name.removesuffix("_done")} & done])
    decision.delete_reasons += ["has every required marker"] if markers else []


def _unmet(checkpoint: Checkpoint, markers: Sequence[str]) -> Iterator[str]:
    written = {name: checkpoint.found_files.get(literal(name)) for name in markers}
    since = checkpoint.saved - _MARKER_SLACK_SECONDS
    yield from (f"{name} is older than this save" for name, at in written.items() if at is not None and at < since)
    if missing := [name for name, at in written.items() if at is None]:
        yield f"lacks {', '.join(missing)}"


def needs_proven_copy(checkpoint: Checkpoint, catalog: Catalog, policy: RetentionPolicy) -> bool:
    """Whatever ``archive_every`` says now, a person counts on a copy that was made, and so does a slimming."""
    is_copied = checkpoint.slimmed or catalog.copy_of(checkpoint, policy.archive_root)
    return bool(is_copied) or needs_copy(checkpoint.step, policy.archive_every)


def _check_copy(decision: Decision, catalog: Catalog, policy: RetentionPolicy, unproven: Mapping[str, str]) -> None:
    if not (policy.archive_root and decision.checkpoint.complete):
        return
    if not needs_proven_copy(decision.checkpoint, catalog, policy):
        decision.delete_reasons.append(f"it needs no copy, by {argument('archive_every')} ({policy.archive_every})")
        return
    where = place(policy.archive_root)
    fault = unproven.get(decision.checkpoint.name)
    if fault is None and not decision.blocks:
        decision.needs_proof, fault = True, "it has not been compared yet"
    if fault:
        decision.blocks.append(f"not proven in {where}: {fault}")
    decision.delete_reasons.append(f"proven in {where}" if policy.proof == "content" else f"in {where}, by size alone")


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
    for source in staying:  # the list grows, so chains of links are followed
        for target in (by_member[name] for name in sorted(source.checkpoint.link_targets) if name in by_member):
            if target.verdict is Verdict.DELETE:
                target.keeps.append(f"{source.checkpoint.name} links to it")
                staying.append(target)


def deletion_order(decisions: Sequence[Decision]) -> list[Decision]:
    """
    The oldest first, except that a checkpoint comes before those that it links to.

    A read-only checkpoint comes last: it cannot be moved, and would use up ``max_deletions`` in every collection.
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
