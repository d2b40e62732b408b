"""Wait until jobs have ended, whoever submitted them, or until there is room in the queue."""

import posixpath
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.jobs.ledger import JobIndexEntry, JobSubmission, index_path, jobs_folder
from ckpt_provider._engine.jobs.references import Reference, References
from ckpt_provider._engine.operation import Operation, ResumeState
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import commands, exit_status, states
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.poll import Poll, follow_moves
from ckpt_provider._engine.slurm.submission import WHOLE_JOB, StatusSummary, split_token
from ckpt_provider._engine.state.store import decode
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import JobFailedError, OutageError

_HISTORY_HOURS = (7 * 24, 3 * 24, 24, 6, 1)
"""How far back a job's name is looked for: the first of these that the site allows."""


class WaitRequest(Arguments):
    job_ids: References | None = None
    """Wait for these jobs. An id looks like ``4411``, ``4411_3`` or ``4411;cluster``."""
    job_name: str | None = None
    """Wait for the user's live jobs of this name. If none is live, the latest one decides the outcome."""
    max_jobs: int | None = argument(None, ge=0)
    """Wait until fewer than this many of the user's jobs are queued. Each task of an array counts."""
    cluster: str | None = None
    """The cluster to ask, as for squeue's ``-M``."""
    state_dir: str = "~"
    """The ``state_dir`` or ``workdir`` of the operator that submitted the jobs. The records there give a job's outcome
    after Slurm has forgotten it."""
    missing_ok: bool = False
    """Succeed if no job of ``job_name`` is live, in place of waiting for one to appear."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [bool(self.job_ids), bool(self.job_name), self.max_jobs is not None].count(True) != 1:
            raise ValueError("give exactly one of job_ids, job_name and max_jobs")
        return self

    def goal(self) -> "Goal":
        wanted = [each.model_copy(update={"cluster": each.cluster or self.cluster}) for each in self.job_ids or []]
        return Goal(references=wanted, **self.model_dump(exclude={"job_ids"}))


class Goal(BaseModel):
    references: list[Reference]
    job_name: str | None
    max_jobs: int | None
    cluster: str | None
    state_dir: str
    missing_ok: bool


class WaitState(ResumeState):
    goal: Goal
    jobs: dict[str, JobSubmission] = {}
    searched_history: bool = False
    over: bool = False


class Wait(Operation[Host, WaitState]):
    state_type = WaitState
    statuses: Sequence[StatusSummary] = ()
    """What the latest poll showed of each job that had not ended before it."""

    async def step(self) -> bool:
        """Whether the wait is over. Raises if a job failed."""
        if not self.memory.over:
            await self._poll(0)
        if self.memory.over and (failures := [job.failure() for job in self.memory.jobs.values() if job.failed]):
            raise JobFailedError("\n".join(failures))
        return self.memory.over

    async def watch(self) -> bool:
        await self._poll(self.memory.shareable_age)
        return self.memory.over

    async def cancel(self) -> None:
        """The jobs are not ours to cancel."""

    async def _poll(self, max_age: float) -> None:
        memory, goal = self.memory, self.memory.goal
        clusters = [each.cluster for each in goal.references] or [goal.cluster]
        poll = await Poll.take(self.host, self._open_jobs(), clusters, max_age=max_age)
        memory.under_way = True
        if goal.max_jobs is not None:
            count = sum(len(row.tasks or WHOLE_JOB) for row in poll.queues[goal.cluster] if not row.end)
            self.log_once("status", f"{count} jobs in the queue; there is room below {goal.max_jobs}")
            memory.over = count < max(goal.max_jobs, 1)
            return
        for reference in goal.references or await self._named(poll.queues[goal.cluster]):
            key = f"{reference.label};{reference.cluster or ''}"
            if key not in memory.jobs:
                memory.jobs[key] = await self._discover(reference, poll.queues[reference.cluster])
                await poll.add_records(memory.jobs[key])
        jobs = self._open_jobs()
        self.statuses = await poll.statuses(jobs, JobSubmission.GRACE_SECONDS)
        for job, status in zip(jobs, self.statuses, strict=True):
            job.close_ended(status, poll.now)
            self.log_once(job.reference, job.status(status), warn=any(map(states.needs_a_person, status.pending)))
        memory.over = not self._open_jobs() and (bool(memory.jobs) or goal.missing_ok)
        if not memory.jobs:
            self.log_once("status", f"No job of yours is named {goal.job_name}")

    def _open_jobs(self) -> list[JobSubmission]:
        return [job for job in self.memory.jobs.values() if job.open]

    async def _named(self, queue: list[Row]) -> list[Reference]:
        """The live jobs of the name or, if we have never seen one, the latest that ended."""
        goal = self.memory.goal

        def matching(rows: list[Row]) -> list[Row]:
            return [row for row in rows if goal.job_name in (row.name, split_token(row.name)[0])]

        ids = {row.job_id for row in matching(queue) if not row.end}
        if not (ids or self.memory.jobs or goal.missing_ok):
            past = [row.job_id for row in matching(queue)]
            if not past and not self.memory.searched_history:
                past = [row.job_id for row in matching(await self._accounts(None, goal.cluster))]
                job = None if past else await self._recorded(name=goal.job_name or "")
                past += [job.job_id] if job and job.job_id and job.cluster == goal.cluster else []
                self.memory.searched_history = not past
            ids = {max(past, key=int)} if past else set()
        return [Reference(job_id=job_id, cluster=goal.cluster) for job_id in sorted(ids, key=int)]

    async def _discover(self, reference: Reference, queue: list[Row]) -> JobSubmission:
        """Learn a job's name and tasks: from our own records if it is ours, else from what Slurm still knows."""
        job = JobSubmission(name="", job_id=reference.job_id, cluster=reference.cluster)
        recorded = await self._recorded(reference=job.reference)
        rows = [row for row in queue if row.job_id == job.job_id]
        if not rows or (not recorded and any(row.tasks or row.end for row in rows)):
            # Some tasks of an array may have left the queue already.
            accounts = await self._accounts(reference.job_id, job.cluster, optional=bool(recorded))
            rows += [row for row in accounts if row.job_id == job.job_id]
        if recorded and (not rows or rows[0].name == recorded.name):
            job = recorded
        elif tasks := Ranges.union(row.tasks for row in rows if row.tasks):
            # An ended row with no task list stands for cancelled tasks that nothing else names.
            unnamed = [tasks.spans[-1][1] + 1] if any(row.end and row.tasks is None for row in rows) else []
            job.is_array, job.open = True, tasks | Ranges.of(unnamed)
        if reference.task is not None:
            job.is_array, job.open = True, Ranges.of([reference.task])
        return job

    async def _accounts(self, job_id: str | None, cluster: str | None, *, optional: bool = False) -> list[Row]:
        for hours in _HISTORY_HOURS:
            command = commands.sacct(cluster, [job_id]) if job_id else commands.sacct_recent(cluster, hours)
            (result,) = await self.host.call(command)
            if not exit_status.is_too_wide(result):
                break
        else:
            return []
        rows = exit_status.accounting(result)
        if rows is None and not optional:
            raise OutageError(f"sacct failed: {exit_status.error_text(result)}")
        return rows or []

    async def _recorded(self, **key: str) -> JobSubmission | None:
        state_dir = (await self.host.one(api.locate, path=self.memory.goal.state_dir, base="~"))["path"]
        path = index_path(jobs_folder(state_dir), **key)
        text = await self.host.one(api.read, path=path)
        if text is None:
            return None
        job = decode(JobIndexEntry, text, path).job
        task = posixpath.basename(posixpath.dirname(job.folder or ""))
        await follow_moves(self.host, [job], f"{jobs_folder(state_dir)}/{task}")
        return job
