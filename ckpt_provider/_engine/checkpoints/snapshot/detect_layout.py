"""Which layout a run's folder has. No I/O."""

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
    scan: Scan, candidates: Sequence[Layout], read: Callable[[Layout], Snapshot], *, any_may_go: bool
) -> list[Snapshot]:
    """
    The folder as each layout that fits it sees it.

    An upgrade must not delete what the release before left alone. So the first layouts keep every folder that they fit,
    and a folder that an added one fits is blocked unless ``any_may_go``.
    """
    first = _first_layouts(scan, [layout for layout in candidates if layout.name not in _ADDED])
    snapshots = list(map(read, first))
    complete = [each for snapshot in snapshots for each in snapshot.checkpoints if each.complete]
    if any(_is_signed(layout, scan) for layout in first) or any(e.in_series and e.unit != "save" for e in complete):
        return snapshots
    claimed = {name for layout in first for name in claims(layout, scan)}
    added = _added_layouts(scan, [layout for layout in candidates if layout.name in _ADDED], claimed)
    if len(added) != 1:
        return snapshots
    (layout,) = added
    snapshot = read(layout)
    if complete and len(first) == 1:  # such as last.ckpt, among names of the user's making
        snapshot.layout = replace(layout, name=first[0].name)
    if not any_may_go:
        snapshot.delete_blockers.append(
            f"auto deletes none of these checkpoints; to allow it, set {setting(layout.name)}"
        )
    return [snapshot]


def claims(layout: Layout, scan: Scan) -> set[str]:
    return {entry["name"] for entry in scan["entries"] if layout.name in entry.get("views", ())}


def _is_signed(layout: Layout, scan: Scan) -> bool:
    found = (entry.get("views", {}).get(layout.name, {}).get("found", ()) for entry in scan["entries"])
    return any(pointers.read(layout, scan["pointers"])) or any(
        sign in each for each in found for sign in layout.detect_files
    )


def _first_layouts(scan: Scan, candidates: Sequence[Layout]) -> list[Layout]:
    """Of two that share their names, one that shows its pointer or its signs wins."""
    names = {layout.name: claims(layout, scan) for layout in candidates}
    present = [layout for layout in candidates if names[layout.name]]
    signed = [layout.name for layout in present if _is_signed(layout, scan)]
    return [
        layout
        for layout in present
        if layout.name in signed or not any(names[layout.name] <= names[other] for other in signed)
    ]


def _added_layouts(scan: Scan, candidates: Sequence[Layout], claimed: set[str]) -> list[Layout]:
    """Those that account for all that is ``claimed``, and show their signs or, having none, account for more."""
    fitting = [
        (layout, names)
        for layout in candidates
        if (names := claims(layout, scan))
        and (names >= claimed and _is_signed(layout, scan) if layout.detect_files else names > claimed)
    ]
    return [
        layout
        for rank, (layout, names) in enumerate(fitting)
        if not any(names < others or (names == others and before < rank) for before, (_, others) in enumerate(fitting))
    ]
