"""Benchmarks assert that the work was done, never how fast. Their figures are printed as one table at the end."""

import pytest

_ROWS = []
_VERDICTS = {True: "met", False: "MISSED", None: ""}


@pytest.fixture
def report():
    def add(work, ours, target, met, beside=""):
        _ROWS.append((work, ours, beside, target, _VERDICTS[met]))
        print("\n" + " | ".join(_ROWS[-1]))

    return add


def pytest_terminal_summary(terminalreporter):
    if _ROWS:
        for row in (("Work", "Ours", "Beside it", "Target", ""), ("---",) * 5, *_ROWS):
            terminalreporter.write_line(f"| {' | '.join(row)} |")
