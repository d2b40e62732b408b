"""Find, read and write files."""

import contextlib
import errno
import os
import stat
import sys
import uuid
from typing import TYPE_CHECKING, Dict, Iterator, List, Optional

from ckpt_provider._engine.agent import nfs

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import Location, NewLines


def locate(path: str, base: str) -> "Location":
    """Resolve ``~``, links and a path relative to ``base``, and say what is there."""
    named = os.path.join(os.path.expanduser(base), os.path.expanduser(path))
    nfs.revalidate(named)
    real = os.path.realpath(named)
    nfs.revalidate(real)
    try:
        return {"path": real, "kind": "folder" if stat.S_ISDIR(os.stat(real).st_mode) else "file"}
    except (FileNotFoundError, NotADirectoryError):
        return {"path": real, "kind": None}


def exists(path: str) -> bool:
    return os.path.exists(path)


def make_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def list_folder(folder: str) -> List[str]:
    """The names in a folder, sorted. A folder that does not exist has none."""
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []


def names_in(folder: str) -> List[str]:
    """The names in a folder, without hidden ones such as our own drafts."""
    return [name for name in list_folder(folder) if not name.startswith(".")]


def read(path: str, limit: int = -1) -> Optional[str]:
    """The start of a file, or None if there is none."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(limit))
    except FileNotFoundError:
        return None


def read_all(folder: str, stems: Optional[List[str]]) -> Dict[str, str]:
    """The text of each file whose name up to its first dot is in ``stems``, by path. With None, of every file."""
    wanted = set(stems or ())
    names = (name for name in names_in(folder) if stems is None or name.partition(".")[0] in wanted)
    paths = (os.path.join(folder, name) for name in names)
    return {path: read(path) or "" for path in paths}


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def tail(path: str, limit: int) -> str:
    """The end of a log. Logs only add detail, so one that cannot be read counts as empty."""
    return read_new_lines(path, 0, limit, True)["text"]


def read_new_lines(path: str, offset: int, limit: int, final: bool, end: int = sys.maxsize) -> "NewLines":
    """The whole lines of a log from ``offset`` up to ``end``; only the last ``limit`` bytes if there are more."""
    try:
        if not os.path.isfile(path):  # we may have looked for it before the job made it
            nfs.revalidate(path)
        if not os.path.isfile(path):  # opening a pipe would hang
            raise FileNotFoundError(path)
        with open(path, "rb") as file:
            size = min(os.fstat(file.fileno()).st_size, end)
            if size < offset:  # a requeued job starts its log again
                offset = 0
            start = max(offset, size - limit)
            file.seek(start)
            data = file.read(size - start)
    except OSError:
        return {"text": "", "offset": offset, "skipped": 0}
    if not final and len(data) < limit:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    return {"text": os.fsdecode(data), "offset": start + len(data), "skipped": start - offset}


def last_writes(paths: List[str]) -> List[List[int]]:
    """The size and mtime of each log that can be read. It is opened, since that makes NFS ask its server."""
    found = []
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(FileNotFoundError, PermissionError), open(path, "rb") as file:
            facts = os.fstat(file.fileno())
            found.append([facts.st_size, facts.st_mtime_ns])
    return found


@contextlib.contextmanager
def staged(path: str, text: str, private: bool = False) -> Iterator[str]:
    """Write ``text`` to a temporary file beside ``path``, flush it to disk, and yield that file's path."""
    draft = os.path.join(os.path.dirname(path), ".draft-" + uuid.uuid4().hex)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.write(os.fsencode(text))
            file.flush()
            os.fsync(file.fileno())
        yield draft
    except OSError as error:
        error.filename = path
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def link(source: str, path: str) -> None:
    """Make a hard link. File systems that have none say so in several ways, of which some look like an outage."""
    try:
        os.link(source, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS, errno.ENOTSUP):
            raise
        text = "this file system has no hard links, which .ckpt/ needs; use one that has, such as Lustre, GPFS or NFS"
        raise OSError(errno.ENOTSUP, text, path) from None


def write(path: str, text: str, private: bool = False) -> None:
    """Replace a file atomically."""
    make_folder(os.path.dirname(path))
    with staged(path, text, private) as draft:
        os.replace(draft, path)


def write_program(folder: str, names: List[str], text: str) -> None:
    """Write one executable file under each of these new names."""
    make_folder(folder)
    with staged(os.path.join(folder, names[0]), text) as draft:
        mode = os.stat(draft).st_mode
        os.chmod(draft, mode | (mode & 0o444) >> 2)
        for name in names:
            with contextlib.suppress(FileExistsError):  # NFS can report its own repeated request as a clash
                link(draft, os.path.join(folder, name))


def append(path: str, text: str) -> None:
    """Add to a file, unless its folder has been removed."""
    with contextlib.suppress(FileNotFoundError), open(path, "ab") as file:
        file.write(os.fsencode(text))
