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
        snapshots = list(map(read, candidates))
    else:
        snapshots = detect_layout.readings(scan, candidates, read, any_may_go=choice.name == ANY)
    if len(snapshots) > 1:
        present = (snapshot.layout for snapshot in snapshots if snapshot.layout)
        examples = ", ".join(f"{layout.name} ({min(detect_layout.claims(layout, scan))})" for layout in present)
        raise AmbiguousLayoutError(
            f"the checkpoints in {root} fit more than one layout: {examples}. "
            f"Set {argument('layout')} to the right one",
            too_early=not any(each.complete for snapshot in snapshots for each in snapshot.checkpoints),
        )
    names = [entry["name"] for entry in scan["entries"] if entry["name"] != STATE_FOLDER]
    return snapshots[0] if snapshots else Snapshot(root, now, unrecognised=names, disk=scan["disk"])


def _read(root: str, scan: Scan, layout: Layout, now: float) -> Snapshot:
    snapshot = Snapshot(root, now, layout, disk=scan["disk"])
    groups = members.grouped(layout, scan)
    pointer_values = list(pointers.read(layout, scan["pointers"]))
    snapshot.checkpoints = completeness.judge(layout, groups, pointer_values, now)
    taken = {
        STATE_FOLDER,
        *(member for each in snapshot.checkpoints for member in each.members),
        *(s.source for s in pointer_values),
    }
    snapshot.unrecognised = [entry["name"] for entry in scan["entries"] if entry["name"] not in taken]
    snapshot.pointer_texts = {each.source: scan["pointers"][each.source]["text"] for each in pointer_values}
    _follow_pointers(snapshot, scan, [*pointer_values, *_best(layout, snapshot, groups)])
    _follow_marked_names(layout, snapshot)
    return snapshot


def _best(layout: Layout, snapshot: Snapshot, groups: Mapping[str, Sequence[Member]]) -> list[PointerValue]:
    """What the newest checkpoints say is the best. Older ones name those that have been beaten since."""
    complete = [each for each in snapshot.checkpoints if each.complete]
    if not (layout.best_checkpoint_key and complete):
        return []
    newest = {complete[-1].name, max(complete, key=lambda each: each.by_time).name}
    return [
        PointerValue(
            f"{layout.best_checkpoint_key} of {name}",
            is_resume_pointer=False,
            name=pointers.base_name(str(facts[layout.best_checkpoint_key])),
        )
        for name in sorted(newest)
        for facts in groups[name][0].view["facts"].values()
        if facts and facts.get(layout.best_checkpoint_key)
    ]


def _follow_pointers(snapshot: Snapshot, scan: Scan, pointer_values: Sequence[PointerValue]) -> None:
    by_member = {member: each for each in snapshot.checkpoints for member in (each.name, *each.members)}
    entries = {entry["name"] for entry in scan["entries"]}
    dangling = []
    for each in pointer_values:
        if each.fault:
            snapshot.pointer_errors.append(each.fault)
            continue
        targets = [by_member[each.name].name] if each.name in by_member else []
        targets += [other.name for other in snapshot.checkpoints if each.step is not None and other.step == each.step]
        snapshot.pointer_targets.setdefault(each.source, []).extend(targets)
        if each.is_resume_pointer:
            snapshot.resume_targets += targets
            snapshot.pointer_mtime = max(snapshot.pointer_mtime, scan["pointers"][each.source]["written"])
            if not targets and each.name not in entries:
                dangling.append(f"{each.source} names {each.name or f'step {each.step}'}, which is not there")
    if not snapshot.resume_targets:  # beside one that leads somewhere, it is only what an older trainer left
        snapshot.pointer_errors += dangling
    snapshot.pointer_errors = list(dict.fromkeys(snapshot.pointer_errors))
    for entry in scan["entries"]:
        if entry["kind"] == "link" and (
            targets := [by_member[t].name for t in entry.get("link_targets", ()) if t in by_member]
        ):
            snapshot.pointer_targets.setdefault(entry["name"], []).extend(targets)
    snapshot.pointer_targets = {source: sorted(set(targets)) for source, targets in snapshot.pointer_targets.items()}


def _follow_marked_names(layout: Layout, snapshot: Snapshot) -> None:
    """NeMo's pointer is the ``-last`` in a checkpoint's name, or in the name of a link to one."""
    numbered = [each for each in snapshot.checkpoints if each.step is not None]
    live = max(numbered, key=lambda each: each.by_time).series if numbered else None
    linked = {
        target
        for name, targets in snapshot.pointer_targets.items()
        if (matched := layout.match(name)) and all(map(matched[1].groupdict().get, ("keep", "step")))
        for target in targets
    }
    if marked := [
        each.name for each in numbered if each.series == live and (not each.in_series or each.name in linked)
    ]:
        snapshot.resume_targets += marked
        snapshot.pointer_mtime = math.inf  # a rename has no date, and the trainer follows the mark whatever came after
