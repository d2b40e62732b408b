"""Submit evals and transfers through the array engine, as one array of one task for each. Its number is its tile."""

from collections.abc import Sequence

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


class Queue:
    """:param folder: Its name is ``<digest>-<pool>``."""

    def __init__(self, host: Host, folder: str, caller: TaskAttempt, log: Log) -> None:
        self._host, self._key = host, caller.key
        # A copy of the run has a folder of the same name, so the jobs are told apart by its path.
        parent, _, name = folder.rpartition("/")
        prefix = digest(f"{parent}/{name.partition('-')[2]}")
        self._poller = Poller(host, folder, "errands", {}, token_prefix=prefix, checks_outputs=False)
        self._arrays = ArraySubmitter(self._poller, log)

    @property
    def _ledger(self) -> Ledger:
        return self._poller.ledger

    async def look(self, max_age: float = 0) -> None:
        await self._poller.poll(None, _RECORD_WAIT_SECONDS, max_age)
        self._poller.require_ledger_of_live_jobs()

    @property
    def in_flight(self) -> Ranges:
        return self._ledger.in_flight

    def stuck(self) -> list[str]:
        return [states.explain(each) for each in report.pending_reasons(self._ledger) if states.needs_a_person(each)]

    def succeeded(self, number: int) -> bool:
        return number in self._ledger.done

    def failure(self, number: int, attempts: int) -> str:
        """Why the job has failed for good; empty while it has not."""
        failures = self._ledger.failures.get(number, [])
        return "" if number in self.in_flight or len(charged(failures)) < attempts else report.describe(failures)

    def job_of(self, number: int) -> str:
        return next(batch.reference for batch in self._ledger.arrays if number in batch.tiles)

    async def reconcile_jobs(self, due: Ranges) -> None:
        """Store what has ended, and deal with submissions that went unanswered."""
        await self._arrays.recover(self._key)
        await self._arrays.cancel_orphans()
        ledger, long_ago = self._ledger, self._host.now - _FAILURES_KEPT_SECONDS
        ledger.failures = {n: past for n, past in ledger.failures.items() if n in due or past[-1].at > long_ago}
        await self._poller.commit()

    async def submit(self, number: int, script: ArrayScript) -> bool:
        """Say whether there was room for its job. Raises if Slurm refused it for another reason."""
        failures = charged(self._ledger.failures.get(number, []))
        ceilings = Ceilings.of(await cluster_limits.partition_of(self._host, script.job_spec) if failures else None)
        too_large: list[Resources] = []
        while True:
            resources = next_resources(failures, ceilings, too_large)
            batch = PlannedArray(Ranges.of([number]), 1, 1, resources, bool(failures)).as_submission(self._key)
            if not (refused := await self._arrays.submit(batch, script)):
                await self._poller.commit()
                return True
            if refused.kind is SubmitError.SUBMIT_LIMIT:
                return False
            if refused.kind is not SubmitError.BAD_INPUT:
                raise JobFailedError(f"sbatch said: {refused.message}")
            if resources == Resources():
                raise refused.as_error()
            too_large.append(resources)

    async def withdraw(self, numbers: Sequence[int]) -> None:
        await self._arrays.cancel([batch for batch in self._ledger.arrays if batch.tiles & Ranges.of(numbers)])
