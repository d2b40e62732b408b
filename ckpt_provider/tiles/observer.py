"""Bring a campaign's ledger up to date in memory. This only reads, so triggers may do it."""

from collections.abc import Iterable

from ckpt_provider.ranges import Ranges
from ckpt_provider.shell.host import Host, op
from ckpt_provider.shell.session import Operation
from ckpt_provider.slurm.parse import Row
from ckpt_provider.slurm.submission import live_with_prefix
from ckpt_provider.slurm.survey import Survey
from ckpt_provider.store import Store
from ckpt_provider.tiles import settle
from ckpt_provider.tiles.ledger import Batch, Ledger
from ckpt_provider.tiles.pattern import TilePattern

_LEAST_PATIENCE_SECONDS = 10


class Observer:
    def __init__(self, host: Host, folder: str, key: str, doubted: dict[str, dict[int, float]]) -> None:
        self.host, self.folder, self.key, self.doubted = host, folder, key, doubted
        self.store = Store(host, folder, Ledger())
        self.queues: dict[str | None, list[Row]] = {}
        self._closed: list[tuple[Batch, Ranges]] = []
        self._closed_at = 0

    @property
    def ledger(self) -> Ledger:
        return self.store.value

    @property
    def campaign_id(self) -> str:
        return self.folder.rpartition("/")[2]

    async def look(self, cluster: str | None, output_wait: float) -> None:
        if not self.store.revision:
            await self.store.refresh()
        while True:
            # The ledger is checked last: if it is unchanged, it describes all that the survey saw.
            survey = await Survey.take(
                self.host, self.ledger.batches, [cluster], [self._sign_of_life(), self.store.check()]
            )
            if not await self.store.accept(survey.extras[-1]):
                break
        self.queues = survey.queues
        batches = [batch for batch in self.ledger.batches if batch.job_id]
        for batch in batches:
            batch.doubted |= self.doubted.get(batch.reference, {})
        patience = max(output_wait, _LEAST_PATIENCE_SECONDS)
        judgements = await survey.judge(batches, patience)
        present = await self.present(settle.claimed_successes(batches, judgements))
        moment = settle.Moment(survey.now, present, output_wait, patience)
        if self._closed_at != self.store.epoch:
            self._closed, self._closed_at = [], self.store.epoch
        for batch, judgement in zip(batches, judgements, strict=True):
            self._closed.append((batch, settle.settle(self.ledger, batch, judgement, moment)))
        self._closed = [(batch, tasks) for batch, tasks in self._closed if tasks and batch.folder]
        self.ledger.batches = [batch for batch in self.ledger.batches if batch.open]
        self.doubted |= {batch.reference: batch.timers(self.doubted.get(batch.reference, {})) for batch in batches}

    def _sign_of_life(self) -> Operation:
        return op("touch", path=f"{self.folder}/alive/{self.key}")

    async def present(self, tiles: Ranges) -> Ranges:
        if not tiles:
            return Ranges()
        template = TilePattern.parse(self.ledger.output).template
        return Ranges.merged(await self.host.one("present", template=template, spans=tiles.spans))

    async def alive_runs(self) -> set[str]:
        """The other runs that have looked at the campaign lately."""
        ages = await self.host.one("ages", folder=f"{self.folder}/alive", own=self.key)
        return {
            key
            for key, run in self.ledger.runs.items()
            if key != self.key and not run.finished and ages.get(key, float("inf")) < 120 + 3 * run.policy.poll_interval
        }

    def strays(self) -> set[tuple[str | None, str, str]]:
        """Live jobs of this campaign that no batch waits for: late twins, and the requeued after their end."""
        owners = {batch.name: batch.job_id for batch in self.ledger.batches}
        return {
            (cluster, row.job_id, row.name)
            for cluster, queue in self.queues.items()
            for row in live_with_prefix(queue, self.campaign_id)
            if owners.get(row.name, "") not in (None, row.job_id)
        }

    async def commit(self, *first: Operation) -> None:
        """Store the ledger, then bar the closed tasks from running again and put finished batches away."""
        closed = self._closed if self._closed_at == self.store.epoch else []
        is_new = not self.store.revision
        await self.store.commit(*first)
        self._closed = []
        self.doubted.clear()  # the ledger has them now
        if closed or is_new:  # a new campaign had no folder for the first sign
            await self.host.call(self._sign_of_life(), *_tidy(closed))


def _tidy(closed: list[tuple[Batch, Ranges]]) -> Iterable[Operation]:
    for batch, tasks in closed:
        if batch.open:
            yield op("append", path=f"{batch.folder}/closed", text="".join(f"{task}\n" for task in tasks))
        else:
            yield op("archive", folder=batch.folder, patterns=["owner", "script", "*.rec", "*.log"])
