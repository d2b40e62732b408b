"""One job, from its submission to its outcome, across any number of tries."""

import asyncio
import dataclasses
import re
import shlex
from typing import Any

from ckpt_provider._engine.jobs import followed, logs, results
from ckpt_provider._engine.jobs import request as asked
from ckpt_provider._engine.jobs.followed import Followed, Pointer, jobs_folder, pointer_path
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.shell.host import Host, NoRoomError, op
from ckpt_provider._engine.shell.session import Operation
from ckpt_provider._engine.slurm import (
    answers,
    arrays,
    cancel,
    commands,
    complaints,
    moves,
    parse,
    script_checks,
    states,
    submit,
    units,
)
from ckpt_provider._engine.slurm.complaints import Refusal
from ckpt_provider._engine.slurm.launch import Launch
from ckpt_provider._engine.slurm.states import End
from ckpt_provider._engine.slurm.submission import WHOLE_JOB, live_with_prefix, new_token, split_token, with_token
from ckpt_provider._engine.slurm.survey import Survey
from ckpt_provider._engine.store import DamagedError, Store, Stored, encode
from ckpt_provider._engine.work import Caller, Log, Memory, Reading, Work, digest
from ckpt_provider.errors import InputError, JobFailedError, OutageError

_ACCOUNTING_LAG_SECONDS = (0, 1, 3)


class JobLedger(Stored):
    job: Followed | None = None
    submitted_by: Caller | None = None
    delivered_to: Caller | None = None
    """The last try that returned this job as its result."""
    cancelled: bool = False
    rerun: Ranges = Ranges()
    """The tasks that failed, if the next submission is a retry of an array."""
    earlier: list[str] = []
    """The tokens of the submissions that it retries, oldest first. Their tasks' results still count."""


class JobMemory(Memory):
    caller: Caller
    folder: str = ""
    cluster: str | None = None
    attached: bool = False
    """The ledger's job is this try's own, so its end is this try's outcome."""
    doubted: dict[int, float] = {}


@dataclasses.dataclass(frozen=True)
class JobResult:
    reference: str
    done_before: bool = False


class Job(Work[Host, JobMemory]):
    memory_type = JobMemory
    relays_output = True

    def __init__(self, host: Host, memory: JobMemory, log: Log) -> None:
        super().__init__(host, memory, log)
        self._store = Store(host, memory.folder, JobLedger())
        self.replaced: Followed | None = None
        """The ended job of an earlier try or run, if this one has taken its place."""

    async def advance(self, request: JobRequest) -> JobResult | None:
        """Take the next step. Returns the result once there is one, and raises if the job failed."""
        if not self.memory.folder:
            await self._locate(request)
        survey, _ = await self._look()
        self.memory.under_way |= self._store.value.job is not None
        await self._recover(survey)
        if self._store.value.job and not self.memory.attached and (result := self._meet_earlier_job(request)):
            await self._store.commit()
            return result
        if not self._store.value.job:
            await self._submit(request, survey)
        ledger = self._store.value
        job = ledger.job
        if not (self.memory.attached and job and job.job_id) or (job.open and request.wait_for_completion):
            await self._store.commit()
            return None
        ledger.delivered_to = self.memory.caller
        await self._store.commit()
        await results.publish(self, job, ledger.earlier, ledger.rerun)
        self.published["job"] = await self._describe(job)
        if job.failed and not job.open:
            raise JobFailedError(job.failure())
        return JobResult(job.reference)

    async def watch(self) -> bool:
        if not self.memory.folder:
            await self.host.call()
            return True
        _, failures = await self._look(share=True)
        ledger = self._store.value
        job = ledger.job
        # A failure is handed over at once, to be stored before Slurm forgets its cause.
        return (
            failures
            or not (job and job.job_id and job.open)
            or not (self.memory.attached or job.doubted or ledger.cancelled)
        )

    async def cancel(self) -> None:
        if not self.memory.folder:
            return
        try:
            await self._cancel_recorded()
        except (DamagedError, NoRoomError) as error:
            self.log.warning("Cancelling without the ledger: %s", error)
            cluster = self.memory.cluster
            queue = (await Survey.take(self.host, [], [cluster])).queues[cluster]
            await cancel.rows(self.host, cluster, live_with_prefix(queue, digest(self.memory.folder)), self.log)

    async def _cancel_recorded(self) -> None:
        await self._store.refresh()
        if (job := self._store.value.job) and job.open and job.is_anothers(await self.host.one("user")):
            self.log.warning("Job %s goes on, since only its user %s can cancel it", job.reference, job.user)
            return
        if job and not job.job_id:
            await self._recover((await self._look())[0])
        ledger = self._store.value
        if (job := ledger.job) and job.job_id and job.open and not ledger.cancelled:
            await cancel.tasks(self.host, job)
            self.log.info("Cancelled job %s", job.reference)
            ledger.cancelled = True
        await self._store.commit()

    async def _locate(self, request: JobRequest) -> None:
        launch = await Launch.prepare(self.host, request, request.command)
        state_dir = launch.workdir
        if request.state_dir:
            state_dir = await self.host.resolve("state_dir", request.state_dir, "folder", launch.workdir)
        key = digest(request.job_key) if request.job_key else self.memory.caller.key
        self.memory.cluster = asked.cluster_of(request, launch)
        self.memory.folder = self._store.folder = f"{jobs_folder(state_dir)}/{key}"

    async def _look(self, *, share: bool = False) -> tuple[Survey, bool]:
        """Bring the ledger in memory up to date. Also says whether a task has newly failed."""
        if not self._store.revision:
            await self._store.refresh()
        while True:
            job = self._store.value.job
            await moves.follow(self.host, [job] if job else [], self.memory.folder)
            max_age = self.memory.shareable_age if share and self.memory.attached else 0
            clusters = [] if job and job.job_id and self.memory.attached else [self.memory.cluster]
            jobs = [job] if job and job.open else []
            survey = await Survey.take(self.host, jobs, clusters, [self._store.check()], max_age)
            if not await self._store.accept(survey.extras[0]):
                break
        if self.memory.attached and not self._store.revision:
            await self._store.report_loss()
        if not (job and job.job_id and job.open):
            return survey, False
        if job.is_anothers(survey.user):
            self.say("user", f"The user {job.user} is running this, as job {job.reference}. We wait for it", warn=True)
        job.doubted |= self.memory.doubted
        (judgement,) = await survey.judge([job], followed.PATIENCE_SECONDS)
        await logs.stream(self, job, survey.records(job), judgement)
        failures = job.absorb(judgement, survey.now)
        self.memory.doubted = job.timers(self.memory.doubted)
        self.say("status", job.status(judgement), warn=any(map(states.needs_a_person, judgement.pending)))
        return survey, failures

    async def _recover(self, survey: Survey) -> None:
        """Deal with a submission whose answer never reached the ledger."""
        ledger = self._store.value
        job = ledger.job
        if not job or job.job_id:
            return
        ours = ledger.submitted_by and ledger.submitted_by.name == self.memory.caller.name
        if not (ours or submit.is_overdue(job, survey.now)):
            return
        if await submit.recover(self.host, job, survey.queues[job.cluster]):
            self.log.info("Found job %s, whose submission had gone unanswered", job.reference)
            await self._store.commit(*self._pointers(job))
            await self._look()
        else:
            await self._abandon(job)

    def _meet_earlier_job(self, request: JobRequest) -> JobResult | None:
        """Decide what the job of an earlier try or run means to this one."""
        ledger, caller = self._store.value, self.memory.caller
        job = ledger.job
        assert job
        if not job.job_id or (job.open and (ledger.cancelled or job.doubted)):
            return None  # its end decides
        if job.open:
            self.log.info("Reattached to job %s", job.reference)
        elif not job.failed and request.once:
            return JobResult(job.reference, done_before=True)
        elif not job.failed and (not ledger.delivered_to or caller.retries(ledger.delivered_to)):
            self.log.info("Job %s has already succeeded", job.reference)
        else:
            self.replaced = job
            retry = job.is_array and ledger.submitted_by and caller.retries(ledger.submitted_by)
            self._store.value = JobLedger(rerun=Ranges.union(job.failed.values()) if retry else Ranges())
            if self._store.value.rerun and job.folder:
                self._store.value.earlier = [*ledger.earlier, job.folder.rpartition("/")[2]]
            self.memory.reading, self.memory.doubted = Reading(), {}
            return None
        self.memory.attached = True
        return None

    async def _submit(self, request: JobRequest, survey: Survey) -> None:
        prefix = digest(self.memory.folder)
        if not self._store.revision and (live := live_with_prefix(survey.queues[self.memory.cluster], prefix)):
            raise self._store.lost_while_live([row.job_id for row in live])
        launch = await Launch.prepare(self.host, request, request.command)
        options = asked.sbatch_options(request, launch)
        await launch.prepare_folders(self.host)
        await self._check_dependencies(options.get("dependency") or "", survey)
        ledger, token, name = self._store.value, new_token(prefix), asked.job_name(request, launch)
        tasks, main = WHOLE_JOB, asked.MAIN
        if array := asked.array_of(request, launch):
            whole, limit = array
            tasks = (ledger.rerun & whole) or whole
            options["array"] = f"{tasks}%{limit}" if limit else str(tasks)
            main = arrays.exports(whole) + main
            script_checks.refuse_commands_by_path(launch.script, is_array=True)
        folder = f"{self.memory.folder}/{token}"
        job = ledger.job = Followed(
            # singleton goes by the exact name. Such a job cannot be looked up, but still cannot run twice.
            name=name if "singleton" in (options.get("dependency") or "") else with_token(name, token),
            folder=folder,
            cluster=options.get("clusters"),
            is_array=bool(array),
            open=tasks,
            created=self.host.now,
            user=survey.user,
        )
        ledger.submitted_by = self.memory.caller
        script = launch.batch_script(folder, main, {"job_name": shlex.quote(name)})
        await self._store.commit(*submit.stage(folder, launch, script))
        self.memory.attached = self.memory.under_way = True
        refused = await submit.send(self.host, job, launch, options)
        if not refused:
            self.log.info("Submitted job %s", job.reference)
            await self._store.commit(*self._pointers(job))
            return
        if refused.kind is Refusal.UNANSWERED:
            raise OutageError(f"sbatch gave no answer ({refused.message}); its job will be looked for")
        await self._abandon(job)
        if refused.kind is Refusal.BAD_INPUT:
            raise refused.as_error()
        if refused.kind is Refusal.UNEXPLAINED:
            raise JobFailedError(f"sbatch failed: {refused.message}")
        if job.is_array and complaints.is_users_own_limit(refused.message):
            queues = survey.queues, (await Survey.take(self.host, [], survey.queues)).queues
            if all(row.end for each in queues for queue in each.values() for row in queue):
                raise InputError(f"{len(job.open)} tasks exceed your submit limit even alone: {refused.message}")
        self.say("status", f"Waiting for room under a submit limit: {refused.message}")

    async def _check_dependencies(self, dependency: str, survey: Survey) -> None:
        """Slurm counts afterok as met once it has forgotten the job, even one that failed."""
        needed = {label for ids in re.findall(r"afterok:([0-9_:]+)", dependency) for label in ids.split(":")}
        known = {row.job_id for row in survey.queues.get(self.memory.cluster, [])}
        forgotten = {label for label in needed if label and label.partition("_")[0] not in known}
        if not forgotten or "?" in dependency:
            return
        rows = answers.accounting((await self.host.call(commands.sacct(self.memory.cluster, forgotten)))[0])
        if rows is None:
            raise OutageError("accounting cannot say whether the jobs that this one depends on succeeded")
        for row in rows:
            if row.end and row.end is not End.COMPLETED:
                raise JobFailedError(f"not submitted: it depends on job {row.job_id}, which {states.PHRASES[row.end]}")

    async def _abandon(self, job: Followed) -> None:
        self._store.value.job = None
        await self._store.commit()
        await self.host.one("discard", folder=job.folder)

    def _pointers(self, job: Followed) -> list[Operation]:
        folder, text = self.memory.folder.rpartition("/")[0], encode(Pointer(job=job))
        paths = (
            pointer_path(folder, reference=job.reference),
            pointer_path(folder, name=split_token(job.name)[0]),
        )
        return [op("write", path=path, text=text) for path in paths]

    async def _describe(self, job: Followed) -> dict[str, Any]:
        description: dict[str, Any] = {"job_id": job.job_id, "cluster": job.cluster, "name": job.name}
        if job.open or not job.job_id:
            return description
        state = next(iter(job.failed), End.COMPLETED)
        description |= {"state": state.value, "exit_code": job.exit_code, "log": job.log}
        description |= {
            "elapsed_seconds": job.elapsed_seconds,
            "peak_memory_bytes": None,
            "cpu_efficiency": None,
        }
        facts = []
        if usage := await self._usage(job.cluster, job.job_id):
            description |= usage.model_dump()
            facts = [f"elapsed {units.clock(usage.elapsed_seconds)}"]
            facts += [f"peak memory {usage.peak_memory_bytes / 2**20:,.0f} MiB"] if usage.peak_memory_bytes else []
            facts += [f"CPU efficiency {usage.cpu_efficiency:.0%}"] if usage.cpu_efficiency is not None else []
        self.log.info("Job %s %s", job.reference, ", ".join([states.PHRASES[state], *facts]))
        return description

    async def _usage(self, cluster: str | None, job_id: str) -> parse.Usage | None:
        for pause in _ACCOUNTING_LAG_SECONDS:
            await asyncio.sleep(pause)
            (result,) = await self.host.call(commands.usage(cluster, job_id))
            if result["status"] != 0:
                return None
            if usage := parse.usage(result["stdout"]):
                return usage
        return None
