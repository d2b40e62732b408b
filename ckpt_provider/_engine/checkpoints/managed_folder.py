"""A run's folder whose state we look after: records follow their saves out of the folder, and back into it."""

import secrets
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints import eval_archive, replicas
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import Store
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall


class _CatalogStore(Store[Catalog]):
    """With the first catalog, it notes where no purge reaches that there is one."""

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
        """What the folders of its state held at the last look."""

    async def scan(self, *extras: AgentCall[Any], **how: Any) -> list[Any]:
        """Also brings the records of saves that have come back into the catalog, in memory."""
        self._index, *results = await super().scan(op(api.state_index, state=self.state), *extras, **how)
        catalog, has_archive, archive = self.catalog, set(self._index["shelf"]), set(self._index["records"])
        catalog.has_archive |= bool(has_archive)  # the shelf may have outlasted a catalog
        unmatched = [each for each in self.snapshot.checkpoints if not catalog.copy_of(each)]
        await replicas.match(self, [e for e in unmatched if e.name in catalog.copies or digest(e.name) in has_archive])
        await eval_archive.recall(self, [save for save in self._saves() if digest(*save) in archive])
        return results

    def _saves(self) -> set[eval_archive.Save]:
        return {(each.name, each.save) for each in self.snapshot.checkpoints}

    async def ensure_catalog(self) -> None:
        """Write one if there is none, so that a purge of our state can be noticed from now on."""
        if not self.store.revision:
            self.catalog.id = self.catalog.id or secrets.token_hex(4)
            await self.store.commit()

    async def tidy(self) -> None:
        """
        Store the catalog without the saves that have left the folder, whoever removed them, and remove their files.

        It must be the catalog of the last look, or a save that has come since would seem to have left.
        """
        catalog, here = self.catalog, self._saves()
        held = {(each.checkpoint, each.save) for each in catalog.jobs.values() if each.state == "due"}
        gone = {
            (each.checkpoint, each.save)
            for each in catalog.jobs.values()
            if each.needs_checkpoint and each.checkpoint not in catalog.pins  # a restore pins before the files come
        }
        names = {name for name, _ in here}
        for name, known in catalog.copies.items():
            if name not in names and name not in catalog.pins and any(c.tries and not c.proven for c in known[-1:]):
                catalog.note_missed(name, "its upload was not proven yet", self.host.now)
        await self.store.commit(*eval_archive.archive(self, gone - here - held), *replicas.archive(self))
        recalled = {digest(*save): save for save in here}
        removals = [
            *(
                op(api.remove, path=eval_archive.path(self, recalled[stem]))
                for stem in recalled.keys() & self._index["records"]
            ),
            *self.stale_checksums(),
            *self._ended_transfers(),
        ]
        if removals:
            await self.host.call(*removals)
        self._index = {name: [] for name in self._index}

    def stale_checksums(self) -> list[AgentCall[Any]]:
        """What removes the receipts of entries that have left the folder."""
        tree = self.snapshot
        entries = (*tree.unrecognised, *tree.pointer_texts, *(m for each in tree.checkpoints for m in each.members))
        stale = set(self._index["receipts"]) - set(map(digest, entries))
        return [each for stem in sorted(stale) for each in ChecksumCache(f"{self.state}/receipts/{stem}").remove()]

    def _ended_transfers(self) -> list[AgentCall[Any]]:
        catalog = self.catalog

        def has_ended(catalog_id: str, number: str, *_: str) -> bool:
            is_ours = catalog_id == catalog.id and number.isdigit()
            return is_ours and int(number) <= catalog.serial and int(number) not in catalog.jobs

        files = [name for name in self._index["transfers"] if "." in name and has_ended(*name.split("."))]
        folders = [path for path in self._index["processes"] if has_ended(*path.split("/")[1:])]
        return [
            *(op(api.remove, path=f"{self.state}/transfers/{name}") for name in files),
            *(op(api.discard, folder=f"{self.state}/{path}") for path in folders),
        ]
