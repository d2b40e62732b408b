"""A run's failures by cause, as the Tiles tab lists them. No I/O."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from ckpt_provider._engine.arrays import report
from ckpt_provider._engine.arrays.ledger import CampaignRun, Failure, Ledger
from ckpt_provider._engine.arrays.run_status import history
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import units
from ckpt_provider._engine.slurm.states import TerminalState


class Cause(BaseModel):
    """The tiles whose latest failure in this run had one cause."""

    cause: str
    error: str | None = None
    """What their logs say, with an ellipsis wherever they differ. The first release has only ``last_line``."""
    failed: Ranges
    retrying: Ranges
    recovered: Ranges
    memory: str = ""
    """The largest amount of memory that was too little. ``time`` is the same for time limits."""
    time: str = ""
    last_line: str = ""


def latest_failures(ledger: Ledger, run: CampaignRun, cancelled: Ranges) -> dict[int, Failure]:
    """That we cancelled a tile is no failure of its own."""
    latest = {}
    for tile in (tile for tile in ledger.failures if tile in run.tiles):
        past = history(ledger, run, tile)
        if past and past[-1].cause == TerminalState.CANCELLED and tile in cancelled:
            past.pop()
        if past:
            latest[tile] = past[-1]
    return latest


def causes_of(latest: Mapping[int, Failure], failed: Ranges, done: Ranges) -> list[Cause]:
    """The failed tiles are grouped by themselves first, so that their groups are those of the report."""
    groups = report.by_cause({tile: each for tile, each in latest.items() if tile in failed})
    for key, others in report.by_cause({tile: each for tile, each in latest.items() if tile not in failed}).items():
        if groups.setdefault(key, others) is not others:
            groups[key].members.extend(others.members)
    causes = []
    for key, (error, members) in groups.items():
        tiles = Ranges.of(members)
        examples = [latest[tile] for tile in (tiles & failed) or tiles]
        causes.append(
            Cause(
                cause=key[0],
                error=error,
                failed=tiles & failed,
                retrying=tiles - failed - done,
                recovered=tiles & done,
                memory=too_little_memory(examples),
                time=too_little_time(examples),
                last_line=examples[0].last_line or examples[0].detail,
            )
        )
    return sorted(causes, key=lambda each: (-len(each.failed), -len(each.retrying), -len(each.recovered), each.cause))


def too_little_memory(failures: Sequence[Failure]) -> str:
    resources = [
        (f.resources.megabytes, f.resources.memory_option)
        for f in failures
        if f.cause == TerminalState.OUT_OF_MEMORY and f.resources.megabytes
    ]
    if not resources:
        return ""
    megabytes, option = max(resources, key=lambda each: each[0])
    return units.size(megabytes) + {"mem-per-cpu": " per CPU", "mem-per-gpu": " per GPU"}.get(option or "", "")


def too_little_time(failures: Sequence[Failure]) -> str:
    minutes = max((f.resources.minutes or 0 for f in failures if f.cause == TerminalState.TIMEOUT), default=0)
    return units.clock(minutes * 60) if minutes else ""
