"""
Runs beside the tests: as a pytest plugin it records their outcomes, and as a program it sums them up.

It is sent as text, so it uses the standard library alone and runs on Python 3.6. Each process writes a
file of its own, because the ranks of a distributed pass would overwrite one shared JUnit file.
"""

import collections
import glob
import json
import os
import sys
from typing import Any, Dict, List, Optional, Tuple

_SEVERITY = ["skipped", "passed", "error", "failed"]
_SESSION = ""
_NAMES_KEPT = 50


class _Recorder:
    def __init__(self, path: str) -> None:
        self._path = path
        self._write(_SESSION, "begun")

    def _write(self, test: str, outcome: str) -> None:
        with open(self._path, "a") as file:
            file.write(json.dumps([test, outcome]) + "\n")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and report.outcome in _SEVERITY:
            self._write(report.nodeid, report.outcome)
        else:
            self.pytest_collectreport(report)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed or report.skipped:
            self._write(report.nodeid, "error" if report.failed else "skipped")

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self._write(_SESSION, "bad" if exitstatus else "good")


def _recorder() -> Optional[_Recorder]:
    """Take our variables out of the environment, so that neither xdist's workers nor a test's own pytest load us."""
    prefix = os.environ.pop("CKPT_OUTCOMES", None)
    if not prefix:
        return None
    plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
    os.environ["PYTEST_PLUGINS"] = ",".join(name for name in plugins if name != __name__)
    return _Recorder("{}.{}.outcomes".format(prefix, os.getpid()))


# On import, so that a pytest which rejects its arguments has still been seen to begin.
_RECORDER = _recorder()


def pytest_configure(config: Any) -> None:
    if _RECORDER:
        config.pluginmanager.register(_RECORDER)


def _coverage(folder: str) -> Optional[float]:
    try:
        with open(os.path.join(folder, "coverage.json")) as file:
            return round(float(json.load(file)["totals"]["percent_covered"]), 1)
    except (OSError, ValueError, KeyError):
        return None


def summary(folder: str, commit: str, failed_step: str) -> Dict[str, Any]:
    """A test counts once in each pass, by its worst outcome on any rank."""
    outcomes: Dict[Tuple[str, str], List[str]] = collections.defaultdict(list)
    for path in glob.glob(os.path.join(glob.escape(folder), "*.outcomes")):
        with open(path) as file:
            for test, outcome in (json.loads(line) for line in file if line.endswith("\n")):
                outcomes[os.path.basename(path).split(".")[0], test].append(outcome)
    for name in ("tests", "distributed"):
        sessions = outcomes.pop((name, _SESSION), [])
        if sessions.count("good") < sessions.count("begun"):  # even if what ran pytest exited 0
            failed_step = failed_step or name
    worst = {key: max(seen, key=_SEVERITY.index) for key, seen in outcomes.items()}
    counts = collections.Counter(worst.values())
    failed = sorted({test for (_, test), outcome in worst.items() if outcome in ("failed", "error")})
    return {
        "commit": commit or None,
        "failed_step": failed_step or None,
        "counts": {outcome: counts[outcome] for outcome in _SEVERITY},
        "failed_tests": [test[:300] for test in failed[:_NAMES_KEPT]],
        "coverage": _coverage(folder),
    }


if __name__ == "__main__":
    print("\n" + sys.argv[1] + json.dumps(summary(*sys.argv[2:])))
