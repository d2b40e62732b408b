"""Decide whether a CI matrix passed. A cell is one combination of an image and a set of pytest markers."""

from collections.abc import Sequence
from typing import Any

from ckpt_provider._engine.ci.description import CiRun

_NO_RESULT: dict[str, Any] = {"commit": None, "failed_step": None, "counts": None, "failed_tests": [], "coverage": None}


def verdict(cells: Sequence[CiRun], states: Sequence[str | None], results: Sequence[Any]) -> dict[str, Any]:
    """A cell passes only if its task succeeded and its result agrees: a wrapper may have swallowed an exit code."""
    rows = []
    for cell, state, result in zip(cells, states, results, strict=True):
        row: dict[str, Any] = _NO_RESULT | (result if isinstance(result, dict) else {})
        passed = state == "success" and bool(row["counts"]) and not (row["failed_tests"] or row["failed_step"])
        rows.append(row | {"image": cell.image, "markers": cell.pytest_markers, "state": state, "passed": passed})
    return {"passed": all(row["passed"] for row in rows), "cells": rows}


def describe(outcome: dict[str, Any]) -> str:
    lines = []
    for cell in outcome["cells"]:
        facts = [f"{count} {kind}" for kind, count in (cell["counts"] or {}).items() if count]
        facts += [f"coverage {cell['coverage']}%"] if cell["coverage"] is not None else []
        facts += [f"stopped in step {cell['failed_step']}"] if cell["failed_step"] else []
        label = " ".join(filter(None, ["PASS" if cell["passed"] else "FAIL", cell["image"], cell["markers"]]))
        lines.append(f"{label}: {', '.join(facts) or ('no test counted' if cell['counts'] else 'no result')}")
        lines += [f"    {test}" for test in cell["failed_tests"]]
    return "\n".join(lines)
