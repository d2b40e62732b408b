"""Wait until a folder, a file, or each checkpoint of a run is in S3."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints import replicas
from ckpt_provider._engine.checkpoints.fields import SyncFields
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.run_folder import RunFolder, state_folder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.build import AmbiguousLayoutError
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Operation, ResumeState, digest
from ckpt_provider._engine.storage.request import ProofRequest
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.storage.verify import Item, Verifier
from ckpt_provider.errors import InputError

_HASHER_CHECK_SECONDS = 600
_KNOWN_MARKERS = tuple(glob for layout in LAYOUTS.values() for glob in layout.sidecar_markers)


class SyncRequest(SyncFields, ProofRequest, RunLocation):
    pass


class SyncState(ResumeState):
    request: SyncRequest
    acted: float = 0
    """When a worker last saw to the hashing."""


class SyncCheck(Operation[Clients, SyncState]):
    state_type = SyncState
    _needs_a_worker = False
    _bytes_hashed = 0

    async def step(self) -> bool:
        # Files may come while others are being hashed.
        return await self._look(act=True) and (not self._bytes_hashed or await self._look(act=False))

    async def watch(self) -> bool:
        return await self._look(act=False) or self._needs_a_worker

    async def cancel(self) -> None:
        """A hasher ends by itself, and its receipts serve whoever asks next."""

    async def _look(self, *, act: bool) -> bool:
        request, host = self.memory.request, self.host.cluster
        path = await host.resolve("the path", request.path, "folder" if request.each_checkpoint else None)
        state_dir = await host.resolve("state_dir", request.state_dir, "folder") if request.state_dir else None
        self.memory.under_way = True
        try:
            folder, subjects = await (self._checkpoints(path, act) if request.each_checkpoint else self._one(path))
        except _NotYetError as reason:
            return self._tell({path: str(reason)})
        except AmbiguousLayoutError as error:
            if not error.too_early:
                raise
            return self._tell({path: "its save has not ended"})
        state = folder.state
        if not (state_dir or request.each_checkpoint):
            what = f"the folder for receipts (set {argument('state_dir')} to another)"
            state_dir = await host.resolve(what, _outside_checkpoints(folder.root), "folder")
        if state_dir and state_dir != folder.root:
            state = f"{state_folder(state_dir)}/elsewhere/{digest(folder.root)}"
        verifier = Verifier(self.host, folder.root, state, request, self.log, lasting=False)
        proofs = await verifier.verify(subjects, act=act)
        if act:
            self.memory.acted, self._bytes_hashed = host.now, verifier.bytes_ordered
        hashing = [name for name, proof in proofs.items() if proof.is_hashing]
        # A job may have run out of time, or lost its node.
        is_overdue = bool(hashing) and host.now - self.memory.acted > _HASHER_CHECK_SECONDS
        self._needs_a_worker = verifier.needs_a_hasher or is_overdue
        return self._tell({name: proof.reason for name, proof in proofs.items()}, hashing)

    async def _checkpoints(self, path: str, act: bool) -> tuple[RunFolder, list[Item]]:
        folder = ManagedFolder(self.host.cluster, path, self.memory.request.layout)
        await folder.scan()
        if act and not self.memory.request.state_dir and (removals := folder.stale_checksums()):
            await folder.host.call(*removals)
        complete = [each for each in folder.snapshot.checkpoints if each.complete and each.step is not None]
        if not complete:
            raise _NotYetError("it holds no complete checkpoint")
        return folder, [replicas.item_to_verify(folder, each, self.memory.request.s3_uri) for each in complete]

    async def _one(self, path: str) -> tuple[RunFolder, list[Item]]:
        request, (root, name) = self.memory.request, posixpath.split(path)
        if not name:
            raise InputError("path must name a folder or a file, and not /")
        folder = ManagedFolder(self.host.cluster, root, request.layout)
        if not (await folder.host.one(api.locate, path=path, base="/"))["kind"]:
            raise _NotYetError("it does not exist")
        # In a folder of no known layout, a marker's name might be that of data.
        subject = Item(name, {name: request.s3_uri}, _KNOWN_MARKERS, marker_bytes=0)
        if request.check_finished and any(layout.match(name) for layout in request.layout.candidates()):
            await folder.scan(only=name)
            for checkpoint in (each for each in folder.snapshot.checkpoints if name in each.members):
                if checkpoint.incomplete_reason:
                    raise _NotYetError(f"it is unfinished: {checkpoint.incomplete_reason}")
                # Our uploader may have put a save that came after a rollback elsewhere.
                own = replicas.item_to_verify(folder, checkpoint, request.s3_uri.removesuffix(f"/{name}"))
                uri = own.uris[name] if request.s3_uri.endswith(f"/{name}") else request.s3_uri
                subject = replace(
                    own if own.markers else replace(subject, run_id=own.run_id), name=name, uris={name: uri}
                )
        return folder, [subject]

    def _tell(self, reasons: dict[str, str], hashing: Sequence[str] = ()) -> bool:
        unproven = {name: reason for name, reason in reasons.items() if reason}
        proven = [name for name in reasons if name not in unproven]
        self.published["proof"] = {
            "proven": proven,
            "unproven": unproven,
            "hashing": list(hashing),
            "bytes_hashed": self._bytes_hashed,
        }
        said = [f"{name} is not proven in S3: {reason}" for name, reason in list(unproven.items())[:20]]
        how = "with the same content" if self.memory.request.proof == "content" else "by size alone"
        self.log_once("status", "\n".join(said) or f"In S3, {how}: {', '.join(proven[-20:])}")
        return not unproven


def _outside_checkpoints(folder: str) -> str:
    """Trainers rotate by a folder's mtime, so nothing of ours may go in one that bears a checkpoint's name."""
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
