"""One seed's story: a cluster, one or two runs of a campaign on it, and what befalls them."""

import asyncio
import contextlib
import random
from dataclasses import dataclass

from ckpt_provider._engine.arrays.campaign import Campaign, CampaignState
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider.errors import OutageError
from tests.arrays.simulation.cluster import LIVE, Cluster, Quirks
from tests.arrays.simulation.login import Killed, Login
from tests.arrays.simulation.tiles import OUTPUT_WAIT, Tiles

POLL = 60
_FOR_EVER = 500


@dataclass
class Risks:
    """The chances, at each operation of the agent, that the caller dies, loses its connection, or is held up."""

    kill: float = 0
    drop: float = 0
    stall: float = 0


class Schedule:
    def __init__(self, seed, folder, seen, group):
        self.rng = rng = random.Random(seed)
        self.folder, self.seen, self.spawn = folder, seen, group.create_task
        self.tiles = Tiles(rng, folder, seen, self.spawn)
        self.tiles.trouble, self.tiles.lateness = rng.choice([0, 0.2, 0.6]), rng.choice([0, 0.4])
        quirks = Quirks(
            array_size=rng.choice([2, 1001, 1001]),
            submit_limit=rng.choice([2, 1000, 1000, 1000]),
            min_job_age=rng.choice([2, 300]),
            accounting=rng.random() < 0.6,
            fixed_throttles=rng.random() < 0.1,
            silence=rng.choice([0, 0, 0.2]),
        )
        self.cluster = Cluster(rng, quirks, self.tiles, seen, self.spawn)
        self.risks = Risks(*(rng.choice([0, chance]) for chance in (0.01, 0.01, 0.03)))
        self.log = []

    def info(self, message, *arguments):
        self.log.append((round(asyncio.get_running_loop().time()), message, *arguments))

    warning = info

    def request(self, tiles, **arguments):
        usual = {"workdir": self.folder, "script_path": "../tile.sh", "tile_output": "tile{tile}"}
        request = TileRequest.read(**usual, tiles=Ranges.of(tiles), output_wait=OUTPUT_WAIT, **arguments)
        self.tiles.cap = max(self.tiles.cap, request.max_running)
        self.tiles.may_redo |= set(request.redo)
        return request

    def calm(self):
        self.risks.kill = self.risks.drop = self.risks.stall = 0
        self.cluster.quirks.silence = self.tiles.trouble = self.tiles.lateness = 0

    def _work(self, memory, risks=None):
        login = Login(self.rng, risks or self.risks, self.seen)
        return Campaign(login, CampaignState.model_validate_json(memory), self)

    async def task(self, name, request, *, polls=None, after_step=lambda: None):
        """
        Do as Airflow does: a worker, then a trigger, by turns. A dead worker is tried again with no memory, and a
        dead trigger with the memory that it was given. Returns the summary, or None if ``polls`` ran out first.
        """
        tries, memory, trigger = 0, None, None
        for _ in range(polls or _FOR_EVER):
            if not memory:
                tries += 1
                memory = CampaignState(
                    caller=TaskAttempt(name=name, try_number=tries), poll_interval=POLL
                ).model_dump_json()
            work = None
            try:
                if trigger:
                    await asyncio.sleep(POLL)
                    with trigger.suppress_transient_errors():
                        if await trigger.watch():
                            memory, trigger = trigger.memory.model_dump_json(), None
                if not trigger:
                    work = self._work(memory)
                    with work.suppress_transient_errors():
                        if summary := await work.step(request):
                            return summary | {"tries": tries}
                        after_step()
                    memory = work.memory.model_dump_json()
                    trigger = self._work(memory)
            except Killed:
                self.info("The %s of %s is killed", "worker" if work else "trigger", name)
                await asyncio.sleep(self.rng.choice([1, 60, 600]))
                memory, trigger = (None, None) if work else (memory, self._work(memory))
        assert polls, f"{name} never ends"
        self.info("%s is marked failed", name)
        while memory:
            with contextlib.suppress(OutageError):
                return await self._work(memory, Risks()).cancel()
        return None

    async def meddle(self, times):
        """What people and machines do to jobs."""
        rng, cluster = self.rng, self.cluster
        for _ in range(times):
            await asyncio.sleep(rng.uniform(0, 90))
            if not (live := cluster.tasks(*LIVE)):
                continue
            array, task = rng.choice(live)
            if task.state == "RUNNING":
                state, tasks = rng.choice(["CANCELLED", "PENDING", "NODE_FAIL", "PREEMPTED"]), [task]
                what = {"CANCELLED": "scancel of a task", "PENDING": "requeue"}.get(state, state)
            else:
                state, tasks = "CANCELLED", rng.choice([[task], array.having("PENDING")])
                what = "scancel of a pending array" if len(tasks) == len(array.tasks) else "scancel of pending tasks"
            self.seen[what] += 1
            self.info("%s: %s_%s", what, array.id, [each.index for each in tasks])
            for each in tasks:
                cluster.end(array, each, state)
