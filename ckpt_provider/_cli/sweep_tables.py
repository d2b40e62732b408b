"""Print the results of ``ckpt sweep`` as tables and sentences."""

from ckpt_provider._cli import tile_tables
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.arrays.report import heading, spending_lines
from ckpt_provider._engine.arrays.tile_names import brief, named
from ckpt_provider._engine.sweeps.report import Report, failure_text, left_out_text


def outcome(output: Output, report: Report) -> None:
    tile_tables.counts(output, report, tile_tables.OUTCOMES)
    for line in spending_lines({"cost": report["cost"], "sizing": report["sizing"]}):
        output.line(line)
    if report["done"]:
        output.line(f"The items that are done are listed in {report['done_file']}")
    if report["unfinished_count"]:
        output.line(failure_text(report), "red")
    elif not report["complete"]:
        output.line(left_out_text(report), "yellow")


def status(output: Output, state: Report) -> None:
    tile_tables.counts(output, state)
    for group in state["failures"]:
        output.line(heading(group, brief(group["items"], group["count"])), "red")
        output.line(f"  {group['examples'][0]}")
    tile_tables.activity(output, state, "item", "sweep")


def cancellation(output: Output, result: Report) -> None:
    names, count = result["cancelled_items"], result["cancelled_count"]
    output.line(f"Cancelled {named(names, count)}." if count else "No job of this sweep was in the queue.")
    for name in result["stopped_runs"]:
        output.line(f"The run {name} ends at its next poll.")
