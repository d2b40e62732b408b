"""What a job writes about itself as it runs. ``wrapper.sh`` is the writer."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from ckpt_provider._engine.slurm.states import TerminalState

SLURM_SIGNAL = "TERM"
"""Slurm sends this when it ends a job, whatever the job then exits with."""


@dataclass
class ScriptRun:
    """One run of the user's script: a tile, or a whole job."""

    started: int
    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    ended: int | None = None
    valid: str = ""
    """The signature of an output that passed ``validate``."""
    invalid: str = ""
    """What is wrong with an output that failed its checks."""
    oom_killed: bool = False
    """One of its processes was killed for lack of memory. The script may have gone on."""
    log_tail: str = ""
    """The end of its logs, if it failed before its job's last script began."""

    @property
    def logs(self) -> list[str]:
        """The path of its standard output, and that of its standard error if it is another."""
        return list(dict.fromkeys([self.stdout, self.stderr]))


@dataclass
class JobRecord:
    job_id: str = ""
    """The task's own id, not its array's."""
    node: str = ""
    memory: tuple[str, int] | None = None
    """The option that memory was granted under, and the megabytes."""
    cores: int = 1
    gpus: int = 0
    """On all of its nodes together, as are the cores."""
    script_runs: dict[int, ScriptRun] = field(default_factory=dict)
    """By tile, or by task for a single job, in the order that they started."""
    exit_code: int | None = None
    signals: tuple[str, ...] = ()
    """The signals that reached the batch shell."""
    was_preempted: bool = False
    """When its script ended, Slurm had begun to preempt the job."""

    @property
    def last(self) -> ScriptRun | None:
        return next(reversed(self.script_runs.values()), None)

    @property
    def failed_earlier(self) -> list[ScriptRun]:
        """Those that failed before the last began, and have logs to themselves."""
        script_runs = list(self.script_runs.values())
        writers = Counter(each.stderr for each in script_runs)
        return [each for each in script_runs[:-1] if each.exit_code and writers[each.stderr] == 1]

    @property
    def end(self) -> TerminalState | None:
        if self.exit_code is None:
            return None
        if self.was_preempted:
            return TerminalState.PREEMPTED
        if SLURM_SIGNAL in self.signals:
            return TerminalState.CANCELLED
        return TerminalState.FAILED if self.exit_code else TerminalState.COMPLETED

    @classmethod
    def parse(cls, text: str) -> Self:
        """A line that is cut off or garbled is ignored, so it can never make a job look successful."""
        record = cls()
        for line in text.split("\n")[:-1]:
            kind, _, rest = line.partition(" ")
            with contextlib.suppress(ValueError, KeyError):
                record._take(kind, rest)
        return record

    def _take(self, kind: str, rest: str) -> None:
        match kind, rest.split(" "), self.last:
            case "job", [job_id, node], _:  # again after a requeue, which undoes an earlier end
                self.job_id, self.node, self.exit_code, self.signals = job_id, node, None, ()
                self.was_preempted = False
            case "preempted", _, _:
                self.was_preempted = True
            case "size", [cores, gpus], _:  # the cores are written like 8(x2),4, and the GPUs are one node's
                nodes = [(int(each), int(times or 1)) for each, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", cores)]
                self.cores = sum(each * times for each, times in nodes)
                self.gpus = int(gpus) * sum(times for _, times in nodes)
            case "memory", [option, amount], _:
                self.memory = (option, int(amount))
            case "start", [number, when], _:
                self.script_runs[int(number)] = ScriptRun(int(when))
            case "stdout", _, ScriptRun() as script_run:
                script_run.stdout = script_run.stderr = rest
            case "stderr", _, ScriptRun() as script_run:
                script_run.stderr = rest
            case "exit", [number, code, when], _:
                script_run = self.script_runs[int(number)]
                script_run.exit_code, script_run.ended = int(code), int(when)
            case "oom", [number], _:
                self.script_runs[int(number)].oom_killed = True
            case "valid", [number, signature], _:
                self.script_runs[int(number)].valid = signature
            case "invalid", [number, *reason], _:
                self.script_runs[int(number)].invalid = " ".join(reason)
            case "end", [code, *signals], _:
                self.exit_code, self.signals = int(code), tuple(signals)
