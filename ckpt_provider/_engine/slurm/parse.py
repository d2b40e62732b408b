"""Pure readers of what Slurm's commands print."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import hostlist, units
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider.errors import InputError, OutageError

# Rows start with a mark or have a fixed shape, so that a site's banner is never taken for one. The name
# comes last because it alone may hold the separator.
_MARK = "ckpt|"
# Only squeue's long format has PreemptTime. It cannot begin with text, so that field stands before the mark.
SQUEUE_FORMAT = f"PreemptTime:0|{_MARK},ArrayJobId:0|,ArrayTaskId:0|,State:0|,TimeLimit:0|,NodeList:0|,Reason:0|,Name:0"
END_TIMES_FORMAT = "ckpt-end|%e"
SCRIPTS_FORMAT = "ckpt-script|%F|%o|%j"
SINFO_FORMAT = _MARK + "%P|%l|%L|%m"
NODES_FORMAT = "ckpt-nodes|%P|%T|%N"
PLACEMENT_FORMAT = "ckpt-placement|%F|%P|%D|%n|%x|%j"
SACCT_FORMAT = "JobID,State,Timelimit,NodeList,ExitCode,JobName"
USAGE_FORMAT = "JobID,ElapsedRaw,CPUTimeRAW,TotalCPU,MaxRSS,State"
COST_FORMAT = "JobID,State,ElapsedRaw,AllocTRES,MaxRSS,NTasks,NNodes,JobName"

_ENDS = {end.value: end for end in TerminalState}
_SACCT_ID = re.compile(r"(\d+)(?:_(\d+|\[.*)|\+\d+)?")  # not a step, such as 12_3.batch


@dataclass(frozen=True, slots=True)
class Row:
    """One line of squeue or sacct: a job, or some tasks of an array."""

    job_id: str
    tasks: Ranges | None
    state: str
    name: str
    minutes: int | None = None
    node: str = ""
    reason: str = ""
    exit_code: int | None = None
    has_preempt_time: bool = False

    @property
    def end(self) -> TerminalState | None:
        return _ENDS.get(self.state)


class ClusterLimits(BaseModel):
    array_size: int
    job_count: int
    index_limit: int = 0
    """An array's indices must be below this."""


class Partition(BaseModel):
    name: str
    default: bool
    max_minutes: int | None
    default_minutes: int | None
    node_megabytes: int


class Node(NamedTuple):
    """A node in one partition."""

    name: str
    partition: str
    in_default: bool
    is_up: bool


class Placement(NamedTuple):
    """Where a job may run."""

    partitions: str
    size: int
    """How many nodes it needs."""
    required: tuple[str, ...]
    excluded: tuple[str, ...]


class Usage(BaseModel):
    elapsed_seconds: int
    peak_memory_bytes: int | None
    cpu_efficiency: float | None


def job_id(stdout: str) -> tuple[str, str | None] | None:
    """The id and cluster that ``sbatch --parsable`` printed, if exactly one line has their shape."""
    found = re.findall(r"^(?:Submitted batch job )?([0-9]+)(?:(?:;| on cluster )([\w.-]+))?\s*$", stdout, re.M)
    return (found[0][0], found[0][1] or None) if len(found) == 1 else None


def _marked(stdout: str, count: int, command: str) -> Iterator[list[str]]:
    for line in stdout.split("\n"):
        _, mark, row = line.partition(_MARK)
        if mark:
            if len(fields := row.split("|", count - 1)) != count:
                raise OutageError(f"{command} printed a cut-off line: {line!r}")
            yield fields


@functools.lru_cache(maxsize=8192)
def _row_tasks(text: str, command: str) -> Ranges | None:
    """Read an index list such as ``1-999:2%5``."""
    try:
        return None if text in ("", "N/A") else Ranges.parse(text.partition("%")[0])
    except InputError:
        raise OutageError(f"{command} printed a task list that cannot be read: {text!r}") from None


@functools.lru_cache(maxsize=4)  # all triggers that share a connection get the same text
def squeue(stdout: str) -> tuple[Row, ...]:
    rows = []
    for line in stdout.split("\n"):
        for job, indices, state, limit, node, reason, name in _marked(line, 7, "squeue"):
            tasks, preempted = _row_tasks(indices, "squeue"), line.partition(_MARK)[0][-2:-1].isdigit()
            rows.append(Row(job, tasks, state, name, units.minutes(limit), node, reason, has_preempt_time=preempted))
    return tuple(rows)


def end_times(stdout: str) -> list[int]:
    return [int(end) for end in re.findall(r"ckpt-end\|(\d+)", stdout)]


def suspended_tasks(stdout: str) -> set[Ranges | None]:
    """Those that have ever been suspended, by ``scontrol show job``. None stands for a job that is no array."""
    found = re.findall(r"^JobId=\d+ (?:ArrayJobId=\d+ ArrayTaskId=(\S+) )?.* SuspendTime=\d", stdout, re.M)
    return {_row_tasks(index, "scontrol") for index in found}


def names_by_script(stdout: str, job_id: str, script: str) -> set[str]:
    """The names under which a job's tasks are queued, if the path of their script ends with ``script``."""
    return set(re.findall(rf"ckpt-script\|{job_id}\|.*{re.escape(script)} ?\|(.*)", stdout))


def placement(stdout: str, job_id: str, name: str) -> Placement | None:
    """That of a job's pending tasks, if it has any."""
    found = re.search(rf"ckpt-placement\|{job_id}\|(.*?)\|(\d+).*?\|(.*?)\|(.*?)\|{re.escape(name)}$", stdout, re.M)
    return Placement(found[1], int(found[2]), hostlist.expand(found[3]), hostlist.expand(found[4])) if found else None


def nodes(stdout: str) -> list[Node]:
    """A star after a partition marks the default one, and after a state a node that does not answer."""
    return [
        Node(name, partition, bool(star), not re.search(r"^(down|drain|fail|future|inval|unk)|\*", state))
        for partition, star, state, names in re.findall(r"ckpt-nodes\|(.*?)(\*?)\|(.*)\|(.*)", stdout)
        for name in hostlist.expand(names)
    ]


def hides_jobs(config: str) -> bool:
    """Whether the site keeps users from seeing each other's jobs."""
    return bool(re.search(r"\bPrivateData\s*=.*\bjobs\b", config))


def sacct(stdout: str) -> list[Row]:
    rows = []
    for line in stdout.split("\n"):
        fields = line.split("|", 5)
        if len(fields) == 6 and (match := _SACCT_ID.fullmatch(fields[0])):
            _, state, limit, node, status, name = fields
            code, _, signal = status.partition(":")
            rows.append(
                Row(
                    job_id=match[1],
                    tasks=_row_tasks((match[2] or "").strip("[]"), "sacct"),
                    state=state.partition(" ")[0],  # "CANCELLED by 1000"
                    name=name,
                    minutes=units.minutes(limit),
                    node="" if node.startswith("None") else node,
                    exit_code=(int(code) or (int(signal) and 128 + int(signal))) if signal.isdigit() else None,
                )
            )
    return rows


def usage(stdout: str) -> Usage | None:
    """
    None until accounting has the job's end.

    Of an array: the longest task's time, the largest peak, and the efficiency of all together.
    """
    rows = [fields for line in stdout.split("\n") if len(fields := line.split("|")) == 6 and fields[1].isdigit()]
    jobs = [row for row in rows if _SACCT_ID.fullmatch(row[0])]
    if not jobs or any(row[5].partition(" ")[0] not in _ENDS for row in rows):
        return None
    peaks = [peak_bytes(row[4]) for row in rows]
    allocated = sum(int(row[2]) for row in jobs)
    used = sum(units.seconds(row[3]) or 0 for row in jobs)
    return Usage(
        elapsed_seconds=max(int(row[1]) for row in jobs),
        peak_memory_bytes=round(max(peaks)) or None,
        cpu_efficiency=round(used / allocated, 3) if allocated and used else None,
    )


def peak_bytes(text: str) -> float:
    """Read a MaxRSS, which only steps have. A bare number is bytes here, unlike anywhere else in Slurm."""
    return int(text) if text.isdigit() else (units.megabytes(text) or 0) * 2**20


def limits(config: str) -> ClusterLimits:
    def number(pattern: str) -> int | None:
        match = re.search(pattern + r"\s*=\s*(\d+)", config)
        return int(match[1]) if match else None

    array_size, job_count = number(r"\bMaxArraySize"), number(r"\bMaxJobCount")
    if array_size is None or job_count is None:
        raise OutageError("`scontrol show config` did not give MaxArraySize and MaxJobCount")
    most_tasks = min(array_size, number("max_array_tasks") or array_size)
    return ClusterLimits(array_size=most_tasks, job_count=job_count, index_limit=array_size)


def partitions(stdout: str) -> list[Partition]:
    return [
        Partition(
            name=name.removesuffix("*"),
            default=name.endswith("*"),
            max_minutes=units.minutes(longest),
            default_minutes=units.minutes(usual),
            node_megabytes=int(memory) if memory.isdigit() else 0,  # "64000+" is only the smallest node's
        )
        for name, longest, usual, memory in _marked(stdout, 4, "sinfo")
    ]
