"""Look at a campaign, or stop it, knowing only its ``tile_output``."""

import contextlib
from typing import Any

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.store import OvertakenError
from ckpt_provider._engine.tiles import address, report, runs, stock
from ckpt_provider._engine.tiles.campaign import Campaign
from ckpt_provider._engine.tiles.ledger import Run
from ckpt_provider._engine.tiles.observer import Observer
from ckpt_provider._engine.tiles.standing import standing
from ckpt_provider.errors import InputError

_RACES = 5


class Visit(Campaign):
    """A run that submits nothing, and borrows the policy of the latest that did."""

    async def find(self, tile_output: str, workdir: str) -> None:
        output, self.memory.folder = await address.locate(self.host, tile_output, workdir)
        self._observer = Observer(self.host, self.memory.folder, self._key, self.memory.doubted)
        await self._observer.store.refresh()
        if not self._ledger.runs:
            raise InputError(f"no campaign has been started for {output}; name it as you did to run it")
        self.memory.policy = list(self._ledger.runs.values())[-1].policy

    async def status(self) -> dict[str, Any]:
        """How the full set stands, by the queue and the disk as they are now. Nothing is stored."""
        await self._look()
        assert self.memory.policy
        ledger, now = self._ledger, self.host.now
        found = await self._stock(self.memory.policy, ledger.full)
        stock.enter(ledger, found)
        ledger.done -= found.unvalidated - self._observer.just_validated(self.memory.policy.validator)
        failed = (ledger.suspect & ledger.full) - ledger.done - ledger.in_flight
        whole, part = self._since_the_start(ledger.full), self._since_the_start(failed)
        counts = report.progress(ledger, whole, standing(ledger, whole), now)
        missing = ledger.full - ledger.done
        return {
            "tile_output": ledger.output,
            **{name: counts[name] for name in ("total", "done", "running", "queued")},
            "waiting": len(missing - ledger.in_flight - failed),
            "failed": len(failed),
            "complete": not missing,
            "missing_tiles": str(missing),
            "failed_tiles": str(failed),
            "failures": report.summary(ledger, part, standing(ledger, part), now)["failures"],
            "jobs": [batch.reference for batch in ledger.batches if batch.job_id],
            "pending_reasons": [states.explain(reason) for reason in report.pending_reasons(ledger)],
            "runs": await self._live_runs(),
        }

    async def stop(self) -> dict[str, Any]:
        """Cancel all of our jobs, and end every run, which would otherwise submit them again."""
        stopped, cancelled = await self._live_runs(), Ranges()
        for _ in range(_RACES):
            with contextlib.suppress(OvertakenError):
                cancelled |= await self._take_over()
                await self.cancel()
                await self._cancel_strays()
                return {
                    "tile_output": self._ledger.output,
                    "cancelled_tiles": str(cancelled),
                    "stopped_runs": stopped,
                    "adopted_jobs": [batch.reference for batch in self._ledger.batches if batch.adopted],
                }
        raise OvertakenError(f"other runs keep changing the ledger in {self.memory.folder}; try again")

    async def _take_over(self) -> Ranges:
        """Become the only live run. Returns the tiles that our jobs hold."""
        assert self.memory.policy
        await self._look()
        ledger = self._ledger
        for user, jobs in self._observer.jobs_of_others().items():
            raise InputError(f"nothing was cancelled: jobs {jobs} belong to the user {user}, who must cancel them")
        for run in ledger.runs.values():
            run.finished = True
        runs.join(ledger, self.memory.caller, self.memory.policy, ledger.full, Ranges(), (), self.host.now)
        await self._observer.commit()
        return Ranges.union(batch.tiles_of(batch.open) for batch in ledger.batches if not batch.adopted)

    def _since_the_start(self, tiles: Ranges) -> Run:
        assert self.memory.policy
        return Run(caller=self.memory.caller, policy=self.memory.policy, tiles=tiles, since=0, started=self.host.now)

    async def _live_runs(self) -> list[str]:
        return sorted(self._ledger.runs[key].caller.name for key in await self._observer.alive_runs())
