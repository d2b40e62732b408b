"""Errands as the tiles of a campaign that never ends, each with a script and a job of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.shell.host import Host
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.launch import Launch, Request
from ckpt_provider._engine.tiles import report
from ckpt_provider._engine.tiles.campaign import Campaign, CampaignMemory
from ckpt_provider._engine.tiles.ledger import Batch, Policy, Resources, Run
from ckpt_provider._engine.tiles.observer import Observer
from ckpt_provider._engine.tiles.pattern import TilePattern
from ckpt_provider._engine.tiles.planner import NewArray
from ckpt_provider._engine.tiles.policy import policy_for
from ckpt_provider._engine.tiles.request import TileRequest
from ckpt_provider._engine.tiles.standing import charged, next_resources
from ckpt_provider._engine.tiles.template import Template
from ckpt_provider._engine.work import Caller, Log, digest
from ckpt_provider.errors import JobFailedError

_RECORD_WAIT_SECONDS = 60
_FAILURES_KEPT_SECONDS = 86400


@dataclass(frozen=True)
class ErrandTemplate(Template):
    output: str = ""
    """A file that the script may write. What a failed attempt left of it is moved aside."""

    shows_an_array: ClassVar[bool] = False

    @classmethod
    def of(cls, launch: Launch, output: str) -> "ErrandTemplate":
        given = {name: getattr(launch.request, name) for name in Request.model_fields}
        request = TileRequest(
            **given | {"script_path": launch.request.script_path or "errand"},
            tiles=Ranges.of([1]),
            tile_output="{tile}",
            placeholder="off",
        )
        template = cls(launch, request, output=output)
        template._check()
        return template

    def batch_script(self, batch: Batch, campaign: str, output: TilePattern, full: Ranges) -> str:
        return super().batch_script(batch, campaign, TilePattern((self.output,), ()), full)


class _ByExitCode(Observer):
    checks_outputs = False

    @property
    def campaign_id(self) -> str:
        """The folder is ``<digest>-<line>``. A copy of the run has the same name for it, but another path."""
        parent, _, name = self.folder.rpartition("/")
        return digest(f"{parent}/{name.partition('-')[2]}")


class _WarningsOnly:
    """The campaign speaks of tiles, which would mean nothing to the reader."""

    def __init__(self, log: Log) -> None:
        self.warning = log.warning

    def info(self, message: str, /, *arguments: Any) -> None:
        return


class Queue(Campaign):
    def __init__(self, host: Host, folder: str, caller: Caller, log: Log) -> None:
        super().__init__(host, CampaignMemory(caller=caller, folder=folder, poll_interval=60), _WarningsOnly(log))
        self._observer = _ByExitCode(host, folder, "errands", self.memory.doubted)

    async def look(self, max_age: float = 0) -> None:
        await self._observer.look(None, _RECORD_WAIT_SECONDS, max_age)
        if not self._observer.store.revision and (strays := self._observer.strays()):
            raise self._observer.store.lost_while_live([job_id for _, job_id, _ in strays])

    @property
    def in_flight(self) -> Ranges:
        return self._ledger.in_flight

    def stuck(self) -> list[str]:
        return [states.explain(each) for each in report.pending_reasons(self._ledger) if states.needs_a_person(each)]

    def succeeded(self, number: int) -> bool:
        return number in self._ledger.done

    def failure(self, number: int, attempts: int) -> str:
        """Why the errand has failed for good; empty while it has not."""
        failures = self._ledger.failures.get(number, [])
        if number in self.in_flight or len(charged(failures)) < attempts:
            return ""
        return report.describe(number, failures).removeprefix(f"tile {number} ")

    def job_of(self, number: int) -> str:
        return next(batch.reference for batch in self._ledger.batches if number in batch.tiles)

    async def tend(self, due: Ranges) -> None:
        """Store what has ended, and deal with submissions that went unanswered."""
        await self._recover()
        await self._cancel_strays()
        ledger, long_ago = self._ledger, self.host.now - _FAILURES_KEPT_SECONDS
        ledger.failures = {n: past for n, past in ledger.failures.items() if n in due or past[-1].at > long_ago}
        await self._observer.commit()

    async def submit(self, number: int, template: ErrandTemplate) -> bool:
        """Say whether there was room for its job. Raises if Slurm refused it for another reason."""
        failures = charged(self._ledger.failures.get(number, []))
        policy = Policy(max_running=1, max_attempts=1, max_resubmits=0, max_errors=0)
        if failures:  # what it may grow to
            policy = await policy_for(self.host, template, self.memory.poll_interval)
        policy.cluster = template.launch.effective.get("clusters")
        tiles = Ranges.of([number])
        run = Run(caller=self.memory.caller, policy=policy, tiles=tiles, since=0, started=self.host.now)
        self._ledger.output, self._ledger.runs = "{tile}", {self._key: run}
        asked: list[Resources] = []
        while (resources := next_resources(failures, run)) not in asked:  # less, if Slurm refused it for its size
            asked.append(resources)
            if await self._submit(NewArray(tiles, 1, 1, resources, bool(failures)), template):
                await self._observer.commit()
                return True
        if run.last_error:
            raise JobFailedError(run.last_error)
        return False

    async def withdraw(self, numbers: Sequence[int]) -> None:
        batches = [batch for batch in self._ledger.batches if batch.tiles & Ranges.of(numbers)]
        for batch in batches:
            batch.withdrawn = True
        try:
            await self._observer.commit()
        finally:
            for batch in batches:
                await self._cancel_batch(batch, spare=Ranges())
