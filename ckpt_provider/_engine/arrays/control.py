"""Report on a campaign, or stop it, knowing only its ``tile_output``."""

from typing import Self, TypedDict

from ckpt_provider._engine.arrays import campaign_paths, output_checks, report
from ckpt_provider._engine.arrays.ledger import CampaignRun
from ckpt_provider._engine.arrays.poller import Poller
from ckpt_provider._engine.arrays.run_status import status_of
from ckpt_provider._engine.arrays.submitter import ArraySubmitter
from ckpt_provider._engine.operation import Log, TaskAttempt
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.state.store import retry_on_conflict
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError

_CALLER = TaskAttempt(name="ckpt/status")


class CampaignStatus(report.Counts):
    tile_output: str
    complete: bool
    missing_tiles: str
    failed_tiles: str
    failures: list[report.FailureGroup]
    jobs: list[str]
    pending_reasons: list[str]
    runs: list[str]


class Cancellation(TypedDict):
    tile_output: str
    cancelled_tiles: str
    stopped_runs: list[str]
    adopted_jobs: list[str]


class CampaignControl:
    """Submits nothing. It checks outputs with the settings of the campaign's latest run."""

    def __init__(self, poller: Poller, log: Log) -> None:
        self._poller, self._submitter = poller, ArraySubmitter(poller, log)
        self._settings = list(poller.ledger.runs.values())[-1].settings

    @classmethod
    async def find(cls, host: Host, tile_output: str, workdir: str, log: Log) -> Self:
        output, folder = await campaign_paths.locate(host, tile_output, workdir)
        return cls(await cls.poller_of(host, folder, f"no campaign has been started for {output}"), log)

    @staticmethod
    async def poller_of(host: Host, folder: str, if_none: str) -> Poller:
        poller = Poller(host, folder, _CALLER.key, {})
        await poller.store.refresh()
        if not poller.ledger.runs:
            raise InputError(f"{if_none}; name it as you did to run it")
        return poller

    async def status(self) -> CampaignStatus:
        """The state of the full set of tiles, from the queue and the disk. Nothing is stored."""
        await self._poller.poll(self._settings.cluster, self._settings.output_wait)
        ledger, now = self._poller.ledger, self._poller.host.now
        found = await self._poller.check_outputs(self._settings, ledger.full)
        output_checks.enter(ledger, found)
        ledger.done -= found.unvalidated - self._poller.just_validated(self._settings.validator)
        failed = (ledger.suspect & ledger.full) - ledger.done - ledger.in_flight
        whole = CampaignRun(caller=_CALLER, settings=self._settings, tiles=ledger.full, since=0, started=now)
        counts = report.progress(ledger, whole, status_of(ledger, whole), now)
        missing = ledger.full - ledger.done
        return {
            "tile_output": ledger.output,
            "total": counts["total"],
            "done": counts["done"],
            "running": counts["running"],
            "queued": counts["queued"],
            "waiting": len(missing - ledger.in_flight - failed),
            "failed": len(failed),
            "complete": not missing,
            "missing_tiles": str(missing),
            "failed_tiles": str(failed),
            "failures": report.failure_groups(ledger, whole, failed),
            "jobs": [array.reference for array in ledger.arrays if array.job_id],
            "pending_reasons": [states.explain(reason) for reason in report.pending_reasons(ledger)],
            "runs": await self._live_runs(),
        }

    async def stop(self) -> Cancellation:
        """Cancel all of our jobs, and end every run, which would otherwise submit them again."""
        stopped = await self._live_runs()
        cancelled: list[Ranges] = []
        await retry_on_conflict(lambda: self._stop(cancelled))
        ledger = self._poller.ledger
        return {
            "tile_output": ledger.output,
            "cancelled_tiles": str(Ranges.union(cancelled)),
            "stopped_runs": stopped,
            "adopted_jobs": [array.reference for array in ledger.arrays if array.adopted],
        }

    async def _stop(self, cancelled: list[Ranges]) -> None:
        poller = self._poller
        await poller.poll(self._settings.cluster, self._settings.output_wait)
        for user, jobs in poller.jobs_of_others().items():
            raise InputError(f"nothing was cancelled: jobs {jobs} belong to the user {user}, who must cancel them")
        await self._submitter.recover_to_cancel(None)
        for run in poller.ledger.runs.values():
            run.finished = True
        cancelled += (array.held for array in poller.ledger.arrays if not array.adopted)
        await self._submitter.cancel(poller.ledger.arrays)
        await self._submitter.cancel_orphans()

    async def _live_runs(self) -> list[str]:
        return sorted(self._poller.ledger.runs[key].caller.name for key in await self._poller.alive_runs())
