"""What is stored of a single job or array: its submission, and how its tasks have ended so far."""

from typing import ClassVar

from ckpt_provider._engine.operation import digest, last_lines
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import StatusSummary, Submission, TaskResult, record_is_late
from ckpt_provider._engine.slurm.tally import Tally
from ckpt_provider._engine.state.store import STATE_FOLDER, Stored


class JobSubmission(Submission):
    GRACE_SECONDS: ClassVar[float] = 60.0
    """How long NFS may hide a new file: its default acdirmax."""

    failed: dict[TerminalState, Ranges] = {}
    first_failure: str = ""
    exit_code: int | None = None
    log: str = ""
    elapsed_seconds: int | None = None
    signals: tuple[str, ...] = ()
    node: str = ""
    node_at_fault: bool = False
    """Its end is blamed on a node, and not on its script."""
    tally: Tally | None = None
    on_stall: str = ""
    """If we cancel it because it has stalled, what is to follow: ``restart`` or ``fail``."""

    @property
    def state(self) -> TerminalState:
        """The state of a job that has ended. An array has the state of its first task to fail."""
        return next(iter(self.failed), TerminalState.COMPLETED)

    @property
    def has_succeeded(self) -> bool:
        return bool(self.job_id) and not (self.open or self.failed)

    def close_ended(self, status: StatusSummary, now: float) -> bool:
        """Close the tasks that have ended, and say whether any of them failed."""
        late = [task for task, end in status.ended.items() if record_is_late(self, task, end, now, self.GRACE_SECONDS)]
        self.note_unconfirmed([*late, *status.unknown], now)
        ended = {task: result for task, result in status.ended.items() if task not in self.unconfirmed_since}
        self.open -= Ranges.of(ended)
        for task, result in ended.items():
            self._note(task, result)
        causes = {result.state for result in ended.values()} - {TerminalState.COMPLETED}
        for cause in causes:
            tasks = Ranges.of(task for task, result in ended.items() if result.state is cause)
            self.failed[cause] = self.failed.get(cause, Ranges()) | tasks
        if ended:
            self.tally = self.tally or Tally.of(self)
            self.tally.add(ended, {task: 1 for task, each in ended.items() if each.state in causes})
        return bool(causes)

    def status(self, status: StatusSummary) -> str:
        """One line on a job that has not ended."""
        parts = [f"{status.running} running" if self.is_array else "running"] if status.running else []
        for reason, count in sorted(status.pending.items()):
            waiting = f"{count} pending" if self.is_array else "pending"
            parts.append(waiting if reason == "None" else f"{waiting}: {states.explain(reason)}")
        if self.unconfirmed_since:
            parts.append("out of the queue; waiting for its record or accounting to say how it ended")
        return f"Job {self.reference}: {'; '.join(parts)}" if parts else ""

    def failure(self) -> str:
        if not self.is_array:
            return self.first_failure
        causes = "; ".join(f"{tasks.brief()} {states.PHRASES[cause]}" for cause, tasks in self.failed.items())
        return f"tasks of array {self.reference} did not succeed: {causes}. The first: {self.first_failure}"

    def _note(self, task: int, result: TaskResult) -> None:
        script_run = result.last
        if script_run and script_run.ended is not None:
            self.elapsed_seconds = max(self.elapsed_seconds or 0, script_run.ended - script_run.started)
        self.signals = result.record.signals if result.record else ()
        if self.first_failure:
            return
        self.node = result.node
        self.exit_code, self.log = result.exit_code, script_run.stdout if script_run else ""
        if result.state is TerminalState.COMPLETED:
            return
        details = [f"state {result.state}"]
        details += [f"exit code {result.exit_code}"] if result.exit_code is not None else []
        details += [f"node {result.node}"] if result.node else []
        text = f"job {self.label(task)} {states.PHRASES[result.state]} ({', '.join(details)})"
        if result.state is TerminalState.LOST:
            text += ". Check that the id is right, and look at what it left before you run it again"
        elif result.row and not result.node and result.row.reason not in ("", "None"):
            text += f" before it started; Slurm's last reason: {result.row.reason}"
        elif self.folder and result.node and not script_run and result.state is TerminalState.FAILED:
            text += f" before its script started. Check that the node can write its log, and {self.folder},"
            text += " and that the disk is not full"
        if script_run:
            text += f"; log: {' and '.join(script_run.logs)}"
        self.first_failure = "\n".join([text, *last_lines(result.log_tail)])


class JobIndexEntry(Stored):
    """A file by which a job's records are found from its id or name, after Slurm has forgotten the job."""

    job: JobSubmission


def jobs_folder(state_dir: str) -> str:
    return f"{state_dir.rstrip('/')}/{STATE_FOLDER}/jobs"


def index_path(folder: str, *, reference: str = "", name: str = "") -> str:
    return f"{folder}/by-id/{reference}.json" if reference else f"{folder}/by-name/{digest(name)}.json"
