"""Submit and cancel the arrays of one ledger, for a campaign or for checkpoint jobs."""

from collections.abc import Sequence

from ckpt_provider._engine.arrays import work_stealing
from ckpt_provider._engine.arrays.array_script import ArrayScript, validator_of
from ckpt_provider._engine.arrays.ledger import ArraySubmission
from ckpt_provider._engine.arrays.poller import Poller
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import exclusions, node_health
from ckpt_provider._engine.slurm.submission import new_token, with_token
from ckpt_provider._engine.slurm.tracker import Refused, Tracker
from ckpt_provider._engine.transport.host import DiskFullError


class ArraySubmitter:
    def __init__(self, poller: Poller, log: Log) -> None:
        self._poller, self._log = poller, log
        self.tracker = Tracker(poller.host, log, self._remove, poller.commit)

    def _remove(self, array: ArraySubmission) -> None:
        self._poller.ledger.arrays.remove(array)

    async def choose_nodes(self, array: ArraySubmission, script: ArrayScript, *, avoid_suspects: bool) -> None:
        """Set the nodes that an array is to exclude, before it is submitted."""
        host = self._poller.host
        wanted = node_health.to_avoid(self._poller.ledger.nodes, host.now, suspects=avoid_suspects)
        array.exclusion = await exclusions.choose(host, script.job_spec, wanted, script.raised(array))

    async def revise_nodes(self, revisions: Sequence[tuple[ArraySubmission, list[str]]]) -> None:
        """Change the nodes that queued arrays exclude. Where the site forbids that, their tasks are queued anew."""
        host = self._poller.host
        await self.withdraw([array for array, wanted in revisions if not await exclusions.update(host, array, wanted)])

    async def submit(self, array: ArraySubmission, script: ArrayScript) -> Refused | None:
        poller = self._poller
        token = new_token(poller.token_prefix)
        array.name, array.folder = with_token(script.array_name, token), f"{poller.folder}/arrays/{token}"
        array.cluster, array.validator = script.job_spec.effective.get("clusters"), validator_of(script.validate)
        array.user, array.created = poller.user, poller.host.now
        poller.ledger.arrays.append(array)
        poller.ledger.tried |= array.tiles
        files = script.files(array)
        await self.tracker.stage(array, script.job_spec, script.batch_script(array, poller.folder), *files)
        return await self.tracker.submit(array, script.job_spec, script.options(array))

    def unanswered(self, run: str | None) -> list[ArraySubmission]:
        """The arrays whose job id never reached the ledger: this run's, overdue ones, or with None all of them."""
        arrays = (array for array in self._poller.ledger.arrays if not array.job_id)
        return [array for array in arrays if run in (None, array.run) or array.is_overdue(self._poller.host.now)]

    async def recover(self, run: str | None) -> bool:
        """Find the jobs of the unanswered arrays, and say whether there were any such arrays."""
        arrays = self.unanswered(run)
        for array in arrays:
            await self.tracker.recover(array, self._poller.queues[array.cluster])
        return bool(arrays)

    async def recover_to_cancel(self, run: str | None) -> None:
        """Recovering writes to the disk. If that is full, the unanswered arrays are cancelled by name."""
        try:
            await self.recover(run)
        except DiskFullError:
            for array in self.unanswered(run):
                queue = self._poller.queues[array.cluster]
                await self.tracker.cancel_rows(array.cluster, (row for row in queue if row.name == array.name))

    async def withdraw(self, arrays: Sequence[ArraySubmission]) -> None:
        """Cancel the pending tasks of these arrays, at no cost to their tiles. That is stored before Slurm is told."""
        for array in arrays:
            array.withdrawn = True
        if arrays:
            await self._poller.commit()
        for array in arrays:
            await work_stealing.stop(self._poller.host, array)
            await self.tracker.cancel(array, pending_only=True)
            array.pending = {}

    async def cancel_orphans(self) -> None:
        for cluster, rows in self._poller.orphans().items():
            await self.tracker.cancel_rows(cluster, rows)

    async def cancel(self, arrays: Sequence[ArraySubmission], spare: Ranges = Ranges()) -> None:
        """:param spare: Tiles whose running tasks go on, since another run is waiting for them."""
        ours = [array for array in arrays if array.is_controlled_by(self._poller.user)]
        for array in ours:
            array.withdrawn = True
        try:
            await self._poller.commit()
        except DiskFullError as error:
            self._log.warning("Cancelling, though the ledger cannot be told: %s", error)
        finally:  # nothing must keep the jobs running
            for array in (array for array in ours if array.job_id):
                await self._cancel_one(array, spare)

    async def _cancel_one(self, array: ArraySubmission, spare: Ranges) -> None:
        target = str(array.job_id)
        if array.tiles & spare:  # the other run submits again those of its tiles that were still pending
            await work_stealing.stop(self._poller.host, array)
            await self.tracker.cancel(array, pending_only=True)
            packs = array.tiles_by_task(array.open).items()
            tasks = Ranges.of(n for n, own in packs if not (Ranges.of(own) | array.started.get(n, Ranges())) & spare)
            target = f"{target}_[{tasks}]" if tasks else ""
        if target:
            await self.tracker.cancel(array, target)
        self._log.info("Cancelled job %s", array.reference)
