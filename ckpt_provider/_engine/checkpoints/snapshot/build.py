"""From the helper's scan to a :class:`Tree`: which layout it is, and what its pointers name. No I/O."""

import math
from collections.abc import Mapping, Sequence

from ckpt_provider._engine.checkpoints.layouts.model import Layout
from ckpt_provider._engine.checkpoints.layouts.spec import ANY, LayoutChoice
from ckpt_provider._engine.checkpoints.snapshot import completeness, detect_layout, members, pointers
from ckpt_provider._engine.checkpoints.snapshot.members import Member, Scan
from ckpt_provider._engine.checkpoints.snapshot.model import Tree
from ckpt_provider._engine.checkpoints.snapshot.pointers import Said
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider.errors import InputError


class AmbiguousLayoutError(InputError):
    def __init__(self, message: str, *, too_early: bool) -> None:
        super().__init__(message)
        self.too_early = too_early
        """No reading finds a complete checkpoint, so the first save may yet settle it."""


def recognise(root: str, scan: Scan, candidates: Sequence[Layout], now: float, choice: LayoutChoice) -> Tree:
    def read(layout: Layout) -> Tree:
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
    return trees[0] if trees else Tree(root, now, unrecognised=names, disk=scan["disk"])


def _read(root: str, scan: Scan, layout: Layout, now: float) -> Tree:
    tree = Tree(root, now, layout, disk=scan["disk"])
    groups = members.grouped(layout, scan)
    said = list(pointers.read(layout, scan["pointers"]))
    tree.checkpoints = completeness.judge(layout, groups, said, now)
    taken = {STATE_FOLDER, *(member for each in tree.checkpoints for member in each.members), *(s.source for s in said)}
    tree.unrecognised = [entry["name"] for entry in scan["entries"] if entry["name"] not in taken]
    tree.pointer_texts = {each.source: scan["pointers"][each.source]["text"] for each in said}
    _follow_pointers(tree, scan, [*said, *_best(layout, tree, groups)])
    _follow_marked_names(layout, tree)
    return tree


def _best(layout: Layout, tree: Tree, groups: Mapping[str, Sequence[Member]]) -> list[Said]:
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


def _follow_marked_names(layout: Layout, tree: Tree) -> None:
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
        tree.leaders += marked
        tree.led_at = math.inf  # a rename has no date, and the trainer follows the mark whatever came after
