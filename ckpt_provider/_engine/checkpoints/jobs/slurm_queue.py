"""Submit checkpoint jobs through the array engine. Each is an array of one task, whose tile is the job's number."""

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays import cluster_limits, planner, report
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.arrays.ledger import ArraySubmission, Ceilings, Ledger, Resources
from ckpt_provider._engine.arrays.poller import Poller
from ckpt_provider._engine.arrays.run_status import charged, next_resources
from ckpt_provider._engine.arrays.submitter import ArraySubmitter
from ckpt_provider._engine.operation import Log, TaskAttempt, digest
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import node_health, states
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._engine.slurm.tally import Tally
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import JobFailedError

_RECORD_WAIT_SECONDS = 60
_FAILURES_KEPT_SECONDS = 86400
Timers = dict[str, dict[int, float]]
"""Since when each Slurm job has been waiting for evidence of how it ended."""


class SlurmQueue:
    """:param folder: Holds the queue's ledger. Its name is ``<digest>-<pool>``."""

    def __init__(self, host: Host, folder: str, caller: TaskAttempt, log: Log, timers: Timers) -> None:
        self._host, self._folder, self._key, self._log = host, folder, caller.key, log
        # A copy of the training run has a folder of the same name, so jobs are named after the whole path.
        parent, _, name = folder.rpartition("/")
        prefix = digest(f"{parent}/{name.partition('-')[2]}")
        self._poller = Poller(host, folder, "errands", timers, token_prefix=prefix, checks_outputs=False)
        self._arrays = ArraySubmitter(self._poller, log)
        self.refusal = "", False
        """Why Slurm takes no more jobs for now, and whether that calls for a warning."""

    @property
    def _ledger(self) -> Ledger:
        return self._poller.ledger

    async def poll(self, max_age: float) -> None:
        await self._poller.poll(None, _RECORD_WAIT_SECONDS, max_age)
        self._poller.require_ledger_of_live_jobs()

    @property
    def in_flight(self) -> Ranges:
        return self._ledger.in_flight

    @property
    def warning(self) -> str:
        """The bad nodes, and why some jobs will never start unless a person acts."""
        reasons = filter(states.needs_a_person, report.pending_reasons(self._ledger))
        stuck = [f"A job cannot start: {states.explain(reason)}" for reason in reasons]
        return ". ".join(filter(None, [*stuck, node_health.warning(self._ledger.nodes, self._host.now)]))

    @property
    def needs_reconciling(self) -> bool:
        return bool(self._unstartable() or planner.node_revisions(self._ledger, self._poller.user, self._host.now))

    def _unstartable(self) -> list[ArraySubmission]:
        ours = (array for array in self._ledger.arrays if array.is_controlled_by(self._poller.user))
        return [array for array in ours if planner.cannot_start(array) or planner.excludes_too_much(array)]

    def succeeded(self, number: int) -> bool:
        return number in self._ledger.done

    def tallies(self, number: int) -> list[Tally]:
        return usage.tallies if (usage := self._ledger.usage.get(str(number))) else []

    def failure(self, number: int, attempts: int) -> str:
        """Why the job has failed for good; empty while it has not."""
        failures = self._ledger.failures.get(number, [])
        return "" if number in self.in_flight or len(charged(failures)) < attempts else report.describe(failures)

    def log_tail(self, number: int) -> str:
        """The end of the log of the job's last attempt, if a poll has read it."""
        last = self._ledger.failures[number][-1].job
        return next((e.tail or "" for e in reversed(self._ledger.trace.ended) if (e.tile, e.job) == (number, last)), "")

    async def reconcile(self, due: Ranges) -> None:
        """Store what has ended, recover unanswered submissions, and correct what we have asked for queued jobs."""
        await self._arrays.recover(self._key)
        await self._arrays.cancel_orphans()
        ledger, long_ago = self._ledger, self._host.now - _FAILURES_KEPT_SECONDS
        ledger.failures = {n: past for n, past in ledger.failures.items() if n in due or past[-1].at > long_ago}
        ledger.unobtainable = {n: requests for n, requests in ledger.unobtainable.items() if n in due}
        for array in filter(planner.cannot_start, unstartable := self._unstartable()):
            self._log.warning("%s", report.lowering(array))
            ledger.unobtainable.setdefault(min(array.tiles), []).append(array.escalated)
        await self._arrays.withdraw(unstartable)
        await self._arrays.revise_nodes(planner.node_revisions(ledger, self._poller.user, self._host.now))
        ledger.usage = {number: each for number, each in ledger.usage.items() if int(number) in due}
        await self._poller.commit()
        await self._host.one(api.prune_ended_arrays, queue=self._folder)

    async def submit(self, number: int, script: ArrayScript) -> str | None:
        """Returns the Slurm job's id, or None if Slurm takes no job for now. Any other refusal is raised."""
        failures = charged(self._ledger.failures.get(number, []))
        ceilings = await cluster_limits.partition_ceilings(self._host, script.job_spec) if failures else Ceilings()
        too_large = list(self._ledger.unobtainable.get(number, []))
        while True:
            resources = next_resources(failures, ceilings, too_large)
            array = planner.PlannedArray(Ranges.of([number]), 1, 1, resources, bool(failures)).as_submission(self._key)
            await self._arrays.choose_nodes(array, script, avoid_suspects=True)
            if not (refused := await self._arrays.submit(array, script)):
                await self._poller.commit()
                return array.reference
            if refused.is_temporary:
                self.refusal = refused.notice(self._poller.queues.get(array.cluster, []), len(self.in_flight) + 1)
                return None
            if refused.kind is not SubmitError.BAD_INPUT:
                raise JobFailedError(f"sbatch said: {refused.message}")
            if resources == Resources():
                raise refused.as_error()
            too_large.append(resources)

    async def cancel(self, numbers: Ranges) -> None:
        await self._arrays.cancel([array for array in self._ledger.arrays if array.tiles & numbers])
