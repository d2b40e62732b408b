"""A submission is one call of sbatch. Work out what has become of its tasks. No I/O."""

import re
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pydantic import Field

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.job_record import JobRecord, ScriptRun
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.state.stored_part import StoredPart

WHOLE_JOB = Ranges.of([0])
"""The one task of a job that is not an array."""

_TOKEN = re.compile(r"\.ck([0-9a-f]{16})$")
# Accounting keeps a job RUNNING for good if its end was lost, so we believe that state only for this long.
_RUNAWAY_SECONDS = 3600
_ANSWER_SECONDS = 120


def new_token(ledger_id: str) -> str:
    """A token begins with its ledger's id, so that the ledger's jobs can be recognised even if it is lost."""
    return ledger_id[:8] + secrets.token_hex(4)


def live_with_prefix(queue: Sequence[Row], ledger_id: str) -> list[Row]:
    return [row for row in queue if not row.end and (split_token(row.name)[1] or "").startswith(ledger_id[:8])]


def with_token(name: str, token: str) -> str:
    """The token goes in the job's name, the only field of ours that reaches both squeue and sacct."""
    return f"{name}.ck{token}"


def split_token(name: str) -> tuple[str, str | None]:
    match = _TOKEN.search(name)
    return (name[: match.start()], match[1]) if match else (name, None)


class Exclusion(StoredPart):
    """The nodes that we have added to a submission's ``--exclude``."""

    nodes: list[str] = []
    wanted: list[str] = []
    """Those that it should avoid. It may not be able to do without them all."""
    checked: float = 0
    """When ``nodes`` were last found to leave enough others."""
    is_untested: bool = False
    """Some were added in the queue, where Slurm does not check that the job fits any other node."""
    is_fixed: bool = False
    """The site does not let us change them."""


class Submission(StoredPart):
    name: str
    """The job's name in Slurm; empty if it is not known."""
    folder: str | None = None
    """Where its owner file and records are. Jobs that others submitted have none."""
    cluster: str | None = None
    job_id: str | None = None
    """None until sbatch's answer, or the lack of one, has been dealt with."""
    is_array: bool = False
    open: Ranges = WHOLE_JOB
    """The tasks whose end has not been dealt with."""
    unconfirmed_since: dict[int, float] = Field({}, alias="doubted")
    """By task: when its grace period began, in which we wait for evidence of how it ended."""
    created: float = 0
    user: str | None = None
    """Who submitted it, if that is known."""
    may_be_a_copy: bool = False
    """Its folder is also still where it was. If this is a copy, the job works on the original, and not for us."""
    exclusion: Exclusion = Field(default_factory=Exclusion)

    def is_anothers(self, me: str | None) -> bool:
        return self.user not in (None, me)

    @property
    def reference(self) -> str:
        return f"{self.job_id};{self.cluster}" if self.cluster else str(self.job_id)

    @property
    def token(self) -> str:
        """The random text that names its folder, and ends its job's name."""
        return (self.folder or "").rpartition("/")[2]

    def is_overdue(self, now: float) -> bool:
        """Whether to stop waiting for an sbatch that another run may still have under way."""
        return now - self.created > _ANSWER_SECONDS

    def label(self, task: int) -> str:
        return f"{self.job_id}_{task}" if self.is_array else str(self.job_id)

    def owns(self, row: Row) -> bool:
        """
        Whether a row of Slurm's is about this submission.

        Ids are reused, and jobs can be renamed. To be safe, we wait for a live job with our id and another name,
        unless that name holds another token. But we do not take its end for that of our job.
        """
        if row.job_id != self.job_id:
            return False
        return not self.name or row.name == self.name or not (row.end or split_token(row.name)[1])

    def timers(self, earlier: dict[int, float]) -> dict[int, float]:
        """Grace periods to pass on to the worker. Expired ones are kept, so that it does not restart them."""
        return {task: since for task, since in earlier.items() if task not in self.open} | self.unconfirmed_since

    def note_unconfirmed(self, tasks: Iterable[int], now: float) -> None:
        """These tasks wait for evidence of their end, and no others do."""
        self.unconfirmed_since = {task: self.unconfirmed_since.get(task, now) for task in tasks}

    def grace_left(self, task: int, now: float, seconds: float) -> bool:
        return now - self.unconfirmed_since.get(task, now) < seconds


@dataclass
class StatusSources:
    queue: Sequence[Row] = ()
    records: dict[int, JobRecord] = field(default_factory=dict)
    accounts: Sequence[Row] | None = ()
    """None while accounting is down, or if the site hides this user's jobs from us."""


@dataclass
class TaskResult:
    state: TerminalState
    row: Row | None = None
    record: JobRecord | None = None
    log_tail: str = ""
    claimed: list[int] | None = None
    """The tiles that it claimed, if those had to be read in place of its record."""

    @property
    def script_runs(self) -> dict[int, ScriptRun]:
        return self.record.script_runs if self.record else {}

    @property
    def last(self) -> ScriptRun | None:
        return self.record.last if self.record else None

    @property
    def node(self) -> str:
        return (self.row.node if self.row else "") or (self.record.node if self.record else "")

    @property
    def exit_code(self) -> int | None:
        if self.record and self.record.exit_code is not None:
            return self.record.exit_code
        return 0 if self.state is TerminalState.COMPLETED else self.row.exit_code if self.row else None


@dataclass
class StatusSummary:
    running: int = 0
    pending: Counter[str] = field(default_factory=Counter)
    """How many tasks wait, by reason."""
    unknown: list[int] = field(default_factory=list)
    """Tasks that are not in the queue, and of whose end there is no proof yet."""
    ended: dict[int, TaskResult] = field(default_factory=dict)


class _Rows:
    """A submission's rows by task."""

    def __init__(self, submission: Submission, rows: Sequence[Row]) -> None:
        self.exact: dict[int, Row] = {}
        self._loose: list[Row] = []
        for row in filter(submission.owns, rows):
            tasks = row.tasks if submission.is_array else WHOLE_JOB
            # Pending tasks that were cancelled share one row. It may name no task, or one that did run.
            if tasks is None or (row.end and len(tasks) > 1):
                self._loose.append(row)
                continue
            for task in tasks & submission.open:
                if task not in self.exact or _urgency(row) > _urgency(self.exact[task]):
                    self.exact[task] = row

    def loose(self, task: int) -> Row | None:
        return next((row for row in self._loose if row.tasks is None or task in row.tasks), None)


def _urgency(row: Row) -> int:
    """The parts of a heterogeneous job share its id: any live part makes it live, and any failed part failed."""
    return 2 if row.end is None else int(row.end is not TerminalState.COMPLETED)


def needs_accounting(submission: Submission, queue: Sequence[Row]) -> bool:
    return len(_Rows(submission, queue).exact) < len(submission.open)


def judge(submission: Submission, sources: StatusSources, now: float, grace_seconds: float) -> StatusSummary:
    """
    Account for every open task: the queue first, then accounting, then the task's own record.

    ``sources.queue`` must be an answer that the controller really gave. A task that nothing accounts
    for is LOST after ``grace_seconds`` seconds, but never while accounting is down.
    """
    queue, accounts = _Rows(submission, sources.queue), _Rows(submission, sources.accounts or ())
    status = StatusSummary()
    for task in submission.open:
        record, accounted = sources.records.get(task), accounts.exact.get(task)
        row = _row_of(task, queue, accounts, has_record=record is not None)
        in_a_copy = submission.may_be_a_copy and not (record and record.end)
        if row and row.end and not (in_a_copy and row.end is TerminalState.COMPLETED):
            end = TerminalState.PREEMPTED if record and record.was_preempted else row.end
            status.ended[task] = TaskResult(end, row, record)
        elif row and row.state in states.WAITING:
            status.pending[row.reason] += 1
        elif (row and not row.end) or (accounted and not submission.folder):  # only sacct shows another user's job
            status.running += 1
        elif record and record.end:
            status.ended[task] = TaskResult(record.end, None, record)
        else:
            seconds = max(grace_seconds, _RUNAWAY_SECONDS) if accounted and not row else grace_seconds
            if (sources.accounts is None and not row) or submission.grace_left(task, now, seconds):
                status.unknown.append(task)
            else:
                status.ended[task] = TaskResult(TerminalState.LOST, row, record)
    return status


def _row_of(task: int, queue: _Rows, accounts: _Rows, *, has_record: bool) -> Row | None:
    """Slurm's best row for a task. An ended row that several tasks share counts only for one that never started."""
    accounted = accounts.exact.get(task)
    if row := queue.exact.get(task) or (accounted if accounted and accounted.end else None):
        return row
    if (row := queue.loose(task)) and not (row.end and has_record):
        return row
    return row if not has_record and (row := accounts.loose(task)) and row.end else None


def record_is_late(submission: Submission, task: int, result: TaskResult, now: float, grace_seconds: float) -> bool:
    """Whether a task that had a node may have written a record that NFS does not show here yet."""
    expected = submission.folder is not None and bool(result.node) and result.record is None
    return expected and submission.grace_left(task, now, grace_seconds)
