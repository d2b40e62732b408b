"""``ckpt gc``."""

from typing import Annotated, Any

import typer

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.options import Config, Given, OptionsOf, PathOrRun, ProofOptions
from ckpt_provider._cli.output import Cell, Output, Terse
from ckpt_provider._engine.checkpoints.retention.fields import RetentionFields

_STYLES = {"keep": "green", "blocked": "yellow", "delete": "red", "deleted": "bold red"}


class _GcFields(PathOrRun, RetentionFields):
    pass


async def gc(
    context: typer.Context,
    retention: Annotated[Given, OptionsOf(_GcFields, without=["warn_every"])],
    proof: ProofOptions,
    *,
    config: Config = None,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Plan which checkpoints to delete. With --delete, carry out the plan.

    checkpoints.yaml is read only with --config, and a run in it must then have `delete: true` as well. Whatever the
    rules, a checkpoint is kept if it is pinned, if a job is using it, or if the trainer's pointer file names it.
    """
    import asyncio

    from ckpt_provider._cli import loop
    from ckpt_provider._cli.each_run import EachRun
    from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
    from ckpt_provider._engine.checkpoints.retention.executor import RetentionRun, RetentionState

    one_at_a_time = asyncio.Lock()

    async def collect(clients: Any, request: RetentionRequest, _: Output) -> Any:
        async with one_at_a_time:
            state = RetentionState(caller=loop.caller(), poll_interval=0)
            return await RetentionRun(clients, state, Terse()).step(request)

    each_run = EachRun("retention", RetentionRequest, collect, _show, aws, cluster, output)
    return await each_run.run(context, config, retention | proof)


def _show(output: Output, result: Any) -> None:
    from ckpt_provider._cli import checkpoint_table
    from ckpt_provider._engine.checkpoints.retention import report

    deleted = set(result["deleted"])

    def verdict_and_reason(row: dict[str, Any]) -> list[Cell]:
        verdict = "deleted" if row["name"] in deleted else row["verdict"]
        return [(verdict, _STYLES[verdict]), "; ".join(row["reasons"])]

    checkpoint_table.show(output, result, ("Verdict", "Reason"), verdict_and_reason)
    for line in report.about_best(result):
        output.line(line)
    output.line(report.summary(result), "bold")
    if not result["delete"] and any(
        row["verdict"] == "delete" or row["bytes_to_drop"] for row in result["checkpoints"]
    ):
        output.line("Add --delete to carry it out.")
