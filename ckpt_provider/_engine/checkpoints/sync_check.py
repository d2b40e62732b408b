"""Wait until a folder, a file, or each checkpoint of a run has a proven copy."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Self, TypedDict

from pydantic import model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints import replicas
from ckpt_provider._engine.checkpoints.archive_root import ArchiveRoot, needs_copy
from ckpt_provider._engine.checkpoints.fields import SyncFields
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.run_folder import RunFolder, state_folder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.build import AmbiguousLayoutError
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Operation, ResumeState, digest
from ckpt_provider._engine.storage.archive import is_s3, place
from ckpt_provider._engine.storage.request import ProofRequest
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.storage.verification import Item, Verification
from ckpt_provider._engine.storage.verify import Verifier
from ckpt_provider.errors import CkptError, InputError

_HASHER_CHECK_SECONDS = 600
_KNOWN_MARKERS = tuple(glob for layout in LAYOUTS.values() for glob in layout.sidecar_markers)


class SyncRequest(SyncFields, ProofRequest, RunLocation):
    @model_validator(mode="after")
    def _merge_locations(self) -> Self:
        if len({self.s3_uri, self.archive_root} - {""}) != 1:
            raise ValueError(f"give either {argument('s3_uri')} or {argument('archive_root')}")
        if self.archive_root:
            self.s3_uri, self.each_checkpoint = self.archive_root, True
        if self.archive_every and not self.each_checkpoint:
            raise ValueError(f"{argument('archive_every')} needs {argument('archive_root')}")
        return self


class SyncReport(TypedDict):
    proven: list[str]
    unproven: dict[str, str]
    hashing: list[str]
    bytes_hashed: int


class SyncState(ResumeState):
    request: SyncRequest
    acted: float = 0
    """When a worker last made sure that the hashing goes on."""


class SyncCheck(Operation[Clients, SyncState]):
    state_type = SyncState
    _needs_a_worker = False
    _bytes_hashed = 0
    _archive = ""
    """The root of the training run's archive, if each of its checkpoints is verified."""

    async def step(self) -> bool:
        # Files may come while others are being hashed.
        return await self._check(act=True) and (not self._bytes_hashed or await self._check(act=False))

    async def watch(self) -> bool:
        return await self._check(act=False) or self._needs_a_worker

    async def cancel(self) -> None:
        """A hasher ends by itself, and the next check uses its checksums."""

    async def _check(self, *, act: bool) -> bool:
        request, host = self.memory.request, self.host.cluster
        path = await host.resolve("the path", request.path, "folder" if request.each_checkpoint else None)
        state_dir = await host.resolve("state_dir", request.state_dir, "folder") if request.state_dir else None
        self.memory.under_way = True
        try:
            folder, items = await (self._checkpoints(path, act) if request.each_checkpoint else self._one_entry(path))
        except _NotYetError as reason:
            return self._publish({path: str(reason)})
        except AmbiguousLayoutError as error:
            if not error.too_early:
                raise
            return self._publish({path: "its save has not ended"})
        if not (state_dir or request.each_checkpoint):
            what = f"the folder for cached checksums (set {argument('state_dir')} to another)"
            state_dir = await host.resolve(what, _outside_checkpoints(folder.root), "folder")
        state = folder.state
        if state_dir and state_dir != folder.root:
            state = f"{state_folder(state_dir)}/elsewhere/{digest(folder.root)}"
        verifier = Verifier(self.host, folder.root, state, request, self.log)
        results = await verifier.verify(items, act=act)
        if act:
            self.memory.acted, self._bytes_hashed = host.now, verifier.bytes_requested
            await self._store_losses(folder, results)
        hashing = [name for name, result in results.items() if result.is_hashing]
        # A job may have run out of time, or lost its node.
        is_overdue = bool(hashing) and host.now - self.memory.acted > _HASHER_CHECK_SECONDS
        self._needs_a_worker = verifier.needs_a_worker or is_overdue
        remarks = [f"{name}: {result.remark}" for name, result in results.items() if result.remark]
        self.log_once("remarks", "\n".join(remarks[-20:]), warn=True)
        return self._publish({name: result.reason for name, result in results.items()}, hashing)

    async def _store_losses(self, folder: RunFolder, results: Mapping[str, Verification]) -> None:
        """The catalog must not go on calling a copy proven once anyone has seen that it is gone."""
        try:
            if self._archive and await replicas.note_what_is_gone(folder, results, self._archive):
                await folder.store.commit()
        except CkptError as error:  # the answer does not depend on it, and the next check tries again
            self.log.warning("Could not store that a copy is gone: %s", error)

    async def _checkpoints(self, path: str, act: bool) -> tuple[RunFolder, list[Item]]:
        folder = ManagedFolder(self.host.cluster, path, self.memory.request.layout)
        await folder.scan()
        if act and not self.memory.request.state_dir and (removals := folder.remove_stale_checksums()):
            await folder.host.call(*removals)
        complete = [each for each in folder.snapshot.checkpoints if each.complete and each.step is not None]
        if not complete:
            raise _NotYetError("it holds no complete checkpoint")
        request = self.memory.request
        if not (due := [each for each in complete if needs_copy(each.step, request.archive_every)]):
            raise _NotYetError(f"it holds no complete checkpoint whose step is a multiple of {request.archive_every}")
        archive = await ArchiveRoot.find(folder.host, request.s3_uri, path, folder.catalog)
        if archive.fault:
            raise _NotYetError(archive.fault)
        self.log_once("device", archive.warning, warn=True)
        self._archive = archive.location
        return folder, [replicas.item_to_verify(folder, each, archive.location) for each in due]

    async def _one_entry(self, path: str) -> tuple[RunFolder, list[Item]]:
        request, (root, name) = self.memory.request, posixpath.split(path)
        if not name:
            raise InputError("path must name a folder or a file, and not /")
        folder = ManagedFolder(self.host.cluster, root, request.layout)
        if not (await folder.host.one(api.locate, path=path, base="/"))["kind"]:
            raise _NotYetError("it does not exist")
        copy = request.s3_uri
        if not is_s3(copy):  # a link in the copy's own place must be seen as one
            copy = posixpath.join(await self._real_parent(copy), posixpath.basename(copy))
        # In a folder of no known layout, a marker's name might be that of data.
        item = Item(name, {name: copy}, _KNOWN_MARKERS, marker_bytes=0)
        if request.check_finished and any(layout.match(name) for layout in request.layout.candidates()):
            await folder.scan(only=name)
            for checkpoint in (each for each in folder.snapshot.checkpoints if name in each.members):
                if checkpoint.incomplete_reason:
                    raise _NotYetError(f"it is unfinished: {checkpoint.incomplete_reason}")
                # If the step was saved again, our upload has put it under resaved/.
                own = replicas.item_to_verify(folder, checkpoint, copy.removesuffix(f"/{name}"))
                uri = own.uris[name] if copy.endswith(f"/{name}") else copy
                item = replace(
                    own if own.markers else item,
                    name=name,
                    uris={name: uri},
                    run_id=own.run_id,
                    slim_state=own.slim_state,
                )
        return folder, [item]

    async def _real_parent(self, copy: str) -> str:
        await self.host.cluster.resolve("the copy", copy, None)
        parent = posixpath.dirname(copy)
        return (await self.host.cluster.one(api.locate, path=parent, base="~"))["path"] if copy[0] == "~" else parent

    def _publish(self, reasons: dict[str, str], hashing: Sequence[str] = ()) -> bool:
        unproven = {name: reason for name, reason in reasons.items() if reason}
        proven = [name for name in reasons if name not in unproven]
        report = SyncReport(proven=proven, unproven=unproven, hashing=list(hashing), bytes_hashed=self._bytes_hashed)
        self.published["proof"] = report
        where = place(self.memory.request.s3_uri)
        lines = [f"{name} is not proven in {where}: {reason}" for name, reason in list(unproven.items())[:20]]
        how = "with the same content" if self.memory.request.proof == "content" else "by size alone"
        self.log_once("status", "\n".join(lines) or f"In {where}, {how}: {', '.join(proven[-20:])}")
        return not unproven


def _outside_checkpoints(folder: str) -> str:
    """The nearest folder that is not in a checkpoint. Writing in one would change the mtime that trainers rotate by."""
    patterns = [
        name.pattern
        for layout in LAYOUTS.values()
        for name in layout.names
        if not name.detect_files and "step" in name.pattern
    ]
    for path in [*reversed(PurePosixPath(folder).parents), PurePosixPath(folder)]:
        if any(re.fullmatch(pattern, path.name) for pattern in patterns):
            return str(path.parent)
    return folder


class _NotYetError(Exception):
    pass
