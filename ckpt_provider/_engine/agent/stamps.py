"""Tell cheaply whether a training run's folder has changed: a few calls for each checkpoint, whatever its size."""

import hashlib
import itertools
import os
import re
import stat
import time
from typing import TYPE_CHECKING, Iterator, List, Optional, Sequence, Tuple

from ckpt_provider._engine.agent import clock, scan, state_upkeep, walk
from ckpt_provider._engine.agent.state import newest_revision

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import Stamp

Patterns = List[Tuple[str, Sequence[str]]]

_SAMPLED = 3
_DEPTH = 3
_SKEW_SECONDS = 900


def _sample(path: str, depth: int) -> Iterator[Tuple[str, os.stat_result]]:
    """An entry and the first few inside it. A save that writes over the files of the last changes no folder's times."""
    facts = os.lstat(path)
    yield path, facts
    if depth and stat.S_ISDIR(facts.st_mode):
        with os.scandir(path) as listing:
            first = [each.path for each in itertools.islice(listing, _SAMPLED)]
        for index, each in enumerate(first):
            yield from _sample(each, 0 if index else depth - 1)


def _stamp(root: str, state: str, patterns: Patterns, unfinished: List[str], awaited: List[str]) -> Optional["Stamp"]:
    matchers = [(re.compile(pattern).fullmatch, globs and scan.matcher(list(globs))) for pattern, globs in patterns]

    def may_matter(name: str) -> bool:
        path = os.path.join(root, name)
        return any(match(name) and (not is_sign or scan.holds_any(path, is_sign)) for match, is_sign in matchers)

    ours = os.path.basename(os.path.dirname(state))
    entries = sorted((entry.name, entry.is_symlink()) for entry in os.scandir(root) if entry.name != ours)
    # Of other entries only the names count, or a log that grows would be news in every cycle.
    watched = [name for name, is_link in entries if is_link or may_matter(name)]
    listing = [each for name in watched for each in _sample(os.path.join(root, name), _DEPTH)]
    changed = max((facts.st_ctime for _, facts in listing), default=0)
    if time.time() - changed < _SKEW_SECONDS:
        # A write within the same tick of the clock would leave the times as they are.
        tick = 0.02 if changed % 1 else 2
        if (clock.read(root, state) or clock.estimate(root, changed)) - changed < tick:
            return None
    seen = (entries, walk.condition(listing), state_upkeep.pause_files(state), state_upkeep.is_catalog_lost(state))
    disk = os.statvfs(root)
    shares = [free / total for free, total in ((disk.f_bavail, disk.f_blocks), (disk.f_favail, disk.f_files)) if total]
    return {
        "digest": hashlib.sha256(ascii(seen).encode()).hexdigest()[:16],
        "revision": newest_revision(state),
        "unfinished": {name: walk.condition(walk.walk(os.path.join(root, name))) for name in unfinished},
        "has_arrived": any(os.path.lexists(os.path.join(root, path)) for path in awaited),
        "free_percent": 100 * min(shares, default=1),
    }


def stamp_run(
    root: str, state: str, patterns: Patterns, unfinished: List[str], awaited: List[str]
) -> Optional["Stamp"]:
    """
    None if the folder cannot be read, or is changing just now.

    :param patterns: Regular expressions for the names that may be checkpoints or pointers. One that comes with globs
        counts only for a folder that holds such a file.
    :param unfinished: Entries of which every file counts.
    :param awaited: Paths that were missing.
    """
    try:
        return _stamp(root, state, patterns, unfinished, awaited)
    except OSError:
        return None
