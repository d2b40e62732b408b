"""The kinds of schedule, and what must hold at the end of each."""

import asyncio
import json
import os
import shutil
from collections import Counter
from types import SimpleNamespace

from ckpt_provider._engine.agent import commands, state
from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.arrays.run_status import status_of
from ckpt_provider._engine.ranges import Ranges
from tests.arrays.simulation.clock import SimulatedLoop, now
from tests.arrays.simulation.cluster import Quirks
from tests.arrays.simulation.schedule import Schedule


def random_request(schedule, tiles, most_running=4):
    rng = schedule.rng
    return schedule.request(
        tiles,
        max_running=rng.randint(1, most_running),
        max_attempts=rng.randint(1, 3),
        max_resubmits=rng.choice([0, 2, 100, 100]),
        tiles_per_job=rng.choice([1, 1, 3]),
        redo=Ranges.of(tile for tile in tiles if rng.random() < 0.3) if rng.random() < 0.2 else Ranges(),
    )


def reported_done(request, summary):
    return set(request.tiles - Ranges.parse(summary["unfinished_tiles"]))


async def alone(schedule, tiles):
    await see_through(schedule, random_request(schedule, tiles), meddling=schedule.rng.choice([0, 2, 6]))


async def crowded(schedule, tiles):
    """Many arrays share the slots. Only tiles fail, so nothing excuses a slot that idles."""
    rng, trouble = schedule.rng, schedule.tiles.trouble
    schedule.calm()
    schedule.tiles.trouble, schedule.cluster.quirks = trouble, Quirks(array_size=rng.choice([2, 9, 1001]))
    tiles += range(20, rng.randint(25, 50))
    request = random_request(schedule, tiles, most_running=12)
    await see_through(schedule, request, meddling=0, after_step=lambda: check_that_no_slot_idles(schedule))


async def packed(schedule, tiles):
    """Packs that steal from each other while their jobs are killed and requeued. Seeds are below 0."""
    rng = schedule.rng
    tiles += range(20, rng.randint(28, 36))
    how = {"max_running": rng.randint(2, 4), "tiles_per_job": rng.randint(3, 6), "max_resubmits": rng.choice([2, 100])}
    schedule.cluster.hits_thieves = 0.25
    await see_through(schedule, schedule.request(tiles, **how), meddling=rng.choice([2, 8]))


async def see_through(schedule, request, meddling, **how):
    """One run, so that what it spent and what it reports can be held against the truth exactly."""
    truth, tiles, earlier = schedule.tiles, request.tiles, set(schedule.tiles.made)
    schedule.spawn(schedule.meddle(meddling))
    summary = await schedule.task("run", request, **how)
    truth.expect_rest()
    done = reported_done(request, summary)
    assert done <= truth.made, "a tile was reported done, and is not"
    assert all(truth.starts[tile] for tile in done & set(request.redo)), "a tile was not redone"
    assert truth.made - done <= (earlier & set(request.redo)), "a success was not reported"
    charged = truth.own_failures - truth.stolen_timeouts
    assert max(charged.values(), default=0) <= request.max_attempts * summary["tries"]
    if summary["tries"] == 1:
        retries = sum(count - (tile not in truth.made) for tile, count in charged.items())
        assert retries <= request.max_resubmits + meddling + schedule.cluster.thieves_hit
    if summary["halted"]:
        schedule.seen["halted"] += 1
    else:
        spent = truth.starts if meddling else truth.own_failures
        assert all(spent[tile] >= request.max_attempts for tile in set(tiles) - done), "a tile was given up too soon"


def check_that_no_slot_idles(schedule):
    (folder,) = schedule.folder.glob(".ckpt/tiles/*")
    ledger = Ledger.model_validate(json.loads(state.load(str(folder), -1)["text"]))
    status = status_of(ledger, *ledger.runs.values())
    if not status.halt and (status.untried or any(array.live > array.throttle for array in ledger.arrays)):
        schedule.seen["slots checked"] += 1
        assert sum(array.slots for array in ledger.arrays) == ledger.max_running, "a slot is idle while work remains"


async def overlapping(schedule, tiles):
    """Two runs that share tiles, with their own caps and budgets. Either may be marked failed."""
    rng = schedule.rng

    async def run(name, delay):
        await asyncio.sleep(delay)
        request = random_request(schedule, rng.sample(tiles, rng.randint(1, len(tiles))))
        how = {"polls": rng.randint(1, 4)} if rng.random() < 0.25 else {}
        if summary := await schedule.task(name, request, **how):
            assert reported_done(request, summary) <= schedule.tiles.ever_made, "a tile was reported done, and is not"
        return summary

    schedule.spawn(schedule.meddle(rng.choice([0, 3])))
    if all(await asyncio.gather(run("first", 0), run("second", rng.choice([0, 30, 200]) * rng.random()))):
        schedule.tiles.expect_rest()


async def marked_failed(schedule, tiles):
    schedule.risks.kill = 0
    request = random_request(schedule, tiles)
    await schedule.task("run", request, polls=schedule.rng.randint(1, 3))
    schedule.tiles.expect_rest()


async def play(seed, folder, seen, current):
    async with asyncio.TaskGroup() as group:
        schedule = current.schedule = Schedule(seed, folder, seen, group)
        rng, truth = schedule.rng, schedule.tiles
        tiles = rng.sample(range(1, 13), rng.choice([1, 2, 3, 4, 7]))
        for tile in (tile for tile in tiles if rng.random() < 0.15):
            truth.leave_from_earlier(tile)
        story = rng.choice([*[alone] * 4, *[overlapping] * 5, *[marked_failed] * 2, *[crowded] * 2])
        await (packed if seed < 0 else story)(schedule, tiles)
    async with asyncio.TaskGroup() as group:
        # Whatever went before, a run that nothing disturbs completes the campaign.
        schedule.spawn = truth.spawn = schedule.cluster.spawn = group.create_task
        schedule.calm()
        if truth.made != set(tiles) or rng.random() < 0.3:
            summary = await schedule.task("last", schedule.request(tiles, max_running=50))
            assert not summary["unfinished_tiles"]
            truth.expect_rest()
    assert {tile: truth.path(tile).read_text() for tile in tiles} == dict.fromkeys(tiles, "whole")


def play_all(seeds, tmp_path, monkeypatch):
    """Returns how often each kind of event came about."""
    current, utime = SimpleNamespace(schedule=None), os.utime
    (tmp_path / "tile.sh").write_text("#!/bin/sh\nsimulate BOX\n")
    seen, folder = Counter(), tmp_path / "work"
    with monkeypatch.context() as patch:
        patch.setattr(commands, "_run", lambda argv, **how: current.schedule.cluster.command(argv))
        patch.setattr(commands, "time", SimpleNamespace(monotonic=now))
        patch.setattr(os, "utime", lambda path, times=None: utime(path, times or (now(), now())))
        patch.setattr(os, "fsync", lambda descriptor: None)
        for seed in seeds:
            patch.setattr(commands, "_recent", {})
            folder.mkdir()
            try:
                with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
                    runner.run(play(seed, folder, seen, current))
            except Exception as error:
                for when, message, *arguments in current.schedule.log:
                    print(f"{when:6} s  {message % tuple(arguments)}")
                error.add_note(f"seed {seed}: {current.schedule.cluster.quirks}, {current.schedule.risks}")
                raise
            finally:
                shutil.rmtree(folder)
    return seen
