"""Keep a training job going: whenever the cluster ends it, submit it again from the latest checkpoint."""

import contextlib
import re
from functools import partial
from typing import Annotated, NotRequired, TypedDict

from pydantic import BeforeValidator, field_validator

from ckpt_provider._engine.checkpoints.resume.latest import LatestRequest, Start, find_start
from ckpt_provider._engine.checkpoints.resume.progress import Progress
from ckpt_provider._engine.checkpoints.resume.resume_path import open_run
from ckpt_provider._engine.checkpoints.resume.stalls import StallRequest, StallState, StallWatcher
from ckpt_provider._engine.checkpoints.resume.summary import summarize
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.config.parsing import StringList
from ckpt_provider._engine.jobs.job import Job
from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.operation import Log, Operation
from ckpt_provider._engine.slurm import cost, units
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.slurm.poll import Poll
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.state.store import STATE_FOLDER, Store, retry_on_conflict
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError, GaveUpError, InputError, JobFailedError

_SIGNAL = re.compile(r"(B:)?(?:SIG)?(HUP|INT|QUIT|ALRM|URG|USR1|USR2|XCPU)(?:@([0-9]+))?")
_SIGNAL_JITTER_SECONDS = 60
"""Slurm may send the warning this much earlier than it was asked to."""


class TrainingRequest(LatestRequest, StallRequest, JobRequest):
    resume_on: StringList = argument("TIMEOUT, PREEMPTED, NODE_FAIL, BOOT_FAIL")
    """The Slurm states in which a job may end for another one to be submitted."""
    max_stalls: int = argument(3, ge=1)
    """Give up after this many jobs in a row that saved no new checkpoint."""
    warning_signal: Annotated[str, BeforeValidator(lambda value: str(value).upper().replace(" ", ""))] | None = None
    """A signal before the time limit, as for Slurm's ``--signal``: ``USR1@120`` goes to the job's steps, and
    ``B:USR1@120`` to its script. A job that ends after this warning is resumed, whatever its exit code."""
    final_step: int | None = argument(None, ge=0)
    """Training is complete once there is a checkpoint of this step, and no more jobs are submitted."""

    @field_validator("resume_on")
    @classmethod
    def _check_ends(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        known = [end.value for end in TerminalState if end is not TerminalState.COMPLETED]
        if unknown := [word for word in words if word.upper() not in known]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return tuple(word.upper() for word in words)

    @field_validator("warning_signal")
    @classmethod
    def _check_signal(cls, text: str | None) -> str | None:
        if text and not _SIGNAL.fullmatch(text):
            raise ValueError(f"cannot read {text!r}; write USR1@120 for the job's steps, or B:USR1@120 for its script")
        return text


class Summary(TypedDict):
    jobs: int
    job_id: str | None
    cost: NotRequired[cost.Cost]


class TrainingState(StallState):
    waiting_since: float | None = None
    jobs: int = 0
    """How many this try has submitted."""
    joined: bool = False
    """This task is recorded in the stored ``Progress``."""
    resumed_from: int | None = None
    """The step that the last job was given, by this try or by whoever submitted it."""
    # Only a try that was deferred before progress was stored on the cluster has these.
    began_from: str | None = None
    furthest: int = 0
    stalls: int = 0


class Training(Operation[Host, TrainingState]):
    state_type = TrainingState
    relays_output = True
    subject = "folder"

    def __init__(self, host: Host, memory: TrainingState, log: Log) -> None:
        super().__init__(host, memory, log)
        self._job = Job(host, memory, log)
        self.published = self._job.published
        self.stall_watcher = StallWatcher(self._job, memory)

    async def step(self, request: TrainingRequest) -> Summary | None:
        """Take the next step. Returns a summary once training has completed."""
        try:
            if summary := await self._step(request):
                summary["cost"] = await self._report_cost()
        except (JobFailedError, GaveUpError):
            with contextlib.suppress(CkptError):
                await self._report_cost()
            raise
        self._summarize(is_complete=bool(summary))
        return summary

    def _summarize(self, *, is_complete: bool = False) -> None:
        if root := self.memory.folder.rpartition(f"/{STATE_FOLDER}/")[0]:
            found = summarize(root, self._job, self.memory.watched, self.memory.resumed_from)
            self.summary = found.model_copy(update={"state": "complete"}) if is_complete else found

    async def _report_cost(self) -> cost.Cost:
        stored, tallies = await self._progress(), []
        if self.memory.attached or self.memory.caller.key in stored.value.tasks:
            if (last := self._job.store.value.job or self._job.replaced) and not last.open:
                stored.value.add_cost(last)
            tallies = list(stored.value.tallies.values())
            with contextlib.suppress(CkptError):  # only a retry needs it
                await stored.commit()
        spent = self.published["cost"] = (await cost.Accounts.fetch(self.host, tallies)).cost(tallies)
        self.log_once("cost", cost.describe(spent) if tallies else "")
        return spent

    async def _step(self, request: TrainingRequest) -> Summary | None:
        if not self.memory.folder:
            # Tasks that train into one folder share one job, or they would overwrite each other's checkpoints.
            folder, _ = await open_run(self.host, request)
            await self._job.locate(request.model_copy(update={"job_key": "training", "state_dir": folder.root}))
        while True:
            await self._join()
            poll = await self._job.catch_up(request)
            if self._job.needs_a_job():
                if not (start := await self._next_start(request)):
                    return None
                if _is_final(start, request):
                    self.log.info("Step %s is the last, so training is complete", start.step)
                    return {"jobs": self.memory.jobs, "job_id": None}
                await self._submit(request, start, poll)
            await self.stall_watcher.act(request)
            if not (job := await self._job.outcome(request)):
                await self._join()
                return None
            if not await self._was_interrupted(request, job):
                if job.failed:
                    raise JobFailedError(_not_resumed(job, request))
                return {"jobs": self.memory.jobs, "job_id": job.reference}
            await self._make_way_for_the_next(job, request)

    async def watch(self) -> bool:
        needs_worker = await self._job.watch() or await self.stall_watcher.check()
        self._summarize()
        return needs_worker

    async def cancel(self) -> None:
        """Only the task that submitted the job cancels it, so stopping a duplicate DAG run does not stop training."""
        if self.memory.folder:
            await self._job.store.refresh()
            if (submitter := self._job.store.value.submitted_by) and not self._job.is_submitter:
                self.log.warning("The job goes on, since %s submitted it", submitter.name)
                return
        await self._job.cancel()

    async def _make_way_for_the_next(self, job: JobSubmission, request: TrainingRequest) -> None:
        warned = f"Job {job.reference} stopped at the warning before its time limit"
        self.log.warning("%s", job.failure() if job.failed else warned)
        progress = await self._progress()
        progress.value.join(self.memory.caller)
        progress.value.count_end(job)
        progress.value.add_cost(job, was_warned=not job.on_stall and await self._was_warned(request, job))
        await progress.commit()
        self._job.forget()
        self._job.replaced = None
        await self._job.store.commit()

    async def _progress(self) -> Store[Progress]:
        progress = Store(self.host, f"{self.memory.folder}/progress", Progress())
        await progress.refresh()
        return progress

    async def _join(self) -> None:
        """Record a task that has submitted or followed a job, so that its later tries resume from that job's saves."""
        memory = self.memory
        if memory.joined:
            return
        await self._job.store.refresh()
        if memory.jobs or memory.attached or (self._job.store.value.job and self._job.is_submitter):
            progress = await self._progress()
            if memory.caller.key not in progress.value.tasks:
                progress.value.join(memory.caller)
            if not progress.revision:
                progress.value.began_from, progress.value.stalls = memory.began_from, memory.stalls
                progress.value.furthest = {"step": memory.furthest}
            await progress.commit()
            memory.joined, memory.resumed_from = True, progress.value.resumed_step

    async def _was_interrupted(self, request: TrainingRequest, job: JobSubmission) -> bool:
        end = job.state
        if job.on_stall and job.failed:
            return job.on_stall == "restart"
        if end in request.resume_on or (job.node_at_fault and TerminalState.NODE_FAIL in request.resume_on):
            return True
        return await self._was_warned(request, job)

    async def _was_warned(self, request: TrainingRequest, job: JobSubmission) -> bool:
        signal = _SIGNAL.fullmatch(request.warning_signal or "")
        if not signal or job.state not in (TerminalState.COMPLETED, TerminalState.FAILED):
            return False
        if signal[1]:
            return signal[2] in job.signals
        # The signal went to the job's steps and the batch script did not see it, so judge by the elapsed time.
        limit = await self._time_limit(request)
        return (job.elapsed_seconds or 0) >= limit - int(signal[3] or 60) - _SIGNAL_JITTER_SECONDS

    async def _next_start(self, request: TrainingRequest) -> Start | None:
        """Where the next job starts from, or None while that cannot be told yet. Raises if training has stalled."""
        memory = self.memory
        await self._check_signal(request)
        stored = await self._progress()
        progress = stored.value
        if (replaced := self._job.replaced) and replaced.failed:
            progress.count_end(replaced)
            progress.add_cost(replaced)
        if not (has_trained := memory.caller.key in progress.tasks):
            progress.begin_anew()
        progress.join(memory.caller)
        memory.resumed_from = progress.resumed_step
        find = partial(find_start, self, request, has_trained=has_trained, named=progress.named)
        start = await retry_on_conflict(lambda: find(gets_a_job=lambda each: not _is_final(each, request)))
        if not start or _is_final(start, request):
            return start
        progress.note(start)
        memory.resumed_from = progress.resumed_step
        if (stalls := progress.stalls) >= request.max_stalls:
            progress.stalls = 0  # Airflow does not retry this, so the next try is a person's
            await stored.commit()
            raise GaveUpError(f"{stalls} jobs in a row saved no checkpoint after step {start.step}; look at their logs")
        await stored.commit()
        return start

    async def _submit(self, request: TrainingRequest, start: Start, poll: Poll) -> None:
        env = start.env | {"CKPT_LOAD": start.path, "CKPT_RESUME": "1" if start.save else ""}
        # Slurm's own requeue would run the script again with this, by then stale, checkpoint.
        options = {"no-requeue": True, "signal": request.warning_signal} | request.options
        try:
            await self._job.submit(request.model_copy(update={"env": request.env | env, "options": options}), poll)
        finally:  # a job whose reply was lost in an outage is in the ledger, and counts too
            if self._job.store.value.job:
                self.memory.jobs, self.memory.joined = self.memory.jobs + 1, True

    async def _check_signal(self, request: TrainingRequest) -> None:
        signal = _SIGNAL.fullmatch(request.warning_signal or "")
        if signal and not signal[1]:
            least = int(signal[3] or 60) + 2 * _SIGNAL_JITTER_SECONDS
            if await self._time_limit(request) < least:
                raise InputError(
                    f"warning_signal {request.warning_signal} needs a --time of {units.clock(least)} or more"
                )

    async def _time_limit(self, request: TrainingRequest) -> float:
        job_spec = await JobSpec.prepare(self.host, request)
        return 60 * (units.minutes(job_spec.effective.get("time") or "") or 0)


def _not_resumed(job: JobSubmission, request: TrainingRequest) -> str:
    why = f"{job.state} is not in resume_on ({', '.join(request.resume_on) or 'which is empty'})"
    why = "the job had stalled, and on_stall is fail" if job.on_stall else f"{why}; add it there to resume such a job"
    cause, _, log_tail = job.failure().partition("\n")
    return f"{cause}. Training is not resumed, since {why}\n{log_tail}".rstrip()


def _is_final(start: Start, request: TrainingRequest) -> bool:
    return request.final_step is not None and bool(start.save) and (start.step or 0) >= request.final_step
