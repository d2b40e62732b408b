"""When a node is found bad, and what that gives back."""

import random

import pytest

from ckpt_provider._engine.arrays import bad_nodes, join_run
from ckpt_provider._engine.arrays.attempt_history import AttemptInfo
from ckpt_provider._engine.arrays.bad_nodes import Outcome
from ckpt_provider._engine.arrays.ledger import Failure, Ledger, RunSettings
from ckpt_provider._engine.arrays.run_status import status_of
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import hostlist, node_health

HOUR = 3600


class Story:
    def __init__(self):
        self.ledger, self.now, self._seen = Ledger(), 1000, []
        self.join("first")

    def join(self, name):
        settings = RunSettings(max_running=48, max_attempts=3, max_resubmits=10, max_errors=10)
        tiles = Ranges.parse("0-9999")
        self.run = join_run.join(self.ledger, TaskAttempt(name=name), settings, tiles, Ranges(), [], self.now)

    def fail(self, node, tiles, seconds=1, **fields):
        for tile in tiles:
            fields = {"cause": "FAILED", "charged": True, **fields}
            failure = Failure(serial=0, at=self.now, job="7", node=node, **fields)
            self.ledger.add_failure(tile, failure)
            self._seen.append(Outcome(self.now, self.now - seconds, tile, node, failure))

    def succeed(self, node, tiles, seconds=1):
        self.ledger.done |= Ranges.of(tiles)
        self._seen += [Outcome(self.now, self.now - seconds, tile, node, None) for tile in tiles]

    def poll(self, after=0, **running):
        """Returns the bad nodes. Each keyword gives the ages of the tiles that run on a node."""
        self.now += after
        attempts = [AttemptInfo(tile=0, job="8", node=node, seconds=s) for node, ages in running.items() for s in ages]
        bad_nodes.review(self.ledger, self._seen, attempts, self.now)
        bad, self._seen = list(node_health.bad_nodes(self.ledger.nodes, self.now)), []
        self.now += 60
        return bad

    @property
    def status(self):
        return status_of(self.ledger, self.run)


@pytest.fixture
def story():
    return Story()


def test_a_bad_node_gives_back_attempts_and_both_budgets(story):
    story.fail("n1", range(30))
    story.fail("n1", [30], charged=False, error_of=story.run.caller.key)
    story.run.errors = 1
    assert (story.poll(), bool(story.status.broken)) == ([], True)
    story.succeed("n2", [40])
    assert story.poll() == ["n1"]
    assert (story.status.halt, story.status.resubmits, story.run.errors) == ("", 0, 0)
    story.fail("n1", [31])
    story.poll()
    assert not story.status.retries


def test_tiles_that_run_on_elsewhere_count_once_they_are_well_past_the_failures(story):
    story.fail("n1", range(10), seconds=20)
    assert story.poll(n2=[60, 60]) == []
    assert story.poll(n2=[120, 120]) == ["n1"]


def test_a_node_whose_other_tiles_run_on_is_not_bad(story):
    story.fail("n1", range(5))
    story.succeed("n2", range(100, 200))
    assert story.poll(n1=[10] * 40) == []


def test_a_node_that_goes_bad_after_many_successes_is_found(story):
    story.succeed("n1", range(100, 1100))
    story.poll()
    story.fail("n1", range(5))
    story.succeed("n2", range(2000, 2010))
    assert story.poll() == ["n1"]


def test_one_tile_that_keeps_failing_blames_no_node(story):
    story.fail("n1", [1] * 10)
    story.succeed("n2", range(100, 200))
    assert story.poll() == []


def test_bad_inputs_that_shared_a_node_are_charged_again(story):
    story.fail("n1", range(20))
    story.succeed("n2", range(100, 120))
    story.succeed("n3", range(120, 140))
    assert story.poll() == ["n1"]
    story.fail("n2", range(20))
    story.succeed("n3", range(140, 160))
    assert story.poll() == []
    assert all(failure.charged for past in story.ledger.failures.values() for failure in past)


def test_a_fault_that_all_nodes_shared_and_that_has_passed_blames_none(story):
    for number, node in enumerate(["n1", "n2", "n3"]):
        story.fail(node, range(10 * number, 10 * number + 10))
    assert story.poll() == []
    story.succeed("n3", range(100, 200))
    assert story.poll() == []


def test_a_mended_script_blames_no_node_for_the_failures_before(story):
    story.fail("n1", range(20))
    story.poll()
    story.run.finished = True
    story.join("second")
    story.succeed("n2", range(20))
    assert story.poll() == []


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.6])
def test_a_script_that_fails_at_random_blames_no_node(story, rate):
    rng, tiles = random.Random(1), iter(range(10_000))
    for _ in range(30):
        for node in range(20):
            for _ in range(3):
                (story.fail if rng.random() < rate else story.succeed)(f"n{node}", [next(tiles)])
        assert story.poll() == []


def test_an_exclusion_expires_and_the_next_lasts_twice_as_long(story):
    for hours in (1, 2):
        story.fail("n1", range(10 * hours, 10 * hours + 10))
        story.succeed("n2", range(100 * hours, 100 * hours + 10))
        assert story.poll() == story.poll(after=hours * HOUR - 120) == ["n1"]
        assert story.poll() == []


def test_a_job_on_several_nodes_does_not_say_which_it_lost(story):
    story.fail("n[1-2]", [1], cause="NODE_FAIL", charged=False)
    story.fail("n3", [2], cause="NODE_FAIL", charged=False)
    assert story.poll() == ["n3"]


@pytest.mark.parametrize(
    ("text", "names"),
    [("gpu[08-10,3],login", "gpu08 gpu09 gpu10 gpu3 login"), ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"), ("(null)", "")],
)
def test_lists_of_nodes(text, names):
    assert hostlist.expand(text) == tuple(names.split())
