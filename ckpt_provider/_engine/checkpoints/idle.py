"""
Tell whether a training run's folder needs another look. No I/O.

The stamp of a folder is taken before its tasks scan it. If a later stamp is the same, and nothing has fallen due, those
tasks would find what they found then. This only ever leaves work out: whatever deletes scans the folder first.
"""

from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import BaseModel

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import Stamp
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.run_folder import RunFolder, state_folder
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall

_UNFINISHED_WATCHED = 3


class Look(BaseModel):
    """What one task learnt of a folder by scanning it. Times are by the cluster's clock."""

    root: str
    at: float | None = None
    """None if the task has no use for this folder."""
    revision: int | None = None
    """The last revision of the catalog that the task took into account."""
    due: float | None = None
    """When there is work to do although nothing has changed."""
    unfinished: dict[str, str] = {}
    """The newest incomplete saves' entries, each with the hash of its files. Any of those may complete it."""
    awaited: list[str] = []
    """Missing markers that lie too deep in a checkpoint for a stamp to show them."""
    has_warnings: bool = False

    @classmethod
    def of(cls, folder: RunFolder, *, is_busy: bool, waits: Iterable[float] = ()) -> Self:
        """:param waits: The seconds until each thing that will fall due. What is overdue has been dealt with."""
        snapshot, now = folder.snapshot, folder.host.now
        is_busy |= bool(folder.catalog.lease or snapshot.pointer_errors)
        is_busy |= any(each.too_recent or each.being_written or each.unreadable for each in snapshot.checkpoints)
        settle = snapshot.layout.settle_seconds if snapshot.layout else 0
        incomplete = sorted((each for each in snapshot.checkpoints if not each.complete), key=lambda e: e.changed)
        ahead = [wait for wait in (*waits, *(e.changed + settle - snapshot.now for e in incomplete)) if wait > 0]
        return cls(
            root=folder.root,
            at=now,
            revision=folder.revision_seen,
            due=now if is_busy else now + min(ahead) if ahead else None,
            unfinished={k: v for each in incomplete[-_UNFINISHED_WATCHED:] for k, v in each.members.items()},
        )


def stamp(root: str, layout: LayoutChoice, looks: Sequence[Look]) -> AgentCall[Stamp | None]:
    candidates = layout.candidates()
    names = [name for each in candidates for name in each.search((), named=layout.named)["names"]]
    # A name with no step in it, which any folder of logs may have, counts only with the files that show its layout.
    patterns: set[tuple[str, Sequence[str]]] = {
        (pattern, () if "<step>" in pattern else detect_files) for pattern, _, detect_files in names
    }
    patterns |= {(pointer.pattern, ()) for each in candidates for pointer in each.pointers}
    return op(
        api.stamp_run,
        root=root,
        state=state_folder(root),
        patterns=sorted(patterns, key=lambda each: (bool(each[1]), each)),
        unfinished=sorted({name for look in looks for name in look.unfinished}),
        awaited=sorted({path for look in looks for path in look.awaited}),
    )


def still_holds(look: Look, found: Stamp, now: float) -> bool:
    """Whether the task would find nothing new, given that the stamp's digest is the same as before its look."""
    return (
        look.revision in (None, found["revision"])
        and (look.due is None or now < look.due)
        and look.unfinished.items() <= found["unfinished"].items()
        and not found["has_arrived"]
    )
