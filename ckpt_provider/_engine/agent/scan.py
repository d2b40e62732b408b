"""Describe the checkpoints in a training run's folder. Nothing here follows a link to a folder, or loads a pickle."""

import contextlib
import errno
import fnmatch
import heapq
import os
import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Dict, List, Optional, Sequence

from ckpt_provider._engine.agent import (
    clock,
    contents,
    file_formats,
    files,
    inspection_cache,
    json_files,
    nfs,
    slim_records,
    walk,
)

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import Entry, PointerFile, Scan, View

_THREADS = 8  # a network file system answers several questions as fast as one
_MOST_ENTRIES = 200000  # all are described in one reply
_POINTER_BYTES = 1 << 16
_TRAILING_SECONDS = 5
_LONGEST_SAVE_SECONDS = 600


def matcher(globs: List[str]) -> Any:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


def pointer_text(path: str) -> Optional[str]:
    """What a pointer says, be it a link or a file. None if there is none."""
    return os.readlink(path) if os.path.islink(path) else files.read(path, _POINTER_BYTES)


def _of_the_save(own: walk.Listing, payload: walk.Listing, search: Dict[str, Any]) -> walk.Listing:
    """The files that were written with the save, and not added afterwards by an eval or a person."""
    markers = [facts.st_mtime for name, facts in payload if search["is_seal"](name)]
    if payload:
        end = max(markers or [facts.st_mtime for _, facts in payload]) + _TRAILING_SECONDS
    else:
        end = max([(facts.st_size, facts.st_mtime) for _, facts in own], default=(0, 0))[1] + _LONGEST_SAVE_SECONDS
    return [(name, facts) for name, facts in own if facts.st_mtime <= end or search["is_payload"](name)]


def _view(
    path: str, listing: walk.Listing, held: contents.Contents, reader: inspection_cache.Reader, search: Dict[str, Any]
) -> "View":
    """An entry as one layout sees it."""
    is_late, is_payload = search["is_late"], search["is_payload"]
    own = [item for item in listing if not is_late(item[0])]
    payload = [item for item in own if is_payload(item[0])]
    # Where we do not know the trainer's files, its largest stands for the save: an eval may add others.
    identity = payload or heapq.nlargest(1, own, key=lambda item: item[1].st_size)
    written = _of_the_save(own, payload, search)
    found: Dict[str, float] = {}
    for name, facts in listing:
        if search["is_sought"](name):
            for glob in search["sought"]:
                if fnmatch.fnmatchcase(name, glob):
                    found[glob] = max(found.get(glob, 0), facts.st_mtime)

    def facts_of(name: str) -> Any:
        if name not in held.on_disk:
            return None
        return reader.read(
            json_files.json_facts, os.path.join(path, name), held.files[name], lambda facts: facts is None
        )

    return {
        "save": walk.identity(identity),
        "signature": walk.signature(identity, written),
        "saved": max((facts.st_mtime for _, facts in payload or own), default=None),
        "touched": max((facts.st_mtime for _, facts in own), default=None),
        "found": found,
        "facts": {name: facts_of(name) for name in search["json"] if name in found},
        "families": held.families(own, {name for name, _ in written}),
    }


def _views(
    path: str, listing: walk.Listing, held: contents.Contents, reader: inspection_cache.Reader, searches: Dict[str, Any]
) -> Dict[str, "View"]:
    """Each layout's view of an entry. Fallback layouts are skipped once another has found its ``detect_files``."""
    views, is_detected = {}, False
    for layout, search in searches.items():
        if not search.get("is_fallback"):
            views[layout] = _view(path, listing, held, reader, search)
            is_detected = is_detected or any(glob in views[layout]["found"] for glob in search["detect_files"])
        elif not is_detected:
            views[layout] = _view(path, listing, held, reader, search)
    return views


def holds_any(path: str, is_detect_file: Any) -> bool:
    try:
        return any(map(is_detect_file, os.listdir(path)))
    except OSError:
        return False


def _describe(
    root: str,
    name: str,
    searches: Dict[str, Any],
    links: walk.Links,
    reader: inspection_cache.Reader,
    state: Optional[str],
) -> Optional["Entry"]:
    """:param state: The training run's state folder, if any of its checkpoints may be slimmed."""
    path = os.path.join(root, name)
    entry: Entry = {"name": name, "kind": "other"}
    try:
        top = nfs.lstat(path)
        entry["ctime"] = top.st_ctime
        kinds = {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}
        entry["kind"] = kinds.get(stat.S_IFMT(top.st_mode), "other")
        if entry["kind"] == "link":
            entry["link_targets"] = links.needed_by(path, [("", top)])
            return entry
        matching = [
            layout
            for layout, search in searches.items()
            if any(
                entry["kind"] in kinds
                and pattern.fullmatch(name)
                and (not is_detect_file or holds_any(path, is_detect_file))
                for pattern, kinds, is_detect_file in search["names"]
            )
        ]
        if not matching:
            return entry
        entry["views"] = {layout: {} for layout in matching}
        listing = walk.walk(path)
        slimming, as_saved = slim_records.read(state, path, listing), listing
        if slimming:
            entry["slimming"], as_saved = slimming.summary(), sorted(listing + slimming.listing(), key=lambda e: e[0])
        held = contents.Contents(path, listing, reader, slimming)
        entry.update(
            {
                "views": _views(path, as_saved, held, reader, {layout: searches[layout] for layout in matching}),
                "size": sum(facts.st_size for _, facts in listing),
                "allocated": sum(walk.allocated(facts) for _, facts in listing),
                "files": len(listing),
                "changed": max([top.st_mtime] + [facts.st_mtime for _, facts in listing]),
                "ctime": max([top.st_ctime] + [facts.st_ctime for _, facts in listing]),
                "faults": held.faults(),
                "sound_bytes": held.sound_bytes(),
                "whole": held.states.get("") == file_formats.WHOLE,
                "condition": walk.condition(listing),
                "link_targets": links.needed_by(path, listing),
                "read_only": entry["kind"] == "folder" and not os.access(path, os.W_OK),
            }
        )
        reader.close()
    except FileNotFoundError:
        return None
    except OSError as error:
        entry["error"] = "{}: {}".format(error.strerror, error.filename or path)
    return entry


def _is_same_series(entry: Any, name: Optional[str], searches: Dict[str, Any]) -> bool:
    """Whether a file may belong to the same series as ``name``."""
    patterns = [pattern for search in searches.values() for pattern, kinds, _ in search["names"] if "file" in kinds]
    return not entry.is_dir() and any(each.fullmatch(name) and each.fullmatch(entry.name) for each in patterns)


def scan(
    root: str,
    searches: Dict[str, Any],
    pointers: str,
    only: Optional[str] = None,
    state: Optional[str] = None,
    afresh: Sequence[str] = (),
) -> "Scan":
    """
    Describe each entry of ``root``. Those whose name matches a layout's search are described in full.

    :param pointers: A regular expression for the entries whose text is wanted.
    :param only: Describe this entry alone, and the files that its completeness depends on.
    :param state: The training run's state folder, which holds the inspection cache.
    :param afresh: Entries whose files are read again, whatever that cache says.
    """
    for search in searches.values():
        search["names"] = [
            (re.compile(pattern), kinds, detect_files and matcher(detect_files))
            for pattern, kinds, detect_files in search["names"]
        ]
        for name in ("late", "payload", "seal", "sought"):
            search["is_" + name] = matcher(search[name])
    listed = [e.name for e in os.scandir(root) if only in (None, e.name) or _is_same_series(e, only, searches)]
    if len(listed) > _MOST_ENTRIES:
        text = "it has {:,} entries, and the limit for a run's folder is {:,}".format(len(listed), _MOST_ENTRIES)
        raise OSError(errno.E2BIG, text, root)
    listed.sort()
    links, run, now = walk.Links(root), inspection_cache.of_run(root, state), clock.read(root, state)
    began = now or time.time()
    records = state if slim_records.has_any(state) else None
    run.forget_all_but(run.entries if only else listed)

    def describe_share(first: int) -> List[Optional["Entry"]]:
        return [
            _describe(root, name, searches, links, inspection_cache.Reader(run, name, began, name in afresh), records)
            for name in listed[first::_THREADS]
        ]

    # Pointer files are read first. A trainer updates one after its save, so the scan sees what it names as complete.
    texts: Dict[str, PointerFile] = {}
    for name in os.listdir(root):
        if re.fullmatch(pointers, name):
            path = os.path.join(root, name)
            try:
                if os.path.islink(path) or os.path.isfile(path):
                    texts[name] = {"text": pointer_text(path), "error": None, "written": os.lstat(path).st_mtime}
            except OSError as error:
                texts[name] = {"text": None, "error": error.strerror}
            if name in texts and name.endswith(".json"):
                with contextlib.suppress(OSError):
                    texts[name]["facts"] = json_files.json_facts(path)
    with ThreadPoolExecutor(_THREADS) as pool:
        entries = [entry for share in pool.map(describe_share, range(_THREADS)) for entry in share if entry]
    disk = os.statvfs(root)
    changed = max([entry.pop("ctime", 0) for entry in entries], default=0)
    return {
        "now": now or clock.estimate(root, changed),
        "entries": sorted(entries, key=lambda entry: entry["name"]),
        "pointers": texts,
        "disk": {
            "total_bytes": disk.f_blocks * disk.f_frsize,
            "free_bytes": disk.f_bavail * disk.f_frsize,
            "total_inodes": disk.f_files,
            "free_inodes": disk.f_favail,
        },
    }
