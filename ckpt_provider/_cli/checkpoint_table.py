"""The table of a run's checkpoints, as ``gc`` and ``ls`` show it."""

from collections.abc import Callable, Sequence
from typing import Any

from ckpt_provider._cli.output import Cell, Output
from ckpt_provider._engine.config.parsing import duration_text, size_text

_NAMES_SHOWN = 20


def show(
    output: Output, result: dict[str, Any], headings: Sequence[str], cells: Callable[[dict[str, Any]], list[Cell]]
) -> None:
    """``headings`` and ``cells`` give the columns that follow a checkpoint's step, name, size and age."""
    output.line(f"{result['path']} ({result['layout'] or 'no layout'})", "bold")
    rows = [
        [step(row), row["name"], size_text(row["size"]), duration_text(result["at"] - row["saved"]), *cells(row)]
        for row in result["checkpoints"]
    ]
    if rows:
        output.table(("Step", "Name", "Size", "Age", *headings), rows, numbers=("Step", "Size", "Age"))
    if others := result["unrecognised"]:
        rest = len(others) - _NAMES_SHOWN
        output.line(f"Not checkpoints: {', '.join(others[:_NAMES_SHOWN])}{f' and {rest:,} more' if rest > 0 else ''}")


def step(row: dict[str, Any]) -> str:
    return "" if row["step"] is None else str(row["step"])
