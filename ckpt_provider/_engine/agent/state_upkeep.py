"""
Protect a training run's state from scratch purges, and notice when one has taken it.

Scratch file systems purge files by their atime or mtime, and leave the folders. So we touch the files that matter.
Two facts must survive a purge, and are stored as empty folders under ``.ckpt/catalog-status/``: ``expected`` means
that there is a catalog, and ``lost`` that it was found missing and nobody has accepted that yet.
"""

import contextlib
import fnmatch
import glob
import os
import time
from typing import TYPE_CHECKING, Dict, Iterator, List

from ckpt_provider._engine.agent import files, nfs

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import StateHealth

_FRESH_SECONDS = 12 * 3600
_MADE_WITH_A_CATALOG = {"copies", "errands", "purging", "records", "restoring", "shelf", "transfers", "trash"}
# In these, a file's time is a heartbeat, or part of what identifies a checkpoint.
_NEVER_TOUCHED = {"alive", "purging", "restoring", "trash"}
_ENDED_ARRAYS_KEPT = 20


def _status(state: str, name: str = "") -> str:
    return os.path.join(os.path.dirname(state), "catalog-status", name)


def _note(state: str, name: str) -> None:
    """A reader may have no right to write here, or the disk may be full. The next scan tries again."""
    with contextlib.suppress(OSError):
        files.make_folder(_status(state, name))


def _is_noted(state: str, name: str) -> bool:
    nfs.revalidate(_status(state, name))
    return os.path.isdir(_status(state, name))


def pause_files(state: str) -> List[str]:
    """A file such as ``.ckpt/PAUSE`` or ``.ckpt/pause.txt`` stops all deletion."""
    ours = os.path.dirname(state)
    return [os.path.join(ours, name) for name in files.names_in(ours) if name.lower().split(".")[0] == "pause"]


def is_catalog_lost(state: str) -> bool:
    return _is_noted(state, "lost")


def _shows_a_catalog(state: str, names: List[str]) -> bool:
    """Whether the state folder must once have had a catalog. Older releases wrote no ``catalog-status`` to say so."""
    if _MADE_WITH_A_CATALOG.intersection(names):
        return True
    if "audit.jsonl" in names:
        return '"event": "pin"' in files.tail(os.path.join(state, "audit.jsonl"), 1 << 20)
    return os.path.isdir(state) and not set(names) - {"alive", "spares", "inspected.json"}


def _find_loss(state: str) -> bool:
    # The order of these three readings keeps a catalog that is being made just now from looking lost.
    is_expected = _is_noted(state, "expected")
    names = files.names_in(state)
    if fnmatch.filter(names, "ledger.*.json"):
        if not is_expected:
            _note(state, "expected")
    elif is_expected or (_shows_a_catalog(state, names) and not os.path.isdir(_status(state))):
        _note(state, "lost")
        return True
    return is_catalog_lost(state)


def _is_stale(path: str) -> bool:
    try:
        facts = os.stat(path)
    except OSError:
        return False
    read = facts.st_mtime if os.path.isdir(path) else facts.st_atime
    return time.time() - min(read, facts.st_mtime) > _FRESH_SECONDS


def _paths_to_touch(state: str) -> Iterator[str]:
    ours = os.path.dirname(state)
    for top in (state, os.path.join(ours, "jobs"), _status(state)):
        for folder, folders, names in os.walk(top):
            folders[:] = set(folders) - _NEVER_TOUCHED
            paths = (os.path.join(folder, name) for name in [".", *names])
            yield from (path for path in paths if not os.path.islink(path))
    yield from glob.glob(glob.escape(state) + "/trash/*/*/entry.json")
    yield from glob.glob(glob.escape(ours) + "/evals/*/*/metrics.json")


def _refresh(state: str) -> List[str]:
    """Touch the state files that are old. Returns the pause files and catalogs for which that failed."""
    catalogs = [os.path.join(state, name) for name in fnmatch.filter(files.names_in(state), "ledger.*.json")]
    vital = pause_files(state) + catalogs
    if not any(map(_is_stale, [*vital, _status(state, "expected")])):
        return []
    for path in filter(_is_stale, [*vital, *_paths_to_touch(state)]):
        with contextlib.suppress(OSError):
            os.utime(path)
    return list(filter(_is_stale, vital))


def maintain_state(state: str) -> "StateHealth":
    """Called with each scan of a training run's folder. It creates nothing in a folder that has no state."""
    return {"lost": _find_loss(state), "stale": _refresh(state)}


def expect_catalog(state: str, exists: bool) -> None:
    """Call it before the first catalog is written, and again once it ``exists``."""
    files.make_folder(_status(state, "expected" if exists else ""))


def accept_loss(state: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(_status(state, "lost"))


def state_index(state: str) -> Dict[str, List[str]]:
    """List the state kept for each save (names up to their first dot), for transfers, and for login processes."""
    index = {
        folder: sorted({name.partition(".")[0] for name in files.names_in(os.path.join(state, folder))})
        for folder in ("receipts", "records", "shelf")
    }
    index["transfers"] = files.names_in(os.path.join(state, "transfers"))
    index["processes"] = [os.path.relpath(path, state) for path in glob.glob(glob.escape(state) + "/errands/*/*")]
    return index


def prune_ended_arrays(queue: str) -> None:
    """Each ended checkpoint job leaves a file that only people read. Keep the newest few."""
    with contextlib.suppress(FileNotFoundError):  # another is pruning
        paths = sorted(glob.glob(glob.escape(queue) + "/arrays/*.json"), key=os.path.getmtime)
        for path in paths[:-_ENDED_ARRAYS_KEPT]:
            files.remove(path)
