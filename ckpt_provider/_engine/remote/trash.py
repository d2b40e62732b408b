"""
Take checkpoints away, and bring them back.

A sweep moves each checkpoint into ``trash/<sweep>/<n>/files/``. Closing a sweep renames its folder, so its holder can
move nothing more, however late it wakes. An item goes on to ``purging/`` before its first file is unlinked, so
whatever is in the trash is whole.
"""

import contextlib
import errno
import json
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Optional, Set, Tuple

from ckpt_provider._engine.remote import files, trees

_CLOSED = ".closed"
_SPARE_INODES = 64
_LINKS_FRESH_SECONDS = 0.5  # listing the run for each checkpoint would cost the square of their number
_PURGE_THREADS = 8
_FILES_PER_SHARE = 512


def _names(folder: str) -> List[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        return []


def audit(state: str, event: Dict[str, Any]) -> None:
    line = json.dumps(dict(format=1, at=time.time(), **event), ensure_ascii=False)
    with open(os.path.join(state, "audit.jsonl"), "ab+") as file:
        file.seek(max(0, file.tell() - 1))
        torn = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * torn + os.fsencode(line) + b"\n")


def _try_audit(state: str, event: Dict[str, Any]) -> List[str]:
    """For what has already happened, or makes room: a full disk must not stand in its way."""
    try:
        audit(state, event)
    except OSError as error:
        return ["cannot write the audit log in {}: {}".format(state, error.strerror)]
    return []


def _change(root: str, item: Dict[str, Any], pointers: Dict[str, Optional[str]]) -> Optional[str]:
    for name, text in pointers.items():
        if trees.pointer_text(os.path.join(root, name)) != text:
            return name + " changed just now"
    for member, known in item["members"].items():
        if trees.condition(trees.walk(os.path.join(root, member))) != known:
            return "it changed just now"
    return None


def _move(root: str, state: str, folder: str, item: Dict[str, Any]) -> None:
    os.mkdir(folder)  # never makedirs, which would open a closed sweep again
    os.mkdir(os.path.join(folder, "files"))
    entry = dict(item["entry"], format=1, members=sorted(item["members"]), deleted=time.time())
    with files.staged(os.path.join(folder, "entry.json"), json.dumps(entry, ensure_ascii=False)) as draft:
        os.rename(draft, os.path.join(folder, "entry.json"))
    audit(state, dict(item["entry"], event="delete"))
    for member in sorted(item["members"]):
        os.rename(os.path.join(root, member), os.path.join(folder, "files", member))


def condemn(root: str, state: str, sweep: str, items: List[Dict[str, Any]], pointers: Dict[str, Any]) -> Dict[str, Any]:
    """
    Move each item's members to the trash, if they and the pointers are still as they were judged.

    An item comes before those that it links to, which stay if it does.
    """
    outcome: Dict[str, Any] = {"spared": {}, "errors": [], "no_room": ""}
    opened = os.path.join(state, "trash", sweep)
    needed: Set[str] = set()
    links_read = float("-inf")
    for number, item in enumerate(items):
        name = item["entry"]["name"]
        try:
            if time.monotonic() - links_read >= _LINKS_FRESH_SECONDS:
                needed.update(trees.linked_from(root))
                links_read = time.monotonic()
            if trees.is_paused(state):
                reason: Optional[str] = "the collection was paused"
            elif needed.intersection(item["members"]):
                reason = "something that stays links to it"
            else:
                reason = _change(root, item, pointers)
            if not reason:
                _move(root, state, os.path.join(opened, str(number)), item)
                continue
        except FileNotFoundError:
            reason = "it changed just now" if os.path.isdir(opened) else "another collector took over"
        except OSError as error:
            reason = "{}: {}".format(error.strerror, error.filename or state)
            outcome["errors"].append("cannot delete {}: {}".format(name, reason))
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                outcome["no_room"] = reason
        outcome["spared"][name] = reason
        needed.update(item["reaches"])
    return outcome


def _entry(folder: str) -> Optional[Dict[str, Any]]:
    with contextlib.suppress(ValueError):
        entry = json.loads(files.read(os.path.join(folder, "entry.json")) or "")
        if isinstance(entry, dict) and entry.get("format") == 1:
            return entry
    return None


def move_in(source: str, root: str, members: List[str]) -> Optional[str]:
    """Give members their real names, never in place of another. Returns the one that is in the way."""
    waiting = [member for member in members if os.path.lexists(os.path.join(source, member))]
    for member in waiting:
        if os.path.lexists(os.path.join(root, member)):
            return member
    for member in sorted(waiting, reverse=True):  # the first of a group is what a loader looks for, so it comes last
        with contextlib.suppress(FileNotFoundError):  # another was quicker
            os.rename(os.path.join(source, member), os.path.join(root, member))
    return None


def _remove_empty(*folders: str) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _forget(folder: str) -> None:
    """Remove an item that holds no file any more."""
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(os.path.join(folder, "files"))
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(folder):
            os.unlink(os.path.join(folder, name))
    _remove_empty(folder, os.path.dirname(folder))


def close(root: str, state: str, sweep: str) -> List[str]:
    """End a sweep, and put back any checkpoint that it moved only a part of. Returns what went wrong."""
    folder = os.path.join(state, "trash", sweep)
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder, folder + _CLOSED)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(state, "alive", sweep))
    errors = []
    for number in _names(folder + _CLOSED):
        item = os.path.join(folder + _CLOSED, number)
        entry, held = _entry(item), _held(item)
        if entry and held == entry["members"]:
            continue
        if move_in(os.path.join(item, "files"), root, held):
            errors.append("a part of a checkpoint is in {}, and its name has been taken since".format(item))
            continue
        if entry and os.path.isdir(item):
            errors += _try_audit(state, {"event": "put back", "name": entry["name"], "step": entry["step"]})
        _forget(item)
    _remove_empty(folder + _CLOSED)
    return errors


def _held(item: str) -> List[str]:
    try:
        return sorted(os.listdir(os.path.join(item, "files")))
    except FileNotFoundError:
        return []


def trashed(state: str) -> Dict[str, Any]:
    """The whole checkpoints in the trash, oldest first, and whether a purge is unfinished."""
    items, unreadable = [], []
    for sweep in _names(os.path.join(state, "trash")):
        for number in _names(os.path.join(state, "trash", sweep)) if sweep.endswith(_CLOSED) else []:
            folder = os.path.join(state, "trash", sweep, number)
            entry = _entry(folder)
            if entry and _held(folder) == entry["members"]:
                items.append(dict(entry, folder=folder))
            elif not entry and _held(folder):
                unreadable.append(folder)
    items.sort(key=lambda item: item["deleted"])
    purging = bool(_names(os.path.join(state, "purging")))
    return {"items": items, "unreadable": unreadable, "purging": purging, "paused": trees.is_paused(state)}


def undelete(root: str, item: str, staging: str) -> Optional[str]:
    """Bring an item back, by way of ``staging``, where no purge looks. Returns why not, if it cannot be done."""
    if not os.path.isdir(staging):
        files.make_folder(os.path.dirname(staging))
        try:
            os.rename(item, staging)
        except FileNotFoundError:
            return "it was purged just now"
        _remove_empty(os.path.dirname(item))
    in_the_way = move_in(os.path.join(staging, "files"), root, _held(staging))
    if in_the_way:
        return "{} exists; the old one waits in {}".format(os.path.join(root, in_the_way), staging)
    _forget(staging)
    return None


def _unlink_share(job: Tuple[str, List[str], float]) -> Tuple[int, List[str]]:
    folder, names, deadline = job
    freed, errors = 0, []
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return 0, []
    except OSError as error:
        return 0, ["cannot purge {}: {}".format(folder, error.strerror)]
    try:
        for name in names:
            if time.monotonic() > deadline:
                break
            try:
                facts = os.lstat(name, dir_fd=descriptor)
                os.unlink(name, dir_fd=descriptor)
                freed += facts.st_size if facts.st_nlink == 1 and stat.S_ISREG(facts.st_mode) else 0
            except FileNotFoundError:
                continue
            except OSError as error:
                errors.append("cannot purge {}: {}".format(os.path.join(folder, name), error.strerror))
    finally:
        os.close(descriptor)
    return freed, errors


def _empty(top: str, pool: ThreadPoolExecutor, deadline: float) -> Tuple[int, List[str]]:
    folders, shares, errors = [top], [], []
    for folder in folders:
        try:
            if os.lstat(folder).st_dev != os.lstat(top).st_dev:
                raise OSError(0, "another file system is mounted there")
            entries = list(os.scandir(folder))
        except FileNotFoundError:
            continue
        except OSError as error:
            errors.append("cannot purge {}: {}".format(folder, error.strerror))
            continue
        folders += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        names = [entry.name for entry in entries if not entry.is_dir(follow_symlinks=False)]
        # Small folders hold the big files, which are slow to unlink, so those are shared out too.
        size = max(1, min(_FILES_PER_SHARE, len(names) // _PURGE_THREADS))
        for start in range(0, len(names), size):
            shares.append(pool.submit(_unlink_share, (folder, names[start : start + size], deadline)))
    outcomes = [share.result() for share in shares]
    for folder in reversed(folders):
        try:
            os.rmdir(folder)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                errors.append("cannot purge {}: {}".format(folder, error.strerror))
    return sum(freed for freed, _ in outcomes), errors + [error for _, some in outcomes for error in some]


def purge(state: str, seconds: float) -> Dict[str, Any]:
    """Unlink what is past its undo window, and what an earlier purge left. Any number may run at once."""
    deadline, purging = time.monotonic() + seconds, os.path.join(state, "purging")
    outcome: Dict[str, Any] = {"freed": 0, "errors": [], "more": False}
    if trees.is_paused(state):
        return outcome
    for item in trashed(state)["items"]:
        if time.time() >= item["deleted"] + item["undo_seconds"]:
            files.make_folder(purging)
            sweep, number = item["folder"].split("/")[-2:]
            with contextlib.suppress(FileNotFoundError):
                os.rename(item["folder"], os.path.join(purging, sweep.replace(_CLOSED, ".") + number))
            _remove_empty(os.path.dirname(item["folder"]))
    with ThreadPoolExecutor(_PURGE_THREADS) as pool:
        for name in _names(purging):
            folder = os.path.join(purging, name)
            entry = _entry(folder)
            freed, errors = _empty(os.path.join(folder, "files"), pool, deadline)
            outcome["freed"] += freed
            outcome["errors"] += errors
            if os.path.isdir(os.path.join(folder, "files")):
                # NFS keeps a file that is open somewhere, under a name of its own, until it is closed.
                outcome["more"] = time.monotonic() > deadline
                if outcome["more"]:
                    break
                continue
            with contextlib.suppress(FileNotFoundError):  # of several purgers, one gets to write the line
                os.unlink(os.path.join(folder, "entry.json"))
                if entry:
                    event = {"event": "purge", "name": entry["name"], "step": entry["step"], "size": entry["size"]}
                    outcome["errors"] += _try_audit(state, event)
            _empty(folder, pool, float("inf"))
    return outcome


def keep_reserve(state: str, size: int) -> None:
    """Hold some room, or with a size of 0 give it up, so that a full disk can still take a collection's ledger."""
    path = os.path.join(state, "reserve")
    spares = [os.path.join(state, "spares", str(number)) for number in range(_SPARE_INODES)]
    with contextlib.suppress(OSError):
        if not size:
            for each in [path, *spares]:
                files.remove(each)
        elif not os.path.exists(path) or os.path.getsize(path) < size:
            files.make_folder(os.path.dirname(spares[0]))
            for each in spares:
                open(each, "wb").close()
            with open(path, "wb") as file:
                file.write(os.urandom(size))  # zeros would take no room where files are compressed


def stamp(root: str, manifest: Dict[str, List[int]]) -> None:
    """Give restored files the times and modes that they had, and make the empty ones that were never uploaded."""
    for name, (size, modified, _, mode) in manifest.items():
        path = os.path.join(root, name)
        if not size and not os.path.lexists(path):
            files.write(path, "")
        with contextlib.suppress(FileNotFoundError):
            if mode:
                os.chmod(path, mode)
            os.utime(path, ns=(modified, modified))
