"""From the helper's scan to a :class:`Snapshot`: which layout it is, and what its pointers name. No I/O."""

import math
from collections.abc import Mapping, Sequence

from ckpt_provider._engine.agent.replies import Scan
from ckpt_provider._engine.checkpoints.layouts.model import Layout
from ckpt_provider._engine.checkpoints.layouts.spec import ANY, LayoutChoice
from ckpt_provider._engine.checkpoints.snapshot import completeness, detect_layout, members, pointers
from ckpt_provider._engine.checkpoints.snapshot.members import Member
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from ckpt_provider._engine.checkpoints.snapshot.pointers import PointerValue
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider.errors import InputError


class AmbiguousLayoutError(InputError):
    def __init__(self, message: str, *, too_early: bool) -> None:
        super().__init__(message)
        self.too_early = too_early
        """No reading finds a complete checkpoint, so the first save may yet settle it."""


def recognise(root: str, scan: Scan, candidates: Sequence[Layout], now: float, choice: LayoutChoice) -> Snapshot:
    def read(layout: Layout) -> Snapshot:
        return _read(root, scan, layout, now)

    if choice.named:
        trees = list(map(read, candidates))
    else:
        trees = detect_layout.readings(scan, candidates, read, any_may_go=choice.name == ANY)
    if len(trees) > 1:
        present = (tree.layout for tree in trees if tree.layout)
        examples = ", ".join(f"{layout.name} ({min(detect_layout.claims(layout, scan))})" for layout in present)
        raise AmbiguousLayoutError(
            f"the checkpoints in {root} fit more than one layout: {examples}. "
            f"Set {argument('layout')} to the right one",
            too_early=not any(each.complete for tree in trees for each in tree.checkpoints),
        )
    names = [entry["name"] for entry in scan["entries"] if entry["name"] != STATE_FOLDER]
    return trees[0] if trees else Snapshot(root, now, unrecognised=names, disk=scan["disk"])


def _read(root: str, scan: Scan, layout: Layout, now: float) -> Snapshot:
    tree = Snapshot(root, now, layout, disk=scan["disk"])
    groups = members.grouped(layout, scan)
    pointer_values = list(pointers.read(layout, scan["pointers"]))
    tree.checkpoints = completeness.judge(layout, groups, pointer_values, now)
    taken = {
        STATE_FOLDER,
        *(member for each in tree.checkpoints for member in each.members),
        *(s.source for s in pointer_values),
    }
    tree.unrecognised = [entry["name"] for entry in scan["entries"] if entry["name"] not in taken]
    tree.pointer_texts = {each.source: scan["pointers"][each.source]["text"] for each in pointer_values}
    _follow_pointers(tree, scan, [*pointer_values, *_best(layout, tree, groups)])
    _follow_marked_names(layout, tree)
    return tree


def _best(layout: Layout, tree: Snapshot, groups: Mapping[str, Sequence[Member]]) -> list[PointerValue]:
    """What the newest checkpoints say is the best. Older ones name those that have been beaten since."""
    complete = [each for each in tree.checkpoints if each.complete]
    if not (layout.best_key and complete):
        return []
    newest = {complete[-1].name, max(complete, key=lambda each: each.by_time).name}
    return [
        PointerValue(
            f"{layout.best_key} of {name}",
            is_resume_pointer=False,
            name=pointers.base_name(str(facts[layout.best_key])),
        )
        for name in sorted(newest)
        for facts in groups[name][0].view["facts"].values()
        if facts and facts.get(layout.best_key)
    ]


def _follow_pointers(tree: Snapshot, scan: Scan, pointer_values: Sequence[PointerValue]) -> None:
    by_member = {member: each for each in tree.checkpoints for member in (each.name, *each.members)}
    entries = {entry["name"] for entry in scan["entries"]}
    dangling = []
    for each in pointer_values:
        if each.fault:
            tree.pointer_errors.append(each.fault)
            continue
        targets = [by_member[each.name].name] if each.name in by_member else []
        targets += [other.name for other in tree.checkpoints if each.step is not None and other.step == each.step]
        tree.pointed.setdefault(each.source, []).extend(targets)
        if each.is_resume_pointer:
            tree.resume_targets += targets
            tree.pointer_mtime = max(tree.pointer_mtime, scan["pointers"][each.source]["written"])
            if not targets and each.name not in entries:
                dangling.append(f"{each.source} names {each.name or f'step {each.step}'}, which is not there")
    if not tree.resume_targets:  # beside one that leads somewhere, it is only what an older trainer left
        tree.pointer_errors += dangling
    tree.pointer_errors = list(dict.fromkeys(tree.pointer_errors))
    for entry in scan["entries"]:
        if entry["kind"] == "link" and (
            targets := [by_member[t].name for t in entry.get("link_targets", ()) if t in by_member]
        ):
            tree.pointed.setdefault(entry["name"], []).extend(targets)
    tree.pointed = {source: sorted(set(targets)) for source, targets in tree.pointed.items()}


def _follow_marked_names(layout: Layout, tree: Snapshot) -> None:
    """NeMo's pointer is the ``-last`` in a checkpoint's name, or in the name of a link to one."""
    numbered = [each for each in tree.checkpoints if each.step is not None]
    live = max(numbered, key=lambda each: each.by_time).series if numbered else None
    linked = {
        target
        for name, targets in tree.pointed.items()
        if (matched := layout.match(name)) and all(map(matched[1].groupdict().get, ("keep", "step")))
        for target in targets
    }
    if marked := [each.name for each in numbered if each.series == live and (not each.counts or each.name in linked)]:
        tree.resume_targets += marked
        tree.pointer_mtime = math.inf  # a rename has no date, and the trainer follows the mark whatever came after
