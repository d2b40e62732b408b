"""Bring a campaign's ledger up to date in memory. This only reads, so triggers may do it."""

from collections.abc import Iterable, Sequence

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.shell.host import Host, op
from ckpt_provider._engine.shell.session import Operation
from ckpt_provider._engine.slurm import answers
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.submission import live_with_prefix
from ckpt_provider._engine.slurm.survey import Survey
from ckpt_provider._engine.store import Store
from ckpt_provider._engine.tiles import settle, sightings
from ckpt_provider._engine.tiles.ledger import Batch, Ledger
from ckpt_provider._engine.tiles.pattern import TilePattern
from ckpt_provider._engine.tiles.sightings import Seen
from ckpt_provider._engine.tiles.trace import TAIL_BYTES, Sighting

_LEAST_PATIENCE_SECONDS = 10
_LOGS_PER_LOOK = 64
"""Of tiles that run, and as many again of tiles that have ended."""


class Observer:
    def __init__(self, host: Host, folder: str, key: str, doubted: dict[str, dict[int, float]]) -> None:
        self.host, self.folder, self.key, self.doubted = host, folder, key, doubted
        self.store = Store(host, folder, Ledger())
        self.queues: dict[str | None, list[Row]] = {}
        self._closed: list[tuple[Batch, Ranges]] = []
        self._closed_at = 0
        self._running: list[Seen] = []

    @property
    def ledger(self) -> Ledger:
        return self.store.value

    @property
    def running(self) -> list[Sighting]:
        return [each.sighting for each in self._running]

    @property
    def campaign_id(self) -> str:
        return self.folder.rpartition("/")[2]

    async def look(self, cluster: str | None, output_wait: float) -> None:
        if not self.store.revision:
            await self.store.refresh()
        # Logs are read only on round trips that are made anyway, so this one goes by the last look's paths.
        logs = _paths(self._running)
        while True:
            # The ledger is checked last: if it is unchanged, it describes all that the survey saw.
            extras = [*map(_read_tail, logs), self._sign_of_life(), self.store.check()]
            survey = await Survey.take(self.host, self.ledger.batches, [cluster], extras)
            if not await self.store.accept(survey.extras[-1]):
                break
        self.queues = survey.queues
        batches = [batch for batch in self.ledger.batches if batch.job_id]
        for batch in batches:
            batch.doubted |= self.doubted.get(batch.reference, {})
        patience = max(output_wait, _LEAST_PATIENCE_SECONDS)
        judgements = await survey.judge(batches, patience)
        self._running = [
            seen
            for batch in batches
            for seen in sightings.running(batch, survey.queues[batch.cluster], survey.records(batch), survey.now)
        ]
        ended = [list(sightings.ended(*pair)) for pair in zip(batches, judgements, strict=True)]
        tails = dict(zip(logs, survey.extras, strict=False))
        unread = [seen for each in ended for seen in each if seen.sighting.tail is None]
        present = await self._inspect(settle.claimed_successes(batches, judgements), unread, tails)
        moment = settle.Moment(survey.now, present, output_wait, patience)
        if self._closed_at != self.store.epoch:
            self._closed, self._closed_at = [], self.store.epoch
        for batch, judgement, seen in zip(batches, judgements, ended, strict=True):
            closed = settle.settle(self.ledger, batch, judgement, moment)
            sightings.remember(self.ledger, batch, closed, seen)
            self._closed.append((batch, closed))
        self._closed = [(batch, tasks) for batch, tasks in self._closed if tasks and batch.folder]
        self.ledger.batches = [batch for batch in self.ledger.batches if batch.open]
        self.doubted |= {batch.reference: batch.timers(self.doubted.get(batch.reference, {})) for batch in batches}

    def _sign_of_life(self) -> Operation:
        return op("touch", path=f"{self.folder}/alive/{self.key}")

    async def present(self, tiles: Ranges) -> Ranges:
        return Ranges.merged(*await self.host.call(self._find_outputs(tiles))) if tiles else Ranges()

    def _find_outputs(self, tiles: Ranges) -> Operation:
        return op("present", template=TilePattern.parse(self.ledger.output).template, spans=tiles.spans)

    async def _inspect(self, claimed: Ranges, ended: Sequence[Seen], tails: dict[str, str]) -> Ranges:
        """Return which ``claimed`` tiles have an output, and give tiles their tails from the same round trip."""
        spans, fresh = [], {}
        if claimed:
            logs = [*_paths(ended[::-1]), *(path for path in _paths(self._running) if path not in tails)]
            spans, *texts = await self.host.call(self._find_outputs(claimed), *map(_read_tail, logs))
            fresh = dict(zip(logs, texts, strict=True))
        readable = {path: answers.readable(text) for path, text in (tails | fresh).items()}
        for seen in (*ended, *self._running):
            seen.take_tail(readable)
        return Ranges.merged(spans)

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


def _paths(seen: Sequence[Seen]) -> list[str]:
    return list(dict.fromkeys(path for each in seen[:_LOGS_PER_LOOK] for path in each.paths))


def _read_tail(path: str) -> Operation:
    return op("tail", path=path, limit=TAIL_BYTES)


def _tidy(closed: list[tuple[Batch, Ranges]]) -> Iterable[Operation]:
    for batch, tasks in closed:
        if batch.open:
            yield op("append", path=f"{batch.folder}/closed", text="".join(f"{task}\n" for task in tasks))
        else:
            yield op("archive", folder=batch.folder, patterns=["owner", "script", "*.rec", "*.log"])
