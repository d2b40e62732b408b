"""Remove a tree with several threads, following no link and staying on one file system."""

import contextlib
import errno
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, List, Tuple, TypeVar

from ckpt_provider._engine.agent import nfs, walk

_Job = TypeVar("_Job")

THREADS = 8  # an unlink mostly waits, for a server or a disk
_FILES_PER_SHARE = 512


class Removal:
    """
    What cannot be removed, or is not reached by the deadline, stays.

    :param weigh: Add up ``freed``, which costs a stat of each file.
    """

    def __init__(self, top: str, pool: ThreadPoolExecutor, deadline: float, weigh: bool) -> None:
        self._top, self._pool, self._deadline, self._weigh = top, pool, deadline, weigh
        self._device = -1
        self._deeper: List[str] = []
        self._listed: List[Tuple[str, os.stat_result, List[str]]] = []
        self._sizes: List[int] = []
        self.errors: List[str] = []

    @property
    def freed(self) -> int:
        return sum(self._sizes)

    def run(self) -> "Removal":
        levels = [[self._top]]
        while levels[-1]:
            self._deeper = []
            self._in_parallel(self._list, levels[-1])
            levels.append(self._deeper)
        # Where files are few they are big, and slow to unlink, so those are shared out too.
        size = max(1, min(_FILES_PER_SHARE, sum(len(names) for _, _, names in self._listed) // (4 * THREADS)))
        shares = [
            (folder, facts, names[start : start + size])
            for folder, facts, names in self._listed
            for start in range(0, len(names), size)
        ]
        self._in_parallel(self._unlink, shares)
        listed = {folder for folder, _, _ in self._listed}
        for level in reversed(levels):
            self._in_parallel(self._remove_folder, [folder for folder in level if folder in listed])
        return self

    def _in_parallel(self, do: Callable[[_Job], None], jobs: List[_Job]) -> None:
        waiting = jobs[::-1]

        def work() -> None:
            while True:
                try:
                    job = waiting.pop()
                except IndexError:
                    return
                do(job)

        others = [self._pool.submit(work) for _ in range(min(THREADS, len(jobs)) - 1)]
        work()
        for other in others:
            other.result()

    def _note_error(self, path: str, error: OSError) -> None:
        is_gone = error.errno in (errno.ENOENT, errno.ESTALE)  # another purge was quicker
        if not (is_gone or nfs.is_held_open(path, error)):
            self.errors.append("cannot purge {}: {}".format(path, error.strerror))

    def _list(self, folder: str) -> None:
        try:
            facts = os.lstat(folder)
            if folder == self._top:
                self._device = facts.st_dev
            if not stat.S_ISDIR(facts.st_mode):
                raise OSError(0, "it is not a folder")
            if facts.st_dev != self._device:
                raise OSError(0, "another file system is mounted there")
            names = []
            for entry in sorted(os.scandir(folder), key=os.DirEntry.inode):  # the order on disk
                if entry.is_dir(follow_symlinks=False):
                    self._deeper.append(entry.path)
                else:
                    names.append(entry.name)
            self._listed.append((folder, facts, names))
        except OSError as error:
            self._note_error(folder, error)

    def _unlink(self, share: Tuple[str, os.stat_result, List[str]]) -> None:
        folder, listed, names = share
        try:
            with contextlib.ExitStack() as stack:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                stack.callback(os.close, descriptor)
                if not os.path.samestat(os.fstat(descriptor), listed):
                    raise OSError(0, "another folder has taken its place")
                self._sizes.append(self._unlink_in(folder, descriptor, names))
        except OSError as error:
            self._note_error(folder, error)

    def _unlink_in(self, folder: str, descriptor: int, names: List[str]) -> int:
        freed, weigh, deadline = 0, self._weigh, self._deadline
        for name in names:
            if time.monotonic() > deadline:
                break
            try:
                facts = os.lstat(name, dir_fd=descriptor) if weigh else None
                os.unlink(name, dir_fd=descriptor)
                if facts and facts.st_nlink == 1 and stat.S_ISREG(facts.st_mode):
                    freed += walk.allocated(facts)
            except OSError as error:
                self._note_error(os.path.join(folder, name), error)
        return freed

    def _remove_folder(self, folder: str) -> None:
        try:
            os.rmdir(folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                self._note_error(folder, error)
