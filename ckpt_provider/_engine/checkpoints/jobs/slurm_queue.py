"""Submit checkpoint jobs through the array engine. Each is an array of one task, whose tile is the job's number."""

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays import cluster_limits, report
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.arrays.ledger import Ceilings, Ledger, Resources
from ckpt_provider._engine.arrays.planner import PlannedArray
from ckpt_provider._engine.arrays.poller import Poller
from ckpt_provider._engine.arrays.run_status import charged, next_resources
from ckpt_provider._engine.arrays.submitter import ArraySubmitter
from ckpt_provider._engine.operation import Log, TaskAttempt, digest
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.exit_status import SubmitError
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

    @property
    def _ledger(self) -> Ledger:
        return self._poller.ledger

    async def poll(self, max_age: float) -> None:
        await self._poller.poll(None, _RECORD_WAIT_SECONDS, max_age)
        self._poller.require_ledger_of_live_jobs()

    @property
    def in_flight(self) -> Ranges:
        return self._ledger.in_flight

    def succeeded(self, number: int) -> bool:
        return number in self._ledger.done

    def failure(self, number: int, attempts: int) -> str:
        """Why the job has failed for good; empty while it has not."""
        failures = self._ledger.failures.get(number, [])
        return "" if number in self.in_flight or len(charged(failures)) < attempts else report.describe(failures)

    async def reconcile(self, due: Ranges) -> None:
        """Store what has ended, recover unanswered submissions, and warn of jobs that cannot start."""
        await self._arrays.recover(self._key)
        await self._arrays.cancel_orphans()
        ledger, long_ago = self._ledger, self._host.now - _FAILURES_KEPT_SECONDS
        ledger.failures = {n: past for n, past in ledger.failures.items() if n in due or past[-1].at > long_ago}
        await self._poller.commit()
        await self._host.one(api.prune_ended_arrays, queue=self._folder)
        for reason in filter(states.needs_a_person, report.pending_reasons(ledger)):
            self._log.warning("A job cannot start: %s", states.explain(reason))

    async def submit(self, number: int, script: ArrayScript) -> str | None:
        """Returns the Slurm job's id, or None if a submit limit leaves no room. Any other refusal is raised."""
        failures = charged(self._ledger.failures.get(number, []))
        ceilings = await cluster_limits.partition_ceilings(self._host, script.job_spec) if failures else Ceilings()
        too_large: list[Resources] = []
        while True:
            resources = next_resources(failures, ceilings, too_large)
            array = PlannedArray(Ranges.of([number]), 1, 1, resources, bool(failures)).as_submission(self._key)
            if not (refused := await self._arrays.submit(array, script)):
                await self._poller.commit()
                return array.reference
            if refused.kind is SubmitError.SUBMIT_LIMIT:
                return None
            if refused.kind is not SubmitError.BAD_INPUT:
                raise JobFailedError(f"sbatch said: {refused.message}")
            if resources == Resources():
                raise refused.as_error()
            too_large.append(resources)

    async def cancel(self, numbers: Ranges) -> None:
        await self._arrays.cancel([array for array in self._ledger.arrays if array.tiles & numbers])
