"""
The trash: move checkpoints into it, bring them back, and purge it.

The holder of a deletion lease moves each checkpoint into ``trash/<lease>/<n>/files/``. Closing the lease renames its
folder, so a holder that has stalled can move nothing more when it wakes. An item goes on to ``purging/`` before its
first file is unlinked, so whatever is in the trash is whole.

Slimming moves only some of a checkpoint's files there, one by one. If it is cut short, a later collection finishes it.
"""

import contextlib
import errno
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Dict, List, Optional, Set, cast

from ckpt_provider._engine.agent import contents, files, nfs, restore, rmtree, scan, slim_records, state_upkeep, walk

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import MoveResult, PurgeResult, Trash, TrashEntry

_CLOSED = ".closed"
_SPARE_INODES = 64
_LINKS_FRESH_SECONDS = 0.5  # listing the folder again for each checkpoint would take quadratic time


def audit(state: str, event: Dict[str, Any]) -> None:
    line = json.dumps(dict(format=1, at=time.time(), **event), ensure_ascii=False)
    with open(os.path.join(state, "audit.jsonl"), "ab+") as file:
        file.seek(max(0, file.tell() - 1))
        torn = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * torn + os.fsencode(line) + b"\n")


def _try_audit(state: str, event: Dict[str, Any]) -> List[str]:
    """Return a failure to write the line, and do not raise it: a full disk must not stop what frees space."""
    try:
        audit(state, event)
    except OSError as error:
        return ["cannot write the audit log in {}: {}".format(state, error.strerror)]
    return []


def _what_changed(root: str, item: Dict[str, Any], pointers: Dict[str, Optional[str]]) -> Optional[str]:
    """What has changed since the scan, if anything. Also notes in ``item`` whether deleting it frees its full size."""
    nfs.revalidate(root + "/")
    for name, text in pointers.items():
        if scan.pointer_text(os.path.join(root, name)) != text:
            return name + " changed just now"
    own = 0
    for member, known in item["members"].items():
        listing = walk.walk(os.path.join(root, member))
        if walk.condition(listing) != known:
            return "it changed just now"
        own += walk.own_bytes(listing)
    item["unshared"] = own == item["entry"]["size"] and "drop" not in item
    return None


def _move(root: str, state: str, folder: str, item: Dict[str, Any]) -> None:
    nfs.revalidate(folder)  # NFS follows a folder that another node has renamed, for as long as it caches the old name
    os.mkdir(folder)  # never makedirs, which would open a closed lease again
    os.mkdir(os.path.join(folder, "files"))
    entry = dict(
        item["entry"], format=1, members=sorted(item["members"]), deleted=time.time(), unshared=item["unshared"]
    )
    if "drop" in item:  # a reader of format 1 would take the dropped files for a whole checkpoint
        entry.update(format=2, slimmed=True)
    with files.staged(os.path.join(folder, "entry.json"), json.dumps(entry, ensure_ascii=False)) as draft:
        os.rename(draft, os.path.join(folder, "entry.json"))
    audit(state, dict(item["entry"], event="slim" if "drop" in item else "delete"))
    for member in sorted(item.get("drop", item["members"])):
        nfs.revalidate(folder)
        if "drop" in item:
            _slim(root, state, os.path.join(folder, "files"), member, item)
        else:
            os.rename(os.path.join(root, member), os.path.join(folder, "files", member))


def _slim(root: str, state: str, trashed: str, member: str, item: Dict[str, Any]) -> None:
    """``drop`` of the item has the ETag and the digest of each file's copy, by member and by the path inside it."""
    top = os.path.join(root, member)
    before, listing = os.stat(top), walk.walk(top)
    if walk.condition(listing) != item["members"][member]:
        raise FileNotFoundError(top)
    proofs = item["drop"][member]
    dropped = {
        name: slim_records.Dropped(
            facts.st_size, facts.st_mtime_ns, facts.st_mtime, contents.state_of(os.path.join(top, name)), *proofs[name]
        )
        for name, facts in listing
        if name in proofs
    }
    mtime = slim_records.write(
        state, top, listing, dropped, kept=item["kept"][member], globs=item["globs"], folder_mtime=before.st_mtime_ns
    )
    try:
        for name in sorted(dropped):
            nfs.revalidate(trashed)
            folder = trashed
            for part in (member, *name.split("/")[:-1]):  # never makedirs, which would open a closed lease again
                folder = os.path.join(folder, part)
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder)
            os.rename(os.path.join(top, name), os.path.join(trashed, member, name))
    finally:
        with contextlib.suppress(OSError):  # trainers rotate by a folder's mtime, which only its owner may set
            os.utime(top, ns=(before.st_atime_ns, mtime))


def move_to_trash(
    root: str, state: str, lease_id: str, items: List[Dict[str, Any]], pointers: Dict[str, Any]
) -> "MoveResult":
    """
    Move each item's members to the trash, if they and the pointer files have not changed since the scan.

    An item must come before the items that it links to. If it stays, so do they.
    """
    outcome: MoveResult = {"spared": {}, "errors": [], "no_room": ""}
    opened = os.path.join(state, "trash", lease_id)
    needed: Set[str] = set()
    links_read = float("-inf")
    for number, item in enumerate(items):
        name = item["entry"]["name"]
        try:
            if time.monotonic() - links_read >= _LINKS_FRESH_SECONDS:
                needed.update(walk.linked_from(root))
                links_read = time.monotonic()
            if state_upkeep.pause_files(state):
                reason: Optional[str] = "the collection was paused"
            elif state_upkeep.is_catalog_lost(state):
                reason = "the catalog was lost"
            elif needed.intersection(item["members"]):
                reason = "something that stays links to it"
            else:
                reason = _what_changed(root, item, pointers)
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
        needed.update(item["link_targets"])
    return outcome


def _entry(folder: str) -> Optional["TrashEntry"]:
    with contextlib.suppress(ValueError):
        entry = json.loads(files.read(os.path.join(folder, "entry.json")) or "")
        if isinstance(entry, dict) and entry.get("format") == (2 if entry.get("slimmed") else 1):
            return cast("TrashEntry", dict(entry, folder=folder))
    return None


def move_in(source: str, root: str, members: List[str]) -> Optional[str]:
    """Move members from ``source`` into ``root``. If a name is taken there, move nothing and return that name."""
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


def _remove_item(folder: str) -> None:
    """Remove an item that holds no file any more."""
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(os.path.join(folder, "files"))
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(folder):
            os.unlink(os.path.join(folder, name))
    _remove_empty(folder, os.path.dirname(folder))


def close_lease(root: str, state: str, lease_id: str) -> List[str]:
    """Close a deletion lease, and put back any checkpoint that it moved only a part of. Returns any errors."""
    folder = os.path.join(state, "trash", lease_id)
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder, folder + _CLOSED)
    files.remove(os.path.join(state, "alive", lease_id))
    errors = []
    for number in files.names_in(folder + _CLOSED):
        item = os.path.join(folder + _CLOSED, number)
        entry, held = _entry(item), _held(item)
        if entry and _is_whole(entry):
            continue
        if move_in(os.path.join(item, "files"), root, held):
            errors.append("a part of a checkpoint is in {}, and its name has been taken since".format(item))
            continue
        if entry and os.path.isdir(item):
            errors += _try_audit(state, {"event": "put back", "name": entry["name"], "step": entry["step"]})
        _remove_item(item)
    _remove_empty(folder + _CLOSED)
    return errors


def _held(item: str) -> List[str]:
    return files.list_folder(os.path.join(item, "files"))


def _is_whole(entry: "TrashEntry") -> bool:
    return entry.get("slimmed", False) or _held(entry["folder"]) == entry["members"]


def list_trash(state: str) -> "Trash":
    """The whole checkpoints in the trash, oldest first, and whether a purge is unfinished."""
    items, unreadable = [], []
    for lease_id in files.names_in(os.path.join(state, "trash")):
        for number in files.names_in(os.path.join(state, "trash", lease_id)) if lease_id.endswith(_CLOSED) else []:
            folder = os.path.join(state, "trash", lease_id, number)
            entry = _entry(folder)
            if entry and _is_whole(entry):
                items.append(entry)
            elif not entry and _held(folder):
                unreadable.append(folder)
    items.sort(key=lambda item: item["deleted"])
    purging = bool(files.names_in(os.path.join(state, "purging")))
    paused = bool(state_upkeep.pause_files(state))
    return {"items": items, "unreadable": unreadable, "purging": purging, "paused": paused}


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
    _remove_item(staging)
    return None


def unslim(root: str, state: str, item: str) -> None:
    """Give a checkpoint back the files that were dropped from it, as far as they have not been purged."""
    with contextlib.suppress(FileNotFoundError):
        restore.link_missing_files(os.path.join(item, "files"), root, _held(item))
        purging = os.path.join(state, "purging")
        files.make_folder(purging)
        gone = os.path.join(purging, ".".join(item.split("/")[-2:]))
        os.rename(item, gone)
        shutil.rmtree(gone, ignore_errors=True)
    _remove_empty(os.path.dirname(item))


def _take_what_is_due(state: str, purging: str) -> Set[str]:
    """Move the items whose undo window has passed to ``purging``. Returns the names that this call put there."""
    taken = set()
    for item in list_trash(state)["items"]:
        if time.time() >= item["deleted"] + item["undo_seconds"]:
            files.make_folder(purging)
            lease_id, number = item["folder"].split("/")[-2:]
            name = lease_id.replace(_CLOSED, ".") + number
            with contextlib.suppress(FileNotFoundError):
                os.rename(item["folder"], os.path.join(purging, name))
                taken.add(name)
            _remove_empty(os.path.dirname(item["folder"]))
    return taken


def _bytes_left(top: str, unknown: int) -> int:
    try:
        return walk.own_bytes(walk.walk(top))
    except FileNotFoundError:
        return 0
    except OSError:
        return unknown


def purge(state: str, seconds: float) -> "PurgeResult":
    """Unlink what is past its undo window, and what an earlier purge left. Any number may run at once."""
    deadline, purging = time.monotonic() + seconds, os.path.join(state, "purging")
    outcome: PurgeResult = {"freed": 0, "errors": [], "more": False}
    if state_upkeep.pause_files(state) or state_upkeep.is_catalog_lost(state):
        return outcome
    taken = _take_what_is_due(state, purging)
    with ThreadPoolExecutor(rmtree.THREADS) as pool:
        for name in files.names_in(purging):
            folder = os.path.join(purging, name)
            entry, top = _entry(folder), os.path.join(folder, "files")
            # If it is whole and shares no file, what it frees is known without a stat of each.
            known = entry["size"] if entry and entry.get("unshared") and name in taken else None
            removal = rmtree.Removal(top, pool, deadline, weigh=known is None).run()
            if known is None and (removal.errors or time.monotonic() > deadline):
                outcome["freed"] += removal.freed
            else:  # all was unlinked, or all is accounted for, so what is still there was not freed
                whole = removal.freed if known is None else known
                outcome["freed"] += max(0, whole - _bytes_left(top, whole))
            outcome["errors"] += removal.errors
            if os.path.isdir(top):
                # NFS keeps a file that is open somewhere, under a name of its own, until it is closed.
                outcome["more"] = time.monotonic() > deadline
                if outcome["more"]:
                    break
                continue
            with contextlib.suppress(FileNotFoundError):  # of several purgers, one gets to write the line
                os.unlink(os.path.join(folder, "entry.json"))
                if entry:
                    kind = "purge dropped" if entry.get("slimmed") else "purge"
                    event = {"event": kind, "name": entry["name"], "step": entry["step"], "size": entry["size"]}
                    outcome["errors"] += _try_audit(state, event)
            rmtree.Removal(folder, pool, float("inf"), weigh=False).run()
    return outcome


def reserve_space(state: str, size: int) -> None:
    """Reserve space and inodes, or release them if ``size`` is 0, so that a full disk can still be collected."""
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
