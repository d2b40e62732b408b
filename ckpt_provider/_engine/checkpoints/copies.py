"""Checkpoints as subjects of a proof, and what is kept of them for a restore."""

from collections.abc import Collection, Sequence

from ckpt_provider._engine.checkpoints.catalog import Copy, Errand
from ckpt_provider._engine.checkpoints.folder import RunFolder
from ckpt_provider._engine.checkpoints.layout import literal
from ckpt_provider._engine.checkpoints.tree import Checkpoint
from ckpt_provider._engine.s3.proof import Proof, Subject
from ckpt_provider._engine.shell.host import op
from ckpt_provider._engine.shell.session import Operation
from ckpt_provider._engine.store import Stored, decode, encode
from ckpt_provider._engine.work import digest


class Manifest(Stored):
    files: dict[str, list[int]]
    """Size, mtime, ctime and mode, of what is in S3 and of empty markers."""
    etags: dict[str, str]


class _Records(Stored):
    errands: list[Errand]


class _Shelved(Stored):
    name: str
    record: Copy


def subject(folder: RunFolder, checkpoint: Checkpoint, s3_root: str) -> Subject:
    assert folder.tree.layout
    prefix = folder.catalog.prefix_of(checkpoint, s3_root)
    uris = {member: f"{prefix}/{member}" for member in checkpoint.members}
    return Subject(checkpoint.name, uris, (*folder.tree.layout.late, *map(literal, folder.markers)))


def _manifest_path(folder: RunFolder, name: str, copy: Copy) -> str:
    return f"{folder.state}/copies/{digest(name, copy.save, copy.prefix)}.json"


async def manifest(folder: RunFolder, name: str, copy: Copy) -> Manifest | None:
    path = _manifest_path(folder, name, copy)
    text = await folder.host.one("read", path=path)
    return None if text is None else decode(Manifest, text, path)


def shelve(folder: RunFolder) -> list[Operation]:
    """
    Take the copies of saves that are gone out of the catalog, and return what writes each to a file of its own.

    Commit them with the catalog that was read at the last look, so that no copy of a newer save is among them.
    """
    catalog, here = folder.catalog, {(each.name, each.save) for each in folder.tree.checkpoints}
    kept: dict[str, list[Copy]] = {}
    writes = []
    for name, known in catalog.copies.items():
        for copy in known:
            if (name, copy.save) in here or name in catalog.pins:  # a restore pins before the files come
                kept.setdefault(name, []).append(copy)
            else:
                path = f"{folder.state}/shelf/{digest(name)}.{digest(copy.save, copy.prefix)}.json"
                writes.append(op("write", path=path, text=encode(_Shelved(name=name, record=copy))))
    catalog.copies, catalog.shelved = kept, catalog.shelved or bool(writes)
    return writes


async def on_record(folder: RunFolder, names: Collection[str] | None = None) -> dict[str, list[Copy]]:
    """Every copy that these names, or any, have had, in the catalog or on the shelf. The last proven comes last."""
    found: dict[str, dict[tuple[str, str], Copy]] = {}
    if folder.catalog.shelved and (names is None or names):
        stems = None if names is None else [digest(name) for name in names]
        for path, text in (await folder.host.one("read_all", folder=f"{folder.state}/shelf", stems=stems)).items():
            each = decode(_Shelved, text, path)
            found.setdefault(each.name, {})[each.record.save, each.record.prefix] = each.record
    for name in folder.catalog.copies if names is None else names:
        found.setdefault(name, {}).update({(c.save, c.prefix): c for c in folder.catalog.copies.get(name, [])})
    return {name: sorted(known.values(), key=lambda copy: copy.proven or 0) for name, known in found.items()}


async def recall_copies(folder: RunFolder, saves: Collection[tuple[str, str]]) -> None:
    """Put the proven copies of saves that have come back in the catalog again, in memory."""
    catalog = folder.catalog
    unknown = {name: save for name, save in saves if all(c.save != save for c in catalog.copies.get(name, []))}
    for name, known in (await on_record(folder, unknown)).items():
        if back := [copy for copy in known if copy.proven and copy.save == unknown[name]]:
            catalog.copies.setdefault(name, []).extend(back)


def _records_path(folder: RunFolder, name: str, save: str) -> str:
    return f"{folder.state}/records/{digest(name, save)}.json"


async def put_records_away(folder: RunFolder, deleted: Sequence[Checkpoint]) -> None:
    """Keep the catalog as small as the run's folder, however long the run lasts."""
    await folder.store.refresh()
    catalog, names = folder.catalog, {each.name for each in deleted}
    writes = [
        op("write", path=_records_path(folder, name, save), text=encode(_Records(errands=done)))
        for (name, save), errands in catalog.errands_by_save().items()
        if name in names and (done := [each for each in errands if (each.kind, each.state) == ("eval", "done")])
    ]
    catalog.errands = {n: each for n, each in catalog.errands.items() if each.checkpoint not in names}
    await folder.store.commit(*writes)


async def recall_records(folder: RunFolder, name: str, save: str) -> None:
    """Put a deleted save's evals back in the catalog, in memory."""
    path = _records_path(folder, name, save)
    if (name, save) in folder.catalog.errands_by_save():
        return
    if (text := await folder.host.one("read", path=path)) is not None:
        for errand in decode(_Records, text, path).errands:
            folder.catalog.enlist(errand)


def record(folder: RunFolder, checkpoint: Checkpoint, s3_root: str, proof: Proof) -> Operation:
    """Note a proven copy in the catalog, and return what writes its manifest."""
    copy = folder.catalog.note_copy(checkpoint, s3_root, folder.catalog.prefix_of(checkpoint, s3_root))
    copy.proven, copy.tries, copy.failed = copy.proven or folder.host.now, 0, None
    files = {name: facts for name, facts in proof.files.items() if name in proof.etags or not facts[0]}
    text = encode(Manifest(files=files, etags=proof.etags))
    return op("write", path=_manifest_path(folder, checkpoint.name, copy), text=text)
