"""Print the results of ``ckpt tiles`` as tables and sentences."""

from collections.abc import Mapping
from typing import Any

from ckpt_provider._cli.output import Output
from ckpt_provider._engine.arrays import report, scola
from ckpt_provider._engine.arrays.control import CampaignStatus, Cancellation
from ckpt_provider._engine.ranges import Ranges

_STATES = ("total", "done", "running", "queued", "waiting", "failed")


def _counts(output: Output, result: Mapping[str, Any], names: tuple[str, ...]) -> None:
    output.line(result["tile_output"], "bold")
    headings = [name.capitalize() for name in names]
    output.table(headings, [[f"{result[name]:,}" for name in names]], numbers=headings)


def _brief(tiles: str) -> str:
    return Ranges.parse(tiles).brief()


def outcome(output: Output, summary: report.Summary) -> None:
    _counts(output, summary, ("total", "done", "skipped", "failed", "resubmits"))
    for line in report.spending_lines(summary):
        output.line(line)
    if summary["unfinished_tiles"]:
        output.line(report.failure_text(summary), "red")
    elif not summary["complete"]:
        output.line(scola.missing_text(summary), "yellow")


def status(output: Output, state: CampaignStatus) -> None:
    _counts(output, state, _STATES)
    for group in state["failures"]:  # not in a table, which would fold the logs' paths
        output.line(f"{group['cause']}: {_brief(group['tiles'])}", "red")
        output.line(f"  {group['examples'][0]}")
    for label, values in (
        ("Jobs", state["jobs"]),
        ("Pending", state["pending_reasons"]),
        ("Followed by", state["runs"]),
    ):
        if values:
            output.line(f"{label}: {', '.join(values)}")
    if state["complete"]:
        output.line("Every tile is done.", "green")
    elif not state["runs"]:
        output.line("No run is following it, so nothing more is submitted. `ckpt tiles run` or the DAG carries on.")


def cancellation(output: Output, result: Cancellation) -> None:
    tiles = result["cancelled_tiles"]
    output.line(f"Cancelled tiles {_brief(tiles)}." if tiles else "No job of this campaign was in the queue.")
    for name in result["stopped_runs"]:
        output.line(f"The run {name} ends at its next poll.")
    if result["adopted_jobs"]:
        output.line(f"Jobs that another tool submitted go on: {', '.join(result['adopted_jobs'])}")
