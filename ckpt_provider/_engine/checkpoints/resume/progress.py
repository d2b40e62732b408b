"""What the jobs that train into one folder have done so far. It is stored on the cluster, so a retry knows it."""

from ckpt_provider._engine.checkpoints.resume.latest import Named, Start
from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.tally import Tally
from ckpt_provider._engine.state.store import Stored

_TASKS_KEPT = 100


class Progress(Stored):
    tasks: dict[str, int] = {}
    """The tasks that have submitted or followed one of these jobs, each with how often it had been cleared."""
    named: Named | None = None
    """The checkpoint that ``path`` named for the first job."""
    began_from: str | None = None
    """The save that the last job resumed from; empty if it started afresh."""
    resumed_step: int | None = None
    """The step of that save, if it has one."""
    furthest: dict[str, int] = {}
    """The highest step, or epoch, that a job has resumed from."""
    stalls: int = 0
    """How many jobs have ended since one saved further than that."""
    last_ended: str | None = None
    """The submission folder of the last job that was counted."""
    tallies: dict[str, Tally] = {}
    """The jobs of the chain that have ended, by their tokens."""

    def join(self, caller: TaskAttempt) -> None:
        if self.tasks.pop(caller.key, caller.clear_number) != caller.clear_number:
            self.stalls = 0
        self.tasks = dict([*self.tasks.items(), (caller.key, caller.clear_number)][-_TASKS_KEPT:])

    def begin_anew(self) -> None:
        self.named, self.began_from, self.furthest, self.stalls = None, None, {}, 0
        self.resumed_step, self.tallies = None, {}

    def count_end(self, job: JobSubmission) -> None:
        if job.folder != self.last_ended:
            self.stalls, self.last_ended = self.stalls + (not job.node_at_fault), job.folder

    def add_cost(self, job: JobSubmission, *, was_warned: bool = False) -> None:
        """A job that trains until its time is up has not failed."""
        if job.tally:
            is_planned = was_warned or job.state is TerminalState.TIMEOUT
            self.tallies.setdefault(job.token, job.tally.without_failures() if is_planned else job.tally)

    def note(self, start: Start) -> None:
        """Record where the next job would start. If that is further than before, the count of stalls starts again."""
        if start.step is None:
            is_further = start.save != self.began_from
        else:
            is_further = bool(start.save) and start.step > self.furthest.get(start.unit, -1)
        if is_further or (start.save and self.began_from == ""):
            self.stalls = 0
        if start.save and start.step is not None:
            self.furthest[start.unit] = max(self.furthest.get(start.unit, 0), start.step)
        self.began_from, self.named = start.save, self.named or start.named
        self.resumed_step = start.step if start.save else None
