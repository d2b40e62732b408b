"""Restore a checkpoint from the trash or the archive, and pin it. A download gets its name only once it is verified."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypedDict

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints import eval_records, replicas
from ckpt_provider._engine.checkpoints.archive_root import ArchiveRoot
from ckpt_provider._engine.checkpoints.catalog import Pin
from ckpt_provider._engine.checkpoints.job_kinds import RestoreJob
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.stages.base import Stage
from ckpt_provider._engine.checkpoints.stages.restore_sources import CopyGoneError, RestoreRequest, Source, Sources
from ckpt_provider._engine.checkpoints.stages.transfer_tools import TransferTool
from ckpt_provider._engine.config.parsing import size_text
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import Stored, decode, encode
from ckpt_provider._engine.storage.archive import ArchiveError
from ckpt_provider._engine.storage.archives import Archives
from ckpt_provider._engine.storage.verification import Item
from ckpt_provider._engine.storage.verify import Verifier
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import InputError, JobFailedError, OutageError

_MAX_DOWNLOADS = 3


class _Proven(Stored):
    """Written when a download has been verified, and only has to be moved into the training run's folder."""

    FORMAT: ClassVar[int] = 2
    """A reader of format 1 ignores ``onto``, and would take a few files for a whole checkpoint."""

    prefix: str
    save: str
    members: list[str]
    notes: list[str] = []
    onto: str = ""
    """The save on disk that has lost these files, if they are not a whole checkpoint."""


class RestoreReport(TypedDict):
    path: str
    checkpoint: str
    source: str
    pinned: bool
    notes: list[str]


class Restore:
    """One step of a restore, for the ``stage`` that has just scanned the folder."""

    def __init__(self, stage: Stage[Any, Any], request: RestoreRequest, name: str) -> None:
        self._stage, self._folder, self._host = stage, stage.folder, stage.folder.host
        self._request, self._name = request, name
        self._staging = f"{self._folder.state}/restoring/{digest(name, request.save, request.as_is)}"
        self._files, self._proven_path = f"{self._staging}/files", f"{self._staging}/proven.json"

    async def advance(self) -> RestoreReport | None:
        """Returns None while there is something to wait for."""
        folder, name, save = self._folder, self._name, self._request.save or ""
        await folder.wait_for_deletion(name)
        # These two files show that an earlier try was cut short while it moved files into the folder.
        interrupted, proven = await self._host.call(
            op(api.json_facts, path=f"{self._staging}.undo/entry.json"), op(api.read, path=self._proven_path)
        )
        if proven is not None:
            return await self._move_in(decode(_Proven, proven, self._proven_path))
        if (here := folder.snapshot.named(name)) and not interrupted:
            return await self._from_disk(here)
        deleted = (item for item in folder.trash if "slimmed" not in item)
        trashed = [item for item in deleted if item["name"] == name and item["save"].startswith(save)]
        if item := interrupted or (trashed[-1] if trashed else None):
            await self._pin(item["save"])
            place = item.get("folder", "")
            fault = await self._host.one(api.undelete, root=folder.root, item=place, staging=f"{self._staging}.undo")
            if not fault:
                return await self._from_trash(item["size"])
            if interrupted or not (self._request.archive_root or (await replicas.on_record(folder, [name]))[name]):
                raise InputError(f"cannot restore {name}: {fault}")
        with _archive_errors_as_ours():
            source = await self._sources(name).whole(await self._given_root())
        return await self._from_archive(source)

    def _sources(self, name: str) -> Sources:
        archives = Archives(self._stage.host, self._request.aws_conn_id)
        return Sources(self._folder, archives, self._request, name, self._stage.memory.damaged_copies)

    async def _given_root(self) -> str:
        folder = self._folder
        return (await ArchiveRoot.find(self._host, self._request.archive_root, folder.root, folder.catalog)).location

    async def _from_disk(self, here: Checkpoint) -> RestoreReport | None:
        """The checkpoint is in the folder, so only the files that it has lost are restored."""
        if not here.save.startswith(self._request.save or ""):
            raise InputError(
                f"another save of {self._name} is in {self._folder.root}; move it away to restore this one"
            )
        if here.slimmed and self._dropped_in_trash(here):
            await self._pin(here.save)
            return await self._from_trash(0)
        if not await self._verify_unproven_copy(here):
            return None
        has_ended = here.complete or here.damaged or not here.size or (here.in_doubt and not here.too_recent)
        lost, notes = await self._lost_files(here) if has_ended else (None, [])
        if lost:
            return await self._from_archive(lost)
        if why := here.incomplete_reason:
            raise InputError(f"{self._name} in {self._folder.root} {why}; move it away to restore it whole")
        await self._pin(here.save)
        return await self._report("the disk", notes)

    def _dropped_in_trash(self, here: Checkpoint) -> list[str]:
        own = (item for item in self._folder.trash if (item["name"], item["save"]) == (here.name, here.save))
        return [item["folder"] for item in own if "slimmed" in item]

    async def _from_trash(self, size: int) -> RestoreReport | None:
        """The checkpoint is here, and pinned. It may have been slimmed, or have lost files here or in the trash."""
        folder = self._folder
        await folder.scan()
        if (here := folder.snapshot.named(self._name)) and here.slimmed and (items := self._dropped_in_trash(here)):
            await self._host.call(*(op(api.unslim, root=folder.root, state=folder.state, item=e) for e in items))
            await folder.scan()
            here = folder.snapshot.named(self._name)
        lost, notes = await self._lost_files(here) if here else (None, [])
        if lost:
            return await self._from_archive(lost)
        if here and here.size < size:
            notes.append(
                f"{here.name} has lost files in the trash: {size_text(here.size)} of {size_text(size)} are left"
            )
        return await self._report("the trash", notes)

    async def _verify_unproven_copy(self, here: Checkpoint) -> bool:
        """If a copy that is not on record as proven has more files than the disk, verify it. False means to wait."""
        folder, given = self._folder, await self._given_root()
        copy = folder.catalog.copy_of(here, given if here.slimmed and given else None)  # the archive may have moved
        s3_root = given or (copy and copy.s3_root)
        if not (s3_root or here.resumable):  # it may be a slimmed one whose id a touch has changed
            known = (await replicas.on_record(folder, [here.name]))[here.name]
            s3_root = next((each.s3_root for each in reversed(known) if each.proven), None)
        if not (s3_root and here.complete) or (copy and copy.proven):
            return True
        verifier = Verifier(self._stage.host, folder.root, folder.state, self._request, self._stage.log)
        items = [replicas.item_to_verify(folder, here, s3_root)]
        if not (await verifier.verify(items, act=False))[here.name].extra_objects:
            return True
        result = (await verifier.verify(items))[here.name]
        if not result.reason:
            await folder.store.commit(*await replicas.record(folder, [(here, result)], s3_root))
        self._stage.memory.verifying = result.is_hashing
        return not result.is_hashing

    async def _lost_files(self, here: Checkpoint) -> tuple[Source | None, list[str]]:
        """What the archive can give back to a checkpoint on disk, or a note on why it cannot."""
        try:
            with _archive_errors_as_ours():
                source = await self._sources(here.name).lost_from(here)
            if here.slimmed and not source:
                raise CopyGoneError(f"no copy that has them is on record; give {argument('archive_root')}")
        except CopyGoneError as error:
            if here.slimmed:
                raise InputError(f"{here.name} is slimmed, and its files cannot be brought back: {error}") from None
            return None, [f"{here.name} has lost files, and its copy cannot give them back: {error}"]
        return source, []

    async def _from_archive(self, source: Source) -> RestoreReport | None:
        await self._folder.ensure_catalog()
        if source.onto:  # or garbage collection might delete the rest meanwhile
            self._add_pin()
        await self._stage.jobs.update()
        if self._stage.jobs.running & self._downloads().keys() or not await self._verify_or_download(source):
            return None
        proven = _Proven(
            prefix=source.prefix, save=source.save, members=source.members, notes=source.notes, onto=source.onto
        )
        await self._host.call(
            op(api.restore_metadata, root=self._files, manifest=source.files, folders=source.folders),
            op(api.write, path=self._proven_path, text=encode(proven)),
        )
        if source.onto:  # the checkpoint may have changed during the hashing
            await self._folder.scan()
        return await self._move_in(proven)

    def _downloads(self) -> dict[int, RestoreJob]:
        return self._folder.catalog.jobs_of(RestoreJob, self._name)

    async def _verify_or_download(self, source: Source) -> bool:
        """Say whether the downloaded files are proven. If some are missing or differ, start a download."""
        stage, request = self._stage, self._request.model_copy(update={"exclude": ()})
        await self._host.one(api.make_folder, path=self._files)
        item = Item(source.name, {member: f"{source.prefix}/{member}" for member in source.members})
        verifier = Verifier(stage.host, self._files, f"{self._staging}/state", request, stage.log)
        result = (await verifier.verify([item]))[source.name]
        if leftovers := result.files.keys() - source.files.keys():  # of a download that was cut short
            await self._host.call(*(op(api.remove, path=f"{self._files}/{name}") for name in leftovers))
        differing = set(result.having("differs"))
        if wanted := [name for name in source.copied if name not in result.files or name in differing]:
            await self._download(source, wanted)
            return False
        faults = {kind for name, (kind, _) in result.faults.items() if name in source.copied or name in item.uris}
        if faults - {"unhashed", "unanswered"}:
            raise JobFailedError(f"{source.name} is downloaded to {self._files}, but not proven: {result.reason}")
        if changed := [name for name, now in result.digests.items() if source.digests.get(name, now) != now]:
            fault = f"{changed[0]} has changed since it was proven"
            for copy in (await replicas.on_record(self._folder, [source.name]))[source.name]:
                if (copy.save, copy.prefix) == (source.save, source.prefix):
                    copy.gone = fault
                    await replicas.store(self._folder, source.name, copy)
            stage.memory.damaged_copies[source.prefix], stage.memory.downloads = fault, 0
            return False  # the next step takes another copy, or fails
        stage.log_once("status", result.reason if faults else "")
        stage.memory.verifying = bool(faults)
        return not faults

    async def _download(self, source: Source, names: Sequence[str]) -> None:
        folder, jobs, memory, earlier = self._folder, self._stage.jobs, self._stage.memory, self._downloads()
        tool = await TransferTool.find(self._stage.host, self._request, source.prefix)
        number = next((number for number, job in earlier.items() if job.state == "due"), None)
        if number is None:
            with _archive_errors_as_ours():
                await self._sources(source.name).require_readable(source, names)
            if memory.downloads >= _MAX_DOWNLOADS:
                last = next((f". The last {job.detail}" for job in reversed(earlier.values()) if job.detail), "")
                raise JobFailedError(f"after {_MAX_DOWNLOADS} downloads, {names[0]} is still missing or differs{last}")
            job = RestoreJob(checkpoint=self._name, on_login=tool.on_login, owner=memory.caller.key)
            number = folder.catalog.add_job(job)
            await folder.store.commit()
            memory.downloads += 1
        limit = len(jobs.running) + 1  # a person is waiting, so it does not queue behind the uploads
        if refusals := await jobs.dispatch(
            [number], limit, lambda n, _: tool.prepare(folder, n, source.prefix, self._files, names)
        ):
            raise InputError(refusals[0])

    async def _move_in(self, proven: _Proven) -> RestoreReport | None:
        root, here = self._folder.root, self._folder.snapshot.named(self._name)
        if proven.onto and not (here and here.save == proven.onto):
            await self._host.one(api.remove, path=self._proven_path)  # the next step decides anew
            return None
        await self._pin(proven.save)
        move = api.link_missing_files if proven.onto else api.move_in
        if taken := await self._host.one(move, source=self._files, root=root, members=proven.members):
            raise InputError(f"{root}/{taken} has appeared meanwhile; the restored one waits in {self._files}")
        await self._host.one(api.discard, folder=self._staging)
        if here and here.slimmed:
            await self._folder.scan()
            if (now := self._folder.snapshot.named(self._name)) and now.slimmed:
                raise InputError(f"{self._name} is still slimmed, since {proven.prefix} lacks some of its files")
        return await self._report(proven.prefix, proven.notes)

    def _add_pin(self) -> None:
        pin = Pin(by=self._request.by, note=self._request.note or "restored", at=self._host.now)
        self._folder.catalog.pins.setdefault(self._name, pin)

    async def _pin(self, save: str) -> None:
        """Store the pin, with the earlier records of the save and without the jobs that downloaded it."""
        folder = self._folder
        self._add_pin()
        removals = folder.forget_transfers(self._downloads())
        await eval_records.load(folder, [(self._name, save)])
        await replicas.load_moved_out(folder, [(self._name, save)])
        await folder.store.commit()
        await self._host.call(op(api.make_folder, path=folder.state), *removals)

    async def _report(self, source: str, notes: list[str]) -> RestoreReport:
        folder, here = self._folder, self._folder.snapshot.named(self._name)
        members = list(here.members) if here else [self._name]
        await self._host.call(
            op(api.forget_slimming, root=folder.root, state=folder.state, members=members),
            folder.audit("restore", self._name, by=self._request.by, note=self._request.note, source=source),
        )
        for note in notes:
            self._stage.log.warning("%s", note)
        self._stage.log.info("%s, from %s, is pinned", self._name, source)
        return RestoreReport(path=self._folder.root, checkpoint=self._name, source=source, pinned=True, notes=notes)


@contextlib.contextmanager
def _archive_errors_as_ours() -> Iterator[None]:
    try:
        yield
    except ArchiveError as error:
        raise (OutageError if error.is_transient else InputError)(str(error)) from None


async def full_name(folder: RunFolder, given: str) -> str:
    """The name of the checkpoint that a user gave as a name, a path, or a step that only one checkpoint has had."""
    name = given.rstrip("/").rpartition("/")[2]
    if name in ("", ".", ".."):
        raise InputError(f"{given!r} is not the name of a checkpoint")
    steps = {(each.name, each.step) for each in folder.snapshot.checkpoints}
    steps |= {(item["name"], item["step"]) for item in folder.trash}
    if name.isdigit():
        steps |= {(each, copy.step) for each, known in (await replicas.on_record(folder)).items() for copy in known}
    fitting = {each for each, step in steps if name == str(step)}
    name = fitting.pop() if len(fitting) == 1 else name
    return here.name if (here := folder.snapshot.named(name)) else name
