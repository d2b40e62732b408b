"""Ask about one job by its id, or cancel it, whoever submitted it."""

import asyncio
import time

from ckpt_provider._engine.jobs.wait import Wait, WaitRequest, WaitState
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.slurm import commands, exit_status
from ckpt_provider._engine.slurm.poll import Poll
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError, OutageError

_MAX_WAIT_SECONDS = 300
_MAX_PAUSE_SECONDS = 15


class JobLookup:
    def __init__(self, host: Host, job_id: str | int, state_dir: str | None, log: Log) -> None:
        goal = WaitRequest.read(job_ids=str(job_id), state_dir=state_dir).goal()
        if len(goal.references) != 1:
            raise InputError(f"give one job id, not {job_id!r}")
        self._host, self._reference = host, goal.references[0]
        self._wait = Wait(host, WaitState(goal=goal, poll_interval=0), log)

    async def state(self, *, until_it_ends: bool = False) -> str:
        """``PENDING``, ``RUNNING`` or how the job ended. One that has left the queue is polled until that is known."""
        deadline, pause = time.monotonic() + _MAX_WAIT_SECONDS, 0.5
        while not await self._wait.watch():
            (status,) = self._wait.statuses
            if (status.running or status.pending) and not until_it_ends:
                return "RUNNING" if status.running else "PENDING"
            if time.monotonic() > deadline:
                raise OutageError(
                    f"in {_MAX_WAIT_SECONDS} s, Slurm has not shown how job {self._reference.label} ended"
                )
            await asyncio.sleep(pause := min(2 * pause, _MAX_PAUSE_SECONDS))
        (job,) = self._wait.memory.jobs.values()
        return job.state.value

    async def cancel(self) -> bool:
        """Whether the job was seen live, and then seen to end as cancelled."""
        if await self.state() in list(TerminalState):
            return False
        label, cluster = self._reference.label, self._reference.cluster
        queue = (await Poll.take(self._host, [], [cluster])).queues[cluster]
        names = {row.name for row in queue if row.job_id == self._reference.job_id and not row.end}
        if not names and await self.state() not in list(TerminalState):
            raise InputError(f"job {label} is not among your jobs, so only its own user can cancel it")
        for result in await self._host.call(*(commands.scancel(cluster, label, name) for name in sorted(names))):
            exit_status.delivered("scancel", result)
        await self.state(until_it_ends=True)
        (job,) = self._wait.memory.jobs.values()
        return bool(names) and TerminalState.CANCELLED in job.failed
