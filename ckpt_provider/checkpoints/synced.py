"""Wait until a folder, a file, or each checkpoint of a run is in S3."""

import posixpath

from ckpt_provider.checkpoints import copies
from ckpt_provider.checkpoints.choice import Choice, LayoutChoice
from ckpt_provider.checkpoints.folder import RunFolder, state_folder
from ckpt_provider.checkpoints.layouts import LAYOUTS
from ckpt_provider.checkpoints.recognise import AmbiguousLayoutError
from ckpt_provider.errors import InputError
from ckpt_provider.s3.buckets import Reach
from ckpt_provider.s3.proof import Prover, Subject
from ckpt_provider.s3.request import ProofRequest, S3Uri
from ckpt_provider.work import Memory, Work

_KNOWN_MARKERS = tuple(glob for layout in LAYOUTS.values() for glob in layout.late)


class SyncRequest(ProofRequest):
    path: str
    s3_uri: S3Uri
    layout: Choice = LayoutChoice()
    each_checkpoint: bool = False
    check_finished: bool = True
    state_dir: str | None = None


class SyncMemory(Memory):
    request: SyncRequest


class Synced(Work[Reach, SyncMemory]):
    memory_type = SyncMemory
    _needs_a_worker = False

    async def advance(self) -> bool:
        return await self._look(act=True)

    async def watch(self) -> bool:
        return await self._look(act=False) or self._needs_a_worker

    async def cancel(self) -> None:
        """A hasher ends by itself, and its receipts serve whoever asks next."""

    async def _look(self, *, act: bool) -> bool:
        request, host = self.memory.request, self.host.cluster
        path = await host.resolve("the path", request.path, "folder" if request.each_checkpoint else None)
        self.memory.under_way = True
        try:
            folder, subjects = await (self._checkpoints(path) if request.each_checkpoint else self._one(path))
        except _NotYetError as reason:
            return self._tell({path: str(reason)})
        except AmbiguousLayoutError as error:
            if not error.too_early:
                raise
            return self._tell({path: "its save has not ended"})
        state = folder.state
        if request.state_dir:
            state = f"{state_folder(await host.resolve('state_dir', request.state_dir, 'folder'))}{folder.root}"
        elif not request.each_checkpoint:
            await host.resolve("the folder for receipts (set state_dir to another)", folder.root, "folder")
        prover = Prover(self.host, folder.root, state, request, self.log, lasting=False)
        proofs = await prover.prove(subjects, act=act)
        self._needs_a_worker = prover.needs_a_hasher
        return self._tell({name: proof.reason for name, proof in proofs.items()}, prover.bytes_ordered)

    async def _checkpoints(self, path: str) -> tuple[RunFolder, list[Subject]]:
        folder = RunFolder(self.host.cluster, path, self.memory.request.layout)
        await folder.look()
        complete = [each for each in folder.tree.checkpoints if each.complete and each.step is not None]
        if not complete:
            raise _NotYetError("it holds no complete checkpoint")
        return folder, [copies.subject(folder, each, self.memory.request.s3_uri) for each in complete]

    async def _one(self, path: str) -> tuple[RunFolder, list[Subject]]:
        request, (root, name) = self.memory.request, posixpath.split(path)
        if not name:
            raise InputError("path must name a folder or a file, and not /")
        folder = RunFolder(self.host.cluster, root, request.layout)
        if not (await folder.host.one("locate", path=path, base="/"))["kind"]:
            raise _NotYetError("it does not exist")
        uri, markers = request.s3_uri, _KNOWN_MARKERS
        if request.check_finished and any(layout.match(name) for layout in request.layout.candidates()):
            await folder.look(only=name)
            for checkpoint in (each for each in folder.tree.checkpoints if name in each.members):
                if checkpoint.flaw:
                    raise _NotYetError(f"it is unfinished: {checkpoint.flaw}")
                if uri.endswith(f"/{name}"):  # our uploader may have put a save that came after a rollback elsewhere
                    uri = f"{folder.catalog.prefix_of(checkpoint, uri.removesuffix(f'/{name}'))}/{name}"
        return folder, [Subject(name, {name: uri}, markers)]

    def _tell(self, reasons: dict[str, str], bytes_hashed: int = 0) -> bool:
        unproven = {name: reason for name, reason in reasons.items() if reason}
        proven = [name for name in reasons if name not in unproven]
        self.published["proof"] = {"proven": proven, "unproven": unproven, "bytes_hashed": bytes_hashed}
        said = [f"{name} is not proven in S3: {reason}" for name, reason in list(unproven.items())[:20]]
        how = "with the same content" if self.memory.request.proof == "content" else "by size alone"
        self.say("status", "\n".join(said) or f"In S3, {how}: {', '.join(proven[-20:])}")
        return not unproven


class _NotYetError(Exception):
    pass
