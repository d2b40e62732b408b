"""Share the tests out among the workers: what is dear to start starts once, and what is long starts first."""

import pytest

LONGEST_FIRST = ["e2e/test_scheduler.py", "e2e/test_whole_life.py", "ui", "inline", "campaigns", "wheel", "stack"]


def lane(item):
    """The name of the tests that one worker runs together with this one, if any."""
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    path = item.nodeid.partition("::")[0].removeprefix("tests/")
    if "airflow" in item.fixturenames:
        folder = path.partition("/")[0]
        return path if folder == "e2e" else folder
    return next((name for name in ("inline", "forgetful_slurm", "moto", "seaweed") if name in item.fixturenames), None)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    lanes = {item: lane(item) for item in items}
    for item, name in lanes.items():
        if name and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(name))
    rank = {name: place for place, name in enumerate(LONGEST_FIRST)} | {None: len(LONGEST_FIRST) + 1}
    items.sort(key=lambda item: rank.get(lanes[item], len(LONGEST_FIRST)))
