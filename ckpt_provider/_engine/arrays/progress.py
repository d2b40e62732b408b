"""Log a campaign's progress and failures, and publish the values that the Tiles tab shows."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from ckpt_provider._engine.arrays import report, summary, tile_names, ui_models
from ckpt_provider._engine.arrays.attempt_history import AttemptInfo
from ckpt_provider._engine.arrays.campaign_spec import CampaignSpec
from ckpt_provider._engine.arrays.ledger import CampaignRun, Ledger
from ckpt_provider._engine.arrays.output_checks import OutputStatus
from ckpt_provider._engine.arrays.run_end import RunEnd
from ckpt_provider._engine.arrays.run_status import history, status_of
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Operation
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import node_health, states

_REPORT_SECONDS = 60
_FAILURES_LOGGED = 20
_SAMPLES = 60


async def log_start(
    operation: Operation[Any, Any], ledger: Ledger, run: CampaignRun, spec: CampaignSpec, found: OutputStatus
) -> None:
    """Log what a run has found as it joins its campaign."""
    done, queued = len(ledger.done_for(run) & run.tiles), len(ledger.in_flight & run.tiles)
    log, total = operation.log, f"{len(run.tiles)} {ledger.noun}s"
    log.info("%s: %s, of which %d are done and %d already queued", ledger.shown_output, total, done, queued)
    if small := (found.small & run.tiles) - ledger.in_flight:
        which = await tile_names.some(operation.host, ledger, small)
        log.warning("Running %s again, for an output that is below min_size", which)
    if (asked := spec.request.all_tiles or spec.declared) and asked != ledger.full:
        log.warning(
            "The campaign's full set is %s, by its earlier runs. To make it %s, run once with %s",
            ledger.full.brief(),
            asked.brief(),
            argument("reset_all_tiles"),
        )
    if spec.placeholder.warning:
        log.warning("%s", spec.placeholder.warning)


class ProgressReporter(BaseModel):
    report_every: int = 1
    reported_at: float = 0
    reported_done: int = 0
    logged_serial: int = 0
    done_over_time: list[tuple[int, int]] = []

    async def failures(self, operation: Operation[Any, Any], ledger: Ledger, run: CampaignRun) -> None:
        known = max(self.logged_serial, run.since)
        fresh = [tile for tile, past in ledger.failures.items() if past[-1].serial > known]
        first, rest = fresh[:_FAILURES_LOGGED], Ranges.of(fresh[_FAILURES_LOGGED:])
        names = await tile_names.look_up(operation.host, ledger, Ranges.of(first), rest)
        for tile in first:
            operation.log.warning("%s %s", names.one(tile), report.describe(history(ledger, run, tile)))
        if rest:
            which = names.some(rest)
            operation.log.warning("%s failed too", which[0].upper() + which[1:])
        self.logged_serial = ledger.serial

    def progress(
        self,
        operation: Operation[Any, Any],
        ledger: Ledger,
        run: CampaignRun,
        now: float,
        end: RunEnd | None = None,
        running: Sequence[AttemptInfo] = (),
    ) -> None:
        status, reasons = status_of(ledger, run), report.pending_reasons(ledger)
        pending = "; ".join(map(states.explain, reasons))
        operation.log_once("pending", pending and f"Pending: {pending}", warn=any(map(states.needs_a_person, reasons)))
        operation.log_once("nodes", node_health.warning(ledger.nodes, now), warn=True)
        operation.log_once("halt", status.halt and f"Stopped submitting: {status.halt}", warn=True)
        counts = operation.published["progress"] = report.progress(ledger, run, status, now)
        is_due = counts["done"] - self.reported_done >= self.report_every or now - self.reported_at >= _REPORT_SECONDS
        if end or is_due:
            operation.log_once("progress", report.progress_line(counts, ledger.noun))
            self.reported_at, self.reported_done = now, counts["done"]
        self.sample(max(0, round(now - run.started)), counts["done"], run.done_at_start)
        tiles = ui_models.tile_map(ledger, run, status, running, self.done_over_time, now, end)
        for value in (ui_models.tile_history(ledger, run), ui_models.tile_jobs(ledger, running), tiles):
            operation.published[value.key] = value.model_dump(mode="json")
        operation.summary = summary.summarize(tiles, counts["total"])

    def sample(self, seconds: int, done: int, done_at_start: int) -> None:
        """Keep the first and the latest count, and between them a bounded number that are evenly spread."""
        kept = [(0, done_at_start), *(each for each in self.done_over_time if 0 < each[0] < seconds)]
        kept += [(seconds, done)] if seconds else []
        if len(kept) > _SAMPLES:
            del kept[min(range(1, _SAMPLES), key=lambda index: kept[index + 1][0] - kept[index - 1][0])]
        self.done_over_time = kept
