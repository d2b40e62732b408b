"""What jobs cost, by one call of sacct. Where accounting has no answer, their own records stand in."""

import asyncio
import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from ckpt_provider._engine.agent.replies import CommandResult
from ckpt_provider._engine.slurm import commands, parse, units
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.tally import Seconds, Tally
from ckpt_provider._engine.threads import run_in_thread
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError

_MOST_IDS = 5000
"""They must fit in one argument of a command."""
_LAG_SECONDS = 6
"""Slurm tells accounting of new jobs every five seconds."""
_FEW_TASKS = 100
_ROW = re.compile(r"(\d+)(?:_(\d+)|\+\d+)?(\.[^|]+)?\|(\w+)[^|]*\|(\d+)\|([^|]*)\|([^|]*)\|(\d*)\|(\d*)\|(.*)")
_ENDS = frozenset(TerminalState)
_STARTED_AGAIN = ("REQUEUED", "PREEMPTED", "NODE_FAIL")
_SOURCES = {"accounting": "", "records": ", by the jobs' own records", "both": ", in part by the jobs' own records"}


class Cost(TypedDict):
    """Each array task is a job here. The failed figures are part of the totals."""

    jobs: int
    failed_jobs: int
    core_hours: float
    gpu_hours: float
    failed_core_hours: float
    failed_gpu_hours: float
    source: Literal["accounting", "records", "both"]


@dataclass(slots=True)
class Allocation:
    """One stay of a task on its nodes. A task that was requeued has several."""

    name: str
    state: str
    seconds: int
    cores: int
    gpus: int
    memory_bytes: float
    """For each node, as is the peak."""
    peak_bytes: float = 0


@dataclass(frozen=True)
class Accounts:
    allocations: dict[tuple[str | None, str, int], list[Allocation]]
    """By cluster, job id and task."""

    @classmethod
    async def fetch(cls, host: Host, tallies: Sequence[Tally]) -> "Accounts":
        """Never raises: finished work does not wait for its bill."""
        ids: dict[str | None, set[str]] = defaultdict(set)
        for tally in sorted((each for each in tallies if each.tasks), key=lambda each: -len(each.tasks))[:_MOST_IDS]:
            ids[tally.cluster].add(tally.job_id)
        if ids and sum(len(each.tasks) for each in tallies) <= _FEW_TASKS:  # among many, the last few matter little
            await asyncio.sleep(min(_LAG_SECONDS, max(each.last_start for each in tallies) + _LAG_SECONDS - host.now))
        results: Sequence[CommandResult] = []
        with contextlib.suppress(CkptError):
            results = await host.call(*(commands.cost(*each) for each in ids.items())) if ids else []
        texts = {cluster: each["stdout"] for cluster, each in zip(ids, results, strict=False) if each["status"] == 0}
        return await run_in_thread(lambda: cls.parse(texts))

    @classmethod
    def parse(cls, by_cluster: dict[str | None, str]) -> "Accounts":
        found: dict[tuple[str | None, str, int], list[Allocation]] = defaultdict(list)
        for cluster, text in by_cluster.items():
            for row in filter(None, map(_ROW.fullmatch, text.split("\n"))):
                job_id, task, step, state, seconds, resources, peak, ranks, nodes, name = row.groups()
                stays, nodes = found[cluster, job_id, int(task or 0)], max(1, int(nodes or 1))
                if not step:
                    held = dict(each.partition("=")[::2] for each in resources.split(","))
                    cores, gpus = (round(_count(held.get(kind, "0"))) for kind in ("cpu", "gres/gpu"))
                    memory = (units.megabytes(held.get("mem", "")) or 0) * 2**20 / nodes
                    stays.append(Allocation(name, state, int(seconds), cores, gpus, memory))
                elif stays:  # a step's peak is that of its largest rank
                    on_a_node = parse.peak_bytes(peak) * math.ceil(int(ranks or 1) / nodes)
                    stays[-1].peak_bytes = max(stays[-1].peak_bytes, on_a_node)
        return cls(dict(found))

    def of(self, tally: Tally, task: int) -> list[Allocation]:
        """Job ids are reused, so the name must match too."""
        found = self.allocations.get((tally.cluster, tally.job_id, task), ())
        return [each for each in found if each.name == tally.name]

    def cost(self, tallies: Iterable[Tally]) -> Cost:
        tallies = [each for each in tallies if each.tasks]
        parts, accounted = [], []
        for tally in tallies:
            seconds, is_whole = self._seconds(tally)
            accounted.append(is_whole)
            # Accounting that lacks some tasks gives a lower bound, as records do. The higher one is taken.
            parts.append(seconds if is_whole or seconds.core > tally.recorded.core else tally.recorded)
        uses_accounting = any(part is not tally.recorded for part, tally in zip(parts, tallies, strict=True))
        return {
            "jobs": sum(len(each.tasks) for each in tallies),
            "failed_jobs": sum(len(each.failed) for each in tallies),
            "core_hours": _hours(each.core for each in parts),
            "gpu_hours": _hours(each.gpu for each in parts),
            "failed_core_hours": _hours(each.failed_core for each in parts),
            "failed_gpu_hours": _hours(each.failed_gpu for each in parts),
            "source": "accounting" if all(accounted) else "both" if uses_accounting else "records",
        }

    def _seconds(self, tally: Tally) -> tuple[Seconds, bool]:
        """Of the tasks whose end accounting has, and whether those are all. Where it lost an end, it counts on."""
        total, is_whole = Seconds(), bool(self.allocations)
        for task in tally.tasks if self.allocations else ():
            if not (stays := self.of(tally, task)) or stays[-1].state not in _ENDS:
                is_whole = False
                continue
            for each in stays:
                was_cut_short = each is not stays[-1] and each.state in _STARTED_AGAIN
                share = 1 if was_cut_short else tally.failed.get(task, 0)
                total.add(each.seconds, each.cores, each.gpus or tally.gpus, share)
        return total, is_whole


def describe(cost: Cost) -> str:
    """Such as ``Cost: 41.5 core-hours in 100 jobs, of which failed attempts took 1.2 core-hours in 3 jobs``."""

    def amount(core: float, gpu: float, jobs: int) -> str:
        gpus = f" and {_figure(gpu)} GPU-hours" if cost["gpu_hours"] else ""
        return f"{_figure(core)} core-hours{gpus}" + (f" in {jobs:,} job{'s' * (jobs != 1)}" if jobs else "")

    text = f"Cost{_SOURCES[cost['source']]}: {amount(cost['core_hours'], cost['gpu_hours'], cost['jobs'])}"
    if cost["failed_jobs"] or cost["failed_core_hours"]:
        failed = amount(cost["failed_core_hours"], cost["failed_gpu_hours"], cost["failed_jobs"])
        text += f", of which failed attempts took {failed}"
    return text


def _count(text: str) -> float:
    """sacct writes 2,048 cores as 2K."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KM]?)", text)
    return float(match[1]) * {"": 1, "K": 2**10, "M": 2**20}[match[2]] if match else 0


def _hours(seconds: Iterable[float]) -> float:
    return round(sum(seconds) / 3600, 4)


def _figure(hours: float) -> str:
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.2g}"
