"""Build a :class:`Snapshot` from the agent's scan. No I/O."""

import math
from collections import defaultdict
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
        """No layout finds a complete checkpoint, so the first finished save may yet decide among them."""


def recognise(root: str, scan: Scan, candidates: Sequence[Layout], now: float, choice: LayoutChoice) -> Snapshot:
    def read(layout: Layout) -> Snapshot:
        return _read(root, scan, layout, now)

    if choice.named:
        snapshots = list(map(read, candidates))
    else:
        snapshots = detect_layout.readings(scan, candidates, read, delete_in_any=choice.name == ANY)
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
    taken = {STATE_FOLDER, *(each.source for each in pointer_values)}
    taken |= {member for each in snapshot.checkpoints for member in each.members}
    snapshot.unrecognised = [entry["name"] for entry in scan["entries"] if entry["name"] not in taken]
    snapshot.pointer_texts = {each.source: scan["pointers"][each.source]["text"] for each in pointer_values}
    _follow_pointers(snapshot, scan, [*pointer_values, *_best(layout, snapshot, groups)])
    _follow_marked_names(layout, snapshot)
    return snapshot


def _best(layout: Layout, snapshot: Snapshot, groups: Mapping[str, Sequence[Member]]) -> list[PointerValue]:
    """The best checkpoint according to the newest ones. What older ones name may have been beaten since."""
    complete = [each for each in snapshot.checkpoints if each.complete]
    if not ((key := layout.best_checkpoint_key) and complete):
        return []
    newest = {complete[-1].name, max(complete, key=lambda each: each.by_time).name}
    return [
        PointerValue(f"{key} of {name}", is_resume_pointer=False, name=pointers.base_name(str(facts[key])))
        for name in sorted(newest)
        for facts in groups[name][0].view["facts"].values()
        if facts and facts.get(key)
    ]


def _follow_pointers(snapshot: Snapshot, scan: Scan, pointer_values: Sequence[PointerValue]) -> None:
    owners = {member: each.name for each in snapshot.checkpoints for member in (each.name, *each.members)}
    entries = {entry["name"] for entry in scan["entries"]}
    found: dict[str, set[str]] = defaultdict(set)
    dangling = []
    for each in (each for each in pointer_values if not each.fault):
        targets = [owners[each.name]] if each.name in owners else []
        targets += [other.name for other in snapshot.checkpoints if each.step is not None and other.step == each.step]
        found[each.source].update(targets)
        if each.is_resume_pointer:
            snapshot.resume_targets += targets
            snapshot.pointer_mtime = max(snapshot.pointer_mtime, scan["pointers"][each.source]["written"])
            if not targets and each.name not in entries:
                dangling.append(f"{each.source} names {each.name or f'step {each.step}'}, which is not there")
    for entry in (entry for entry in scan["entries"] if entry["kind"] == "link"):
        if targets := [owners[name] for name in entry.get("link_targets", ()) if name in owners]:
            found[entry["name"]].update(targets)
    snapshot.pointer_targets = {source: sorted(names) for source, names in found.items()}
    # Beside a pointer that works, one that leads nowhere is only a leftover of an older version of the trainer.
    errors = [each.fault for each in pointer_values if each.fault] + ([] if snapshot.resume_targets else dangling)
    snapshot.pointer_errors = list(dict.fromkeys(errors))
    empty = [each.source for each in pointer_values if each.is_empty]
    snapshot.empty_pointers = empty if len(empty) == len(errors) else []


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
    marked = [each.name for each in numbered if each.series == live and (not each.in_series or each.name in linked)]
    if marked:
        snapshot.resume_targets += marked
        snapshot.pointer_mtime = math.inf  # NeMo follows the mark, whatever was saved after it
