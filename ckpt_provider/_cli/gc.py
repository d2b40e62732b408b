"""``ckpt gc``."""

from typing import Any

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.checkpoint_options import DeleteConditions, Deleting, Keeping, Proving, Run
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.exit_codes import Exit, reworded
from ckpt_provider._cli.output import Cell, Output, Terse

_STYLES = {"keep": "green", "blocked": "yellow", "delete": "red", "deleted": "bold red"}


async def gc(
    run: Run,
    keeping: Keeping,
    gates: DeleteConditions,
    deleting: Deleting,
    proving: Proving,
    *,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Plan which checkpoints go, and with --delete delete them.

    Only these options count: checkpoints.yaml is not read. Pins, leases and the trainer's pointers always hold.
    """
    from ckpt_provider._cli import checkpoint_request, loop
    from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
    from ckpt_provider._engine.checkpoints.retention.executor import RetentionRun, RetentionState

    request = checkpoint_request.read(RetentionRequest, cluster, run, keeping, gates, deleting, proving)
    async with aws.reach(cluster) as reach:
        collection = RetentionRun(reach, RetentionState(caller=loop.caller(), poll_interval=0), Terse())
        report = await collection.step(request)
    output.result(dict(report), _show)
    for error in report["errors"]:
        output.complain(error)
    return Exit.FAILED if report["errors"] else Exit.OK


def _show(output: Output, result: Any) -> None:
    from ckpt_provider._cli import checkpoint_table
    from ckpt_provider._engine.checkpoints.retention import report

    deleted = set(result["deleted"])

    def judgement(row: dict[str, Any]) -> list[Cell]:
        verdict = "deleted" if row["name"] in deleted else row["verdict"]
        return [(verdict, _STYLES[verdict]), reworded("; ".join(row["reasons"]))]

    checkpoint_table.show(output, result, ("Verdict", "Reason"), judgement)
    output.line(report.summary(result), "bold")
    if not result["delete"] and any(row["verdict"] == "delete" for row in result["checkpoints"]):
        output.line("Add --delete to carry it out.")
