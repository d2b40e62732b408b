"""Cancel the job of a task that did not wait for it."""

from ckpt_provider._engine.jobs.job import Job


class OwnJob(Job):
    """Runs share a ledger through ``job_key``, so its job may be one that another run submitted, earlier or since."""

    async def cancel(self) -> None:
        await self.store.refresh()
        if self.is_submitter:
            await super().cancel()
