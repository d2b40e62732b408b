"""Decide what of a campaign's course is worth a line in the log."""

from typing import Any

from pydantic import BaseModel

from ckpt_provider.ranges import Ranges
from ckpt_provider.slurm import states
from ckpt_provider.tiles import report
from ckpt_provider.tiles.ledger import Ledger, Run
from ckpt_provider.tiles.standing import history, standing
from ckpt_provider.work import Work

_REPORT_SECONDS = 60
_FAILURES_LOGGED = 20


class Narrator(BaseModel):
    report_every: int = 1
    reported_at: float = 0
    reported_done: int = 0
    logged_serial: int = 0

    def failures(self, work: Work[Any, Any], ledger: Ledger, run: Run) -> None:
        known = max(self.logged_serial, run.since)
        fresh = [tile for tile, past in ledger.failures.items() if past[-1].serial > known]
        for tile in fresh[:_FAILURES_LOGGED]:
            work.log.warning("%s", report.describe(tile, history(ledger, run, tile)))
        if rest := Ranges.of(fresh[_FAILURES_LOGGED:]):
            work.log.warning("Tiles %s failed too", rest.brief())
        self.logged_serial = ledger.serial

    def progress(self, work: Work[Any, Any], ledger: Ledger, run: Run, now: float, *, final: bool) -> None:
        where, reasons = standing(ledger, run), report.pending_reasons(ledger)
        pending = "; ".join(map(states.explain, reasons))
        work.say("pending", pending and f"Pending: {pending}", warn=any(map(states.needs_a_person, reasons)))
        work.say("halt", where.halt and f"Stopped submitting: {where.halt}", warn=True)
        counts = work.published["progress"] = report.progress(ledger, run, where, now)
        is_due = counts["done"] - self.reported_done >= self.report_every or now - self.reported_at >= _REPORT_SECONDS
        if final or is_due:
            work.say("progress", report.progress_line(counts))
            self.reported_at, self.reported_done = now, counts["done"]
