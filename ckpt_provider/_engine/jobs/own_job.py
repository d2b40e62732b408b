"""Cancel the job of a task that did not wait for it."""

from ckpt_provider._engine.jobs.job import Job


class OwnJob(Job):
    """Runs share a ledger through ``job_key``, so its job may be one that another run submitted, earlier or since."""

    async def cancel(self) -> None:
        await self._store.refresh()
        submitter = self._store.value.submitted_by
        if submitter and submitter.name == self.memory.caller.name:
            await super().cancel()
