"""``ckpt tiles run``, ``status`` and ``cancel``."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated, Any

from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.command import command, group
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.options import Given, OptionsOf, PollInterval
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.arrays.fields import ScolaFields

if TYPE_CHECKING:
    from ckpt_provider._engine.arrays.control import CampaignControl

app = group("Run, inspect or cancel a campaign of tiles.")


class _TileFields(ScolaFields):
    """The command takes a campaign in sCOLA's terms, or by the operator's arguments, so neither is required."""

    script_path: Any = None
    """The script that makes one tile. Use it in place of -sd and -sf."""
    local_script: str | None
    """That script as a file on this machine, which is sent to the cluster."""
    tile_output: Any = None
    """The path that a tile writes, such as out/tile{tile}.h5. Use it in place of -wd, -tf and --extension."""
    workdir: str | None = None
    """With --tile-output, this is the same as -d. Without it, it is the same as -wd, as in sCOLA's script."""
    tiles_per_dim: int | None = None  # type: ignore[assignment]
    """For a cube, the number of tiles along one side. By default it is 4, unless --tile-output is given or the script
    has an --array line."""
    jobname: str | None = None
    """Adopt your queued jobs that have this name plus a tile's number. By default it is sCOLA_, unless --tile-output
    is given."""
    no_placeholder: bool = False
    """Replace no text in the script."""


_NAMING = ("directory", "output_dir", "tilefile", "extension", "tile_output", "workdir")
_Location = Annotated[Given, OptionsOf(_TileFields, only=_NAMING)]
"""The options that say which campaign is meant."""


@command(app)
async def run(
    location: _Location,
    settings: Annotated[Given, OptionsOf(_TileFields, without=_NAMING)],
    *,
    poll_interval: PollInterval = 60,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Run the tiles that have no output, and retry failures.

    Ctrl-C leaves the jobs running. A later run, or the tiled_array DAG, picks them up.
    """
    from ckpt_provider._cli import campaigns, loop, tile_tables
    from ckpt_provider._cli.tile_request import TileOptions
    from ckpt_provider._engine.arrays.campaign import Campaign, CampaignState

    state = CampaignState(caller=loop.caller(), poll_interval=loop.interval(poll_interval))
    async with cluster.host() as host:
        request = await TileOptions(cluster, host, location).request(settings)
        campaign = Campaign(host, state, output)
        summary = await campaigns.follow(campaign, request, output, "tiles")
    output.result(summary, tile_tables.outcome)
    return Exit.OK if not summary["unfinished_tiles"] else Exit.GAVE_UP if summary["halted"] else Exit.FAILED


@command(app)
async def status(location: _Location, cluster: Cluster, output: Output) -> None:
    """Show how a campaign stands, whoever started it."""
    from ckpt_provider._cli import tile_tables

    async with _control(location, cluster, output) as control:
        output.result(await control.status(), tile_tables.status)


@command(app)
async def cancel(location: _Location, cluster: Cluster, output: Output) -> None:
    """Cancel a campaign's jobs, and end the runs that follow it."""
    from ckpt_provider._cli import tile_tables

    async with _control(location, cluster, output) as control:
        output.result(await control.stop(), tile_tables.cancellation)


@contextlib.asynccontextmanager
async def _control(location: _Location, cluster: Cluster, output: Output) -> AsyncIterator["CampaignControl"]:
    from ckpt_provider._cli.tile_request import TileOptions
    from ckpt_provider._engine.arrays.control import CampaignControl

    async with cluster.host() as host:
        options = TileOptions(cluster, host, location)
        yield await CampaignControl.find(host, await options.tile_output(), options.workdir, output)
