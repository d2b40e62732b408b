"""``ckpt sweep run``, ``status`` and ``cancel``."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated

from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.command import command, group
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.options import Given, OptionsOf, PollInterval, refuse_blanks
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.sweeps.fields import SweepFields

if TYPE_CHECKING:
    from ckpt_provider._engine.sweeps.sweep import SweepControl

app = group("Run, inspect or cancel a sweep: a list, grid, table or folder of items.")


class _SweepFields(SweepFields):
    local_script: str | None
    """That script as a file on this machine, which is sent to the cluster."""
    workdir: str | None
    """The folder in which the jobs run and relative paths start. By default it is the current one, or with --ssh your
    home."""
    items: str
    """One plain item, which has the one field ``item``; or a list of items in JSON."""
    grid: str
    """A field and its values, such as lr=1e-3,1e-4; or all fields in JSON. Every combination is an item."""
    redo: list[str]
    """Run the item with this output again, although that exists. The old output is moved aside."""


_NAMING = ("item_output", "workdir")
_Location = Annotated[Given, OptionsOf(_SweepFields, only=_NAMING)]
"""The options that say which sweep is meant."""


@command(app)
async def run(
    location: _Location,
    settings: Annotated[Given, OptionsOf(_SweepFields, without=_NAMING)],
    *,
    poll_interval: PollInterval = 60,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Run the items that have no output, and retry failures.

    Ctrl-C leaves the jobs running. A later run, or the slurm_sweep DAG, picks them up.
    """
    from ckpt_provider._cli import campaigns, loop, requests, sweep_tables
    from ckpt_provider._engine.arrays.campaign import CampaignState
    from ckpt_provider._engine.sweeps.request import SweepRequest
    from ckpt_provider._engine.sweeps.sweep import Sweep

    for name in ("items", "grid", "min_size", "validate"):
        refuse_blanks(name, settings[name])
    given = settings | _located(location, cluster) | {"redo": tuple(settings["redo"] or ())}
    request = requests.read(SweepRequest, given)
    state = CampaignState(caller=loop.caller(), poll_interval=loop.interval(poll_interval))
    async with cluster.host() as host:
        report = await campaigns.follow(Sweep(host, state, output), request, output, "sweep")
    output.result(report, sweep_tables.outcome)
    return Exit.OK if not report["unfinished_count"] else Exit.GAVE_UP if report["halted"] else Exit.FAILED


@command(app)
async def status(location: _Location, cluster: Cluster, output: Output) -> None:
    """Show how the items of a sweep's latest run stand, whoever started it."""
    from ckpt_provider._cli import sweep_tables

    async with _control(location, cluster, output) as control:
        output.result(await control.status(), sweep_tables.status)


@command(app)
async def cancel(location: _Location, cluster: Cluster, output: Output) -> None:
    """Cancel a sweep's jobs, and end the runs that follow it."""
    from ckpt_provider._cli import sweep_tables

    async with _control(location, cluster, output) as control:
        output.result(await control.stop(), sweep_tables.cancellation)


def _located(location: Given, cluster: Cluster) -> Given:
    for name, value in location.items():
        refuse_blanks(name, value)
    return location | {"workdir": cluster.path(location["workdir"] or ".")}


@contextlib.asynccontextmanager
async def _control(location: Given, cluster: Cluster, output: Output) -> AsyncIterator["SweepControl"]:
    from ckpt_provider._engine.sweeps.sweep import SweepControl

    async with cluster.host() as host:
        yield await SweepControl.find(host, log=output, **_located(location, cluster))
