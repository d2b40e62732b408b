"""Print the results of ``ckpt tiles`` as tables and sentences."""

from collections.abc import Mapping
from typing import Any

from ckpt_provider._cli.output import Output
from ckpt_provider._engine.arrays import report, scola, tile_names
from ckpt_provider._engine.arrays.control import CampaignStatus, Cancellation
from ckpt_provider._engine.ranges import Ranges

_STATES = ("total", "done", "running", "queued", "waiting", "failed")
OUTCOMES = ("total", "done", "skipped", "failed", "resubmits")


def counts(output: Output, result: Mapping[str, Any], names: tuple[str, ...] = _STATES) -> None:
    output.line(result.get("tile_output") or result["item_output"], "bold")
    headings = [name.capitalize() for name in names]
    output.table(headings, [[f"{result[name]:,}" for name in names]], numbers=headings)


def _brief(tiles: str) -> str:
    return Ranges.parse(tiles).brief()


def outcome(output: Output, summary: report.Summary) -> None:
    counts(output, summary, OUTCOMES)
    for line in report.spending_lines(summary):
        output.line(line)
    if summary["unfinished_tiles"]:
        output.line(report.failure_text(summary), "red")
    elif not summary["complete"]:
        output.line(scola.missing_text(summary), "yellow")


def status(output: Output, state: CampaignStatus) -> None:
    counts(output, state)
    for group in state["failures"]:  # not in a table, which would fold the logs' paths
        output.line(report.heading(group, _brief(group["tiles"])), "red")
        output.line(f"  {group['examples'][0]}")
    activity(output, state, "tile", "tiles")


def activity(output: Output, state: Mapping[str, Any], noun: str, command: str) -> None:
    for label, values in (
        ("Jobs", state["jobs"]),
        ("Pending", state["pending_reasons"]),
        ("Run by", state["runs"]),
    ):
        if values:
            output.line(f"{label}: {', '.join(values)}")
    if state["complete"]:
        output.line(f"Every {noun} is done.", "green")
    elif not state["runs"]:
        advice = f"To go on, use `ckpt {command} run` or trigger the DAG."
        output.line(f"No command or DAG run is active, so no more {noun}s will be submitted. {advice}")


def cancellation(output: Output, result: Cancellation) -> None:
    tiles = Ranges.parse(result["cancelled_tiles"])
    output.line(f"Cancelled {tile_names.numbered(tiles)}." if tiles else "No job of this campaign was in the queue.")
    for name in result["stopped_runs"]:
        output.line(f"The run {name} ends at its next poll.")
    if result["adopted_jobs"]:
        output.line(f"Jobs that another tool submitted go on: {', '.join(result['adopted_jobs'])}")
