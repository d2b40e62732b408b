"""Checkpoints as subjects of a proof, and the list of files that a proven copy is restored by."""

from ckpt_provider.checkpoints.catalog import Copy
from ckpt_provider.checkpoints.folder import RunFolder
from ckpt_provider.checkpoints.layout import literal
from ckpt_provider.checkpoints.tree import Checkpoint
from ckpt_provider.s3.proof import Proof, Subject
from ckpt_provider.shell.host import op
from ckpt_provider.shell.session import Operation
from ckpt_provider.store import Stored, encode
from ckpt_provider.work import digest


class Manifest(Stored):
    files: dict[str, list[int]]
    """Size, mtime, ctime and mode, of what is in S3 and of empty markers."""
    etags: dict[str, str]


def subject(folder: RunFolder, checkpoint: Checkpoint, s3_root: str) -> Subject:
    assert folder.tree.layout
    prefix = folder.catalog.prefix_of(checkpoint, s3_root)
    uris = {member: f"{prefix}/{member}" for member in checkpoint.members}
    return Subject(checkpoint.name, uris, (*folder.tree.layout.late, *map(literal, folder.markers)))


def manifest_path(folder: RunFolder, name: str, copy: Copy) -> str:
    return f"{folder.state}/copies/{digest(name, copy.save, copy.prefix)}.json"


def record(folder: RunFolder, checkpoint: Checkpoint, s3_root: str, proof: Proof) -> Operation:
    """Note a proven copy in the catalog, and return what writes its manifest."""
    copy = folder.catalog.note_copy(checkpoint, s3_root, folder.catalog.prefix_of(checkpoint, s3_root))
    copy.proven, copy.tries = copy.proven or folder.host.now, 0
    files = {name: facts for name, facts in proof.files.items() if name in proof.etags or not facts[0]}
    text = encode(Manifest(files=files, etags=proof.etags))
    return op("write", path=manifest_path(folder, checkpoint.name, copy), text=text)
