"""One job, from its submission to its outcome, across any number of tries."""

import dataclasses
import re
import shlex
from typing import Any

from pydantic import Field

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.jobs import logs, results, usage
from ckpt_provider._engine.jobs import request as asked
from ckpt_provider._engine.jobs.bad_nodes import NodeHistory
from ckpt_provider._engine.jobs.ledger import JobIndexEntry, JobSubmission, index_path, jobs_folder
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.operation import Log, LogCursor, Operation, ResumeState, TaskAttempt, digest
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import array_option, commands, exclusions, exit_status, node_health, states
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.poll import Poll, follow_moves
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import WHOLE_JOB, live_with_prefix, new_token, split_token, with_token
from ckpt_provider._engine.slurm.tracker import Refused, Tracker
from ckpt_provider._engine.state.store import DamagedError, Store, Stored, encode
from ckpt_provider._engine.transport.host import DiskFullError, Host, op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import InputError, JobFailedError, OutageError


class JobLedger(Stored):
    job: JobSubmission | None = None
    submitted_by: TaskAttempt | None = None
    delivered_to: TaskAttempt | None = None
    """The last try that returned this job as its result."""
    cancelled: bool = False
    rerun: Ranges = Ranges()
    """The tasks that failed, if the next submission is a retry of an array."""
    earlier: list[str] = []
    """The tokens of the submissions that it retries, oldest first. Their tasks' results still count."""
    nodes: NodeHistory = Field(default_factory=NodeHistory)


class JobState(ResumeState):
    caller: TaskAttempt
    folder: str = ""
    cluster: str | None = None
    attached: bool = False
    """This try has submitted or taken over the ledger's job, so that job's end is this try's outcome."""
    unconfirmed_since: dict[int, float] = Field({}, alias="doubted")


@dataclasses.dataclass(frozen=True)
class JobResult:
    reference: str
    done_before: bool = False


class Job(Operation[Host, JobState]):
    state_type = JobState
    relays_output = True

    def __init__(self, host: Host, memory: JobState, log: Log) -> None:
        super().__init__(host, memory, log)
        self.store = Store(host, memory.folder, JobLedger())
        self._tracker = Tracker(host, log, self._remove, self.store.commit)
        self.replaced: JobSubmission | None = None
        """The ended job of an earlier try or run, if this one has taken its place."""
        self.pending: list[str] = []
        """The reasons for which the job's tasks waited at the last poll."""
        self.last_poll: Poll | None = None

    async def step(self, request: JobRequest) -> JobResult | None:
        """Take the next step. Returns the result once there is one, and raises if the job failed."""
        poll = await self.catch_up(request)
        if (job := self.store.value.job) and request.once and not self.memory.attached and job.has_succeeded:
            await self.store.commit()
            return JobResult(job.reference, done_before=True)
        if self.needs_a_job():
            await self.submit(request, poll)
        if not (job := await self.outcome(request)):
            return None
        if job.failed and not job.open:
            raise JobFailedError(job.failure())
        return JobResult(job.reference)

    async def catch_up(self, request: JobRequest) -> Poll:
        """Find out what has become of the ledger's job."""
        if not self.memory.folder:
            await self.locate(request)
        poll, _ = await self._poll()
        self.memory.under_way |= self.store.value.job is not None
        await self._recover(poll)
        ledger = self.store.value
        if ledger.job and ledger.job.job_id:
            await ledger.nodes.enter(self.host, ledger.job, ledger.submitted_by)
            self.log_once("nodes", node_health.warning(ledger.nodes.records, poll.now), warn=True)
            if (wanted := self._fewer_exclusions(ledger.job, poll)) is not None:
                await exclusions.update(self.host, ledger.job, wanted)
        return poll

    def _fewer_exclusions(self, job: JobSubmission, poll: Poll) -> list[str] | None:
        """The nodes that a pending job should still exclude, if that has to be looked at again."""
        if not job.exclusion.nodes or job.is_anothers(poll.user):
            return None
        records = {name: each for name, each in self.store.value.nodes.records.items() if name in job.exclusion.nodes}
        return node_health.revised(job, self.pending, records, poll.now)

    async def outcome(self, request: JobRequest) -> JobSubmission | None:
        """Store the ledger. Once this try's job has ended, or is queued and not waited for, publish and return it."""
        ledger = self.store.value
        job = ledger.job
        if not (self.memory.attached and job and job.job_id) or (job.open and request.wait_for_completion):
            await self.store.commit()
            await logs.save(self)
            return None
        ledger.delivered_to = self.memory.caller
        await self.store.commit()
        await results.publish(self, job, ledger.earlier, ledger.rerun)
        self.published["job"] = await usage.describe(self.host, job, self.log)
        return job

    async def fail(self, reason: str) -> None:
        """Record that the job has not done its work although it exited 0, so that the next try submits another."""
        if job := self.store.value.job:
            job.failed, job.first_failure = {TerminalState.FAILED: WHOLE_JOB}, reason
            await self.store.commit()

    def forget(self) -> None:
        """Drop the ledger's job, which has ended, to make way for another."""
        self.store.value = JobLedger(nodes=self.store.value.nodes)
        self.memory.attached, self.memory.unconfirmed_since = False, {}
        self.memory.reading = LogCursor(unsaved=self.memory.reading.unsaved)

    @property
    def is_submitter(self) -> bool:
        """Whether this task, in any of its tries, submitted the ledger's job."""
        submitter = self.store.value.submitted_by
        return submitter is not None and submitter.name == self.memory.caller.name

    async def watch(self) -> bool:
        if not self.memory.folder:
            await self.host.call()
            return True
        poll, failures = await self._poll(share=True)
        ledger = self.store.value
        job = ledger.job
        # A failure is handed over at once, to be stored before Slurm forgets its cause.
        if failures or not (job and job.job_id and job.open) or self._fewer_exclusions(job, poll) is not None:
            return True
        return not (self.memory.attached or job.unconfirmed_since or ledger.cancelled)

    async def cancel(self) -> None:
        if not self.memory.folder:
            return
        try:
            await self._cancel_recorded()
        except (DamagedError, DiskFullError) as error:
            self.log.warning("Cancelling without the ledger: %s", error)
            await self._tracker.cancel_without_ledger(self.memory.cluster, digest(self.memory.folder))

    async def _cancel_recorded(self) -> None:
        await self.store.refresh()
        if (job := self.store.value.job) and job.open and job.is_anothers(await self.host.one(api.user)):
            self.log.warning("Job %s goes on, since only its user %s can cancel it", job.reference, job.user)
            return
        if job and not job.job_id:
            await self._recover((await self._poll())[0])
        ledger = self.store.value
        if (job := ledger.job) and job.job_id and job.open and not ledger.cancelled:
            await self._tracker.cancel(job)
            self.log.info("Cancelled job %s", job.reference)
            ledger.cancelled = True
        await self.store.commit()

    async def locate(self, request: JobRequest) -> None:
        job_spec = await asked.checked_spec(self.host, request)
        state_dir = job_spec.workdir
        if request.state_dir:
            state_dir = await self.host.resolve("state_dir", request.state_dir, "folder", job_spec.workdir)
        key = digest(request.job_key) if request.job_key else self.memory.caller.key
        self.memory.cluster = asked.cluster_of(request, job_spec)
        self.memory.folder = self.store.folder = f"{jobs_folder(state_dir)}/{key}"

    async def _poll(self, *, share: bool = False) -> tuple[Poll, bool]:
        """Bring the ledger up to date, without storing it. Also says whether a task has newly failed."""
        if not self.store.revision:
            await self.store.refresh()
        while True:
            job = self.store.value.job
            await follow_moves(self.host, [job] if job else [], self.memory.folder)
            max_age = self.memory.shareable_age if share and self.memory.attached else 0
            clusters = [] if job and job.job_id and self.memory.attached else [self.memory.cluster]
            jobs = [job] if job and job.open else []
            poll = await Poll.take(self.host, jobs, clusters, [self.store.check()], max_age)
            if not await self.store.accept(poll.extras[0]):
                break
        self.last_poll = poll
        if self.memory.attached and not self.store.revision:
            await self.store.report_loss()
        self.pending = []
        if not (job and job.job_id and job.open):
            return poll, False
        if job.is_anothers(poll.user):
            message = f"The user {job.user} is running this, as job {job.reference}. We wait for it"
            self.log_once("user", message, warn=True)
        job.unconfirmed_since |= self.memory.unconfirmed_since
        (status,) = await poll.statuses([job], JobSubmission.GRACE_SECONDS)
        await logs.stream(self, job, poll.records(job), status)
        failures, self.pending = job.close_ended(status, poll.now), list(status.pending)
        self.memory.unconfirmed_since = job.timers(self.memory.unconfirmed_since)
        self.log_once("status", job.status(status), warn=any(map(states.needs_a_person, status.pending)))
        return poll, failures

    async def _recover(self, poll: Poll) -> None:
        """Deal with a submission whose answer never reached the ledger."""
        job = self.store.value.job
        if not job or job.job_id or not (self.is_submitter or job.is_overdue(poll.now)):
            return
        if await self._tracker.recover(job, poll.queues[job.cluster]):
            await self.store.commit(*self._index_entries(job))
            await self._poll()

    def needs_a_job(self) -> bool:
        """Whether to submit. The job of an earlier try or run may serve this one too, or may have to make way."""
        ledger, caller = self.store.value, self.memory.caller
        if not (job := ledger.job):
            return True
        if self.memory.attached or not job.job_id or (job.open and (ledger.cancelled or job.unconfirmed_since)):
            return False  # its end decides
        if job.open or (not job.failed and (not ledger.delivered_to or caller.retries(ledger.delivered_to))):
            self.log.info("Reattached to job %s" if job.open else "Job %s has already succeeded", job.reference)
            self.memory.attached = True
            return False
        self.replaced = job
        self.forget()
        if job.is_array and job.failed and ledger.submitted_by and caller.retries(ledger.submitted_by):
            self.store.value.rerun = Ranges.union(job.failed.values())
            self.store.value.earlier = [*ledger.earlier, job.token]
        return True

    async def submit(self, request: JobRequest, poll: Poll) -> None:
        await logs.save(self)  # the new job may write over the last one's log
        prefix = digest(self.memory.folder)
        if not self.store.revision and (live := live_with_prefix(poll.queues[self.memory.cluster], prefix)):
            raise self.store.lost_while_live([row.job_id for row in live])
        job_spec = await asked.checked_spec(self.host, request)
        options = asked.sbatch_options(request, job_spec)
        await job_spec.prepare_folders(self.host)
        dependency, cluster = options.get("dependency") or "", self.memory.cluster
        await _check_dependencies(self.host, cluster, dependency, poll.queues.get(cluster, []))
        ledger, token, name = self.store.value, new_token(prefix), asked.job_name(request, job_spec)
        tasks, main = WHOLE_JOB, asked.MAIN
        if array := asked.array_of(request, job_spec):
            whole, limit = array
            tasks = (ledger.rerun & whole) or whole
            options["array"] = f"{tasks}%{limit}" if limit else str(tasks)
            main = array_option.exports(whole) + main
        # Nobody would lift the exclusions of a job that is not waited for.
        records = ledger.nodes.records if request.wait_for_completion else {}
        wanted = node_health.to_avoid(records, self.host.now, suspects=True)
        exclusion = await exclusions.choose(self.host, job_spec, wanted, options)
        folder = f"{self.memory.folder}/{token}"
        job = ledger.job = JobSubmission(
            # singleton goes by the exact name. Such a job cannot be looked up, but still cannot run twice.
            name=name if "singleton" in dependency else with_token(name, token),
            folder=folder,
            cluster=options.get("clusters"),
            is_array=bool(array),
            open=tasks,
            created=self.host.now,
            user=poll.user,
            exclusion=exclusion,
        )
        ledger.submitted_by = self.memory.caller
        script = job_spec.batch_script(folder, main, {"job_name": shlex.quote(name)})
        await self._tracker.stage(job, job_spec, script)
        self.memory.attached = self.memory.under_way = True
        if refused := await self._tracker.submit(job, job_spec, options):
            await self._wait_or_raise(refused, job, poll)
        else:
            self.log.info("Submitted job %s", job.reference)
            await self.store.commit(*self._index_entries(job))

    async def _wait_or_raise(self, refused: Refused, job: JobSubmission, poll: Poll) -> None:
        if refused.kind is SubmitError.BAD_INPUT:
            raise refused.as_error()
        if refused.kind is SubmitError.UNEXPLAINED:
            raise JobFailedError(f"sbatch failed: {refused.message}")
        if job.is_array and exit_status.is_users_own_limit(refused.message):
            queues = poll.queues, (await Poll.take(self.host, [], poll.queues)).queues
            if all(row.end for each in queues for queue in each.values() for row in queue):
                raise InputError(f"{len(job.open)} tasks exceed your submit limit even alone: {refused.message}")
        text, is_warning = refused.notice([row for queue in poll.queues.values() for row in queue])
        self.log_once("status", text, warn=is_warning)

    def _remove(self, job: JobSubmission) -> None:
        self.store.value.job = None

    def _index_entries(self, job: JobSubmission) -> list[AgentCall[Any]]:
        folder, text = self.memory.folder.rpartition("/")[0], encode(JobIndexEntry(job=job))
        paths = index_path(folder, reference=job.reference), index_path(folder, name=split_token(job.name)[0])
        return [op(api.write, path=path, text=text) for path in paths]


class OwnJob(Job):
    """For ``cancel_with``. DAG runs can share a ledger through ``job_key``, so this cancels only its own job."""

    async def cancel(self) -> None:
        await self.store.refresh()
        if self.is_submitter:
            await super().cancel()


async def _check_dependencies(host: Host, cluster: str | None, dependency: str, queue: list[Row]) -> None:
    """Ask accounting whether one failed, because Slurm counts ``afterok`` as met once it has forgotten a job."""
    needed = {label for ids in re.findall(r"afterok:([0-9_:]+)", dependency) for label in ids.split(":")}
    known = {row.job_id for row in queue}
    forgotten = {label for label in needed if label and label.partition("_")[0] not in known}
    if not forgotten or "?" in dependency:
        return
    rows = exit_status.accounting((await host.call(commands.sacct(cluster, forgotten)))[0])
    if rows is None:
        raise OutageError("accounting cannot say whether the jobs that this one depends on succeeded")
    for row in rows:
        if row.end and row.end is not TerminalState.COMPLETED:
            raise JobFailedError(f"not submitted: it depends on job {row.job_id}, which {states.PHRASES[row.end]}")
