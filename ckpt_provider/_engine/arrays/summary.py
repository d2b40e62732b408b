"""Sum up one run of a campaign for the overview page. No I/O."""

from collections import Counter

from ckpt_provider._engine.arrays import report
from ckpt_provider._engine.arrays.ledger import CampaignRun, Ledger
from ckpt_provider._engine.arrays.run_status import status_of
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.cost import Accounts, Cost
from ckpt_provider._engine.summaries import CampaignSummary


def summarize(ledger: Ledger, run: CampaignRun, now: float, spent: Cost | None = None) -> CampaignSummary:
    """:param spent: Once the run has ended. Until then the jobs' records give the cost, with no call to Slurm."""
    status, usage = status_of(ledger, run), ledger.usage.get(run.caller.key)
    counts = report.progress(ledger, run, status, now)
    cost = spent or Accounts({}).cost(usage.tallies if usage else [])
    given_up = status.given_up | status.denied
    causes = Counter(report.cause(past[-1]) for tile, past in ledger.failures.items() if tile in given_up)
    stuck = filter(states.needs_a_person, report.pending_reasons(ledger))
    return CampaignSummary(
        path=ledger.shown_output,
        at=now,
        noun=ledger.noun,
        total=counts["total"],
        done=counts["done"],
        running=counts["running"],
        queued=counts["queued"],
        failed=counts["failed"],
        missing_elsewhere=0 if ledger.sweep else len(ledger.full - run.tiles - ledger.done_for(run)),
        resubmits=counts["resubmits"],
        eta_seconds=counts["eta_seconds"],
        core_hours=cost["core_hours"],
        gpu_hours=cost["gpu_hours"],
        cause=max(causes, key=causes.__getitem__, default=""),
        halted=status.halt,
        stuck="; ".join(map(states.explain, stuck)),
        final=spent is not None,
    )
