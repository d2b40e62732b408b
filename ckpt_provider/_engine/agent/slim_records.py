"""
Remember which files were dropped from a slimmed checkpoint.

A scan counts those files as if they were still there. So the checkpoint stays the same save, is judged as before,
and still shows any later damage. A record holds only while the weights beside it are the ones that were slimmed.

People touch files against scratch purges, so weights with a new mtime are told from a new save by a sample of their
bytes. That proves nothing, so it gets a new id like any touched checkpoint, and is compared with its copy again.
"""

import contextlib
import hashlib
import json
import os
import stat
import types
from typing import TYPE_CHECKING, Any, Dict, List, NamedTuple, Optional, cast

from ckpt_provider._engine.agent import files, walk

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import Slimming

_SECOND = 10**9
_SAMPLES, _SAMPLE_BYTES = 32, 4096

Dropped = NamedTuple(
    "Dropped", [("size", int), ("mtime_ns", int), ("mtime", float), ("state", str), ("etag", str), ("digest", str)]
)
"""One dropped file: what a scan found, and what its copy was proven by."""


def _path(state: str, member: str) -> str:
    return os.path.join(state, "slimmed", hashlib.sha256(os.fsencode(member)).hexdigest()[:12] + ".json")


def _is_unchanged(facts: os.stat_result, size: int, mtime: int) -> bool:
    """tar, and some other ways to copy, keep only whole seconds."""
    return facts.st_size == size and facts.st_mtime_ns in (mtime, mtime - mtime % _SECOND)


def _sample(path: str) -> str:
    """A hash of blocks from all over a file; empty if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            blocks = [os.pread(file.fileno(), _SAMPLE_BYTES, size * n // _SAMPLES) for n in range(_SAMPLES)]
    except OSError:
        return ""
    return hashlib.sha256(b"".join(blocks)).hexdigest()[:16]


def _is_new_save(top: str, samples: Dict[str, str]) -> bool:
    """With no evidence it is not, since a slimmed checkpoint must never pass for a whole one."""
    return any(then and _sample(os.path.join(top, name)) not in (then, "") for name, then in samples.items())


class Record:
    def __init__(self, fields: Dict[str, Any], top: str, listing: walk.Listing) -> None:
        present = dict(listing)
        dropped = {name: Dropped(*row) for name, row in fields["dropped"].items()}
        known = {name: row[:2] for rows in (fields["kept"], dropped) for name, row in rows.items() if name in present}
        self.missing = {name: each for name, each in dropped.items() if name not in present}
        self.applies = bool(self.missing) and not present.keys().isdisjoint(fields["kept"])
        self.applies &= all(present[name].st_size == size for name, (size, _) in known.items())
        touched = [present[name] for name, row in sorted(known.items()) if not _is_unchanged(present[name], *row)]
        if self.applies and touched:
            self.applies = not _is_new_save(top, fields.get("samples", {}))
            when = touched[0]  # the dropped files count as touched too, or the save might keep its id
            self.missing = {
                name: each._replace(mtime_ns=when.st_mtime_ns, mtime=when.st_mtime)
                for name, each in self.missing.items()
            }
        self.is_finished = len(self.missing) == len(dropped)
        self.globs: List[str] = fields["globs"]
        self.folder_mtime: int = fields["folder_mtime"]

    def listing(self) -> walk.Listing:
        """The missing files, as a walk would have listed them."""

        def facts(each: Dropped) -> os.stat_result:
            times = {"st_mtime": each.mtime, "st_mtime_ns": each.mtime_ns}
            return cast(os.stat_result, types.SimpleNamespace(st_mode=stat.S_IFREG, st_size=each.size, **times))

        return [(name, facts(each)) for name, each in self.missing.items()]

    def summary(self) -> "Slimming":
        size = sum(each.size for each in self.missing.values())
        return {"size": size, "globs": self.globs if self.is_finished else []}


def read(state: Optional[str], top: str, listing: walk.Listing) -> Optional[Record]:
    """The record of an entry that lacks dropped files. Without a readable one, it only seems to have lost them."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        fields = json.loads(files.read(_path(state, os.path.basename(top))) or "") if state else {}
        if fields["format"] == 1:
            record = Record(fields, top, listing)
            return record if record.applies else None
    return None


def has_any(state: Optional[str]) -> bool:
    return state is not None and os.path.isdir(os.path.join(state, "slimmed"))


def write(
    state: str,
    top: str,
    listing: walk.Listing,
    dropped: Dict[str, Dropped],
    *,
    kept: List[str],
    globs: List[str],
    folder_mtime: int,
) -> int:
    """Add to an entry's record, before any file goes. Returns the mtime that its folder had before the first did."""
    earlier, present, member = read(state, top, listing), dict(listing), os.path.basename(top)
    largest = max(kept, key=lambda name: present[name].st_size)
    if earlier and not earlier.is_finished:
        folder_mtime = earlier.folder_mtime
    fields = {
        "format": 1,
        "member": member,
        "globs": globs,
        "folder_mtime": folder_mtime,
        "kept": {name: [present[name].st_size, present[name].st_mtime_ns] for name in kept},
        "samples": {largest: _sample(os.path.join(top, largest))},
        "dropped": {**(earlier.missing if earlier else {}), **dropped},
    }
    files.write(_path(state, member), json.dumps(fields, ensure_ascii=False))
    return folder_mtime


def _read_now(root: str, state: str, member: str) -> Optional[Record]:
    top = os.path.join(root, member)
    try:
        return read(state, top, walk.walk(top))
    except FileNotFoundError:
        return None


def dropped_files(root: str, state: str, member: str) -> Dict[str, List[Any]]:
    """By the path from ``root``: each missing file's size and mtime, and its copy's ETag and digest."""
    record = _read_now(root, state, member)
    missing = record.missing if record else {}
    return {member + "/" + name: [e.size, e.mtime_ns, e.etag, e.digest] for name, e in missing.items()}


def forget_slimming(root: str, state: str, members: List[str]) -> None:
    """Remove the records of those entries that are whole again. They must be pinned, so that none is being slimmed."""
    for member in members:
        if os.path.exists(_path(state, member)) and not _read_now(root, state, member):
            files.remove(_path(state, member))


def prune_slim_records(root: str, state: str, in_trash: List[str]) -> None:
    """Remove the records of the entries that are neither in ``root`` nor in the trash."""
    folder = os.path.join(state, "slimmed")
    found = {os.path.join(folder, name) for name in files.names_in(folder)}
    for path in found - {_path(state, member) for member in (*os.listdir(root), *in_trash)} if found else ():
        files.remove(path)
