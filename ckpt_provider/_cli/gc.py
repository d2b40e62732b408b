"""``ckpt gc``."""

from typing import Annotated, Any

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.options import Given, OptionsOf, ProofOptions
from ckpt_provider._cli.output import Cell, Output, Terse
from ckpt_provider._engine.checkpoints.retention.fields import RetentionFields

_STYLES = {"keep": "green", "blocked": "yellow", "delete": "red", "deleted": "bold red"}


async def gc(
    retention: Annotated[Given, OptionsOf(RetentionFields, without=["warn_every"])],
    proof: ProofOptions,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Plan which checkpoints to delete. With --delete, carry out the plan.

    Only these options count: checkpoints.yaml is not read. Whatever they say, a checkpoint is kept if it is pinned,
    if a job is using it, or if the trainer's pointer file names it.
    """
    from ckpt_provider._cli import loop, requests
    from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
    from ckpt_provider._engine.checkpoints.retention.executor import RetentionRun, RetentionState

    request = requests.read_for_checkpoints(RetentionRequest, cluster, retention | proof)
    async with aws.clients(cluster) as clients:
        collection = RetentionRun(clients, RetentionState(caller=loop.caller(), poll_interval=0), Terse())
        report = await collection.step(request)
    output.result(dict(report), _show)
    for error in report["errors"]:
        output.complain(error)
    return Exit.FAILED if report["errors"] else Exit.OK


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
