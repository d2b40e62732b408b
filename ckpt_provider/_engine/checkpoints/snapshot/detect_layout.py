"""Detect which layout a training run's folder has. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ckpt_provider._engine.agent.replies import Scan
from ckpt_provider._engine.checkpoints.layouts.added import ADDED
from ckpt_provider._engine.checkpoints.layouts.model import Layout
from ckpt_provider._engine.checkpoints.snapshot import pointers
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from ckpt_provider._engine.checkpoints.snapshot.unknown_names import setting

_ADDED = {layout.name for layout in ADDED}


def readings(
    scan: Scan, candidates: Sequence[Layout], read: Callable[[Layout], Snapshot], *, delete_in_any: bool
) -> list[Snapshot]:
    """
    One snapshot for each layout that fits the folder.

    An upgrade must not delete what the release before left alone. So a folder that a layout of the first release fits
    keeps that layout, and nothing is deleted in a folder of an added layout unless ``delete_in_any`` is set.
    """
    first = _first_layouts(scan, [layout for layout in candidates if layout.name not in _ADDED])
    snapshots = list(map(read, first))
    complete = [each for snapshot in snapshots for each in snapshot.checkpoints if each.complete]
    has_steps = any(each.in_series and each.unit != "save" for each in complete)
    if has_steps or any(_is_confirmed(layout, scan) for layout in first):
        return snapshots
    claimed = {name for layout in first for name in claims(layout, scan)}
    added = _added_layouts(scan, [layout for layout in candidates if layout.name in _ADDED], claimed)
    if len(added) != 1:
        return snapshots
    (layout,) = added
    snapshot = read(layout)
    if complete and len(first) == 1:  # such as Lightning's last.ckpt among custom file names
        snapshot.layout = replace(layout, name=first[0].name)
    if not delete_in_any:
        snapshot.delete_blockers.append(
            f"auto deletes none of these checkpoints; to allow it, set {setting(layout.name)}"
        )
    return [snapshot]


def claims(layout: Layout, scan: Scan) -> set[str]:
    return {entry["name"] for entry in scan["entries"] if layout.name in entry.get("views", ())}


def _is_confirmed(layout: Layout, scan: Scan) -> bool:
    """Whether the folder holds the layout's pointer or one of its ``detect_files``."""
    views = (entry.get("views", {}).get(layout.name, {}) for entry in scan["entries"])
    has_file = any(glob in view.get("found", ()) for view in views for glob in layout.detect_files)
    return has_file or any(pointers.read(layout, scan["pointers"]))


def _first_layouts(scan: Scan, candidates: Sequence[Layout]) -> list[Layout]:
    """Of two layouts that match the same names, a confirmed one wins."""
    names = {layout.name: claims(layout, scan) for layout in candidates}
    present = [layout for layout in candidates if names[layout.name]]
    confirmed = [layout.name for layout in present if _is_confirmed(layout, scan)]
    return [
        layout
        for layout in present
        if layout.name in confirmed or not any(names[layout.name] <= names[other] for other in confirmed)
    ]


def _added_layouts(scan: Scan, candidates: Sequence[Layout], claimed: set[str]) -> list[Layout]:
    """Those that match every ``claimed`` name and are confirmed. One without ``detect_files`` must match more."""
    fitting = [
        (layout, names)
        for layout in candidates
        if (names := claims(layout, scan))
        and (names >= claimed and _is_confirmed(layout, scan) if layout.detect_files else names > claimed)
    ]
    return [
        layout
        for rank, (layout, names) in enumerate(fitting)
        if not any(names < others or (names == others and before < rank) for before, (_, others) in enumerate(fitting))
    ]
