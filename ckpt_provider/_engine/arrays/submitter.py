"""Submit and cancel the arrays of one ledger, for a campaign or for the jobs on checkpoints."""

from collections.abc import Sequence

from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.arrays.ledger import Batch
from ckpt_provider._engine.arrays.poller import Poller
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.submission import new_token, with_token
from ckpt_provider._engine.slurm.tracker import Refused, Tracker
from ckpt_provider._engine.transport.host import DiskFullError


class ArraySubmitter:
    def __init__(self, poller: Poller, log: Log) -> None:
        self._poller, self._log = poller, log
        self.tracker = Tracker(poller.host, log, self._remove, poller.commit)

    def _remove(self, batch: Batch) -> None:
        self._poller.ledger.batches.remove(batch)

    async def submit(self, batch: Batch, script: ArrayScript, pack_minutes: int | None = None) -> Refused | None:
        poller = self._poller
        token = new_token(poller.token_prefix)
        batch.name, batch.folder = with_token(script.array_name, token), f"{poller.folder}/arrays/{token}"
        batch.cluster, batch.validator = script.launch.effective.get("clusters"), script.validator
        batch.user, batch.created = poller.user, poller.host.now
        poller.ledger.batches.append(batch)
        poller.ledger.tried |= batch.tiles
        await self.tracker.stage(batch, script.launch, script.batch_script(batch, poller.folder))
        return await self.tracker.submit(batch, script.launch, script.options(batch, pack_minutes))

    def unanswered(self, run: str | None) -> list[Batch]:
        """The arrays whose job id never reached the ledger: this run's, overdue ones, or with None all of them."""
        batches = (batch for batch in self._poller.ledger.batches if not batch.job_id)
        return [batch for batch in batches if run in (None, batch.run) or batch.is_overdue(self._poller.host.now)]

    async def recover(self, run: str | None) -> bool:
        """Find the jobs of the unanswered arrays, and say whether there were any such arrays."""
        batches = self.unanswered(run)
        for batch in batches:
            await self.tracker.recover(batch, self._poller.queues[batch.cluster])
        return bool(batches)

    async def recover_to_cancel(self, run: str | None) -> None:
        """Recovering writes to the disk. If that is full, the unanswered arrays are cancelled by name."""
        try:
            await self.recover(run)
        except DiskFullError:
            for batch in self.unanswered(run):
                queue = self._poller.queues[batch.cluster]
                await self.tracker.cancel_rows(batch.cluster, (row for row in queue if row.name == batch.name))

    async def cancel_orphans(self) -> None:
        for cluster, rows in self._poller.orphans().items():
            await self.tracker.cancel_rows(cluster, rows)

    async def cancel(self, batches: Sequence[Batch], spare: Ranges = Ranges()) -> None:
        """:param spare: Tiles whose running tasks go on, since another run is waiting for them."""
        ours = [batch for batch in batches if batch.is_controlled_by(self._poller.user)]
        for batch in ours:
            batch.withdrawn = True
        try:
            await self._poller.commit()
        except DiskFullError as error:
            self._log.warning("Cancelling, though the ledger cannot be told: %s", error)
        finally:  # nothing must keep the jobs running
            for batch in (batch for batch in ours if batch.job_id):
                await self._cancel_one(batch, spare)

    async def _cancel_one(self, batch: Batch, spare: Ranges) -> None:
        target = str(batch.job_id)
        if batch.tiles & spare:  # the other run submits again those of its tiles that were still pending
            await self.tracker.cancel(batch, pending_only=True)
            tasks = Ranges.of(n for n, tiles in batch.tiles_by_task(batch.open).items() if not Ranges.of(tiles) & spare)
            target = f"{target}_[{tasks}]" if tasks else ""
        if target:
            await self.tracker.cancel(batch, target)
        self._log.info("Cancelled job %s", batch.reference)
