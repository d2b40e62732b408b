"""Keep the records of checkpoints' copies: in the catalog, in ``shelf/``, and in a manifest for each copy."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.catalog import Replica
from ckpt_provider._engine.checkpoints.job_kinds import CheckpointJob
from ckpt_provider._engine.checkpoints.layouts.model import literal
from ckpt_provider._engine.checkpoints.manifests import Manifest, is_same_save
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import DamagedError, Stored, decode, encode
from ckpt_provider._engine.storage.archive import MAX_FILES
from ckpt_provider._engine.storage.verification import Item, Verification
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall


class _MovedOut(Stored):
    name: str
    record: Replica


def item_to_verify(folder: RunFolder, checkpoint: Checkpoint, s3_root: str, *, for_display: bool = False) -> Item:
    assert folder.snapshot.layout
    prefix = folder.catalog.prefix_of(checkpoint, s3_root)
    uris = {member: f"{prefix}/{member}" for member in checkpoint.members}
    markers = (*folder.snapshot.layout.sidecar_markers, *map(literal, folder.markers))
    slim_state = folder.state if checkpoint.slimmed else ""
    return Item(
        checkpoint.name, uris, markers, run_id=folder.catalog.id, slim_state=slim_state, for_display=for_display
    )


def _manifest_path(folder: RunFolder, name: str, copy: Replica) -> str:
    return f"{folder.state}/copies/{digest(name, copy.save, copy.prefix)}.json"


async def manifests(
    folder: RunFolder, copies: Sequence[tuple[str, Replica]], *, strict: bool = False
) -> list[Manifest | None]:
    """The manifest of each copy, or None if it is missing. A damaged one is None too, or raises if ``strict``."""
    paths = [_manifest_path(folder, name, copy) for name, copy in copies]
    texts = await folder.host.call(*(op(api.read, path=path) for path in paths)) if paths else []

    def read(text: str | None, path: str) -> Manifest | None:
        try:
            return None if text is None else decode(Manifest, text, path)
        except DamagedError:
            if strict:
                raise
            return None

    return list(map(read, texts, paths))


def write_manifest(folder: RunFolder, name: str, copy: Replica, manifest: Manifest) -> AgentCall[Any]:
    copy.size, copy.saved = manifest.size, manifest.saved
    copy.members = sorted({*copy.members, *(path.partition("/")[0] for path in manifest.files)})
    return op(api.write, path=_manifest_path(folder, name, copy), text=encode(manifest))


def _write_moved_out(folder: RunFolder, name: str, copy: Replica) -> AgentCall[Any]:
    folder.catalog.note_departure(name, copy)
    path = f"{folder.state}/shelf/{digest(name)}.{digest(copy.save, copy.prefix)}.json"
    return op(api.write, path=path, text=encode(_MovedOut(name=name, record=copy)))


async def store(folder: RunFolder, name: str, copy: Replica, *first: AgentCall[Any]) -> None:
    """Store a change to a copy that :func:`on_record` gave, in the catalog or in ``shelf/``."""
    await folder.store.commit(*first, *_write_if_moved_out(folder, name, copy))


def _write_if_moved_out(folder: RunFolder, name: str, copy: Replica) -> list[AgentCall[Any]]:
    is_in_catalog = any(each is copy for each in folder.catalog.copies.get(name, []))
    return [] if is_in_catalog else [_write_moved_out(folder, name, copy)]


def move_out(folder: RunFolder) -> list[AgentCall[Any]]:
    """
    Take the copies of saves that are gone out of the catalog, and return the calls that put them in ``shelf/``.

    Commit them with the catalog of the last scan, so that no copy of a newer save is among them.
    """
    catalog, here = folder.catalog, {(each.name, each.save) for each in folder.snapshot.checkpoints}
    touched = {each.name for each in folder.snapshot.checkpoints if each.slimmed and not catalog.copy_of(each)}
    kept: dict[str, list[Replica]] = {}
    writes = []
    for name, known in catalog.copies.items():
        for copy in known:
            if (name, copy.save) in here or name in touched or name in catalog.pins:  # a restore pins first
                kept.setdefault(name, []).append(copy)
            else:
                writes.append(_write_moved_out(folder, name, copy))
    catalog.copies, catalog.has_moved_out = kept, catalog.has_moved_out or bool(writes)
    return writes


async def on_record(folder: RunFolder, names: Collection[str] | None = None) -> dict[str, list[Replica]]:
    """The copies of these checkpoints, or of all, from the catalog and ``shelf/``, in the order they were proven."""
    found: dict[str, dict[tuple[str, str], Replica]] = {}
    if folder.catalog.has_moved_out and (names is None or names):
        stems = None if names is None else [digest(name) for name in names]
        for path, text in (await folder.host.one(api.read_all, folder=f"{folder.state}/shelf", stems=stems)).items():
            each = decode(_MovedOut, text, path)
            found.setdefault(each.name, {})[each.record.save, each.record.prefix] = each.record
    for name in folder.catalog.copies if names is None else names:
        found.setdefault(name, {}).update({(c.save, c.prefix): c for c in folder.catalog.copies.get(name, [])})
    return {name: sorted(known.values(), key=lambda copy: copy.proven or 0) for name, known in found.items()}


async def load_moved_out(folder: RunFolder, saves: Collection[tuple[str, str]]) -> None:
    """Put the proven copies of saves that have come back in the catalog again, in memory."""
    catalog = folder.catalog
    unknown = {name: save for name, save in saves if all(c.save != save for c in catalog.copies.get(name, []))}
    for name, known in (await on_record(folder, unknown)).items():
        if back := [copy for copy in known if copy.proven and copy.save == unknown[name]]:
            catalog.copies.setdefault(name, []).extend(back)


async def local_files(folder: RunFolder, checkpoints: Sequence[Checkpoint]) -> list[dict[str, list[int]]]:
    """The files of each, as a manifest lists them."""
    members = [member for each in checkpoints for member in each.members]
    asked = (op(api.inventory, root=folder.root, member=member, limit=MAX_FILES) for member in members)
    found = dict(zip(members, await folder.host.call(*asked), strict=True)) if members else {}
    return [{k: v for member in each.members for k, v in found[member]["files"].items()} for each in checkpoints]


async def match(folder: RunFolder, checkpoints: Sequence[Checkpoint]) -> None:
    """
    Find the copies of checkpoints that have none in the catalog, and enter them there, in memory.

    A save's id changes when it loses files. If what is left matches a manifest, it gets the id of that copy back.
    """
    catalog = folder.catalog
    await load_moved_out(folder, [(each.name, each.save) for each in checkpoints])
    unmatched = [each for each in checkpoints if not catalog.copy_of(each)]
    known = await on_record(folder, [each.name for each in unmatched])
    pairs = [(each, copy) for each in unmatched for copy in reversed(known[each.name]) if copy.proven]
    listed = await manifests(folder, [(each.name, copy) for each, copy in pairs])
    present = await local_files(folder, [each for each, _ in pairs])
    for (checkpoint, copy), manifest, files in zip(pairs, listed, present, strict=True):
        if manifest and not catalog.copy_of(checkpoint) and is_same_save(files, manifest.files, folder.snapshot.layout):
            for job in catalog.jobs_of(CheckpointJob, checkpoint.name).values():
                job.save = copy.save if job.save == checkpoint.save else job.save
            checkpoint.save = copy.save
            await load_moved_out(folder, [(checkpoint.name, copy.save)])
            for each in catalog.copies[checkpoint.name]:
                each.signature = each.signature or (checkpoint.signature if each.save == copy.save else "")


async def record(
    folder: RunFolder, proven: Sequence[tuple[Checkpoint, Verification]], s3_root: str
) -> list[AgentCall[Any]]:
    """Note proven copies in the catalog. Returns the calls that write their manifests, to be committed with it."""
    if not proven:
        return []
    catalog, writes = folder.catalog, []
    copies = {each.name: catalog.note_copy(each, s3_root, catalog.prefix_of(each, s3_root)) for each, _ in proven}
    known = await on_record(folder, copies)
    earlier = [(name, c) for name, copy in copies.items() for c in known[name] if c.proven and c.prefix == copy.prefix]
    at_same_place: dict[str, list[tuple[Replica, Manifest]]] = {name: [] for name in copies}
    for (name, other), found in zip(earlier, await manifests(folder, earlier), strict=True):
        at_same_place[name] += [(other, found)] if found else []
    calls = (op(api.empty_folders, root=folder.root, members=list(each.members)) for each, _ in proven)
    for (checkpoint, result), empty_folders in zip(proven, await folder.host.call(*calls), strict=True):
        name, copy = checkpoint.name, copies[checkpoint.name]
        base = Manifest(files={}, etags={})
        for other, manifest in at_same_place[name]:
            if other is not copy:  # another uploader may have written this save over it
                other.gone = manifest.fault(result.objects, checkpoint.members, result.digests)
                writes += _write_if_moved_out(folder, name, other)
            # If only the files' times have changed, the earlier manifest still lists what the disk has lost.
            if other is copy or (not other.gone and result.etags.keys() <= manifest.etags.keys()):
                base = manifest
        lacks_dropped = sum(facts[0] for facts in result.dropped.values()) < checkpoint.dropped_bytes
        copy.partial = (checkpoint.has_lost_files or lacks_dropped) and (copy.partial or not copy.proven)
        copy.proven, copy.tries, copy.failed, copy.gone = copy.proven or folder.host.now, 0, None, ""
        manifest = _updated(base, checkpoint, result, empty_folders)
        manifest.adopt({path: result.objects[path] for path in result.extra_objects}, copy.proven)
        writes.append(write_manifest(folder, name, copy, manifest))
    catalog.s3_roots = sorted({*catalog.s3_roots, s3_root})
    return writes


def _updated(old: Manifest, checkpoint: Checkpoint, result: Verification, folders: list[str]) -> Manifest:
    """A file that the disk has lost stays in the manifest for as long as the archive has it."""

    def is_archived(name: str) -> bool:
        if name in result.objects:
            return old.is_intact(name, result.objects, result.digests)
        return name.partition("/")[0] not in checkpoint.members

    lost = [name for name in old.etags if name not in result.files and is_archived(name)]
    files = result.dropped | {name: old.files[name] for name in lost}
    files |= {name: facts for name, facts in result.files.items() if name in result.etags or not facts[0]}
    etags = {name: old.etags[name] for name in lost} | result.etags
    etags |= {name: result.objects[name].etag for name in result.dropped}
    same = (name for name in old.digests if name in etags and is_archived(name))
    digests = {name: old.digests[name] for name in same} | result.digests
    return old.model_copy(update={"files": files, "etags": etags, "digests": digests, "folders": folders})


async def note_what_is_gone(folder: RunFolder, results: Mapping[str, Verification], s3_root: str) -> bool:
    """Mark, in memory, the proven copies that these verifications found changed or incomplete. Says if any is news."""
    doubted = [
        (each, copy)
        for each in folder.snapshot.checkpoints
        if (result := results.get(each.name)) and (copy := folder.catalog.copy_of(each, s3_root)) and copy.proven
        if result.having("missing", "differs", "lost") and not result.having("unanswered", "refused")
    ]
    listed = await manifests(folder, [(each.name, copy) for each, copy in doubted])
    before = [copy.gone for _, copy in doubted]
    for (checkpoint, copy), manifest in zip(doubted, listed, strict=True):
        result = results[checkpoint.name]
        if manifest:
            copy.gone = manifest.fault(result.objects, checkpoint.members, result.digests)
        elif not result.objects:
            copy.gone = f"{checkpoint.name} has vanished since it was proven"
    return before != [copy.gone for _, copy in doubted]


async def store_changes(folder: RunFolder, results: Mapping[str, Verification], s3_root: str, proof: str) -> None:
    """
    Store which of the copies on record these verifications have found gone, and which are whole again.

    Sizes do not show the latter: the manifest would then vouch for an object that is known to have changed.
    """
    back = [
        (each, result)
        for each in folder.snapshot.checkpoints
        if proof == "content" and (result := results.get(each.name)) and not result.reason
        if (copy := folder.catalog.copy_of(each, s3_root)) and copy.gone
    ]
    if await note_what_is_gone(folder, results, s3_root) or back:
        await folder.store.commit(*await record(folder, back, s3_root))
