"""List the files of one entry of a training run's folder, and find the other entries that its links need."""

import contextlib
import hashlib
import operator
import os
import stat
import threading
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, Set, Tuple

from ckpt_provider._engine.agent import nfs

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import Inventory

Listing = List[Tuple[str, os.stat_result]]
_Step = Tuple[Set[str], Set[str]]
"""The entries that one folder's own links need, and the folders of the run that they lead to."""

_MOST_FILES = 1000000  # a listing takes about 800 bytes for each, on a node that others share
_INLINE_BYTES = 4096


def _entries(folder: str, limit: int, known: int) -> Iterator[Tuple[str, os.stat_result]]:
    try:
        names = os.listdir(folder)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # saves resolving the whole path for each
    except FileNotFoundError:  # a trainer may be removing it
        return
    try:
        if known + len(names) > limit:
            raise OSError(0, "it holds over {:,} files, which is the limit".format(limit))
        for name in names:
            try:
                yield name, nfs.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            except OSError as error:
                error.filename = os.path.join(folder, name)
                raise
    finally:
        os.close(descriptor)


def walk(path: str, limit: int = _MOST_FILES) -> Listing:
    """Everything but folders below ``path``, following no link. A single file is listed with an empty name."""
    top = nfs.lstat(path)
    if not stat.S_ISDIR(top.st_mode):
        return [("", top)]
    found: Listing = []
    folders = [""]
    while folders:
        folder = folders.pop()
        for name, facts in _entries(os.path.join(path, folder), limit, len(found)):
            if not stat.S_ISDIR(facts.st_mode):
                found.append((folder + name, facts))
            elif facts.st_dev != top.st_dev:
                raise OSError(0, "another file system is mounted at " + folder + name)
            else:
                folders.append(folder + name + "/")
    found.sort(key=operator.itemgetter(0))
    return found


def _fingerprint(rows: List[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(rows))).hexdigest()[:12]


def identity(listing: Listing) -> str:
    """A hash of names, sizes and mtimes, which a restore does not change. Catalogs store it."""
    return _fingerprint([f"{name}\0{s.st_size}\0{s.st_mtime_ns}" for name, s in listing])


def signature(named: Listing, written: Listing) -> List[Any]:
    """
    The facts by which a save is recognised after a copy has rounded its times to seconds, or it has lost files.

    :param named: The files that its identity is made of.
    :param written: All that were written with it.
    """
    times = [s.st_mtime for _, s in written] or [0]
    coarse = _fingerprint([f"{name}\0{s.st_size}\0{s.st_mtime_ns // 10**9}" for name, s in named])
    return [coarse, len(written), sum(s.st_size for _, s in written), min(times), max(times)]


def condition(listing: Listing) -> str:
    """A hash that changes with any change to any file."""
    return _fingerprint([f"{name}\0{s.st_size}\0{s.st_mtime_ns}\0{s.st_ctime_ns}" for name, s in listing])


def allocated(facts: os.stat_result) -> int:
    """A file's size without its holes. Small ones may lie in their inode, and have no blocks at all."""
    return min(facts.st_size, max(512 * facts.st_blocks, _INLINE_BYTES))


def own_bytes(listing: Listing) -> int:
    """The bytes that unlinking these files is sure to free."""
    return sum(allocated(s) for _, s in listing if s.st_nlink == 1 and stat.S_ISREG(s.st_mode))


def _link_targets(root: str, link: str) -> List[str]:
    """The entries of ``root`` that a link needs: where it points, and where that leads."""
    try:
        target = os.path.join(os.path.dirname(link), os.readlink(link))
    except FileNotFoundError:
        return []
    beside = os.path.join(os.path.realpath(os.path.dirname(target)), os.path.basename(target))
    ways = (os.path.relpath(way, root).split("/")[0] for way in (target, beside, os.path.realpath(target)))
    return sorted(set(ways) - {".", ".."})


class Links:
    """Finds the entries that links need, during one scan. A folder that many links lead to is listed once."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._steps: Dict[str, _Step] = {}
        self._lock = threading.Lock()

    def needed_by(self, path: str, listing: Listing) -> List[str]:
        """What the links in an entry need, also by way of other folders of the run."""
        found, folders = self._step(path, listing)
        waiting, seen = list(folders - {path}), folders | {path}
        for folder in waiting:  # it grows as we go
            with self._lock:
                if folder not in self._steps:
                    self._steps[folder] = self._step(folder, walk(folder))
            entries, further = self._steps[folder]
            found |= entries
            waiting += further - seen
            seen |= further
        return sorted(found)

    def _step(self, top: str, listing: Listing) -> _Step:
        entries, folders = set(), set()
        for link in (os.path.join(top, name).rstrip("/") for name, facts in listing if stat.S_ISLNK(facts.st_mode)):
            entries.update(_link_targets(self._root, link))
            real = os.path.realpath(link)
            if real.startswith(self._root.rstrip("/") + "/") and os.path.isdir(real):
                folders.add(real)
        return entries, folders


def linked_from(root: str) -> Set[str]:
    """What the links that lie directly in ``root`` need."""
    found: Set[str] = set()
    links = Links(root)
    for link in [entry.path for entry in os.scandir(root) if entry.is_symlink()]:
        with contextlib.suppress(FileNotFoundError):
            found.update(links.needed_by(link, walk(link)))
    return found


def inventory(root: str, member: str, limit: int) -> "Inventory":
    """
    List the files of one entry, to compare them with a copy.

    A link to a file inside ``root`` stands for that file, as it does for most uploaders.
    """
    top = os.path.join(root, member)
    found, inodes, odd = {}, {}, {}
    try:
        listing = walk(top, limit)
    except OSError as error:
        return {"files": {}, "inodes": {}, "odd": {member: "cannot be read: {}".format(error.strerror)}}
    for name, facts in listing:
        path, usable = os.path.join(member, name).rstrip("/"), facts
        if stat.S_ISLNK(facts.st_mode):
            real = os.path.realpath(os.path.join(root, path))
            if real.startswith(root.rstrip("/") + "/"):
                with contextlib.suppress(OSError):
                    usable = nfs.stat(real)
        if stat.S_ISREG(usable.st_mode):
            found[path] = [usable.st_size, usable.st_mtime_ns, usable.st_ctime_ns, stat.S_IMODE(usable.st_mode)]
            if usable.st_nlink > 1:
                inodes[path] = usable.st_ino
        elif stat.S_ISLNK(facts.st_mode):
            odd[path] = "is a link that does not lead to a file of this run"
        else:
            odd[path] = "is not an ordinary file"
    return {"files": found, "inodes": inodes, "odd": odd}
