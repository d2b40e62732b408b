"""``ckpt tiles run``, ``status`` and ``cancel``."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

import typer

from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.command import command, group
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.output import Output
from ckpt_provider._cli.tile_options import Place, Script, Selection, Tuning
from ckpt_provider.errors import CkptError

if TYPE_CHECKING:
    from ckpt_provider._engine.arrays.control import CampaignControl

_LEAVE_SECONDS = 10
_JOBS_GO_ON = "Queued jobs go on. Run this again{} to carry on, or `ckpt tiles cancel` to end them."

app = group("Run, inspect or cancel a campaign of tiles.")


@command(app)
async def run(
    place: Place,
    script: Script,
    selection: Selection,
    tuning: Tuning,
    *,
    poll_interval: Annotated[float, typer.Option(metavar="SECONDS", help="The longest pause between polls.")] = 60,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Run the tiles that have no output, and retry failures.

    Ctrl-C leaves the jobs running. A later run, or the tiled_array DAG, picks them up.
    """
    import asyncio

    from ckpt_provider._cli import loop, tile_tables
    from ckpt_provider._cli.tile_request import Reader
    from ckpt_provider._engine.arrays import report
    from ckpt_provider._engine.arrays.campaign import Campaign, CampaignState

    memory = CampaignState(caller=loop.caller(), poll_interval=loop.interval(poll_interval))
    async with cluster.host() as host:
        request = await Reader(cluster, host, place).request(script, selection, tuning)
        campaign = Campaign(host, memory, output)
        advice = _JOBS_GO_ON.format(" without --redo" if request.redo else "")  # the ledger remembers what is left
        try:
            with loop.if_stopped(campaign, advice), output.bar() as set_bar:

                def show() -> None:
                    if counts := campaign.published.get("progress"):
                        set_bar(counts["done"], counts["total"], report.progress_line(counts))

                summary = await loop.drive(campaign, lambda: campaign.step(request), show)
        except BaseException:
            # If this fails, the run merely counts as alive for some minutes more.
            with contextlib.suppress(CkptError, TimeoutError):
                await asyncio.wait_for(campaign.leave(), _LEAVE_SECONDS)
            raise
    output.result(summary, tile_tables.outcome)
    return Exit.OK if not summary["unfinished_tiles"] else Exit.GAVE_UP if summary["halted"] else Exit.FAILED


@command(app)
async def status(place: Place, cluster: Cluster, output: Output) -> None:
    """Show how a campaign stands, whoever started it."""
    from ckpt_provider._cli import tile_tables

    async with _control(place, cluster, output) as visit:
        output.result(await visit.status(), tile_tables.status)


@command(app)
async def cancel(place: Place, cluster: Cluster, output: Output) -> None:
    """Cancel a campaign's jobs, and end the runs that follow it."""
    from ckpt_provider._cli import tile_tables

    async with _control(place, cluster, output) as visit:
        output.result(await visit.stop(), tile_tables.cancellation)


@contextlib.asynccontextmanager
async def _control(place: Place, cluster: Cluster, output: Output) -> AsyncIterator["CampaignControl"]:
    from ckpt_provider._cli.tile_request import Reader
    from ckpt_provider._engine.arrays.control import CampaignControl

    async with cluster.host() as host:
        reader = Reader(cluster, host, place)
        yield await CampaignControl.find(host, await reader.tile_output(), reader.workdir, output)
