"""
Read and write the ledgers, job records and heartbeats under ``.ckpt/``.

When two writers race, ``link`` picks the winner. It is atomic across the nodes of a shared file system; locks are not.
"""

import contextlib
import fnmatch
import json
import os
import re
import shutil
import uuid
from typing import TYPE_CHECKING, Dict, List, Optional, Sequence

from ckpt_provider._engine.agent import files, nfs

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import LoadedLedger

_KEPT_REVISIONS = 4


def _create(path: str, text: str) -> bool:
    with files.staged(path, text) as draft:
        try:
            files.link(draft, path)
        except FileExistsError:
            return os.stat(draft).st_nlink == 2  # NFS can report its own repeated request as a clash
    return True


def claim(path: str, text: str) -> Optional[str]:
    """Write a file unless it exists. Return what it then says, or None if its folder was discarded."""
    try:
        if not os.path.exists(path):  # on a full disk, writing the draft would fail
            _create(path, text)
    except FileNotFoundError:
        os.stat(os.path.dirname(os.path.dirname(path)))  # an unmounted file system is not a discarded folder
        return None
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _ledger(folder: str, revision: int) -> str:
    return os.path.join(folder, "ledger.{}.json".format(revision))


def _revisions(folder: str) -> List[int]:
    matches = [re.fullmatch(r"ledger\.(\d+)\.json", name) for name in files.list_folder(folder)]
    return sorted(int(match.group(1)) for match in matches if match)


def newest_revision(folder: str) -> int:
    return max(_revisions(folder), default=0)


def load(folder: str, known: int) -> "LoadedLedger":
    """The ledger's newest revision, 0 if it has none, with its text unless the caller has it."""
    while True:
        revision = newest_revision(folder)
        if revision in (0, known):
            return {"revision": revision, "text": None}
        text = files.read(_ledger(folder, revision))
        if text is not None:  # else it was pruned just now
            return {"revision": revision, "text": text}


def outputs_of_ledgers(parent: str, unless: str) -> List[List[str]]:
    """
    The folders in ``parent`` that hold a ledger, each with its ``output``, the most recently written first.

    If the folder named ``unless`` holds a ledger, the others are not read, and the list is empty.
    """
    if _revisions(os.path.join(parent, unless)) or not os.path.isdir(parent):
        return []
    found = []
    for entry in os.scandir(parent):
        with contextlib.suppress(PermissionError, NotADirectoryError):
            # If the newest revision is damaged, an older one still finds the campaign, which then reports the damage.
            for revision in reversed(_revisions(entry.path)):
                with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
                    output = json.loads(files.read(_ledger(entry.path, revision)) or "")["output"]
                    as_a_path = os.fsdecode(output.encode(errors="surrogateescape"))  # the locale may be ASCII
                    found.append((entry.stat().st_mtime, entry.name, as_a_path))
                    break
    return [[name, output] for _, name, output in sorted(found, reverse=True)]


def commit(folder: str, revision: int, text: str) -> bool:
    """Store the revision, unless another writer stored it first."""
    if revision == 1:
        files.make_folder(folder)
    if not _create(_ledger(folder, revision), text):
        return False
    revisions = _revisions(folder)
    if revisions[-1] >= revision + _KEPT_REVISIONS:  # the name was free only because it had been pruned
        return False
    for old in revisions:
        if old <= revision - _KEPT_REVISIONS:
            files.remove(_ledger(folder, old))
    return True


def records(folder: str, spans: Sequence[Sequence[int]]) -> Dict[str, str]:
    """The job record of each of these array tasks that has started, by its index."""
    names = set(files.list_folder(folder))
    wanted = (str(task) for low, high in spans for task in range(low, high + 1))
    return {task: files.read(os.path.join(folder, task + ".rec")) or "" for task in wanted if task + ".rec" in names}


def claims(folder: str, spans: Sequence[Sequence[int]]) -> Dict[str, str]:
    """What the claim of each of these tiles says, if it has one. They are opened by name, as a listing may be old."""
    tiles = (str(tile) for low, high in spans for tile in range(low, high + 1))
    texts = ((tile, files.read(os.path.join(folder, tile))) for tile in tiles)
    return {tile: text for tile, text in texts if text is not None}


def discard(folder: str) -> None:
    """Remove a folder of ours. It is renamed first, so that nobody sees it half removed."""
    to_delete = "{}.discard-{}".format(folder, uuid.uuid4().hex)
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder, to_delete)
        shutil.rmtree(to_delete, ignore_errors=True)


def archive(folder: str, patterns: List[str]) -> None:
    """Replace a folder by one file that holds its matching files, to give the inodes back."""
    with contextlib.suppress(FileNotFoundError):
        names = [name for pattern in patterns for name in fnmatch.filter(os.listdir(folder), pattern)]
        contents = {name: files.read(os.path.join(folder, name), 1 << 20) for name in names}
        kept = {name: text for name, text in contents.items() if text}
        _create(folder + ".json", json.dumps({"format": 1, "files": kept}, ensure_ascii=False))
        discard(folder)


def touch(path: str) -> None:
    """Update a heartbeat file. It is only a hint to others, so a failure is ignored."""
    with contextlib.suppress(OSError):
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.dirname(path))
        with open(path, "ab"):
            os.utime(path)


def heartbeat_ages(folder: str, own: str) -> Dict[str, float]:
    """The seconds since each file was touched. Touching the file ``own`` gives the file system's present time."""
    touch(os.path.join(folder, own))
    times = {}
    for name in files.list_folder(folder):
        with contextlib.suppress(FileNotFoundError):  # its owner has ended just now, which says nothing of the others
            times[name] = nfs.stat(os.path.join(folder, name)).st_mtime
    now = max(times.values(), default=0.0)
    return {name: now - touched for name, touched in times.items()}
