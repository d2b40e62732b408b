"""``ckpt latest``."""

from typing import Annotated, Any

from typer import Option

from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.options import Given, OptionsOf
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.checkpoints.fields import LatestFields
from ckpt_provider.errors import InputError

_POLL_SECONDS = 5


async def latest(
    resume: Annotated[Given, OptionsOf(LatestFields)],
    path_only: Annotated[bool, Option("--path-only", help="Print just the path, for $(...) in a job script.")] = False,
    *,
    cluster: Cluster,
    output: Output,
) -> None:
    """Show the checkpoint to resume from."""
    from ckpt_provider._cli import loop, requests
    from ckpt_provider._engine.checkpoints.resume.latest import Latest, LatestRequest, LatestState

    if path_only and output.as_json:
        raise InputError("give --path-only or --json, not both")
    request = requests.read_for_checkpoints(LatestRequest, cluster, resume)
    async with cluster.host() as host:
        search = Latest(host, LatestState(poll_interval=_POLL_SECONDS), output)
        start = await loop.drive(search, lambda: search.step(request))
    if path_only:
        output.verbatim(start.path)
    else:
        output.result({**start.value, "fresh": not start.save}, _show)


def _show(output: Output, result: dict[str, Any]) -> None:
    step = "none" if result["step"] is None else str(result["step"])
    output.line(f"Step: {step}{', a fresh start' if result['fresh'] else ''}")  # a table would fold the path
    output.line(f"Path: {result['path'] or 'none'}")
