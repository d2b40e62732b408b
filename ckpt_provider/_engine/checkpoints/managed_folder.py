"""A training run's folder with our state: a save's records leave the catalog with it, and return if it does."""

import re
import secrets
from collections.abc import Iterable
from typing import Any, Literal

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints import eval_records, events, lease, replicas
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import Store
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall


class _CatalogStore(Store[Catalog]):
    """With the first catalog it makes an empty folder, which survives a purge and shows that there was a catalog."""

    async def commit(self, *first: AgentCall[Any]) -> None:
        if self.revision or self.value == Catalog():
            await super().commit(*first)
        else:
            await super().commit(op(api.expect_catalog, state=self.folder, exists=False), *first)
            await self.host.one(api.expect_catalog, state=self.folder, exists=True)


class ManagedFolder(RunFolder):
    def __init__(self, host: Host, root: str, choice: LayoutChoice, markers: tuple[str, ...] = ()) -> None:
        super().__init__(host, root, choice, markers)
        self.store = _CatalogStore(host, self.state, Catalog())
        self._index: dict[str, list[str]] = {}
        """The names in the folders under ``state``, at the last scan."""

    async def scan(self, *extras: AgentCall[Any], **how: Any) -> list[Any]:
        """Also brings the records of saves that have come back into the catalog, in memory."""
        self._index, *results = await super().scan(op(api.state_index, state=self.state), *extras, **how)
        catalog, with_copies, with_evals = self.catalog, set(self._index["shelf"]), set(self._index["records"])
        catalog.has_moved_out |= bool(with_copies)  # those records may have outlasted a catalog
        unmatched = [each for each in self.snapshot.checkpoints if not catalog.copy_of(each)]
        await replicas.match(self, [e for e in unmatched if e.name in catalog.copies or digest(e.name) in with_copies])
        await eval_records.load(self, [save for save in self.saves() if digest(*save) in with_evals])
        return results

    def saves(self) -> set[eval_records.Save]:
        return {(each.name, each.save) for each in self.snapshot.checkpoints}

    async def wait_for_deletion(self, name: str) -> None:
        """If this checkpoint is being deleted, wait until that is over and raise a conflict."""
        here = self.snapshot.named(name)
        await lease.wait_out(self, [here.name if here else name])

    async def ensure_catalog(self) -> None:
        """Write one if there is none, so that a purge of our state can be noticed from now on."""
        if not self.store.revision:
            self.catalog.id = self.catalog.id or secrets.token_hex(4)
            await self.store.commit()

    async def tidy(self) -> None:
        """
        Store the catalog without the saves that have left the folder, whoever removed them, and remove their files.

        The catalog must be that of the last scan, or a save that has come since would seem to have left.
        """
        catalog, here = self.catalog, self.saves()
        # A restore pins its checkpoint before the files come, so the records of a pinned name stay.
        jobs = [job for job in catalog.jobs.values() if job.needs_checkpoint and job.checkpoint not in catalog.pins]
        held = {(job.checkpoint, job.save) for job in catalog.jobs.values() if job.state == "due"}
        gone = {(job.checkpoint, job.save) for job in jobs} - here - held
        for name in sorted(catalog.copies.keys() - {name for name, _ in here} - catalog.pins.keys()):
            if any(copy.tries and not copy.proven for copy in catalog.copies[name][-1:]):
                catalog.note_missed(name, "its upload was not proven yet", self.host.now)
        events.note(self.snapshot, catalog)
        await self.store.commit(*eval_records.move_out(self, gone), *replicas.move_out(self))
        moved_out = set(self._index["records"])
        loaded = [op(api.remove, path=eval_records.path(self, save)) for save in here if digest(*save) in moved_out]
        if removals := [*loaded, *self.remove_stale_checksums(), *self._remove_ended_transfers()]:
            await self.host.call(*removals)
        self._index = {name: [] for name in self._index}

    def remove_stale_checksums(self) -> list[AgentCall[Any]]:
        """The calls that remove the cached checksums of entries that have left the folder."""
        members = (member for each in self.snapshot.checkpoints for member in each.members)
        entries = (*self.snapshot.unrecognised, *self.snapshot.pointer_texts, *members)
        stale = set(self._index["receipts"]) - set(map(digest, entries))
        return [each for stem in sorted(stale) for each in ChecksumCache(f"{self.state}/receipts/{stem}").remove()]

    def transfer_file(self, number: int, suffix: Literal["list", "log"]) -> str:
        return f"{self.state}/transfers/{self.catalog.id}.{number}.{suffix}"

    def forget_transfers(self, numbers: Iterable[int]) -> list[AgentCall[Any]]:
        """Take jobs out of the catalog. Returns the calls that remove their files, to be made once that is stored."""
        removals = []
        for number in numbers:
            del self.catalog.jobs[number]
            removals += self._remove_transfer(number)
        return removals

    def _remove_transfer(self, number: int) -> list[AgentCall[Any]]:
        files = (self.transfer_file(number, "list"), self.transfer_file(number, "log"))
        process = f"{self.state}/errands/{self.catalog.id}/{number}"
        return [*(op(api.remove, path=path) for path in files), op(api.discard, folder=process)]

    def _remove_ended_transfers(self) -> list[AgentCall[Any]]:
        """The calls that remove the files of transfers which this catalog once had, and has no more."""
        catalog, pattern = self.catalog, re.compile(rf"(?:errands/)?{re.escape(self.catalog.id)}[./]([0-9]+)(\.\w+)?")
        found = map(pattern.fullmatch, (*self._index["transfers"], *self._index["processes"]))
        numbers = {int(match[1]) for match in found if match} - catalog.jobs.keys()
        return [
            call for number in sorted(numbers) if number <= catalog.serial for call in self._remove_transfer(number)
        ]
