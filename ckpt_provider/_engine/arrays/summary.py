"""Sum up one run of a campaign for the overview page. It is made from the map, so that the two pages agree. No I/O."""

from ckpt_provider._engine.arrays.ui_models import TileMap
from ckpt_provider._engine.summaries import CampaignSummary


def summarize(tiles: TileMap, total: int) -> CampaignSummary:
    counts, cost = tiles.counts, tiles.cost or {}
    most = max((each for each in tiles.causes if each.failed), key=lambda each: len(each.failed), default=None)
    error = (most.error or "").partition("\n")[0] if most else ""
    return CampaignSummary(
        path=tiles.output,
        at=tiles.at,
        noun=tiles.noun,
        total=total,
        done=counts["done"],
        running=counts["running"] + counts["checking"],
        queued=counts["queued"],
        failed=counts["failed"],
        cancelled=counts["cancelled"],
        missing_elsewhere=counts["missing_elsewhere"],
        resubmits=tiles.resubmits,
        eta_seconds=tiles.eta_seconds,
        core_hours=cost.get("core_hours", 0),
        gpu_hours=cost.get("gpu_hours", 0),
        cause=most.cause + (error and f" ({error})") if most else "",
        halted=tiles.halted,
        stuck="; ".join(tiles.pending) if tiles.stuck else "",
        final=tiles.final and not tiles.was_cancelled,
    )
