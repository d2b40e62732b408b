"""Bring a checkpoint back, from the trash or from S3. It is pinned, and gets its name only once it is whole."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints import eval_archive, replicas
from ckpt_provider._engine.checkpoints.catalog import Pin
from ckpt_provider._engine.checkpoints.jobs.dispatcher import JobDispatcher
from ckpt_provider._engine.checkpoints.jobs.kinds import RestoreJob
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.stages.base import Stage
from ckpt_provider._engine.checkpoints.stages.restore_sources import CopyGoneError, RestoreRequest, Source, Sources
from ckpt_provider._engine.checkpoints.stages.transfer_tools import TransferTool
from ckpt_provider._engine.config.parsing import size_text
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import Stored, decode, encode
from ckpt_provider._engine.storage.s3_client import S3Error
from ckpt_provider._engine.storage.verify import Item, Verifier
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import InputError, JobFailedError, OutageError

_DOWNLOADS = 3


class _Proven(Stored):
    """The download is whole, and only has to be given its names."""

    FORMAT: ClassVar[int] = 2
    """A reader of format 1 ignores ``onto``, and would take a few files for a whole checkpoint."""

    prefix: str
    save: str
    members: list[str]
    notes: list[str] = []
    onto: str = ""
    """The save on disk that has lost these files, if they are not a whole checkpoint."""


class Restore(Stage[RestoreRequest]):
    line = "transfers"

    async def _pass(
        self, request: RestoreRequest, folder: ManagedFolder, dispatcher: JobDispatcher
    ) -> dict[str, Any] | None:
        name, host = await _full_name(folder, request.checkpoint), folder.host
        await self.wait_for_collector(folder, name)
        staging = _staging(request, folder, name)
        seal = f"{staging}/proven.json"
        undoing, text = await host.call(op(api.json_facts, path=f"{staging}.undo/entry.json"), op(api.read, path=seal))
        if text is not None:  # an earlier try was cut short while it gave the files their names
            return await self._reveal(request, folder, dispatcher, name, decode(_Proven, text, seal))
        here = folder.snapshot.named(name)
        if here and not undoing:
            if not here.save.startswith(request.save or ""):
                raise InputError(f"another save of {name} is in {folder.root}; move it away to restore this one")
            if not await self._record_copy(request, folder, here):
                return None
            lost, notes = await self._lost_from(request, folder, here)
            if here.incomplete_reason and not lost:
                raise InputError(f"{name} in {folder.root} {here.incomplete_reason}; move it away to restore it whole")
            if lost:
                return await self._download(request, folder, dispatcher, lost)
            await self._pin(request, folder, dispatcher, name, here.save)
            return await self._done(request, folder, name, "the disk", notes)
        items = [item for item in folder.trash if item["name"] == name and item["save"].startswith(request.save or "")]
        if item := undoing or (items[-1] if items else None):
            await self._pin(request, folder, dispatcher, name, item["save"])
            fault = await host.one(
                api.undelete, root=folder.root, item=item.get("folder", ""), staging=f"{staging}.undo"
            )
            if not fault:
                return await self._after_the_trash(request, folder, dispatcher, name, item["size"])
            if undoing or not (request.s3_root or (await replicas.on_record(folder, [name]))[name]):
                raise InputError(f"cannot restore {name}: {fault}")
        with _s3_errors_sorted():
            source = await Sources(folder, self.host.buckets(request.aws_conn_id), request, name).whole()
        return await self._download(request, folder, dispatcher, source)

    async def _record_copy(self, request: RestoreRequest, folder: RunFolder, here: Checkpoint) -> bool:
        """Verify a copy that is not proven yet, if it has more files than the disk. False means to wait for that."""
        copy = folder.catalog.copy_of(here)
        s3_root = request.s3_root or (copy and copy.s3_root)
        if not (s3_root and here.complete) or (copy and copy.proven):
            return True
        verifier = Verifier(self.host, folder.root, folder.state, request, self.log, lasting=False)
        items = [replicas.item_to_verify(folder, here, s3_root)]
        if not (await verifier.verify(items, act=False))[here.name].extra_objects:
            return True
        proof = (await verifier.verify(items))[here.name]
        if not proof.reason:
            await folder.store.commit(*await replicas.record(folder, [(here, proof)], s3_root))
        self.memory.proving = proof.is_hashing
        return not proof.is_hashing

    async def _lost_from(
        self, request: RestoreRequest, folder: RunFolder, here: Checkpoint
    ) -> tuple[Source | None, list[str]]:
        """What S3 can give back to a checkpoint on disk, or why it cannot."""
        try:
            with _s3_errors_sorted():
                return await Sources(folder, self.host.buckets(request.aws_conn_id), request, here.name).lost_from(
                    here
                ), []
        except CopyGoneError as error:
            return None, [f"{here.name} has lost files, and its copy cannot give them back: {error}"]

    async def _after_the_trash(
        self, request: RestoreRequest, folder: ManagedFolder, dispatcher: JobDispatcher, name: str, size: int
    ) -> dict[str, Any] | None:
        """It may have lost files before it was deleted, or to a purge while it lay in the trash."""
        await folder.scan()
        here = folder.snapshot.named(name)
        lost, notes = await self._lost_from(request, folder, here) if here else (None, [])
        if lost:
            return await self._download(request, folder, dispatcher, lost)
        if here and here.size < size:
            notes.append(f"{name} has lost files in the trash: {size_text(here.size)} of {size_text(size)} are left")
        return await self._done(request, folder, name, "the trash", notes)

    async def _download(
        self, request: RestoreRequest, folder: ManagedFolder, dispatcher: JobDispatcher, source: Source
    ) -> dict[str, Any] | None:
        staging = _staging(request, folder, source.name)
        await folder.ensure_catalog()
        if source.onto:  # or a collection might take the rest meanwhile
            folder.catalog.pins.setdefault(source.name, _new_pin(request, folder))
        if not await self._fetch(request, folder, dispatcher, source, staging):
            return None
        proven = _Proven(
            prefix=source.prefix, save=source.save, members=source.members, notes=source.notes, onto=source.onto
        )
        await folder.host.call(
            op(api.restore_metadata, root=f"{staging}/files", manifest=source.files, folders=source.folders),
            op(api.write, path=f"{staging}/proven.json", text=encode(proven)),
        )
        if source.onto:  # hashing takes a while
            await folder.scan()
        return await self._reveal(request, folder, dispatcher, source.name, proven)

    async def _pin(
        self, request: RestoreRequest, folder: RunFolder, dispatcher: JobDispatcher, name: str, save: str
    ) -> None:
        catalog = folder.catalog
        catalog.pins.setdefault(name, _new_pin(request, folder))
        ours = catalog.jobs_of(RestoreJob, name)
        removals = dispatcher.forget(ours)
        await eval_archive.recall(folder, [(name, save)])
        await replicas.load_archived(folder, [(name, save)])
        await folder.store.commit()
        await folder.host.call(op(api.make_folder, path=folder.state), *removals)

    async def _done(
        self, request: RestoreRequest, folder: RunFolder, name: str, source: str, notes: Sequence[str]
    ) -> dict[str, Any]:
        await folder.host.call(folder.audit("restore", name, by=request.by, source=source))
        for note in notes:
            self.log.warning("%s", note)
        self.log.info("%s, from %s, is pinned", name, source)
        return {"path": folder.root, "checkpoint": name, "source": source, "pinned": True, "notes": list(notes)}

    async def _reveal(
        self, request: RestoreRequest, folder: RunFolder, dispatcher: JobDispatcher, name: str, proven: _Proven
    ) -> dict[str, Any] | None:
        staging, here = _staging(request, folder, name), folder.snapshot.named(name)
        if proven.onto and not (here and here.save == proven.onto):
            await folder.host.one(api.remove, path=f"{staging}/proven.json")  # the next pass decides anew
            return None
        await self._pin(request, folder, dispatcher, name, proven.save)
        how = api.link_missing_files if proven.onto else api.move_in
        if taken := await folder.host.one(how, source=f"{staging}/files", root=folder.root, members=proven.members):
            raise InputError(f"{folder.root}/{taken} has appeared meanwhile; the restored one waits in {staging}/files")
        await folder.host.one(api.discard, folder=staging)
        return await self._done(request, folder, name, proven.prefix, proven.notes)

    async def _fetch(
        self, request: RestoreRequest, folder: ManagedFolder, dispatcher: JobDispatcher, source: Source, staging: str
    ) -> bool:
        """Say whether the staged files are proven, and have the rest downloaded."""
        await self._settle(folder, dispatcher)
        ours = folder.catalog.jobs_of(RestoreJob, source.name)
        if dispatcher.running & ours.keys():
            return False
        root = f"{staging}/files"
        await folder.host.one(api.make_folder, path=root)
        verifier = Verifier(
            self.host, root, f"{staging}/state", request.model_copy(update={"exclude": ()}), self.log, lasting=False
        )
        subject = Item(source.name, {member: f"{source.prefix}/{member}" for member in source.members})
        proof = (await verifier.verify([subject]))[source.name]
        wanted = [name for name in source.in_s3 if name not in proof.files or name in proof.having("differs")]
        if litter := proof.files.keys() - source.files.keys():  # what a tool that was cut short left
            await folder.host.call(*(op(api.remove, path=f"{root}/{name}") for name in litter))
        if not wanted:
            faults = {kind for name, (kind, _) in proof.faults.items() if name in source.in_s3 or name in subject.uris}
            if faults - {"unhashed", "unanswered"}:
                raise JobFailedError(f"{source.name} is downloaded to {root}, but not proven: {proof.reason}")
            self.log_once("status", proof.reason if faults else "")
            self.memory.proving = bool(faults)
            return not faults
        tool = await TransferTool.find(self.host, request)
        number = next((number for number, each in ours.items() if each.state == "due"), None)
        if number is None:
            if self.memory.tries >= _DOWNLOADS:
                last = next((f". The last {each.detail}" for each in reversed(ours.values()) if each.detail), "")
                raise JobFailedError(f"after {_DOWNLOADS} downloads, {wanted[0]} is still missing or differs{last}")
            job = RestoreJob(checkpoint=source.name, on_login=tool.on_login)
            job.owner = self.memory.caller.key
            number = folder.catalog.add_job(job)
            await folder.store.commit()
            self.memory.tries += 1
        # A person waits for it, so it does not queue behind the uploads.
        refusals = await dispatcher.dispatch(
            [number],
            len(dispatcher.running) + 1,
            lambda n, e: tool.prepare(folder, dispatcher, n, e, source.prefix, root, wanted),
        )
        if refusals:
            raise InputError(refusals[0])
        return False


def _staging(request: RestoreRequest, folder: RunFolder, name: str) -> str:
    return f"{folder.state}/restoring/{digest(name, request.save, request.as_is)}"


def _new_pin(request: RestoreRequest, folder: RunFolder) -> Pin:
    return Pin(by=request.by, note=request.note or "restored", at=folder.host.now)


@contextlib.contextmanager
def _s3_errors_sorted() -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        raise (OutageError if error.passing else InputError)(str(error)) from None


async def _full_name(folder: RunFolder, given: str) -> str:
    """A step will do, if one checkpoint has borne it."""
    name = given.rstrip("/").rpartition("/")[2]
    if name in ("", ".", ".."):
        raise InputError(f"{given!r} is not the name of a checkpoint")
    steps = {(each.name, each.step) for each in folder.snapshot.checkpoints}
    steps |= {(item["name"], item["step"]) for item in folder.trash}
    if name.isdigit():
        steps |= {(each, copy.step) for each, known in (await replicas.on_record(folder)).items() for copy in known}
    fitting = {each for each, step in steps if name == str(step)}
    return fitting.pop() if len(fitting) == 1 else name
