"""A training run's folder on the cluster: scan it, and read and change its catalog."""

import asyncio
import posixpath
from collections.abc import Callable, Sequence
from typing import Any, Self

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import StateHealth, Trash, TrashEntry
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.layouts.added import ADDED
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.save_matching import match_records
from ckpt_provider._engine.checkpoints.snapshot.build import recognise
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.state.store import STATE_FOLDER, Store, retry_on_conflict
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import InputError


def state_folder(root: str) -> str:
    return posixpath.join(root, STATE_FOLDER, "checkpoints")


class RunFolder:
    """:param markers: Files to look for in each checkpoint, beside those that its layout knows."""

    def __init__(self, host: Host, root: str, choice: LayoutChoice, markers: tuple[str, ...] = ()) -> None:
        self.host, self.root, self.choice, self.markers = host, root, choice, markers
        self.state = state_folder(root)
        self.store = Store(host, self.state, Catalog())
        self.snapshot = Snapshot(root, 0)
        self.trash: list[TrashEntry] = []
        """What is deleted and can still be brought back, oldest first."""
        self.unreadable: list[str] = []
        """Items of the trash whose entry is damaged or of a newer format."""
        self.paused = self.purging = self.catalog_lost = False
        self.stale: list[str] = []
        """Files of ours that a purge may take, since they cannot be touched."""
        self._scanned = 0, 0
        """The catalog's revision and epoch at the last scan."""

    @classmethod
    async def open(cls, host: Host, path: str, choice: LayoutChoice, markers: tuple[str, ...] = ()) -> Self:
        return cls(host, await host.resolve("the checkpoint folder", path, "folder"), choice, markers)

    @property
    def catalog(self) -> Catalog:
        return self.store.value

    @property
    def revision_seen(self) -> int:
        """The catalog's last revision that holds no change which another writer made after the last scan."""
        revision, epoch = self._scanned
        return self.store.revision if self.store.epoch == epoch else revision

    async def scan(self, *extras: AgentCall[Any], only: str | None = None, afresh: Sequence[str] = ()) -> list[Any]:
        """
        Read the catalog and then the folder, in one round trip with ``extras``.

        The order matters: if a deletion follows the scan, the catalog is out of date too, so committing it fails.

        :param afresh: Entries whose files must be read again, unless they were read in the last few minutes.
        """
        candidates = [layout for layout in self.choice.candidates() if only is None or layout.match(only)]
        searches = {layout.name: layout.search(self.markers, named=self.choice.named) for layout in candidates}
        for layout in (each for each in ADDED if each.name in searches):
            searches[layout.name]["is_fallback"] = True
        pointers = "|".join(pointer.pattern for layout in candidates for pointer in layout.pointers)
        calls: tuple[AgentCall[Any], ...] = (
            op(api.maintain_state, state=self.state),
            self.store.check(),
            op(
                api.scan,
                root=self.root,
                searches=searches,
                pointers=pointers,
                only=only,
                state=self.state,
                afresh=afresh,
            ),
            op(api.list_trash, state=self.state),
        )
        upkeep: StateHealth
        trashed: Trash
        upkeep, loaded, scan, trashed, *results = await self.host.call(*calls, *extras)
        await self.store.accept(loaded)
        self._scanned = self.store.revision, self.store.epoch
        # Thousands of checkpoints take long enough to stall a triggerer.
        self.snapshot = await asyncio.to_thread(recognise, self.root, scan, candidates, scan["now"], self.choice)
        match_records(self.snapshot, self.catalog)
        self.trash, self.paused, self.purging = trashed["items"], trashed["paused"], trashed["purging"]
        self.unreadable, self.catalog_lost, self.stale = trashed["unreadable"], upkeep["lost"], upkeep["stale"]
        return results

    async def change(self, edit: Callable[[Catalog], object], *first: AgentCall[Any]) -> None:
        """Apply ``edit`` to the newest catalog and store it. On a conflict, apply it again."""

        async def attempt() -> None:
            await self.store.refresh()
            edit(self.catalog)
            await self.store.commit(*first)

        await retry_on_conflict(attempt)

    def require(self, name: str, *, complete: bool = False) -> Checkpoint:
        if checkpoint := self.snapshot.named(name):
            if complete and checkpoint.incomplete_reason:
                raise InputError(f"{checkpoint.name} in {self.root} is not complete: {checkpoint.incomplete_reason}")
            return checkpoint
        newest = ", ".join(each.name for each in self.snapshot.checkpoints[-5:])
        known = f"the newest are {newest}" if newest else "it holds none"
        raise InputError(f"{name!r} does not name one checkpoint in {self.root}; {known}")

    def keep_inspections(self) -> AgentCall[Any]:
        """Store what the last scan read from files, so that later scans need not open them again."""
        return op(api.keep_inspections, root=self.root, state=self.state)

    def audit(self, event: str, name: str, **details: Any) -> AgentCall[Any]:
        return op(api.audit, state=self.state, event={"event": event, "name": name, **details})
