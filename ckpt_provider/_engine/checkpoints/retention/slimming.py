"""Choose the kept checkpoints to slim, and the files to drop from each. No I/O."""

import fnmatch
from collections.abc import Collection, Iterator, Mapping, Sequence

from ckpt_provider._engine.checkpoints.archive_root import needs_copy
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.layouts.model import Layout
from ckpt_provider._engine.checkpoints.manifests import payload
from ckpt_provider._engine.checkpoints.retention import last_check
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy, Slim
from ckpt_provider._engine.checkpoints.retention.decisions import (
    Decision,
    Verdict,
    blocks_on_all,
    resuming,
    unmet_conditions,
)
from ckpt_provider._engine.checkpoints.snapshot.file_families import Role, role
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.storage.archive import place
from ckpt_provider._engine.storage.verification import Verification, matches


def plan(
    decisions: Sequence[Decision],
    snapshot: Snapshot,
    catalog: Catalog,
    policy: RetentionPolicy,
    verified: Mapping[str, Verification],
    *,
    blockers: Sequence[str] = (),
    leased: Collection[str] | None = None,
) -> None:
    """Fill in ``drop`` of the decisions to keep. The last arguments are those of ``decide``."""
    if not (policy.slim and snapshot.layout):
        return
    full = _to_stay_full(decisions, policy.slim.keep_full)
    spared = {*_in_use(snapshot, catalog), *(each.checkpoint.name for each in full)}
    due = [e for e in decisions if e.checkpoint.name not in spared and _is_due(e, catalog, policy, policy.slim)]
    refusals, relied_on = _last_check(full, due)
    for each in full:
        each.relied_on |= each.checkpoint.name in relied_on
    held, evals = blocks_on_all(snapshot, blockers), catalog.evals_by_save()
    deletions = sum(each.verdict is Verdict.DELETE for each in decisions)
    room = len(due) if policy.max_deletions is None else policy.max_deletions - deletions
    for each in due:
        checkpoint, name = each.checkpoint, each.checkpoint.name
        unmet = unmet_conditions(checkpoint, snapshot.layout, catalog, evals.get((name, checkpoint.save), []), policy)
        if blocks := [*held, *unmet, *filter(None, [refusals.get(name)])]:
            each.slim_block = blocks[0]
        elif not (result := verified.get(name)):
            each.needs_proof, each.slim_block = True, "it has not been compared yet"
        elif result.reason:
            each.slim_block = f"not proven in {place(policy.archive_root)}: {result.reason}"
        else:
            _choose_files(each, result, snapshot.layout, policy.slim)
        if each.drop and (room <= 0 or (leased is not None and name not in leased)):
            each.drop, each.slim_block = {}, "a later run slims it"
        room -= bool(each.drop)


def _to_stay_full(decisions: Sequence[Decision], count: int) -> list[Decision]:
    """In each series, the newest steps that are kept and can be resumed from, both by step and by time."""
    series: dict[str, list[Decision]] = {}
    for each in decisions:
        checkpoint = each.checkpoint
        is_good = not (checkpoint.unusable_reason or checkpoint.fault) and checkpoint.step is not None
        if each.verdict is Verdict.KEEP and is_good and checkpoint.in_series:
            series.setdefault(checkpoint.series, []).append(each)
    found = []
    for good in series.values():
        checkpoints, steps = [each.checkpoint for each in good], set()
        for order in (lambda each: each.by_step, lambda each: each.by_time):
            steps.update(list(dict.fromkeys(e.step for e in sorted(checkpoints, key=order, reverse=True)))[:count])
        found += [each for each in good if each.checkpoint.step in steps]
    return found


def _in_use(snapshot: Snapshot, catalog: Catalog) -> Iterator[str]:
    """The names of the checkpoints that something may want to load whole."""
    yield from (*catalog.pins, *snapshot.resume_targets, *resuming(snapshot, catalog))
    yield from (job.checkpoint for job in catalog.jobs.values() if job.state == "due")
    yield from (name for names in (catalog.pointed | snapshot.pointer_targets).values() for name in names)
    linked = {target for each in snapshot.checkpoints for target in each.link_targets}
    yield from (e.name for e in snapshot.checkpoints if e.keep_reasons or e.link_targets or linked & e.members.keys())


def _is_due(decision: Decision, catalog: Catalog, policy: RetentionPolicy, slim: Slim) -> bool:
    checkpoint = decision.checkpoint
    return (
        decision.verdict is Verdict.KEEP
        and not decision.relied_on
        and checkpoint.complete
        and checkpoint.in_series
        and checkpoint.step is not None
        and not (checkpoint.fault or checkpoint.read_only or checkpoint.slimmed_by == slim.drop)
        and (needs_copy(checkpoint.step, policy.archive_every) or bool(catalog.copy_of(checkpoint)))
    )


def _last_check(full: Sequence[Decision], due: Sequence[Decision]) -> tuple[dict[str, str], set[str]]:
    """Slimming ends resuming from a checkpoint as deleting does, so what stays full must be able to replace it."""
    refusals: dict[str, str] = {}
    relied_on: set[str] = set()
    for series in {each.checkpoint.series for each in due}:
        staying, going = ([e.checkpoint for e in group if e.checkpoint.series == series] for group in (full, due))
        refused, needed = last_check.check(staying, going)
        refusals |= refused
        relied_on |= needed
    return refusals, relied_on


def _choose_files(decision: Decision, result: Verification, layout: Layout, slim: Slim) -> None:
    """Only a file whose own copy was proven is dropped: never a marker, or one that ``exclude`` names."""
    checkpoint, globs = decision.checkpoint, ", ".join(slim.drop)
    inner = {name: name.partition("/")[2] for name in result.etags if result.files[name][0]}
    drop = {name: result.files[name][0] for name in inner if inner[name] and matches(inner[name], slim.drop)}
    if not drop:
        is_expected = checkpoint.resumable and not checkpoint.slimmed
        decision.slim_fault = f"no file inside it matches {globs}" if is_expected else ""
    elif needed := _needed_file(layout, result.files.keys(), drop):
        decision.slim_fault = f"{globs} would drop {needed}, by which the {layout.name} layout knows it"
    elif not all(weights(checkpoint, result, layout, drop).values()):
        decision.slim_fault = f"{globs} would leave it no weights"
    else:
        decision.drop = drop
    decision.slim_block = decision.slim_fault


def _needed_file(layout: Layout, names: Collection[str], drop: Collection[str]) -> str:
    singles = ([glob] for glob in (*layout.completion_marker, *layout.metrics_files))
    for globs in (*singles, *layout.required_files, layout.detect_files, *(each.detect_files for each in layout.names)):
        found = [name for name in names if any(fnmatch.fnmatchcase(name.partition("/")[2], glob) for glob in globs)]
        if found and all(name in drop for name in found):
            return found[0].partition("/")[2]
    return ""


def weights(
    checkpoint: Checkpoint, result: Verification, layout: Layout, drop: Collection[str]
) -> dict[str, list[str]]:
    """For each member that loses files, the weights that stay in it. They tell this save from a later one."""
    left = {name: result.files[name] for name in result.etags if name not in drop and result.files[name][0]}
    left = {name: facts for name, facts in left.items() if role(name.partition("/")[2]) is Role.WEIGHTS}
    found = {}
    for member in checkpoint.members.keys() & {name.partition("/")[0] for name in drop}:
        own = {name: facts for name, facts in left.items() if name.startswith(f"{member}/")}
        found[member] = payload(own, layout) or sorted(own, key=lambda name: own[name][0])[-1:]
    return found


def warning(root: str, decisions: Sequence[Decision]) -> str:
    faulty = [each for each in decisions if each.slim_fault]
    if not faulty:
        return ""
    last = faulty[-1]
    return f"{last.checkpoint.name} in {root} is not slimmed, since {last.slim_fault}. Correct {argument('slim')}"
