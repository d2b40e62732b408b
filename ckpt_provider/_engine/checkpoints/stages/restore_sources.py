"""Choose which copy a restore brings back, and list its files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ckpt_provider._engine.checkpoints import replicas
from ckpt_provider._engine.checkpoints.archive_root import ArchiveChoice
from ckpt_provider._engine.checkpoints.catalog import Replica
from ckpt_provider._engine.checkpoints.fields import RestoreFields
from ckpt_provider._engine.checkpoints.layouts.model import Layout, with_part
from ckpt_provider._engine.checkpoints.manifests import Files, Manifest, is_same_save, payload
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.stages.transfer_tools import TransferRequest
from ckpt_provider._engine.config.parsing import size_text
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.storage.archive import ArchiveError, Listed
from ckpt_provider._engine.storage.archives import Archives
from ckpt_provider.errors import InputError

_NAMES_SHOWN = 3
_Candidate = tuple[Replica, Manifest | None]


class RestoreRequest(RestoreFields, TransferRequest, RunLocation, ArchiveChoice):
    pass


class CopyGoneError(InputError):
    """The archive has answered, and no longer holds what was proven."""


@dataclass
class Source:
    """The files that a restore makes, and where their copies are."""

    name: str
    prefix: str
    files: dict[str, list[int]]
    """Size, mtime, ctime and mode of each file to make."""
    copied: list[str]
    save: str = ""
    folders: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the person should know of the choice."""
    onto: str = ""
    """The save on disk that has lost these files, if they are not a whole checkpoint."""
    cold: dict[str, str] = field(default_factory=dict)
    """The files that S3 must retrieve before they can be read, each with its storage class."""
    digests: dict[str, str] = field(default_factory=dict)
    """What the files of a copy in a folder must hash to."""

    @property
    def members(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.files})

    def without(self, present: Files, save: str) -> Self:
        """Only what is missing from the ``save`` on disk, which has the ``present`` files."""
        missing = [name for name in self.copied if name not in present]
        notes = [*self.notes, f"{self.name} had lost {_some(missing)}, which {self.prefix} still held"]
        files = {name: facts for name, facts in self.files.items() if name not in present}
        return replace(self, files=files, copied=missing, notes=notes, onto=save)


class Sources:
    """:param damaged: By prefix, the faults that downloads have shown. Those copies are passed over."""

    def __init__(
        self, folder: RunFolder, archives: Archives, request: RestoreRequest, name: str, damaged: Mapping[str, str]
    ) -> None:
        self._folder, self._archives, self._request, self._name = folder, archives, request, name
        self._damaged = damaged

    async def whole(self, root: str) -> Source:
        """The fullest copy of the last save, unless the request names another. Copies under ``root`` go first."""
        request, name = self._request, self._name
        known = (await replicas.on_record(self._folder, [name]))[name]
        proven = [each for each in known if each.proven and (root in ("", each.s3_root) or not request.as_is)]
        if meant := [each for each in proven if _is_meant(each, request.save)]:
            last = max(reversed(meant), key=lambda each: each.s3_root == root)
            ranked = await self._ranked(last, proven)
            tried = [(c, m) for c, m in ranked if not request.save or (c.save, c.label) == (last.save, last.label)]
            source = await self._first_intact(sorted(tried, key=lambda each: each[0].s3_root != root))
            source.notes += _comparison(source, ranked)
            return source
        if request.save or not root:
            saves = ", ".join(each.label for each in known if each.proven)
            advice = (
                f"its proven saves are {saves}"
                if saves
                else f"give {argument('s3_root')} or {argument('archive_root')}"
            )
            raise InputError(f"{name} is not in the trash, and no such copy of it is on record; {advice}")
        if known and not request.as_is:
            raise InputError(f"the upload of {name} was never proven whole; {_as_is()}")
        members = await self._members_in(root)
        return self._as_found(root, await self._objects(root, members))

    async def lost_from(self, here: Checkpoint) -> Source | None:
        """This very save's files that a copy holds and the disk does not. Without any, the archive is not asked."""
        proven = [each for each in (await replicas.on_record(self._folder, [here.name]))[here.name] if each.proven]
        (present,) = await replicas.local_files(self._folder, [here])
        # An empty folder, as a purge leaves it, may be what is left of any save.
        if not (own := [each for each in proven if each.save == here.save or not present]):
            return None
        fuller = [
            (copy, manifest)
            for copy, manifest in await self._ranked(own[-1], proven)
            if manifest and manifest.etags.keys() - present.keys()
            if not present
            or (here.slimmed and copy.save == here.save)
            or is_same_save(present, manifest.files, self._folder.snapshot.layout)
        ]
        if not fuller:
            return None
        source = (await self._first_intact(fuller)).without(present, here.save)
        return source if source.copied else None

    async def _ranked(self, copy: Replica, proven: list[Replica]) -> list[_Candidate]:
        """The copies of the same save as ``copy``, the fullest first, and among equals the latest."""
        listed = await replicas.manifests(
            self._folder, [(self._name, c) for c in proven], strict=not self._request.as_is
        )
        pairs = list(zip(proven, listed, strict=True))
        own = next(manifest.files if manifest else {} for each, manifest in pairs if each is copy)
        layout = self._layout(own)

        def is_related(files: Files) -> bool:
            return is_same_save(own, files, layout) or is_same_save(files, own, layout)

        family = [(c, m) for c, m in pairs if c.save == copy.save or (m and is_related(m.files))]
        # One size for each name, so that a log which has shrunk does not make the later copy the poorer.
        sizes = {name: facts[0] for _, manifest in family if manifest for name, facts in manifest.files.items()}

        def fullness(candidate: _Candidate) -> tuple[int, int, float]:
            files = candidate[1].files if candidate[1] else {}
            payload_bytes = sum(sizes[name] for name in payload(files, layout))
            return payload_bytes, sum(sizes[name] for name in files), candidate[0].proven or 0

        return sorted(family, key=fullness, reverse=True)

    def _layout(self, files: Files) -> Layout | None:
        """The folder's layout. If the folder is empty, the layout that knows the most of these files."""
        fitting = (each for each in self._request.layout.candidates() if each.match(self._name))
        return self._folder.snapshot.layout or max(fitting, key=lambda each: len(payload(files, each)), default=None)

    async def _first_intact(self, candidates: Sequence[_Candidate]) -> Source:
        faults: list[str] = []
        is_refused = False
        for copy, manifest in candidates:
            if copy.prefix in self._damaged:
                faults.append(f"{copy.prefix}/{self._damaged[copy.prefix]}; {_as_is()}")
                continue
            try:
                await self._archives.at(copy.s3_root).require_mounted(copy.s3_root)
            except ArchiveError as error:  # that says nothing of the copy, so it is not marked as gone
                faults.append(str(error))
                continue
            try:
                objects = await self._objects(copy.prefix, copy.members)
            except ArchiveError as error:
                if error.is_transient:  # the next copy may hold less, so wait for this one
                    raise
                faults, is_refused = [*faults, str(error)], True
                continue
            if manifest:  # a file that was only touched passes, since its digest is checked after the download
                copy.gone = manifest.fault(objects, copy.members, manifest.digests)
            else:
                copy.gone = "" if objects else f"{self._name} does not exist"
            is_usable = bool(objects) and (self._request.as_is or not copy.gone)
            writes = []
            if manifest and not copy.gone and copy.size is None:  # the first release listed only what the disk had
                manifest.adopt(objects, copy.proven or 0)
                writes.append(replicas.write_manifest(self._folder, self._name, copy, manifest))
            await replicas.store(self._folder, self._name, copy, *writes)
            if not is_usable:
                faults.append(f"{copy.prefix}/{copy.gone}" + (f"; {_as_is()}" if objects else ""))
                continue
            if manifest and not self._request.as_is:
                source = Source(self._name, copy.prefix, manifest.files, list(manifest.etags), copy.save)
                source.cold, source.digests = _cold(objects), manifest.digests
                _require_file_names(copy.prefix, source.copied)
            else:
                source = self._as_found(copy.prefix, objects)
            source.folders = manifest.folders if manifest else []
            source.notes = [f"A copy was passed over: {fault}" for fault in faults]
            source.notes += [f"{self._name} had lost files before it was copied"] if copy.partial else []
            return source
        raise (InputError if is_refused else CopyGoneError)(". ".join(dict.fromkeys(faults)))

    async def _objects(self, prefix: str, members: list[str]) -> dict[str, Listed]:
        archive, run = self._archives.at(prefix), self._folder.root
        return {
            f"{member}/{inner}".rstrip("/"): listed
            for member in members
            for inner, listed in (await archive.listing(f"{prefix}/{member}", f"{run}/{member}", run)).items()
        }

    def _as_found(self, prefix: str, objects: dict[str, Listed]) -> Source:
        if not objects:
            raise InputError(f"{prefix}/{self._name} does not exist")
        _require_file_names(prefix, list(objects))
        # It must not look newer than the checkpoints that came after it.
        ceiling = (
            min((each.saved for each in self._folder.snapshot.checkpoints if each.complete), default=float("inf")) - 1
        )
        when = round(min(ceiling, *(each.modified for each in objects.values())) * 1e9)
        files = {key: [each.size, when, 0, 0] for key, each in objects.items()}
        return Source(self._name, prefix, files, list(objects), cold=_cold(objects))

    async def require_readable(self, source: Source, names: Sequence[str]) -> None:
        """Raise if some of these files cannot be downloaded now, as when S3 has yet to retrieve them."""
        for name in dict.fromkeys([names[0], *filter(source.cold.__contains__, names)]):
            location = f"{source.prefix}/{name}"
            await self._archives.at(location).require_readable(location, source.cold.get(name, ""))

    async def _members_in(self, prefix: str) -> list[str]:
        """The name itself, and the copied files that belong to it if the checkpoint is a group of files."""
        found = {self._name}
        for key in await self._archives.at(prefix).files_in(prefix):
            for matched in filter(None, (layout.match(key, "file") for layout in self._request.layout.candidates())):
                if with_part(matched[1], "") == self._name:
                    found.add(key)
        return sorted(found)


def _cold(objects: dict[str, Listed]) -> dict[str, str]:
    return {name: listed.cold_class for name, listed in objects.items() if listed.cold_class}


def _comparison(source: Source, family: list[_Candidate]) -> list[str]:
    """Notes on the files that the save's other copies in S3 have or lack, compared with the chosen one."""
    others = [(c, m) for c, m in family if m and c.prefix != source.prefix and not c.gone]
    notes = [
        f"{copy.prefix} also has {_some(more)}; give {argument('save')} {copy.label} for that copy"
        for copy, manifest in others
        if (more := sorted(manifest.etags.keys() - source.files.keys()))
    ]
    poorer = [
        f"{copy.prefix} lacks {_some(less)}"
        for copy, manifest in others
        if (less := [name for name in source.copied if name not in manifest.files])
    ]
    if poorer and family[0][0].prefix == source.prefix:
        size = size_text(sum(facts[0] for facts in source.files.values()))
        notes.insert(0, f"{source.prefix} has the fullest copy of {source.name}, of {size}: {'; '.join(poorer)}")
    return notes


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _as_is() -> str:
    return f"set {argument('as_is')} to restore what is there"


def _is_meant(copy: Replica, save: str | None) -> bool:
    return not save or (copy.label.startswith(save) and ("-" in save) == ("-" in copy.label))


def _require_file_names(prefix: str, names: list[str]) -> None:
    for name in names:
        if {"", ".", ".."} & set(name.split("/")) or "\n" in name:
            raise InputError(f"the key {prefix}/{name} cannot be the name of a file in the checkpoint")
