"""What makes an idle folder need another look."""

import shutil

import pytest

from ckpt_provider._engine.checkpoints import idle
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._sandbox.daemons import wait_until
from tests.support import idle_cycle, trees


@pytest.fixture
def look_at(run):
    """Collects. Returns a function that says whether the folder is still idle, some seconds from now."""
    host = run.reach.cluster

    def stamp(*looks):
        call = idle.stamp(str(run.root), LayoutChoice(), looks)
        return wait_until(lambda: run.site.run(host.call(call))[0], "the clock to tick", every=0.01)

    def collect(**arguments):
        before, task = stamp(), run.collection(delete=True, warn_free_percent=0, **arguments)
        collection = task._anew()
        run.site.run(collection.step(*task.arguments))
        look = collection.look()

        def is_idle(later=0):
            found = stamp(look)
            return found["digest"] == before["digest"] and idle.still_holds(look, found, host.now + later)

        return is_idle

    return collect


def write_over(folder):
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes())


CHANGES = {
    "a new save": lambda run: run.save("hf", 4),
    "a save over an old one": lambda run: write_over(run.root / "checkpoint-2"),
    "a removal": lambda run: shutil.rmtree(run.root / "checkpoint-1"),
    "a marker": lambda run: (run.root / "checkpoint-1/ok").touch(),
    "a deep marker": lambda run: (run.root / "checkpoint-1/a/b/c/d/ok").touch(),
    "a deep file of an unfinished save": lambda run: (run.root / "checkpoint-3/a/b/c/d/shard").write_text("more"),
    "a pin": lambda run: run.admin("pin", 1).finish(),
    "a pause": lambda run: (run.root / ".ckpt/PAUSE").touch(),
    "a purge of the catalog": lambda run: shutil.rmtree(run.state),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed_and_a_growing_log_is_none(run, look_at, change):
    run.save("hf", 1, 2)
    run.crash("hf", 3)
    run.write({"checkpoint-1/a/b/c/d/other": "x", "checkpoint-3/a/b/c/d/shard": "x", "train.log": "step 1"})
    is_idle = look_at(keep_last=1, require_markers=["ok", "a/b/c/d/ok"])
    (run.root / "train.log").write_text("step 2")
    assert is_idle()
    CHANGES[change](run)
    assert not is_idle()


def test_the_trash_falls_due_and_limited_deletions_go_on(run, look_at):
    run.save("hf", 1, 2, 3)
    for _ in range(2):
        assert not look_at(keep_last=1, max_deletions=1, undo_window="1h")()
    is_idle = look_at(keep_last=1, undo_window="1h")
    assert (is_idle(3000), is_idle(3601)) == (True, False)


def test_a_warning_falls_due_again(run, look_at):
    run.save("hf", 1, 2)
    is_idle = look_at(keep_last=1, require_markers=["ok"], warn_every="1h")
    assert (is_idle(3000), is_idle(3601)) == (True, False)


def test_a_stamp_costs_the_same_for_any_number_of_files(tmp_path):
    for files in (10, 200):
        shards = {f"checkpoint-{step}/shard{n}": "" for step in range(5) for n in range(files)}
        trees.write(tmp_path / str(files), shards, trees.when(0))
    assert idle_cycle.calls_of_a_stamp(tmp_path / "10") == idle_cycle.calls_of_a_stamp(tmp_path / "200") < 40
