"""What is stored of jobs that have ended, so that their cost can be told later. No I/O."""

from collections.abc import Mapping
from typing import Self

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import Submission, TaskResult
from ckpt_provider._engine.state.stored_part import StoredPart


class Seconds(StoredPart):
    """Time, multiplied by the cores or GPUs that were held. The failed seconds are part of the others."""

    core: float = 0
    gpu: float = 0
    failed_core: float = 0
    failed_gpu: float = 0

    def add(self, seconds: float, cores: int, gpus: int, failed_share: float) -> None:
        self.core += seconds * cores
        self.gpu += seconds * gpus
        self.failed_core += seconds * cores * failed_share
        self.failed_gpu += seconds * gpus * failed_share


class Tally(StoredPart):
    """The ended tasks of one job or array. A task that never got a node is left out."""

    job_id: str
    cluster: str | None = None
    name: str = ""
    tasks: Ranges = Ranges()
    failed: dict[int, float] = {}
    """By task, the share of its time that went to attempts that failed, if any did."""
    gpus: int = 0
    """Of one task. Many sites keep GPUs out of their accounting."""
    recorded: Seconds = Seconds()
    """What the tasks' own records show."""
    last_start: int = 0
    """Of the tasks that ran long enough to be worth waiting for accounting."""

    @classmethod
    def of(cls, submission: Submission) -> Self:
        return cls(job_id=str(submission.job_id), cluster=submission.cluster, name=submission.name)

    def add(self, ended: Mapping[int, TaskResult], failed_shares: Mapping[int, float]) -> None:
        started = {task: result for task, result in ended.items() if result.node}
        self.tasks |= Ranges.of(started)
        for task, result in started.items():
            if share := failed_shares.get(task, 0):
                self.failed[task] = share
            if record := result.record:
                self.gpus = max(self.gpus, record.gpus)
                self.recorded.add(seconds := _recorded_seconds(result), record.cores, record.gpus, share)
                if seconds > 1 and record.script_runs:
                    self.last_start = max(self.last_start, next(iter(record.script_runs.values())).started)

    def without_failures(self) -> Self:
        recorded = Seconds(core=self.recorded.core, gpu=self.recorded.gpu)
        return self.model_copy(update={"failed": {}, "recorded": recorded})


def _recorded_seconds(result: TaskResult) -> int:
    """A job that was killed outright wrote no end. Its last script's time is then known only if it met its limit."""
    runs = result.script_runs.values()
    if result.state is TerminalState.TIMEOUT and result.row and result.row.minutes:
        return result.row.minutes * 60
    return max(each.ended or each.started for each in runs) - min(each.started for each in runs) if runs else 0
