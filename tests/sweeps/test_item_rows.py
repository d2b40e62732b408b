"""Which of a sweep's items are published by name, and running some of them."""

import pytest

from ckpt_provider._engine.sweeps import item_rows, items, ui_models
from ckpt_provider._engine.sweeps.item_list import ItemList
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError
from tests.support.meter import Meter


def grid_after(earlier, **axes):
    grid = items.from_grid(axes)
    names = ["".join(row) for row in grid.rows]
    item_list = earlier.followed_by(grid, names)
    return item_list, ui_models.grid_table(item_list, names, "{a}{b}")


def test_a_grid_that_has_grown_keeps_its_items_numbers():
    first, _ = grid_after(ItemList(), a="x", b=[1, 2])
    grid = grid_after(first, a=["w", "x"], b=[1, 2, 3])[1].grid
    assert (grid.axes, grid.numbers) == ([["w", "x"], ["1", "2", "3"]], [(2, 4), (0, 1), (5, 5)])


def test_a_long_axis_is_not_published():
    assert grid_after(ItemList(), a=range(3000), b="x")[1] is None


def test_failed_and_running_items_beyond_the_table_get_names_in_a_polls_own_round_trip(site, monkeypatch):
    for name, value in {"_MOST_IN_A_WHOLE_TABLE": 2, "_FIRST": 2, "_LEAST_AHEAD": 0, "_MOST_AHEAD": 0}.items():
        monkeypatch.setattr(item_rows, name, value)
    command = (
        'case $ITEM_ITEM in d) exit 1;; f) : > up; until [ -e open ]; do sleep 0.1; done;; esac; : > "$ITEM_OUTPUT"'
    )
    run = site.sweep(
        items=list("abcdefg"), item_output="out/{item}.txt", command=command, max_running=1, max_attempts=1
    )
    run.step()
    assert run.published["item_table"]["rows"] == {"0": ["a.txt", "a"], "1": ["b.txt", "b"]}
    wait_until((site.work / "up").exists, "the item f to start")
    wait_until(lambda: len(site.queue()) == 2, "the job of item e to leave the queue")
    run.memory.poll_interval = 0
    run.watch()
    with Meter(site, run.host) as meter:
        run.watch()
    assert (meter.round_trips, run.published["active_items"]["rows"]) == (1, {"3": ["d.txt", "d"], "5": ["f.txt", "f"]})


def test_items_that_are_left_out_keep_the_sweep_from_being_complete(site):
    def sweep(numbers):
        arguments = {"items": list("abc"), "item_output": "out/{item}", "command": 'echo >> "$ITEM_OUTPUT"'}
        return site.sweep(numbers, item_numbers=numbers, **arguments)

    with pytest.raises(InputError, match="item_numbers names none of the items, which are 0-2"):
        sweep("7").step()
    report = sweep("0,2").finish()
    assert (report["complete"], report["unfinished_count"], report["left_out_count"]) == (False, 0, 1)
    report = sweep("1,7").finish()
    assert (report["complete"], report["outputs"]) == (True, [f"{site.work}/out/{name}" for name in "abc"])
    assert [site.read(f"out/{name}") for name in "abc"] == ["\n"] * 3
