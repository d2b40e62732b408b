"""Thousands more of the schedules of tests/arrays/test_state_machine.py, and proof that they can tell."""

import pytest

from ckpt_provider._engine.agent import state
from ckpt_provider._engine.arrays import ledger, planner, reconcile, submitter
from ckpt_provider._engine.slurm import tracker
from tests.arrays.simulation.stories import play_all

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first", range(1000, 5000, 500))
def test_no_schedule_breaks_a_promise(tmp_path, monkeypatch, first):
    play_all(range(first, first + 500), tmp_path, monkeypatch)


async def nothing(*arguments, **more):
    return None


def one_slot_more(share_out):
    return lambda free, takers: share_out(free + 1, takers)


def last_writer_wins(create):
    def overwrite(path, text):
        if "/ledger." in path:
            state.files.write(path, text)
            return True
        return create(path, text)

    return overwrite


@pytest.mark.parametrize(
    ("owner", "name", "spoil", "error_text"),
    [
        (planner, "_share_out", one_slot_more, "tiles run at once"),
        (planner, "_raise", lambda _: lambda batches, slots: [], "a slot is idle"),
        (
            tracker.Tracker,
            "recover",
            lambda _: lambda self, batch, queue: self._drop(batch),
            "twice at once|again after its success|left behind",
        ),
        (state, "_create", last_writer_wins, "twice at once|again after its success|tiles run at once|left behind"),
        (submitter.ArraySubmitter, "_cancel_one", lambda _: nothing, "left behind"),
        (reconcile, "outcomes", lambda _: lambda tiles, ending: dict.fromkeys(tiles, ending.state), "success|too soon"),
        (
            ledger.ArraySubmission,
            "held",
            lambda _: property(lambda array: array.tiles_of(array.open) - array.settled),
            "twice at once|again after its success",
        ),
    ],
    ids=[
        "over the cap",
        "idle slots",
        "lost sbatch",
        "no compare and swap",
        "no cancel",
        "a pack fails as one",
        "a tile is freed while a thief can take it",
    ],
)
def test_a_flaw_in_the_engine_is_found(tmp_path, monkeypatch, owner, name, spoil, error_text):
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    with pytest.raises(ExceptionGroup) as caught:
        play_all(range(-100, 1000), tmp_path, monkeypatch)
    assert caught.group_contains(AssertionError, match=error_text)
