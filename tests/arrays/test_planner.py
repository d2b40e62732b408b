import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckpt_provider._engine.arrays import join_run, planner, reconcile
from ckpt_provider._engine.arrays.cluster_limits import most_queued
from ckpt_provider._engine.arrays.ledger import Failure, Ledger, Resources, RunSettings
from ckpt_provider._engine.arrays.run_status import FREE_RETRIES, status_of
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._engine.slurm.job_record import JobRecord, ScriptRun
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import StatusSources, TaskResult, judge

CALLER = TaskAttempt(name="run")
KEY = CALLER.key


def joined(tiles, max_running=48, done=Ranges(), **settings):
    ledger = Ledger(done=done)
    settings = RunSettings(
        **{"max_attempts": 3, "max_resubmits": 10, "max_errors": 10, "poll_interval": 1, **settings},
        max_running=max_running,
    )
    join_run.join(ledger, CALLER, settings, tiles, Ranges(), [], 0)
    return ledger


def fail(ledger, tile, cause=TerminalState.FAILED, charged=True, **resources):
    ledger.serial += 1
    failure = Failure(
        serial=ledger.serial, cause=cause, charged=charged, at=0, job="1", resources=Resources(**resources)
    )
    ledger.failures.setdefault(tile, []).append(failure)


def test_a_large_campaign_is_queued_at_once_in_arrays_that_drain_together():
    arrays = planner.plan(joined(Ranges.parse("1-4096")), KEY, 0).submit
    assert [(array.tasks, array.throttle) for array in arrays] == [(854, 10), (854, 10), (853, 10), (768, 9), (767, 9)]


def test_scattered_tiles_make_no_array_whose_script_slurm_would_refuse():
    tiles = Ranges.of(range(0, 100_000, 2))
    arrays = planner.plan(joined(tiles, pack=100), KEY, 0).submit
    assert arrays
    assert all(len(array.tiles.spans) <= 20_000 for array in arrays)
    assert sum(array.throttle for array in arrays) == 48


@pytest.mark.parametrize(
    ("max_running", "pack", "job_count", "jobs"),
    [
        (48, 1, 100_000, 5000),
        (48, 1, 1000, 500),
        (48, 500, 10_000, 500),
        (48, 10_000, 10_000, 96),
        (4000, 1, 10**6, 8000),
    ],
)
def test_how_much_is_queued_at_once(max_running, pack, job_count, jobs):
    assert most_queued(max_running, pack, job_count) == jobs


@given(
    tiles=st.lists(st.tuples(st.integers(0, 20000), st.integers(0, 3000)), min_size=1, max_size=5),
    cap=st.integers(1, 300),
    array_size=st.sampled_from([1, 7, 1001, 40000]),
    pack=st.sampled_from([1, 1, 3, 64]),
    max_queued=st.sampled_from([1, 50, 5000]),
)
def test_a_first_plan_respects_every_limit_and_fills_the_slots(tiles, cap, array_size, pack, max_queued):
    tiles = Ranges.merged((low, low + length) for low, length in tiles)
    done = Ranges.parse("100-199")
    arrays = planner.plan(
        joined(tiles, cap, done, array_size=array_size, pack=pack, max_queued=max_queued), KEY, 0
    ).submit
    taken = Ranges.union(array.tiles for array in arrays)
    assert not taken - (tiles - done)
    assert len(taken) == sum(len(array.tiles) for array in arrays)
    assert all(1 <= array.throttle <= array.tasks <= array_size for array in arrays)
    assert sum(array.tasks for array in arrays) <= max_queued
    assert sum(array.throttle for array in arrays) == min(cap, max_queued, -(-len(tiles - done) // pack))


class Schedule:
    """Plays random but legal schedules against the ledger's pure parts. Real Slurm is in test_campaign.py."""

    def __init__(self, ledger, rng, submit_limit, trouble):
        self.ledger, self.rng, self.submit_limit, self.trouble = ledger, rng, submit_limit, trouble
        self.jobs = {}  # id -> throttle, tiles by task, state by task, record by task
        self.made, self.charged = set(), Counter()

    def count(self, *states):
        return sum(state in states for job in self.jobs.values() for state in job["states"].values())

    def tick(self):
        for job in self.jobs.values():
            for task, state in job["states"].items():
                running = list(job["states"].values()).count("RUNNING")
                if state == "PENDING" and running < job["throttle"] and self.rng.random() < 0.8:
                    job["states"][task] = "RUNNING"
                    assert self.count("RUNNING") <= self.ledger.max_running
                    busy = [
                        t
                        for j in self.jobs.values()
                        for k, s in j["states"].items()
                        if s == "RUNNING"
                        for t in j["tiles"][k]
                    ]
                    assert len(busy) == len(set(busy)), "a tile runs twice at once"
                elif state == "RUNNING" and self.rng.random() < 0.5:
                    job["states"][task] = self.play(
                        job["tiles"][task], job["records"].setdefault(task, JobRecord(node="n"))
                    )

    def play(self, tiles, record):
        state = "COMPLETED"
        for tile in tiles:
            assert tile not in self.made, "a tile runs again after success"
            fate = self.rng.choice(["FAILED", "TIMEOUT", "PREEMPTED"]) if self.rng.random() < self.trouble else ""
            record.script_runs[tile] = ScriptRun(0, exit_code={"": 0, "FAILED": 1}.get(fate))
            self.charged[tile] += fate in ("FAILED", "TIMEOUT")
            if fate in ("TIMEOUT", "PREEMPTED"):
                return fate
            if fate:
                state = fate
            else:
                self.made.add(tile)
        return state

    def observe(self, now):
        for array in self.ledger.arrays:
            job = self.jobs[array.job_id]
            rows = [
                Row(array.job_id, Ranges.of([task]), state, "", 10, "n" if task in job["records"] else "", "Priority")
                for task, state in job["states"].items()
            ]
            judgement = judge(array, StatusSources(rows, job["records"]), now, 0)
            reconcile.settle(self.ledger, array, judgement, reconcile.ReconcileContext(now, Ranges.of(self.made), 0, 0))
        self.ledger.arrays = [array for array in self.ledger.arrays if array.open]

    def act(self, plan, now):
        for array in plan.withdraw:
            array.withdrawn, array.pending, states = True, {}, self.jobs[array.job_id]["states"]
            states |= {task: "CANCELLED" for task, state in states.items() if state == "PENDING"}
        for array, limit in plan.throttles:
            assert limit >= array.throttle
            array.throttle = array.told_throttle = self.jobs[array.job_id]["throttle"] = limit
        for planned in plan.submit:
            array = planned.as_submission(KEY)
            if self.count("PENDING", "RUNNING") + planned.tasks > self.submit_limit:
                planner.note_refusal(self.ledger, self.ledger.runs[KEY], array, SubmitError.SUBMIT_LIMIT, "", now)
                return
            array.job_id, array.folder = str(len(self.jobs)), "/"
            self.ledger.arrays.append(array)
            self.jobs[array.job_id] = {
                "throttle": array.throttle,
                "tiles": {task: list(array.tiles_of(Ranges.of([task]))) for task in array.open},
                "states": dict.fromkeys(array.open, "PENDING"),
                "records": {},
            }


@settings(max_examples=300)
@given(
    tiles=st.sets(st.integers(0, 60), min_size=1).map(Ranges.of) | st.just(Ranges.parse("1-60")),
    cap=st.integers(1, 12),
    array_size=st.sampled_from([2, 9, 1001]),
    pack=st.sampled_from([1, 1, 4]),
    max_attempts=st.integers(1, 3),
    max_resubmits=st.sampled_from([0, 5, 1000]),
    submit_limit=st.sampled_from([3, 1000, 1000]),
    trouble=st.sampled_from([0, 0.2, 0.7]),
    seed=st.integers(0, 2**32),
)
def test_no_schedule_breaks_a_promise(
    tiles, cap, array_size, pack, max_attempts, max_resubmits, submit_limit, trouble, seed
):
    ledger = joined(
        tiles, cap, array_size=array_size, pack=pack, max_attempts=max_attempts, max_resubmits=max_resubmits
    )
    schedule = Schedule(ledger, random.Random(seed), submit_limit, trouble)
    for now in range(3000):
        schedule.observe(now)
        if (plan := planner.plan(ledger, KEY, now)).finished:
            break
        schedule.tick()  # the cluster does not wait for us
        schedule.act(plan, now)
        status = status_of(ledger, ledger.runs[KEY])
        if (
            submit_limit == 1000
            and not status.halt
            and (status.untried or any(b.live > b.throttle for b in ledger.arrays))
        ):
            assert sum(array.slots for array in ledger.arrays) == cap, "a slot is idle while work remains"
        schedule.tick()
    status = status_of(ledger, ledger.runs[KEY])
    assert plan.finished
    assert not schedule.count("PENDING", "RUNNING")
    assert set(status.done) == schedule.made
    assert max(schedule.charged.values()) <= max_attempts
    assert sum(max(0, count - (tile not in schedule.made)) for tile, count in schedule.charged.items()) <= max_resubmits
    if not status.halt:
        assert all(schedule.charged[tile] == max_attempts for tile in tiles - status.done)


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [({}, [2000, 4000, 4000]), ({"max_megabytes": 7000}, [2000, 4000, 7000]), ({"node_megabytes": 1500}, [1500] * 3)],
)
def test_memory_doubles_to_its_ceiling(settings, sizes):
    ledger, resources = joined(Ranges.of([1]), max_attempts=9, **settings), 1000
    for size in sizes:
        fail(ledger, 1, TerminalState.OUT_OF_MEMORY, memory_option="mem-per-cpu", megabytes=resources, minutes=30)
        (array,) = planner.plan(ledger, KEY, 0).submit
        assert array.escalated == Resources(memory_option="mem-per-cpu", megabytes=size)
        resources = size


def test_raised_resources_add_up_survive_other_failures_and_fall_back_when_refused():
    ledger = joined(Ranges.of([1]), max_attempts=9, partition_minutes=50)
    fail(ledger, 1, TerminalState.TIMEOUT, minutes=30)
    fail(ledger, 1)
    fail(ledger, 1, TerminalState.OUT_OF_MEMORY, memory_option="mem", megabytes=10, minutes=50)
    (array,) = planner.plan(ledger, KEY, 0).submit
    assert array.escalated == Resources(memory_option="mem", megabytes=20, minutes=50)
    planner.note_refusal(ledger, ledger.runs[KEY], array.as_submission(KEY), SubmitError.BAD_INPUT, "", 0)
    assert planner.plan(ledger, KEY, 0).submit[0].escalated == Resources(minutes=50)
    assert ledger.runs[KEY].errors == 0


def test_a_tile_that_keeps_killing_nodes_is_given_up_in_the_end():
    ledger = joined(Ranges.of([1]), max_attempts=1)
    for _ in range(FREE_RETRIES + 1):
        assert planner.plan(ledger, KEY, 0).submit
        fail(ledger, 1, TerminalState.NODE_FAIL, charged=False)
    assert planner.plan(ledger, KEY, 0).finished


def test_a_script_that_never_succeeds_is_stopped_even_with_one_attempt():
    ledger = joined(Ranges.parse("1-100"), max_attempts=1)
    for tile in range(1, 12):
        assert planner.plan(ledger, KEY, 0).submit
        fail(ledger, tile)
    assert planner.plan(ledger, KEY, 0).finished


@pytest.mark.parametrize(
    ("later", "resubmits"),
    [({"try_number": 2}, 1), ({"try_number": 2, "clear_number": 1}, 0), ({"name": "another run"}, 0)],
)
def test_attempts_come_back_with_any_try_and_budgets_with_a_new_request(later, resubmits):
    ledger = joined(Ranges.of([1]), max_attempts=2)
    fail(ledger, 1)
    fail(ledger, 1)
    first = ledger.runs[KEY]
    first.finished = True
    run = join_run.join(ledger, CALLER.model_copy(update=later), first.settings, first.tiles, Ranges(), [], 1)
    assert (status_of(ledger, run).untried, status_of(ledger, run).resubmits) == (first.tiles, resubmits)


def test_a_try_that_carries_on_has_its_own_settings():
    ledger = joined(Ranges.of([1]), max_running=5)
    lower = ledger.runs[KEY].settings.model_copy(update={"max_running": 2})
    join_run.join(ledger, CALLER.model_copy(update={"try_number": 2}), lower, Ranges.of([1]), Ranges(), [], 1)
    assert ledger.max_running == 2


@pytest.mark.parametrize(
    ("state", "exits", "expected"),
    [
        (TerminalState.COMPLETED, [], "COMPLETED COMPLETED COMPLETED"),
        (TerminalState.COMPLETED, [1, 0, 0], "FAILED COMPLETED COMPLETED"),  # requeued after the first had failed
        (TerminalState.FAILED, [0, 2, 0], "COMPLETED FAILED COMPLETED"),
        (TerminalState.TIMEOUT, [0, 0], "COMPLETED TIMEOUT"),
        (TerminalState.NODE_FAIL, [None], "NODE_FAIL"),
        (TerminalState.OUT_OF_MEMORY, [0, 137, 0], "COMPLETED OUT_OF_MEMORY COMPLETED"),
        (TerminalState.OUT_OF_MEMORY, [0, 0, 0], "OUT_OF_MEMORY OUT_OF_MEMORY OUT_OF_MEMORY"),
        (TerminalState.CANCELLED, [], ""),
    ],
)
def test_who_in_a_pack_is_to_blame(state, exits, expected):
    record = JobRecord(script_runs={tile: ScriptRun(0, exit_code=code) for tile, code in enumerate(exits)})
    assert " ".join(reconcile.outcomes([0, 1, 2], TaskResult(state, record=record)).values()) == expected


@pytest.mark.parametrize(
    ("state", "exits", "expected"),
    [
        (TerminalState.FAILED, [1, 1, 0], "OUT_OF_MEMORY FAILED COMPLETED"),
        (TerminalState.FAILED, [0, 1, 0], "COMPLETED FAILED COMPLETED"),  # it recovered from a killed step
        (TerminalState.OUT_OF_MEMORY, [0, 1, 0], "OUT_OF_MEMORY FAILED COMPLETED"),
        (TerminalState.OUT_OF_MEMORY, [137, 0, None], "OUT_OF_MEMORY COMPLETED OUT_OF_MEMORY"),
    ],
)
def test_a_record_that_names_the_tile_of_a_kill_for_memory_is_believed(state, exits, expected):
    runs = {tile: ScriptRun(0, exit_code=code, oom_killed=tile == 0) for tile, code in enumerate(exits)}
    result = TaskResult(state, record=JobRecord(script_runs=runs))
    assert " ".join(reconcile.outcomes([0, 1, 2], result).values()) == expected
