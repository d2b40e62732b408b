"""
Copy a checkpoint's files from one folder to another. This runs as a program of its own, on a login or compute node.

The files are gathered in a staging folder on the target's file system, and get their names only once all of them are
on disk. If a job is cut short, the next one keeps the files that were whole.
"""

import contextlib
import json
import os
import shutil
import stat
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Tuple

_THREADS = 4
_CHUNK_BYTES = 1 << 23


def _raw(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")  # whatever this node's locale is


def _version(path: bytes) -> Tuple[int, int]:
    facts = os.stat(path)
    return facts.st_size, facts.st_mtime_ns


def _sync_folder(folder: bytes) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some file systems cannot
        os.fsync(descriptor)
    os.close(descriptor)


def _make_folders(source: bytes, top: bytes, name: bytes) -> None:
    """Make the folders on the way to a file, and let no more people into them than into the source's."""
    for part in name.split(b"/")[:-1]:
        source, top = os.path.join(source, part), os.path.join(top, part)
        if not os.path.isdir(top):
            with contextlib.suppress(FileExistsError):
                os.mkdir(top, os.stat(source).st_mode & 0o777 | 0o700)


def _copy(source: bytes, staging: bytes, name: bytes) -> None:
    original, copy = os.path.join(source, name), os.path.join(staging, b"files", name)
    before = os.stat(original)
    if os.path.exists(copy) and _version(copy) == _version(original):
        return
    draft = os.path.join(staging, uuid.uuid4().hex.encode())
    mode = stat.S_IMODE(before.st_mode) & 0o777 | 0o400
    try:
        with open(original, "rb") as reader, open(os.open(draft, os.O_WRONLY | os.O_CREAT, mode), "wb") as writer:
            shutil.copyfileobj(reader, writer, _CHUNK_BYTES)
            writer.flush()
            os.fsync(writer.fileno())
        if _version(original) != (before.st_size, before.st_mtime_ns):
            raise OSError(0, "it changed while it was being copied")
        os.utime(draft, ns=(os.stat(draft).st_atime_ns, before.st_mtime_ns))
        _make_folders(source, os.path.join(staging, b"files"), name)
        os.rename(draft, copy)
    except OSError as error:
        error.filename = original
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _clear_leftovers(staging: bytes, names: List[bytes]) -> None:
    wanted = {os.path.join(staging, b"files", name) for name in names}
    for folder, _, found in os.walk(staging):
        for path in {os.path.join(folder, name) for name in found} - wanted:
            os.unlink(path)


def _publish(staged: bytes, target: bytes, replace: bool) -> None:
    """Move each entry into ``target`` at one stroke, or merge it with a folder of its name."""
    for name in sorted(os.listdir(staged), reverse=True):  # the first of a group is what a loader looks for
        ours, theirs = os.path.join(staged, name), os.path.join(target, name)
        if os.path.isdir(ours) and os.path.isdir(theirs) and not os.path.islink(theirs):
            _publish(ours, theirs, replace)
        elif replace or not os.path.lexists(theirs):
            os.rename(ours, theirs)
    _sync_folder(target)


def copy(order: Dict[str, Any]) -> None:
    source, target, staging, mounted = (_raw(order[key]) for key in ("source", "target", "staging", "mounted"))
    names, staged = [_raw(name) for name in order["names"]], os.path.join(staging, b"files")
    if not os.path.isdir(mounted):
        raise OSError(0, "it is missing; is its file system mounted on {}?".format(os.uname()[1]), mounted)
    if not order["replace"]:  # the login node may not have seen an earlier job's files yet
        names = [name for name in names if not os.path.lexists(os.path.join(target, name))]
    os.makedirs(staged, exist_ok=True)
    _clear_leftovers(staging, names)
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(lambda name: _copy(source, staging, name), names))
    for folder, _, _ in os.walk(staged):
        _sync_folder(folder)
    os.makedirs(target, exist_ok=True)
    _publish(staged, target, order["replace"])
    shutil.rmtree(staging, ignore_errors=True)


def main(order_path: str) -> int:
    """Carry out the order in a JSON file. Returns the exit status."""
    try:
        with open(order_path, encoding="utf-8") as file:
            copy(json.load(file))
    except OSError as error:
        path = os.fsencode(error.filename or order_path)
        sys.stderr.buffer.write(b"cannot copy: " + path + ": {}\n".format(error.strerror).encode())
        return 1
    return 0
