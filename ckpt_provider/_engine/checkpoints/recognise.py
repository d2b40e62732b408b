"""From the helper's scan to a :class:`Tree`: which layout it is, and which checkpoints are complete. No I/O."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ckpt_provider._engine.checkpoints import pointers
from ckpt_provider._engine.checkpoints.layout import Layout, Name, with_part
from ckpt_provider._engine.checkpoints.layouts import VALUE
from ckpt_provider._engine.checkpoints.pointers import Said
from ckpt_provider._engine.checkpoints.tree import Checkpoint, Tree
from ckpt_provider._engine.quantities import duration_text
from ckpt_provider._engine.store import STATE_FOLDER
from ckpt_provider._engine.wording import argument
from ckpt_provider._engine.work import digest
from ckpt_provider.errors import InputError

Scan = Mapping[str, Any]

_TRAILING_SECONDS = 2
"""How long after the last file of a save another rank's may come without meaning anything."""


class AmbiguousLayoutError(InputError):
    def __init__(self, message: str, *, too_early: bool) -> None:
        super().__init__(message)
        self.too_early = too_early
        """No reading finds a complete checkpoint, so the first save may yet settle it."""


@dataclass(frozen=True)
class _Member:
    entry: Mapping[str, Any]
    view: Mapping[str, Any]
    rule: Name
    groups: Mapping[str, str | None]
    shared: str
    load_name: str


def recognise(root: str, scan: Scan, candidates: Sequence[Layout], now: float) -> Tree:
    claims = {
        layout.name: {entry["name"] for entry in scan["entries"] if layout.name in entry.get("views", ())}
        for layout in candidates
    }
    present = [layout for layout in candidates if claims[layout.name]]
    signed = [layout.name for layout in present if _is_signed(layout, scan)]
    present = [
        layout
        for layout in present
        if layout.name in signed or not any(claims[layout.name] <= claims[other] for other in signed)
    ]
    trees = [_read(root, scan, layout, now) for layout in present or (candidates if len(candidates) == 1 else ())]
    if len(trees) > 1:
        examples = ", ".join(f"{layout.name} ({min(claims[layout.name])})" for layout in present)
        raise AmbiguousLayoutError(
            f"the checkpoints in {root} fit more than one layout: {examples}. "
            f"Set {argument('layout')} to the right one",
            too_early=not any(each.complete for tree in trees for each in tree.checkpoints),
        )
    names = [entry["name"] for entry in scan["entries"] if entry["name"] != STATE_FOLDER]
    return trees[0] if trees else Tree(root, now, unrecognised=names, disk=scan["disk"])


def _is_signed(layout: Layout, scan: Scan) -> bool:
    found = (entry.get("views", {}).get(layout.name, {}).get("found", ()) for entry in scan["entries"])
    return any(pointers.read(layout, scan["pointers"])) or any(sign in each for each in found for sign in layout.signs)


def _read(root: str, scan: Scan, layout: Layout, now: float) -> Tree:
    tree = Tree(root, now, layout, disk=scan["disk"])
    groups: dict[str, list[_Member]] = defaultdict(list)
    for entry in scan["entries"]:
        if layout.name in entry.get("views", ()) and (member := _member(layout, entry)):
            groups[member.shared].append(member)
    # A marker alone may stand for files that we do not recognise.
    groups = {key: group for key, group in groups.items() if not all(m.groups.get("unfinished") for m in group)}
    said = list(pointers.read(layout, scan["pointers"]))
    reached = _reached(layout, said)
    parts, last_written = _survey_parts(layout, groups)
    assembled = sorted(((_assemble(layout, group), group) for group in groups.values()), key=lambda p: p[0].by_time)
    usual: list[str] = []
    for checkpoint, group in assembled:
        checkpoint.flaw = _flaw(layout, group)
        own = [glob for glob in layout.usual if glob in checkpoint.markers]
        if checkpoint.complete and usual and not own and checkpoint.counts:
            checkpoint.flaw, checkpoint.in_doubt = f"has no {usual[0]}", True
        usual = usual or own
        if checkpoint.complete and (flaw := _missing_parts(group, parts[checkpoint.series])):
            # Unless we were told the number, the run may just have been resumed on more or fewer ranks.
            checkpoint.flaw, checkpoint.in_doubt = flaw, not layout.parts
        if checkpoint.complete:
            _check_timing(layout, checkpoint, group, reached, last_written, now)
            checkpoint.in_doubt = checkpoint.settling
        checkpoint.protected += _leases(layout, checkpoint, now)
        tree.checkpoints.append(checkpoint)
    tree.checkpoints.sort(key=lambda each: each.by_step)
    if layout.shrinks:
        _mark_shrunken(tree.checkpoints)
    taken = {STATE_FOLDER, *(member for each in tree.checkpoints for member in each.members), *(s.source for s in said)}
    tree.unrecognised = [entry["name"] for entry in scan["entries"] if entry["name"] not in taken]
    tree.pointer_texts = {each.source: scan["pointers"][each.source]["text"] for each in said}
    _follow_pointers(tree, scan, [*said, *_best(layout, tree, groups)])
    return tree


def _member(layout: Layout, entry: Mapping[str, Any]) -> _Member | None:
    if not (matched := layout.match(entry["name"], entry["kind"])):
        return None
    rule, match = matched
    groups = match.groupdict()
    shared = groups.get("stem") or with_part(match, "")
    return _Member(entry, entry["views"][layout.name], rule, groups, shared, with_part(match, layout.part_field))


def _series(member: _Member) -> str:
    return (member.groups.get("series") or "") + (" by epoch" if member.rule.unit == "epoch" else "")


def _assemble(layout: Layout, group: Sequence[_Member]) -> Checkpoint:
    bare = next((m for m in group if not (m.groups.get("part") or m.groups.get("unfinished"))), None)
    first = bare or group[0]
    step, keep = first.groups.get("step"), first.groups.get("keep")
    found = {glob: when for member in group for glob, when in member.view.get("found", {}).items()}
    changed = max(member.entry.get("changed", 0) for member in group)
    seals = [found[glob] for glob in layout.seal if glob in found]
    checkpoint = Checkpoint(
        name=bare.entry["name"] if bare else first.shared,
        step=None if step is None else int(step),
        members={member.entry["name"]: member.entry.get("condition", "") for member in group},
        series=_series(first),
        unit=first.rule.unit,
        load_name=first.load_name,
        size=sum(member.entry.get("size", 0) for member in group),
        saved=max(seals or [member.view.get("saved") or changed for member in group]),
        changed=changed,
        save=digest(*(member.view.get("save") for member in group)),
        resumable=any(glob in found for glob in layout.optimizer) or not any(glob in found for glob in layout.weights),
        resumes_unnumbered=first.rule.resumes,
        counts=not keep,
        unreadable=any("error" in member.entry for member in group),
        read_only=any(member.entry.get("read_only") for member in group),
        markers=found,
        reaches={target for member in group for target in member.entry.get("reaches", ())},
    )
    checkpoint.protected += ["the trainer may resume from this name"] if keep else []
    checkpoint.protected += [f"cannot be read: {m.entry['error']}" for m in group if "error" in m.entry]
    for key, value in re.findall(rf"(?:^|-)([A-Za-z_][\w.]*)=({VALUE})", checkpoint.name):
        checkpoint.metrics[key] = float(value)
    for name in layout.metrics:
        facts = first.view.get("facts", {}).get(name) or {}
        checkpoint.metrics |= {key: float(value) for key, value in facts.items() if type(value) in (int, float)}
    return checkpoint


def _survey_parts(
    layout: Layout, groups: Mapping[str, Sequence[_Member]]
) -> tuple[dict[str, int], dict[tuple[str, str | None], float]]:
    """How many parts each series has, and when each part last began a numbered save."""
    parts: dict[str, int] = defaultdict(int)
    last_written: dict[tuple[str, str | None], float] = defaultdict(float)
    for member in (member for group in groups.values() for member in group):
        part, series = member.groups.get("part"), _series(member)
        if part and part.isdigit():
            parts[series] = layout.parts or max(parts[series], int(part) + 1)
        if member.groups.get("step"):
            last_written[series, part] = max(last_written[series, part], member.view.get("saved") or 0)
    return parts, last_written


def _missing_parts(group: Sequence[_Member], parts: int) -> str:
    numbers = {int(part) for member in group if (part := member.groups.get("part")) and part.isdigit()}
    have = sum(number < parts for number in numbers)
    return f"has {have} of {parts} files" if numbers and have < parts else ""


def _flaw(layout: Layout, group: Sequence[_Member]) -> str:
    if any(member.groups.get("unfinished") or member.rule.staging for member in group):
        return "is marked as unfinished"
    if all((part := member.groups.get("part")) and not part.isdigit() for member in group):
        return "lacks its main file"
    for member in group:
        entry = member.entry
        if "error" in entry:
            return "cannot be read"
        if entry["kind"] == "folder":
            if flaw := _folder_flaw(layout, member):
                return flaw
        elif not entry["size"] or entry["whole_zip"] is False:
            return "is cut short" if len(group) == 1 else f"has {entry['name']} cut short"
    return ""


def _folder_flaw(layout: Layout, member: _Member) -> str:
    found, facts = member.view["found"], member.view["facts"]
    if not member.entry["files"]:
        return "is empty"
    for globs in layout.needs:
        if not any(glob in found for glob in globs):
            return f"has no {globs[0]}"
    for glob in layout.veto:
        if glob in found:
            return f"holds {glob}"
    for name in layout.seal:
        if name in facts and facts[name] is None:
            return f"has its {name} cut short"
    if layout.commit:
        name, begun, ended = layout.commit
        if begun in (fields := facts.get(name) or {}) and ended not in fields:
            return "was never committed"
    return ""


def _reached(layout: Layout, said: Sequence[Said]) -> dict[str | None, int]:
    """The step that the trainer's pointers have come to, by series. None stands for any."""
    reached: dict[str | None, int] = {}
    for each in said:
        series, step = None, each.step
        if each.name and (matched := layout.match(each.name)) and (groups := matched[1].groupdict()).get("step"):
            series, step = groups.get("series") or "", int(groups["step"])
        if each.leads and step is not None:
            reached[series] = max(reached.get(series, 0), step)
    return reached


def _check_timing(
    layout: Layout,
    checkpoint: Checkpoint,
    group: Sequence[_Member],
    reached: Mapping[str | None, int],
    last_written: Mapping[tuple[str, str | None], float],
    now: float,
) -> None:
    rule, limit = group[0].rule, reached.get(checkpoint.series, reached.get(None))

    def is_fresh(when: float | None, after: float) -> bool:
        return when is not None and when > after and now - when < layout.settle_seconds

    def has_settled(member: _Member) -> bool:
        when = member.view["saved"] or 0
        moved_on = checkpoint.counts and last_written[checkpoint.series, member.groups.get("part")] > when
        return bool(member.entry.get("whole_zip")) or moved_on or not is_fresh(when, 0)

    if rule.tracked and (limit is not None or layout.needs_pointer):
        if limit is None or (checkpoint.step or 0) > limit:
            checkpoint.flaw = "has not been reached by the trainer's pointer"
    elif rule.settles and not all(map(has_settled, group)):
        checkpoint.flaw, checkpoint.settling = "is too fresh to tell whether its save has ended", True
    ended = checkpoint.saved + _TRAILING_SECONDS
    if checkpoint.complete and any(is_fresh(member.view["saved"], ended) for member in group):
        checkpoint.flaw, checkpoint.settling = "is being saved again", True
    elif any(is_fresh(member.view["touched"], ended) for member in group):
        checkpoint.protected.append("still being written")


def _leases(layout: Layout, checkpoint: Checkpoint, now: float) -> list[str]:
    ages = {glob: now - checkpoint.markers[glob] for glob in layout.leases if glob in checkpoint.markers}
    return [f"leased: {glob} is {duration_text(age)} old" for glob, age in ages.items() if age < layout.leases[glob]]


def _mark_shrunken(checkpoints: Sequence[Checkpoint]) -> None:
    """Adam's state is twice the weights, so a save of weights alone is well under half of a full one."""
    full: dict[str, int] = defaultdict(int)
    for each in checkpoints:
        if each.complete and each.resumable:
            each.resumable = 2 * each.size >= full[each.series]
            full[each.series] = each.size if each.resumable else full[each.series]


def _best(layout: Layout, tree: Tree, groups: Mapping[str, Sequence[_Member]]) -> list[Said]:
    """What the newest checkpoints say is the best. Older ones name those that have been beaten since."""
    complete = [each for each in tree.checkpoints if each.complete]
    if not (layout.best_key and complete):
        return []
    newest = {complete[-1].name, max(complete, key=lambda each: each.by_time).name}
    return [
        Said(f"{layout.best_key} of {name}", leads=False, name=pointers.base_name(str(facts[layout.best_key])))
        for name in sorted(newest)
        for facts in groups[name][0].view["facts"].values()
        if facts and facts.get(layout.best_key)
    ]


def _follow_pointers(tree: Tree, scan: Scan, said: Sequence[Said]) -> None:
    by_member = {member: each for each in tree.checkpoints for member in (each.name, *each.members)}
    entries = {entry["name"] for entry in scan["entries"]}
    dangling = []
    for each in said:
        if each.fault:
            tree.doubts.append(each.fault)
            continue
        targets = [by_member[each.name].name] if each.name in by_member else []
        targets += [other.name for other in tree.checkpoints if each.step is not None and other.step == each.step]
        tree.pointed.setdefault(each.source, []).extend(targets)
        if each.leads:
            tree.leaders += targets
            tree.led_at = max(tree.led_at, scan["pointers"][each.source]["written"])
            if not targets and each.name not in entries:
                dangling.append(f"{each.source} names {each.name or f'step {each.step}'}, which is not there")
    if not tree.leaders:  # beside one that leads somewhere, it is only what an older trainer left
        tree.doubts += dangling
    tree.doubts = list(dict.fromkeys(tree.doubts))
    for entry in scan["entries"]:
        if entry["kind"] == "link" and (
            targets := [by_member[t].name for t in entry.get("reaches", ()) if t in by_member]
        ):
            tree.pointed.setdefault(entry["name"], []).extend(targets)
    tree.pointed = {source: sorted(set(targets)) for source, targets in tree.pointed.items()}
