"""A campaign's progress and outcome, as values and as text."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypedDict

from ckpt_provider._engine.arrays import error_text
from ckpt_provider._engine.arrays.ledger import (
    INVALID,
    NO_OUTPUT,
    VANISHED,
    ArraySubmission,
    CampaignRun,
    Failure,
    Ledger,
)
from ckpt_provider._engine.arrays.run_status import RunStatus, history
from ckpt_provider._engine.arrays.sizing import Sizing
from ckpt_provider._engine.arrays.sizing import describe as describe_sizing
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import cost, node_health, states, units
from ckpt_provider._engine.slurm.states import TerminalState

_UNFINISHED_STATES = ("running", "queued", "waiting", "failed")
_EXAMPLES = 3
_LOGS_KEPT = 100
_OUTPUT_FAULTS = {
    NO_OUTPUT: "exited 0 but wrote no output",
    INVALID: "had an invalid output",
    VANISHED: "lost its output",
}


class Counts(TypedDict):
    """Tiles by state."""

    total: int
    done: int
    running: int
    queued: int
    waiting: int
    failed: int


class Progress(Counts):
    resubmits: int
    resubmission_rate: float
    errors: int
    eta_seconds: int | None


class FailureGroup(TypedDict):
    """The tiles whose last failure had one cause."""

    cause: str
    error: str
    """What their logs say, with an ellipsis wherever they differ."""
    tiles: str
    examples: list[str]
    logs: dict[str, str]


class Spending(TypedDict):
    cost: cost.Cost
    sizing: Sizing


class Summary(Progress, Spending):
    """The report of a run that has ended. ``missing_tiles`` and ``complete`` are about the campaign's full set."""

    tile_output: str
    skipped: int
    failed_tiles: str
    unfinished_tiles: str
    missing_tiles: str
    empty_tiles: str
    complete: bool
    generation: int
    halted: str
    bad_nodes: dict[str, str]
    failures: list[FailureGroup]


def progress(ledger: Ledger, run: CampaignRun, status: RunStatus, now: float) -> Progress:
    total, done, failed = len(run.tiles), len(status.done), len(status.given_up | status.denied)
    running = min(len(status.in_flight), sum(b.running for b in ledger.arrays if b.tiles & run.tiles))
    made, left = done - run.done_at_start, total - done - failed
    return {
        "total": total,
        "done": done,
        "running": running,
        "queued": len(status.in_flight) - running,
        "waiting": left - len(status.in_flight),
        "failed": failed,
        "resubmits": status.resubmits,
        "resubmission_rate": round(status.resubmits / max(1, total - run.done_at_start), 4),
        "errors": run.errors,
        "eta_seconds": round(left * (now - run.started) / made) if made > 0 and left else None,
    }


def progress_line(counts: Progress, noun: str = "tile") -> str:
    parts = [f"{counts['done']:,}/{counts['total']:,} {noun}s done"]
    parts += [f"{count:,} {state}" for state, count in counts.items() if state in _UNFINISHED_STATES and count]
    parts.append(f"{counts['resubmits']:,} resubmitted ({counts['resubmission_rate']:.1%})")
    parts += [f"{counts['errors']} errors"] if counts["errors"] else []
    parts += [f"ETA {units.clock(counts['eta_seconds'])}"] if counts["eta_seconds"] else []
    return ", ".join(parts)


def pending_reasons(ledger: Ledger) -> list[str]:
    """Why tasks wait, leaving out the wait that our own cap causes."""
    reasons = {reason for array in ledger.arrays for reason in array.pending}
    return sorted(reasons - {"None", "JobArrayTaskLimit"})


def lowering(array: ArraySubmission) -> str:
    reasons = "; ".join(filter(states.asks_too_much, array.pending))
    return f"Job {array.reference} can never start with the request that we raised ({reasons}), so we ask for less"


def cause(failure: Failure) -> str:
    if failure.cause in _OUTPUT_FAULTS:
        return _OUTPUT_FAULTS[failure.cause]
    if failure.cause == TerminalState.FAILED:
        return f"exited with code {failure.exit_code}" if failure.log and failure.exit_code else "failed to run"
    return states.PHRASES[TerminalState(failure.cause)]


def error(failure: Failure) -> str:
    """What tells failures with one ``cause`` apart. The last words of a job that Slurm ended say nothing of why."""
    if failure.cause != TerminalState.FAILED:
        return failure.detail if failure.cause == INVALID else ""
    return failure.last_line if failure.error is None else failure.error


def by_cause(latest: Mapping[int, Failure]) -> dict[tuple[str, ...], error_text.Group]:
    """Group tiles by how they ended and by their errors. Each key begins with the ``cause``."""
    errors: dict[str, dict[int, str]] = defaultdict(dict)
    for tile in sorted(latest):
        errors[cause(latest[tile])][tile] = error(latest[tile])
    return {(text, *key): group for text, each in errors.items() for key, group in error_text.groups(each).items()}


def heading(group: Mapping[str, Any], which: str) -> str:
    """Such as ``exited with code 1: 2-8``. The error is added unless the group's first example shows it."""
    said = group["error"].replace("\n", " / ")
    return f"{group['cause']}: {which}" + ("" if said in group["examples"][0] else f"; error: {said}")


def describe(failures: list[Failure]) -> str:
    """Such as ``ran out of memory 3 times (last: 8G, job 4411_16); log: /w/logs/17.out``."""
    last = failures[-1]
    times = sum(cause(failure) == cause(last) for failure in failures)
    details = [f"{what} {name}" for what, name in (("job", last.job), ("node", last.node)) if name]
    if last.cause == TerminalState.OUT_OF_MEMORY and last.resources.megabytes:
        details.insert(0, units.size(last.resources.megabytes))
    if last.cause == TerminalState.TIMEOUT and last.resources.minutes:
        details.insert(0, units.clock(last.resources.minutes * 60))
    pause = "," if times > 1 and cause(last)[-1].isdigit() else ""
    text = cause(last) + (f"{pause} {times} times" if times > 1 else "")
    text += f" ({'last: ' if times > 1 else ''}{', '.join(details)})" if details else ""
    parts = [text, last.detail, last.log and f"log: {last.log}", last.last_line and f"it ends: {last.last_line}"]
    return "; ".join(filter(None, parts))


def failure_groups(ledger: Ledger, run: CampaignRun, tiles: Ranges) -> list[FailureGroup]:
    histories = {
        tile: past for tile in sorted(ledger.failures) if tile in tiles and (past := history(ledger, run, tile))
    }
    return [
        {
            "cause": key[0],
            "error": text,
            "tiles": str(Ranges.of(members)),
            "examples": [f"tile {tile} {describe(histories[tile])}" for tile in members[:_EXAMPLES]],
            "logs": {str(tile): histories[tile][-1].log for tile in members[:_LOGS_KEPT]},
        }
        for key, (text, members) in by_cause({tile: past[-1] for tile, past in histories.items()}).items()
    ]


def summary(ledger: Ledger, run: CampaignRun, status: RunStatus, now: float, empty: Ranges, spent: Spending) -> Summary:
    unfinished, missing = run.tiles - status.done, ledger.full - ledger.done_for(run)
    return {
        **progress(ledger, run, status, now),
        **spent,
        "tile_output": ledger.output,
        "skipped": run.done_at_start,
        "failed_tiles": str(Ranges.of(tile for tile in ledger.failures if history(ledger, run, tile)) & unfinished),
        "unfinished_tiles": str(unfinished),
        "missing_tiles": str(missing),
        "empty_tiles": str(empty),
        "complete": not missing,
        "generation": ledger.generation,
        "halted": status.halt,
        "bad_nodes": node_health.bad_nodes(ledger.nodes, run.started),
        "failures": failure_groups(ledger, run, unfinished),
    }


def spending_lines(spent: Spending) -> list[str]:
    return [cost.describe(spent["cost"]), *describe_sizing(spent["sizing"])] if spent["cost"]["jobs"] else []


def obstacles(halted: str | None, bad_nodes: dict[str, str]) -> list[str]:
    """What went wrong beyond the failures of single tiles."""
    lines = [f"Stopped submitting: {halted}."] if halted else []
    return lines + [f"Node {name} was found bad: {reason}." for name, reason in bad_nodes.items()]


def failure_text(result: Summary) -> str:
    unfinished = Ranges.parse(result["unfinished_tiles"])
    lines = [f"{len(unfinished):,} of {result['total']:,} tiles are not done."]
    lines += obstacles(result["halted"], result["bad_nodes"])
    for group in result["failures"]:
        lines.append(f"  {heading(group, Ranges.parse(group['tiles']).brief())}")
        lines += [f"    {example}" for example in group["examples"]]
    if never_ran := unfinished - Ranges.parse(result["failed_tiles"]):
        lines.append(f"  not run: {never_ran.brief()}")
    return "\n".join([*lines, "Mend the cause and run again: only these tiles will be submitted."])
