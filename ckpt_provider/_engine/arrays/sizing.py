"""Set the time and memory that a run's tiles took against what they asked for, and suggest a request. No I/O."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypedDict

from ckpt_provider._engine.arrays.run_usage import RunUsage
from ckpt_provider._engine.config.parsing import size_text
from ckpt_provider._engine.slurm import units
from ckpt_provider._engine.slurm.cost import Accounts
from ckpt_provider._engine.slurm.states import TerminalState

_TIME_MARGIN, _MEMORY_MARGIN = 1.5, 1.25
_SAMPLE_SECONDS = 30
"""How often Slurm measures a job's memory, by default."""


class Spread(TypedDict):
    min: int
    median: int
    p95: int
    max: int
    requested: int | None


class Sizing(TypedDict):
    """Of what succeeded: the time of a tile, and the memory of a job on one node."""

    seconds: Spread | None
    peak_memory_bytes: Spread | None
    suggested: dict[str, str]
    """As ``options`` takes them."""


def sizing(usage: RunUsage, accounts: Accounts) -> Sizing:
    tasks = [(stays, task in t.failed) for t in usage.tallies for task in t.tasks if (stays := accounts.of(t, task))]
    every = [each for stays, _ in tasks for each in stays]
    peaks = Counter(round(stays[-1].peak_bytes) for stays, failed in tasks if stays[-1].peak_bytes and not failed)
    # A retry may have been given more, so the least that was granted is what the script asks for.
    granted = min((each.memory_bytes for each in every if each.memory_bytes), default=0)
    seconds = _spread(usage.durations, 60 * (usage.minutes or 0))
    memory = _spread(peaks, (usage.megabytes or 0) * 2**20 or granted)
    suggested = {}
    if memory:  # a job that was killed for memory needed more than it had, whatever its last measure was
        needs = (max(e.peak_bytes, e.memory_bytes * (e.state == TerminalState.OUT_OF_MEMORY)) for e in every)
        megabytes = max(needs) * _MEMORY_MARGIN / 2**20
        suggested["mem"] = units.size(_up_to(megabytes, 100 if megabytes <= 2000 else 1024))
    if seconds:
        minutes = max(1, seconds["max"], usage.longest_timeout) * _TIME_MARGIN / 60
        suggested["time"] = units.clock(60 * _up_to(minutes, 1 if minutes <= 30 else 15))
    return {"seconds": seconds, "peak_memory_bytes": memory, "suggested": suggested}


def describe(found: Sizing) -> list[str]:
    seconds, memory = found["seconds"], found["peak_memory_bytes"]
    lines = [_line("Time for each", seconds, units.clock)] if seconds else []
    lines += [_line("Peak memory", memory, size_text)] if memory else []
    if options := " ".join(f"--{name}={value}" for name, value in found["suggested"].items()):
        is_unsure = memory and seconds and seconds["max"] < _SAMPLE_SECONDS
        lines.append(f"Suggested: {options}" + ". Slurm may miss the peak of so short a job" * bool(is_unsure))
    return lines


def _line(label: str, spread: Spread, text: Callable[[float], str]) -> str:
    asked = f"; {text(spread['requested'])} requested" if spread["requested"] else ""
    middle = f"median {text(spread['median'])}, 95% within {text(spread['p95'])}"
    return f"{label}: {text(spread['min'])} to {text(spread['max'])}, {middle}{asked}"


def _spread(counts: Mapping[int, int], requested: float) -> Spread | None:
    if not counts:
        return None
    values = sorted(counts)
    ranks = list(itertools.accumulate(counts[value] for value in values))

    def at(percent: int) -> int:
        return next(value for value, rank in zip(values, ranks, strict=True) if 100 * rank >= percent * ranks[-1])

    return {"min": values[0], "median": at(50), "p95": at(95), "max": values[-1], "requested": round(requested) or None}


def _up_to(amount: float, step: int) -> int:
    return math.ceil(amount / step) * step
