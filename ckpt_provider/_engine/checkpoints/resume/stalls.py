"""Notice a training job that runs but writes nothing, and warn of it or cancel it. That costs no call to Slurm."""

from typing import Literal, Self

from pydantic import BaseModel, model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.resume.resume_path import open_run
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.build import AmbiguousLayoutError
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.config.parsing import LongDuration, duration_text
from ckpt_provider._engine.jobs.job import Job, JobState
from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._engine.operation import digest

_OUTCOMES = {
    "warn": "It goes on",
    "restart": "It is being cancelled, and training will resume from the latest checkpoint",
    "fail": "It is being cancelled, and the task will fail",
}


class StallRequest(RunLocation):
    stall_after: LongDuration | None = argument(None, gt=0)
    """A job has stalled once it has run for this long, such as ``30min``, without writing to its log or to a
    checkpoint. By default no job counts as stalled."""
    on_stall: Literal["warn", "restart", "fail"] = "warn"
    """What to do about a stalled job: only ``warn``, or also cancel it and then ``restart`` from the latest checkpoint,
    or ``fail`` the task."""

    @model_validator(mode="after")
    def _check_stall(self) -> Self:
        if self.on_stall != "warn" and not self.stall_after:
            raise ValueError(f"on_stall={self.on_stall} needs stall_after, to say when a job has stalled")
        return self


class Silence(BaseModel):
    """For how long one job has been seen to run and write nothing. No I/O."""

    job: str = ""
    signs: dict[str, str] = {}
    """For the logs and for the checkpoints, a digest of how they last looked."""
    seconds: float = 0
    last_seen: float | None = None
    """The time of the last poll, if the job was running then."""
    reported: bool = False

    def is_new(self, source: str, sign: object) -> bool:
        """Note how a source looks. If it has changed, the silence is over."""
        if is_new := self.signs.get(source) != digest(sign):
            self.signs[source], self.seconds, self.reported = digest(sign), 0, False
        return is_new

    def count(self, now: float, poll_interval: float) -> None:
        """Add the time since the last poll. A longer gap was an outage of ours, which may have held up the job too."""
        if self.last_seen is not None:
            self.seconds += max(0, min(now - self.last_seen, 2 * poll_interval))


class Watched(BaseModel):
    """What a trigger, which has no request, needs in order to look for a stall."""

    root: str
    layout: LayoutChoice
    stall_after: float
    silence: Silence = Silence()


class StallState(JobState):
    watched: Watched | None = None


class StallWatcher:
    """Call :meth:`check` or :meth:`act` after each poll of the ``job``."""

    def __init__(self, job: Job, memory: StallState) -> None:
        self._job, self._memory = job, memory
        self.unsent: list[str] = []
        """The warnings that the notifiers should get."""

    async def check(self) -> bool:
        """Say whether a stall calls for a worker."""
        watched, ledger = self._memory.watched, self._job.store.value
        if not (self._memory.attached and (job := ledger.job) and job.open) or ledger.cancelled:
            return False
        if job.on_stall or not watched:
            return bool(job.on_stall)
        if watched.silence.job != job.token:
            watched.silence = Silence(job=job.token)
        silence, was_reported = watched.silence, watched.silence.reported
        is_running = self._is_running(job)
        if is_running and await self._is_silent(watched):
            silence.count(self._job.host.now, self._memory.poll_interval)
        silence.last_seen = self._job.host.now if is_running else None
        if was_reported and not silence.reported:
            self._job.log.info("Job %s is writing again", job.reference)
        return is_running and silence.seconds >= watched.stall_after and not silence.reported

    async def act(self, request: StallRequest) -> None:
        await self._follow(request)
        if not (await self.check() and (job := self._job.store.value.job)):
            return
        if not job.on_stall and (watched := self._memory.watched):
            may_cancel = not job.is_anothers(await self._job.host.one(api.user))
            action = request.on_stall if may_cancel else "warn"
            if action != "warn":  # stored first, so that every task takes the job's end for what it is
                job.on_stall = action
                await self._job.store.commit()
            self._report(job, watched, _OUTCOMES[action])
        if job.on_stall:
            await self._job.cancel()

    async def _follow(self, request: StallRequest) -> None:
        memory = self._memory
        if not request.stall_after:
            memory.watched = None
        elif memory.watched:
            memory.watched.stall_after = request.stall_after
        else:
            folder, _ = await open_run(self._job.host, request)
            memory.watched = Watched(root=folder.root, layout=folder.choice, stall_after=request.stall_after)

    def _is_running(self, job: JobSubmission) -> bool:
        """A job that is pending, suspended, or waiting for its nodes to boot cannot write."""
        queue = self._job.last_poll.queues.get(job.cluster, []) if self._job.last_poll else []
        return any(row.state == "RUNNING" and job.owns(row) for row in queue)

    async def _is_silent(self, watched: Watched) -> bool:
        """Only checkpoints count in the folder, since loggers such as wandb go on writing there while a job hangs."""
        host, logs = self._job.host, sorted(self._memory.reading.offsets)
        if watched.silence.is_new("logs", await host.one(api.last_writes, paths=logs)):
            return False
        folder = RunFolder(host, watched.root, watched.layout)
        try:
            await folder.scan()
        except AmbiguousLayoutError as error:
            self._job.log_once("stall", f"Only the job's log is watched for a stall: {error}", warn=not error.too_early)
        newest = max(((each.changed, each.size) for each in folder.snapshot.checkpoints), default=None)
        return not watched.silence.is_new("checkpoints", newest)

    def _report(self, job: JobSubmission, watched: Watched, outcome: str) -> None:
        logs = " and ".join(self._memory.reading.offsets) or "its log"
        warning = (
            f"Job {job.reference} has stalled: for {duration_text(watched.silence.seconds)} it has written neither to "
            f"{logs} nor to a checkpoint in {watched.root}. {outcome}"
        )
        self._job.log.warning("%s", warning)
        self.unsent.append(warning)
        watched.silence.reported = True
