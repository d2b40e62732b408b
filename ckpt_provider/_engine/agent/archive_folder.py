"""Look at an archive that is a folder, and at the copies in it."""

import os
import stat
from typing import TYPE_CHECKING, List, Optional

from ckpt_provider._engine.agent import files, mounts, walk

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import ArchiveStatus, CopyListing


def _stat(path: str) -> Optional[os.stat_result]:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _is_same_file(one: os.stat_result, other: os.stat_result) -> bool:
    """Two mounts of one file system may differ in their device numbers."""
    return one.st_ino == other.st_ino and (one.st_dev == other.st_dev or one.st_ctime_ns == other.st_ctime_ns)


def _is_within(path: str, folder: str) -> bool:
    """Whether ``path`` is the folder or lies in it, also by way of a link or a second mount."""
    outer, path = _stat(folder), os.path.realpath(path)
    while outer:
        facts = _stat(path)
        if facts and _is_same_file(facts, outer):
            return True
        if path == "/":
            break
        path = os.path.dirname(path)
    return False


def _runs(root: str) -> str:
    return os.path.join(root, ".ckpt", "archived-runs")


def archived_runs(root: str) -> List[str]:
    """The ids of the training runs that have copied to this folder."""
    return files.names_in(_runs(root))


def archive_status(root: str, run: str) -> "ArchiveStatus":
    """:param run: The folder whose checkpoints are copied there, if that is known."""
    try:
        nearest, own = _stat(root) or _stat(os.path.dirname(root)), _stat(run)
        fault = "" if nearest else "neither it nor {} exists".format(os.path.dirname(root))
        ignores_fstab = os.path.isdir(os.path.join(root, ".ckpt", "ignore-fstab"))
        return {
            "is_in_run": _is_within(root, run),
            "is_on_same_device": bool(nearest and own and nearest.st_dev == own.st_dev),
            "is_alone_on_system_disk": bool(own)
            and mounts.is_on_system_disk(root)
            and not mounts.is_on_system_disk(run),
            "is_empty": not files.list_folder(root),
            "runs": archived_runs(root),
            "missing_mount": "" if ignores_fstab else mounts.missing_mount(root),
            "fault": fault,
        }
    except OSError as error:
        return {
            "is_in_run": False,
            "is_on_same_device": False,
            "is_alone_on_system_disk": False,
            "is_empty": False,
            "runs": [],
            "missing_mount": "",
            "fault": "{}: {}".format(error.strerror, error.filename),
        }


def join_archive(root: str, run_id: str) -> None:
    """Note that a training run copies here. The note is an empty folder, which survives a purge."""
    if not os.path.isdir(root):
        try:
            os.mkdir(root)  # never its parents, which may be missing because a file system is not mounted
        except FileExistsError:
            os.stat(root)
    files.make_folder(os.path.join(_runs(root), run_id))


def list_copy(path: str, original: str, run: str, limit: int) -> "CopyListing":
    """
    The files of one entry's copy. Nothing counts as a copy that would change or vanish with the original.

    :param original: The entry that it is a copy of, whether or not that exists.
    :param run: If that is a checkpoint, the folder of its training run.
    """
    try:
        if _is_within(os.path.dirname(path), original) or _is_within(os.path.dirname(original), path):
            return {"files": {}, "fault": "{} overlaps {}, so it is no copy".format(path, original)}
        if run and _is_within(os.path.dirname(path), run):
            return {"files": {}, "fault": "{} is inside {}, so it is no copy".format(path, run)}
        listing = walk.walk(path, limit)
        for name, facts in listing:
            copy, own = (os.path.join(top, name).rstrip("/") for top in (path, original))
            if not stat.S_ISREG(facts.st_mode):
                what = "a link" if stat.S_ISLNK(facts.st_mode) else "not an ordinary file"
                return {"files": {}, "fault": "{} is {}, so it is no copy".format(copy, what)}
            if os.path.exists(own) and _is_same_file(facts, os.stat(own)):
                return {"files": {}, "fault": "{} is the same file as {}, so it is no copy".format(copy, own)}
    except OSError as error:
        if isinstance(error, FileNotFoundError) and error.filename == path:
            return {"files": {}, "fault": ""}
        return {"files": {}, "fault": "cannot read {}: {}".format(error.filename or path, error.strerror)}
    return {"files": {name: [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in listing}, "fault": ""}
