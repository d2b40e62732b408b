"""
See what other nodes have written on NFS, and not what this node's cache remembers.

An NFS client caches sizes, times and names, also the names that it did not find, by default for up to a minute.
Its one promise is close-to-open consistency: opening a file or a folder asks the server whether it has changed.
So that is what these functions do. On other file systems they open nothing.
"""

import contextlib
import errno
import functools
import os
import re
import time
from stat import S_ISDIR, S_ISREG
from typing import FrozenSet, Iterable, Iterator, Optional

_MOUNT = re.compile(rb"^\d+ \d+ (\d+):(\d+) .* - nfs4? ", re.M)


@functools.lru_cache(maxsize=1)
def _devices_at(second: int) -> FrozenSet[int]:
    try:
        with open("/proc/self/mountinfo", "rb") as mounts:
            return frozenset(os.makedev(int(major), int(minor)) for major, minor in _MOUNT.findall(mounts.read()))
    except OSError:
        return frozenset()


def _devices() -> FrozenSet[int]:
    """The devices of the NFS mounts. They are read again each second, since an automounter changes them."""
    return _devices_at(int(time.monotonic()))


def _current(cached: os.stat_result, path: str, flags: int, dir_fd: Optional[int] = None) -> os.stat_result:
    if cached.st_dev not in _devices() or not (S_ISREG(cached.st_mode) or S_ISDIR(cached.st_mode)):
        return cached
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags, dir_fd=dir_fd)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
        return cached  # we may not read it
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def stat(path: str) -> os.stat_result:
    """``os.stat``, with the size and times that the server has."""
    return _current(os.stat(path), path, 0)


def lstat(path: str, dir_fd: Optional[int] = None) -> os.stat_result:
    """``os.lstat``, with the size and times that the server has."""
    return _current(os.lstat(path, dir_fd=dir_fd), path, os.O_NOFOLLOW, dir_fd)


def revalidated(paths: Iterable[str]) -> Iterator[str]:
    """
    Yield each absolute path after opening the folders that lead to it, so that it names what it does at the server.

    The folders that a path shares with the one before it are not opened again.
    """
    if not _devices():
        yield from paths
        return
    done = ""
    for path in paths:
        folders = (path[: slash.end()] for slash in re.finditer("/", path))
        with contextlib.suppress(OSError):  # whoever uses the path gets the error
            for folder in folders:
                if not done.startswith(folder):
                    stat(folder)
        done = path
        yield path


def revalidate(*paths: str) -> None:
    """Open the folders that lead to these paths. End a folder's path with a slash to have its own names checked too."""
    for _ in revalidated(sorted(paths)):
        pass


def is_held_open(name: str, error: OSError) -> bool:
    """Whether an unlink failed for a file that is already deleted. NFS renames such a file until it is closed."""
    return error.errno == errno.EBUSY and os.path.basename(name).startswith(".nfs")
