"""Judge which checkpoints are complete, and say why the others are not. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ckpt_provider._engine.checkpoints.layouts.model import Layout
from ckpt_provider._engine.checkpoints.snapshot import compare_saves
from ckpt_provider._engine.checkpoints.snapshot.file_families import Families, Role, having, role
from ckpt_provider._engine.checkpoints.snapshot.members import Member, assemble, families_of, faults_of, series_of
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.snapshot.pointers import PointerValue
from ckpt_provider._engine.config.parsing import duration_text

_TRAILING_SECONDS = 2
"""A file written this soon after the end of a save is only a slow rank's, and no sign of a new save."""


def judge(
    layout: Layout, groups: Mapping[str, Sequence[Member]], pointer_values: Sequence[PointerValue], now: float
) -> list[Checkpoint]:
    """The checkpoints in the order of their steps. The first check that a checkpoint fails gives its reason."""
    assembled = sorted(((assemble(layout, group), group) for group in groups.values()), key=lambda p: p[0].by_time)
    families = {checkpoint.name: families_of(layout, group) for checkpoint, group in assembled}
    reached, series = _reached(layout, pointer_values), _sum_up_series(groups.values())
    optional_files: list[str] = []
    for checkpoint, group in assembled:
        checkpoint.incomplete_reason = _incomplete_reason(layout, group)
        checkpoint.damaged = bool(checkpoint.incomplete_reason) and checkpoint.incomplete_reason == checkpoint.fault
        own = [glob for glob in layout.optional_files if glob in checkpoint.found_files]
        if checkpoint.complete and optional_files and not own and checkpoint.in_series:
            checkpoint.incomplete_reason, checkpoint.in_doubt = f"has no {optional_files[0]}", True
        optional_files = optional_files or own
        if checkpoint.complete:
            _check_parts(layout, checkpoint, group, series[checkpoint.series])
        if checkpoint.complete:
            limit = reached.get(checkpoint.series, reached.get(None))
            _check_timing(layout, checkpoint, group, limit, series[checkpoint.series], now)
        if checkpoint.complete:
            _check_files(layout, checkpoint, group, families[checkpoint.name])
        checkpoint.keep_reasons += _leases(layout, checkpoint, now)
    checkpoints = sorted((checkpoint for checkpoint, _ in assembled), key=lambda each: each.by_step)
    if layout.weights_only_by_size:
        _mark_shrunken(checkpoints)
    compare_saves.compare(layout, checkpoints, families)
    for checkpoint in checkpoints:  # until here, a slimmed one was judged with the files that it once had
        checkpoint.resumable &= not checkpoint.slimmed
    return checkpoints


@dataclass
class _Series:
    parts: int = 0
    """The highest part of any checkpoint, plus one."""
    fullest: Sequence[Member] = ()
    last_saved: dict[str | None, float] = field(default_factory=dict)
    """When each part was last saved under a name with a step."""


def _sum_up_series(groups: Iterable[Sequence[Member]]) -> dict[str, _Series]:
    found: dict[str, _Series] = defaultdict(_Series)
    for group in sorted(groups, key=len):
        series = found[series_of(group[0])]
        series.fullest, series.parts = group, max([series.parts, *(number + 1 for number in _part_numbers(group))])
        for member in (member for member in group if member.groups.get("step")):
            part = member.groups.get("part")
            series.last_saved[part] = max(series.last_saved.get(part, 0), member.view.get("saved") or 0)
    return found


def _part_numbers(group: Sequence[Member]) -> set[int]:
    return {int(part) for member in group if (part := member.groups.get("part")) and part.isdigit()}


def _check_parts(layout: Layout, checkpoint: Checkpoint, group: Sequence[Member], series: _Series) -> None:
    numbers, parts = _part_numbers(group), layout.parts or series.parts
    have = sum(number < parts for number in numbers)
    if not numbers or have == parts:
        return
    # Unless the user gave the number of parts, the run may have been resumed on another number of ranks.
    if not layout.parts and numbers == set(range(len(group))) and len(group) < len(series.fullest):
        sizes, before = ([member.entry.get("size", 0) for member in each] for each in (group, series.fullest))
        if compare_saves.is_resharded(len(sizes), sum(sizes), len(before), sum(before), min(before)):
            return
    checkpoint.incomplete_reason, checkpoint.in_doubt = f"has {have} of {parts} files", not layout.parts


def _check_files(layout: Layout, checkpoint: Checkpoint, group: Sequence[Member], families: Families) -> None:
    """Check the files of a save that seems to have ended. A damaged one is in doubt while any weights may be whole."""
    faults = [each for each in faults_of(group) if each.family not in families or families[each.family].of_the_save]
    weights = set(having(families, Role.WEIGHTS))
    found = checkpoint.found_files
    unmet = [given for given, globs in layout.required_if.items() if given in found and not found.keys() & globs]
    if unmet:
        checkpoint.incomplete_reason = f"has no {layout.required_if[unmet[0]][0].lstrip('*')}"
        weights = {name for name in weights if not any(fnmatchcase(families[name].example, each) for each in unmet)}
    elif faults:
        checkpoint.incomplete_reason = min(faults, key=lambda each: role(each.family) is not Role.WEIGHTS).text
    elif not (weights or layout.is_pattern):
        checkpoint.incomplete_reason = checkpoint.fault or "has no weights"
    else:
        checkpoint.resume_warning = "" if weights else "holds no file that looks like weights"
        return
    checkpoint.damaged = True
    checkpoint.in_doubt = bool(weights - {each.family for each in faults if each.is_certain})


def _incomplete_reason(layout: Layout, group: Sequence[Member]) -> str:
    if any(member.groups.get("unfinished") or member.rule.is_staging for member in group):
        return "is marked as unfinished"
    if all((part := member.groups.get("part")) and not part.isdigit() for member in group):
        return "lacks its main file"
    for member in group:
        entry = member.entry
        if "error" in entry:
            return "cannot be read"
        if entry["kind"] == "folder":
            if incomplete_reason := _folder_fault(layout, member):
                return incomplete_reason
        elif entry["faults"]:
            return next((each.text for each in faults_of(group)), entry["faults"][0][1])
    return ""


def _folder_fault(layout: Layout, member: Member) -> str:
    found, facts = member.view["found"], member.view["facts"]
    if not member.entry["files"]:
        return "is empty"
    for globs in layout.required_files:
        if not any(glob in found for glob in globs):
            return f"has no {globs[0]}"
    for glob in layout.incomplete_marker:
        if glob in found:
            return f"holds {glob}"
    for name in layout.completion_marker:
        if name in facts and facts[name] is None:
            return f"has its {name} cut short"
    if layout.commit_record:
        name, begun, ended = layout.commit_record
        if begun in (fields := facts.get(name) or {}) and ended not in fields:
            return "was never committed"
    return ""


def _reached(layout: Layout, pointer_values: Sequence[PointerValue]) -> dict[str | None, int]:
    """The step that the trainer's pointers have reached in each series. The key None stands for every series."""
    reached: dict[str | None, int] = {}
    for each in pointer_values:
        series, step = None, each.step
        if each.name and (matched := layout.match(each.name)) and (groups := matched[1].groupdict()).get("step"):
            series, step = groups.get("series") or "", int(groups["step"])
        if each.is_resume_pointer and step is not None:
            reached[series] = max(reached.get(series, 0), step)
    return reached


def _check_timing(
    layout: Layout, checkpoint: Checkpoint, group: Sequence[Member], limit: int | None, series: _Series, now: float
) -> None:
    """:param limit: The step that the trainer's pointer has reached, if there is a pointer."""
    rule = group[0].rule

    def is_fresh(when: float | None, after: float) -> bool:
        return when is not None and when > after and now - when < layout.settle_seconds

    def has_settled(member: Member) -> bool:
        when = member.view["saved"] or 0
        moved_on = checkpoint.in_series and series.last_saved.get(member.groups.get("part"), 0) > when
        return bool(member.entry.get("whole")) or moved_on or not is_fresh(when, 0)

    if rule.waits_for_pointer and (limit is not None or layout.needs_pointer):
        if limit is None or (checkpoint.step or 0) > limit:
            checkpoint.incomplete_reason = "has not been reached by the trainer's pointer"
    elif rule.waits_to_settle and not all(map(has_settled, group)):
        checkpoint.incomplete_reason, checkpoint.too_recent = "is too fresh to tell whether its save has ended", True
    ended = checkpoint.saved + _TRAILING_SECONDS
    if checkpoint.complete and any(is_fresh(member.view["saved"], ended) for member in group):
        checkpoint.incomplete_reason, checkpoint.too_recent = "is being saved again", True
    elif any(is_fresh(member.view["touched"], ended) for member in group):
        checkpoint.being_written = True
        checkpoint.keep_reasons.append("still being written")
    checkpoint.in_doubt = checkpoint.too_recent


def _leases(layout: Layout, checkpoint: Checkpoint, now: float) -> list[str]:
    limits = layout.lease_markers
    ages = {glob: now - checkpoint.found_files[glob] for glob in limits if glob in checkpoint.found_files}
    return [f"leased: {glob} is {duration_text(age)} old" for glob, age in ages.items() if age < limits[glob]]


def _mark_shrunken(checkpoints: Sequence[Checkpoint]) -> None:
    """Adam's state is twice the weights, so a save of weights alone is well under half of a full one."""
    full: dict[str, int] = defaultdict(int)
    for each in checkpoints:
        if not each.unusable_reason:
            size = each.size + each.dropped_bytes
            each.resumable = 2 * size >= full[each.series]
            full[each.series] = size if each.resumable else full[each.series]
