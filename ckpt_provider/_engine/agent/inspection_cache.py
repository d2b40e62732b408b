"""Remember what was read from the files of a training run, so that one that has not changed is not opened again."""

import collections
import contextlib
import hashlib
import json
import os
import threading
import time
from typing import Any, Callable, Dict, Iterable, Optional

from ckpt_provider._engine.agent import files

_NAME = "inspected.json"
_FORMAT = 1  # raise it whenever a file could get another verdict
_MOST_RUNS = 16
_RECENT_SECONDS = 300

Results = Dict[str, Any]


class Run:
    def __init__(self, state: Optional[str]) -> None:
        self.entries: Dict[str, Results] = _load(state) if state else {}
        """What was read: first by the name of the entry in the training run's folder, then by a hash of the file."""
        self.stored = dict(self.entries)
        self.read_at: Dict[str, float] = {}

    def forget_all_but(self, names: Iterable[str]) -> None:
        for name in set(self.entries).difference(names):
            self.entries.pop(name, None)
        since = time.monotonic() - _RECENT_SECONDS
        self.read_at = {key: when for key, when in list(self.read_at.items()) if when > since}


_runs: "collections.OrderedDict[str, Run]" = collections.OrderedDict()
_lock = threading.Lock()


def of_run(root: str, state: Optional[str]) -> Run:
    with _lock:
        run = _runs.pop(root, None)
    run = run or Run(state)
    with _lock:
        _runs[root] = run
        while len(_runs) > _MOST_RUNS:
            _runs.popitem(last=False)
    return run


class Reader:
    """
    Reads the files of one entry, during one scan.

    :param now: By the file system's clock, before the scan began.
    :param afresh: Rely only on what this process has read in the last minutes. A disk can lose data without a trace.
    """

    def __init__(self, run: Run, entry: str, now: float, afresh: bool) -> None:
        self._run, self._entry, self._now, self._afresh = run, entry, now, afresh
        self._known = run.entries.get(entry, {})
        self._results: Results = {}

    def read(self, how: Callable[[str], Any], path: str, facts: os.stat_result, is_bad: Callable[[Any], bool]) -> Any:
        key = _hash(f"{how.__name__} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} {path}")
        if key in self._results:
            return self._results[key]
        if key in self._known and (not self._afresh or key in self._run.read_at):
            result = self._known[key]
        else:
            result = how(path)
            self._run.read_at[key] = time.monotonic()
            # A write within the same tick of the clock would leave the times as they are.
            tick = 0.02 if facts.st_ctime_ns % 10**9 else 2
            # Another node's writes may not have arrived yet, although the size has.
            if self._now - facts.st_ctime < tick or (is_bad(result) and self._now - facts.st_mtime < _RECENT_SECONDS):
                return result
        self._results[key] = result
        return result

    def close(self) -> None:
        self._run.entries[self._entry] = self._results


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _digest(entries: Dict[str, Results]) -> str:
    return _hash(json.dumps(entries, ensure_ascii=False))


def _load(state: str) -> Dict[str, Results]:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(files.read(os.path.join(state, _NAME)) or "")
        if stored["format"] == _FORMAT and stored["digest"] == _digest(stored["entries"]):
            return dict(stored["entries"])
    return {}


def keep_inspections(root: str, state: str) -> None:
    """Store the cache for later processes, if there is a state folder. It only saves time, so errors are ignored."""
    run = _runs.get(root)
    entries = dict(run.entries) if run else {}
    if run and entries != run.stored and os.path.isdir(state):
        text = json.dumps({"format": _FORMAT, "digest": _digest(entries), "entries": entries}, ensure_ascii=False)
        with contextlib.suppress(OSError):
            files.write(os.path.join(state, _NAME), text)
            run.stored = entries
