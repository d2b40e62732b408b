"""A job or array whose tasks' ends are added up as they come."""

from ckpt_provider._engine.operation import digest, last_lines
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import StatusSummary, Submission, TaskResult, record_is_late
from ckpt_provider._engine.state.store import STATE_FOLDER, Stored

GRACE_SECONDS = 60.0
"""How long NFS may hide a new file: its default acdirmax."""


class TrackedJob(Submission):
    failed: dict[TerminalState, Ranges] = {}
    first_failure: str = ""
    exit_code: int | None = None
    log: str = ""
    elapsed_seconds: int | None = None
    signals: tuple[str, ...] = ()

    @property
    def state(self) -> TerminalState:
        """Of a job that has ended. For an array, that of the first task to fail."""
        return next(iter(self.failed), TerminalState.COMPLETED)

    @property
    def has_succeeded(self) -> bool:
        return bool(self.job_id) and not (self.open or self.failed)

    def absorb(self, judgement: StatusSummary, now: float) -> bool:
        """Close the tasks that have ended, and say whether any of them failed."""
        late = [task for task, end in judgement.ended.items() if record_is_late(self, task, end, now, GRACE_SECONDS)]
        self.unconfirmed_since = {task: self.unconfirmed_since.get(task, now) for task in (*late, *judgement.unknown)}
        ended = {task: ending for task, ending in judgement.ended.items() if task not in self.unconfirmed_since}
        self.open -= Ranges.of(ended)
        for task, ending in ended.items():
            self._note(task, ending)
        causes = {ending.state for ending in ended.values()} - {TerminalState.COMPLETED}
        for cause in causes:
            tasks = Ranges.of(task for task, ending in ended.items() if ending.state is cause)
            self.failed[cause] = self.failed.get(cause, Ranges()) | tasks
        return bool(causes)

    def status(self, judgement: StatusSummary) -> str:
        """One line on a job that has not ended."""
        parts = [f"{judgement.running} running" if self.is_array else "running"] if judgement.running else []
        for reason, count in sorted(judgement.pending.items()):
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

    def _note(self, task: int, ending: TaskResult) -> None:
        unit = ending.record.last if ending.record else None
        if unit and unit.ended is not None:
            self.elapsed_seconds = max(self.elapsed_seconds or 0, unit.ended - unit.started)
        self.signals = ending.record.signals if ending.record else ()
        if self.first_failure:
            return
        self.exit_code, self.log = ending.exit_code, unit.stdout if unit else ""
        if ending.state is TerminalState.COMPLETED:
            return
        details = [f"state {ending.state}"]
        details += [f"exit code {ending.exit_code}"] if ending.exit_code is not None else []
        details += [f"node {ending.node}"] if ending.node else []
        text = f"job {self.label(task)} {states.PHRASES[ending.state]} ({', '.join(details)})"
        if ending.state is TerminalState.LOST:
            text += ". Check that the id is right, and look at what it left before you run it again"
        elif ending.row and not ending.node and ending.row.reason not in ("", "None"):
            text += f" before it started; Slurm's last reason: {ending.row.reason}"
        elif self.folder and ending.node and not unit and ending.state is TerminalState.FAILED:
            text += f" before its script started. Check that the node can write its log, and {self.folder},"
            text += " and that the disk is not full"
        if unit:
            text += f"; log: {' and '.join(dict.fromkeys([unit.stdout, unit.stderr]))}"
        self.first_failure = "\n".join([text, *last_lines(ending.log_tail)])


class Pointer(Stored):
    """Leads from a job's id or name to its records, for when Slurm has forgotten it."""

    job: TrackedJob


def jobs_folder(state_dir: str) -> str:
    return f"{state_dir.rstrip('/')}/{STATE_FOLDER}/jobs"


def pointer_path(folder: str, *, reference: str = "", name: str = "") -> str:
    return f"{folder}/by-id/{reference}.json" if reference else f"{folder}/by-name/{digest(name)}.json"
