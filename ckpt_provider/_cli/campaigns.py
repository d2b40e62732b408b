"""Follow a campaign of tiles, or a sweep, to its end."""

import asyncio
import contextlib
from typing import Any, Literal

from ckpt_provider._cli import loop
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.arrays import report
from ckpt_provider._engine.arrays.campaign import Campaign
from ckpt_provider.errors import CkptError

_LEAVE_SECONDS = 10


async def follow(campaign: Campaign, request: Any, output: Output, command: Literal["tiles", "sweep"]) -> Any:
    """Returns its report. If the command is stopped first, the jobs go on."""
    how = " without --redo" if request.redo else ""  # the ledger remembers what is left
    advice = f"Queued jobs go on. Run this again{how} to carry on, or `ckpt {command} cancel` to end them."
    try:
        with loop.if_stopped(campaign, advice), output.bar() as set_bar:

            def show() -> None:
                if counts := campaign.published.get("progress"):
                    line = report.progress_line(counts, "tile" if command == "tiles" else "item")
                    set_bar(counts["done"], counts["total"], line)

            return await loop.drive(campaign, lambda: campaign.step(request), show)
    except BaseException:
        # If this fails, other runs merely take this one for alive for a few more minutes.
        with contextlib.suppress(CkptError, TimeoutError):
            await asyncio.wait_for(campaign.leave(), _LEAVE_SECONDS)
        raise
