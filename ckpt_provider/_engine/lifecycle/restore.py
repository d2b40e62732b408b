"""Bring a checkpoint back, from the trash or from S3. It is pinned, and gets its name only once it is whole."""

import dataclasses
from typing import Any

from ckpt_provider._engine.checkpoints import copies
from ckpt_provider._engine.checkpoints.catalog import Copy, Errand, Pin
from ckpt_provider._engine.checkpoints.copies import Manifest
from ckpt_provider._engine.checkpoints.errands import Errands
from ckpt_provider._engine.checkpoints.folder import RunFolder
from ckpt_provider._engine.checkpoints.layout import with_part
from ckpt_provider._engine.checkpoints.rules import Place
from ckpt_provider._engine.lifecycle.chore import Chore
from ckpt_provider._engine.lifecycle.transfers import Carrier, TransferRequest
from ckpt_provider._engine.s3.buckets import Buckets, Listed, S3Error
from ckpt_provider._engine.s3.proof import Prover, Subject
from ckpt_provider._engine.s3.request import S3Uri
from ckpt_provider._engine.shell.host import op
from ckpt_provider._engine.store import Stored, decode, encode
from ckpt_provider._engine.wording import argument
from ckpt_provider._engine.work import digest
from ckpt_provider.errors import InputError, JobFailedError, OutageError

_DOWNLOADS = 3


class RestoreRequest(Place, TransferRequest):
    checkpoint: str
    s3_root: S3Uri | None = None
    save: str | None = None
    as_is: bool = False
    note: str = ""
    by: str = ""


@dataclasses.dataclass
class _Source:
    name: str
    prefix: str
    files: dict[str, list[int]]
    """Size, mtime, ctime and mode of each file to make."""
    in_s3: list[str]
    save: str = ""

    @property
    def members(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.files})


class _Proven(Stored):
    """The download is whole, and only has to be given its names."""

    prefix: str
    save: str
    members: list[str]


class Restore(Chore[RestoreRequest]):
    line = "transfers"

    async def _pass(self, request: RestoreRequest, folder: RunFolder, errands: Errands) -> dict[str, Any] | None:
        name, host = await _full_name(folder, request.checkpoint), folder.host
        await self.wait_for_collector(folder, name)
        staging = f"{folder.state}/restoring/{digest(name, request.save, request.as_is)}"
        seal = f"{staging}/proven.json"
        undoing, text = await host.call(op("json_facts", path=f"{staging}.undo/entry.json"), op("read", path=seal))
        if text is not None:  # an earlier try was cut short while it gave the files their names
            return await self._reveal(request, folder, errands, name, staging, decode(_Proven, text, seal))
        here = folder.tree.named(name)
        if here and not undoing:
            if not here.complete or not here.save.startswith(request.save or ""):
                raise InputError(f"another save of {name} is in {folder.root}; move it away to restore this one")
            await self._pin(request, folder, errands, name, here.save)
            return await self._done(request, folder, name, "the disk")
        items = [item for item in folder.trash if item["name"] == name and item["save"].startswith(request.save or "")]
        if item := undoing or (items[-1] if items else None):
            await self._pin(request, folder, errands, name, item["save"])
            fault = await host.one("undelete", root=folder.root, item=item.get("folder"), staging=f"{staging}.undo")
            if not fault:
                return await self._done(request, folder, name, "the trash")
            if undoing or not (request.s3_root or (await copies.on_record(folder, [name]))[name]):
                raise InputError(f"cannot restore {name}: {fault}")
        try:
            source = await self._source(request, folder, name)
        except S3Error as error:
            raise (OutageError if error.passing else InputError)(str(error)) from None
        if not await self._fetch(request, folder, errands, source, staging):
            return None
        proven = _Proven(prefix=source.prefix, save=source.save, members=source.members)
        await host.call(
            op("stamp", root=f"{staging}/files", manifest=source.files),
            op("write", path=seal, text=encode(proven)),
        )
        return await self._reveal(request, folder, errands, name, staging, proven)

    async def _pin(self, request: RestoreRequest, folder: RunFolder, errands: Errands, name: str, save: str) -> None:
        catalog = folder.catalog
        catalog.pins.setdefault(name, Pin(by=request.by, note=request.note or "restored", at=folder.host.now))
        ours = [number for number, each in catalog.errands.items() if (each.kind, each.checkpoint) == ("restore", name)]
        removals = errands.forget(ours)
        await copies.recall_records(folder, name, save)
        await copies.recall_copies(folder, [(name, save)])
        await folder.store.commit()
        await folder.host.call(op("make_folder", path=folder.state), *removals)

    async def _done(self, request: RestoreRequest, folder: RunFolder, name: str, source: str) -> dict[str, Any]:
        await folder.host.call(folder.audit("restore", name, by=request.by, source=source))
        self.log.info("%s, from %s, is pinned", name, source)
        return {"path": folder.root, "checkpoint": name, "source": source, "pinned": True}

    async def _reveal(
        self, request: RestoreRequest, folder: RunFolder, errands: Errands, name: str, staging: str, proven: _Proven
    ) -> dict[str, Any]:
        await self._pin(request, folder, errands, name, proven.save)
        taken = await folder.host.one("move_in", source=f"{staging}/files", root=folder.root, members=proven.members)
        if taken:
            raise InputError(f"{folder.root}/{taken} has appeared meanwhile; the restored one waits in {staging}/files")
        await folder.host.one("discard", folder=staging)
        return await self._done(request, folder, name, proven.prefix)

    async def _source(self, request: RestoreRequest, folder: RunFolder, name: str) -> _Source:
        buckets = self.host.buckets(request.aws_conn_id)
        buckets.try_again()
        known = (await copies.on_record(folder, [name]))[name]
        fitting = [each for each in known if each.proven and _is_meant(each, request.save)]
        copy = next((each for each in reversed(fitting) if request.s3_root in (None, each.s3_root)), None)
        if not copy and (request.save or not request.s3_root):
            saves = f"its proven saves are {', '.join(_label(each) for each in known if each.proven)}" if known else ""
            advice = saves or f"give {argument('s3_root')}"
            raise InputError(f"{name} is not in the trash, and no such copy of it is on record; {advice}")
        if not copy and known and not request.as_is:
            raise InputError(f"the upload of {name} was never proven whole; {_as_is()}")
        prefix = copy.prefix if copy else str(request.s3_root)
        members = copy.members if copy else await _members_in(buckets, prefix, name, request)
        objects = {
            f"{member}/{inner}".rstrip("/"): listed
            for member in members
            for inner, listed in (await buckets.listing(f"{prefix}/{member}")).items()
        }
        if not objects:
            raise InputError(f"{prefix}/{name} does not exist")
        manifest = await copies.manifest(folder, name, copy) if copy and not request.as_is else None
        _check(objects, manifest, prefix)
        if manifest and copy:
            return _Source(name, prefix, manifest.files, list(manifest.etags), copy.save)
        # It must not look newer than the checkpoints that came after it.
        ceiling = min((each.saved for each in folder.tree.checkpoints if each.complete), default=float("inf")) - 1
        when = round(min(ceiling, *(each.modified for each in objects.values())) * 1e9)
        return _Source(name, prefix, {key: [each.size, when, 0, 0] for key, each in objects.items()}, list(objects))

    async def _fetch(
        self, request: RestoreRequest, folder: RunFolder, errands: Errands, source: _Source, staging: str
    ) -> bool:
        """Say whether the staged files are proven, and have the rest downloaded."""
        await self._settle(errands)
        ours = {n: e for n, e in folder.catalog.errands.items() if (e.kind, e.checkpoint) == ("restore", source.name)}
        if errands.running & ours.keys():
            return False
        root = f"{staging}/files"
        await folder.host.one("make_folder", path=root)
        prover = Prover(
            self.host, root, f"{staging}/state", request.model_copy(update={"exclude": ()}), self.log, lasting=False
        )
        subject = Subject(source.name, {member: f"{source.prefix}/{member}" for member in source.members})
        proof = (await prover.prove([subject]))[source.name]
        wanted = [name for name in source.in_s3 if name not in proof.files or name in proof.having("differs")]
        if litter := proof.files.keys() - source.files.keys():  # what a tool that was cut short left
            await folder.host.call(*(op("remove", path=f"{root}/{name}") for name in litter))
        if not wanted:
            faults = {kind for name, (kind, _) in proof.faults.items() if name in source.in_s3 or name in subject.uris}
            if faults - {"unhashed", "unanswered"}:
                raise JobFailedError(f"{source.name} is downloaded to {root}, but not proven: {proof.reason}")
            self.say("status", proof.reason if faults else "")
            self.memory.proving = bool(faults)
            return not faults
        carrier = await Carrier.find(self.host, request)
        number = next((number for number, each in ours.items() if each.state == "due"), None)
        if number is None:
            if self.memory.tries >= _DOWNLOADS:
                last = next((f". The last {each.detail}" for each in reversed(ours.values()) if each.detail), "")
                raise JobFailedError(f"after {_DOWNLOADS} downloads, {wanted[0]} is still missing or differs{last}")
            errand = Errand(kind="restore", name="restore", checkpoint=source.name, save="", on_login=carrier.on_login)
            errand.owner = self.memory.caller.key
            number = folder.catalog.enlist(errand)
            await folder.store.commit()
            self.memory.tries += 1
        # A person waits for it, so it does not queue behind the uploads.
        refusals = await errands.dispatch(
            [number],
            len(errands.running) + 1,
            lambda n, e: carrier.prepare(folder, errands, n, e, source.prefix, root, wanted),
        )
        if refusals:
            raise InputError(refusals[0])
        return False


def _as_is() -> str:
    return f"set {argument('as_is')} to restore what is there"


def _label(copy: Copy) -> str:
    """One save can have several copies. Each but the first has its label in its prefix."""
    return copy.save if copy.prefix == copy.s3_root else copy.prefix.rpartition("/")[2]


def _is_meant(copy: Copy, save: str | None) -> bool:
    return not save or (_label(copy).startswith(save) and ("-" in save) == ("-" in _label(copy)))


async def _full_name(folder: RunFolder, given: str) -> str:
    """A step will do, if one checkpoint has borne it."""
    name = given.rstrip("/").rpartition("/")[2]
    if name in ("", ".", ".."):
        raise InputError(f"{given!r} is not the name of a checkpoint")
    steps = {(each.name, each.step) for each in folder.tree.checkpoints}
    steps |= {(item["name"], item["step"]) for item in folder.trash}
    if name.isdigit():
        steps |= {(each, copy.step) for each, known in (await copies.on_record(folder)).items() for copy in known}
    fitting = {each for each, step in steps if name == str(step)}
    return fitting.pop() if len(fitting) == 1 else name


async def _members_in(buckets: Buckets, prefix: str, name: str, request: RestoreRequest) -> list[str]:
    """The files in S3 that make up a group of this name, or else the name itself."""
    found = {name}
    for key in await buckets.list_prefix(f"{prefix}/", shallow=True):
        for matched in filter(None, (layout.match(key, "file") for layout in request.layout.candidates())):
            if with_part(matched[1], "") == name:
                found.add(key)
    return sorted(found)


def _check(objects: dict[str, Listed], manifest: Manifest | None, prefix: str) -> None:
    for name, etag in manifest.etags.items() if manifest else ():
        if name not in objects or objects[name].etag != etag:
            how = "changed" if name in objects else "vanished"
            raise InputError(f"{prefix}/{name} has {how} since it was proven; {_as_is()}")
    for name in objects:
        if {"", ".", ".."} & set(name.split("/")) or "\n" in name:
            raise InputError(f"the key {prefix}/{name} cannot be the name of a file in the checkpoint")
