"""Ledgers of campaigns too large to run in a test."""

import random
from collections import defaultdict

from ckpt_provider._engine.arrays.attempt_history import AttemptInfo
from ckpt_provider._engine.arrays.ledger import ArraySubmission, CampaignRun, Failure, Ledger, Resources, RunSettings
from ckpt_provider._engine.arrays.progress import ProgressReporter
from ckpt_provider._engine.operation import Operation, ResumeState, TaskAttempt
from ckpt_provider._engine.ranges import Ranges

CAUSES = ("FAILED", "OUT_OF_MEMORY", "TIMEOUT")


class Listener(Operation):
    async def step(self): ...

    async def watch(self): ...

    async def cancel(self): ...

    def log_once(self, *arguments, **options): ...


def ledger_of(total, done, failed):
    """Tiles from 1, run in arrays of 1,000 on 200 nodes, each with a long log."""
    settings = RunSettings(max_running=48, max_attempts=1, max_resubmits=total, max_errors=10)
    run = CampaignRun(
        caller=TaskAttempt(name="run"), settings=settings, tiles=Ranges.parse(f"1-{total}"), since=0, started=0
    )
    ledger = Ledger(output="/scratch/out/tile{tile}.h5", full=run.tiles, done=done - failed, runs={"run": run})
    resources, chance = Resources(memory_option="mem", megabytes=8192, minutes=90), random.Random(0)
    for start in range(1, total + 1, 1000):
        array = ArraySubmission(
            name="", job_id=str(start), is_array=True, run="run", tiles=Ranges.merged([(start, start + 999)])
        )
        ended = [
            AttemptInfo(tile=tile, job=array.label(tile - start), node=f"node{chance.randrange(200)}", tail="x" * 2000)
            for tile in array.tiles & (done | failed)
        ]
        made = defaultdict(list)
        for each in ended:
            made[each.node].append(each.tile)
        ledger.trace.add_successes(array.outline, {node: Ranges.of(tiles) - failed for node, tiles in made.items()})
        ledger.trace.add_tails(ended, ledger.done)
        for each in (each for each in ended if each.tile in failed):
            ledger.serial += 1
            status = {"job": each.job, "node": each.node, "log": f"/scratch/logs/{each.tile}.out", "exit_code": 1}
            how = {"cause": CAUSES[each.tile % 3], "charged": True, "last_line": "y" * 200, "had": resources}
            ledger.failures[each.tile] = [Failure(serial=ledger.serial, at=0, **status, **how)]
    return ledger


def published(ledger, end=None):
    work = Listener(None, ResumeState(poll_interval=60), None)
    ProgressReporter().progress(work, ledger, ledger.runs["run"], 7200, end)
    return work.published
