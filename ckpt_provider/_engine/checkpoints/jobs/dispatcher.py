"""
Start, poll and cancel the checkpoint jobs of one pool, in Slurm or on the login node.

Jobs go by their numbers in the catalog. One stays due, and so keeps its checkpoint, until it has been seen to end.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.checkpoints.job_kinds import CheckpointJob, EvalJob, Pool
from ckpt_provider._engine.checkpoints.jobs import eval_results
from ckpt_provider._engine.checkpoints.jobs.slurm_queue import SlurmQueue, Timers
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.operation import Log, TaskAttempt, digest, last_lines
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import InputError, JobFailedError

_STARTING_SECONDS = 180
_TAILS_KEPT = 20
"""The catalog is rewritten whole at each change, so it must stay small if every eval fails."""


@dataclass(frozen=True)
class LoginScript:
    text: str


Script = ArrayScript | LoginScript
Prepare = Callable[[int, CheckpointJob], Awaitable[Script]]


class JobDispatcher:
    """:param max_age: How old a cached squeue result may be, in seconds. Only a trigger may use an old one."""

    def __init__(
        self,
        folder: ManagedFolder,
        pool: Pool,
        caller: TaskAttempt,
        log: Log,
        max_age: float = 0,
        timers: Timers | None = None,
    ) -> None:
        self._folder, self._pool, self._caller, self._log, self._max_age = folder, pool, caller, log, max_age
        self._host, self._timers = folder.host, {} if timers is None else timers
        self._queue: SlurmQueue | None = None
        self.running: set[int] = set()
        """The jobs that are in Slurm's queue or have a process on the login node."""

    def due(self) -> dict[int, CheckpointJob]:
        return {n: job for n, job in self._folder.catalog.jobs.items() if job.state == "due" and job.pool == self._pool}

    def notices(self) -> dict[str, tuple[str, bool]]:
        """By topic: what keeps jobs from starting, if anything does, and whether that calls for a warning."""
        return {"pending": (self._queue.warning, True), "refusal": self._queue.refusal} if self._queue else {}

    @property
    def needs_dispatching(self) -> bool:
        """Whether a queued job has to be changed."""
        return bool(self._queue and self._queue.needs_reconciling)

    def is_idle(self, number: int) -> bool:
        """Whether the job is not running, and no other task may be about to start it."""
        job = self._folder.catalog.jobs[number]
        is_starting = job.state == "due" and self._host.now - job.started < _STARTING_SECONDS
        return number not in self.running and not is_starting

    def _path(self, name: object) -> str:
        return f"{self._folder.state}/errands/{self._folder.catalog.id}/{name}"

    async def _slurm(self) -> SlurmQueue:
        if not self._queue:
            queue = SlurmQueue(self._host, self._path(await self._queue_name()), self._caller, self._log, self._timers)
            await queue.poll(self._max_age)
            self._queue = queue
        return self._queue

    async def _queue_name(self) -> str:
        """The catalog keeps the name of the queue's folder, so that it is found after the training run has moved."""
        catalog, pool = self._folder.catalog, self._pool
        if pool not in catalog.queues:
            # The first release named the folder after its path, and so made another after each move.
            found = [name for name in await self._host.one(api.names_in, folder=self._path("")) if name.endswith(pool)]
            found.sort(key=lambda name: not name.startswith(digest(self._path(pool))))
            catalog.queues[pool] = found[0] if found else f"{digest(catalog.id, pool)}-{pool}"
        return catalog.queues[pool]

    async def poll(self) -> list[CheckpointJob]:
        """Enter in the catalog, in memory, which jobs have ended. Returns those jobs."""
        due = self.due()
        if on_login := {number: job for number, job in due.items() if job.on_login}:
            await self._poll_processes(on_login)
        if in_slurm := {number: job for number, job in due.items() if not job.on_login}:
            await self._poll_slurm(in_slurm)
        ended = [job for job in due.values() if job.state != "due"]
        await eval_results.collect(self._folder, [job for job in ended if isinstance(job, EvalJob)])
        self._drop_jobs_without_checkpoint()
        return ended

    async def _poll_processes(self, jobs: Mapping[int, CheckpointJob]) -> None:
        processes = await self._host.call(*(op(api.process_status, folder=self._path(number)) for number in jobs))
        for (number, job), process in zip(jobs.items(), processes, strict=True):
            if process["state"] == "running":
                self.running.add(number)
            elif process["state"] == "lost":
                job.state, job.detail = "failed", f"its process vanished; log: {process['log']}"
            elif process["state"] == "ended" and process["code"]:
                last_line = "".join(last_lines(process["tail"])[-1:])[-200:]
                job.state = "failed"
                job.detail = f"exited with code {process['code']}; log: {process['log']}; it ends: {last_line}"
            elif process["state"] == "ended":
                job.state = "done"

    async def _poll_slurm(self, jobs: Mapping[int, CheckpointJob]) -> None:
        queue = await self._slurm()
        self.running |= set(queue.in_flight)
        for number in jobs.keys() - self.running:
            if queue.succeeded(number):
                jobs[number].state = "done"
            elif failure := queue.failure(number, jobs[number].attempts):
                jobs[number].state, jobs[number].detail = "failed", failure
            if isinstance(job := jobs[number], EvalJob) and job.state != "due":
                job.tallies = queue.tallies(number)
                job.log_tail = queue.log_tail(number) if job.state == "failed" else ""
        with_tails = [job for job in self._folder.catalog.jobs_of(EvalJob).values() if job.log_tail]
        for job in sorted(with_tails, key=lambda each: each.started)[:-_TAILS_KEPT]:
            job.log_tail = ""

    def _drop_jobs_without_checkpoint(self) -> None:
        catalog, snapshot, saves = self._folder.catalog, self._folder.snapshot, self._folder.saves()
        for number, job in self.due().items() if snapshot.layout else ():
            if number not in self.running and job.needs_checkpoint and (job.checkpoint, job.save) not in saves:
                del catalog.jobs[number]
                if isinstance(job, EvalJob) and not snapshot.named(job.checkpoint):
                    catalog.note_missed(job.checkpoint, f"{job.label} had not run yet", self._host.now)

    async def update(self) -> None:
        """Poll, log the jobs that have ended, and store the catalog."""
        for job in await self.poll():
            if job.state == "failed" and job.needs_checkpoint and not self._folder.snapshot.named(job.checkpoint):
                self._log.info("The %s is given up, since the checkpoint has left the folder", job.title)
            elif job.state == "failed":
                self._log.warning("The %s %s", job.title, job.detail)
            else:
                outcome = ", ".join(f"{key} {value}" for key, value in list(job.metrics.items())[:10]) or job.detail
                self._log.info("The %s has ended%s", job.title, outcome and f": {outcome}")
        await self.tidy()

    async def tidy(self) -> None:
        """Remove the results that are not to be kept, while their jobs are still in the catalog, and store that."""
        for error in await eval_results.remove_spent(self._folder):
            self._log.warning("Could not remove an eval's results: %s", error)
        await self._folder.tidy()

    async def dispatch(self, numbers: Collection[int], max_running: int, prepare: Prepare) -> list[str]:
        """
        Start those of these stored jobs that are waiting, the highest step first, while there is room.

        Returns an error for each eval or transfer that was refused. A refusal does not stop jobs of other names.
        """
        due = self.due()
        waiting = [number for number in numbers if number in due and number not in self.running]
        if self._queue or any(not due[number].on_login for number in waiting):
            queue = await self._slurm()
            await queue.reconcile(Ranges.of(due))
            self.running = {n for n in self.running if n in due and due[n].on_login} | set(queue.in_flight)
            waiting = [n for n in numbers if n in due and n not in self.running and not queue.succeeded(n)]
        refused: dict[str, str] = {}
        for number in sorted(waiting, key=lambda each: (-(due[each].step or 0), each)):
            job = due[number]
            if len(self.running) >= max_running:
                break
            if job.name in refused:
                continue
            try:
                if not await self._start(number, job, await prepare(number, job)):
                    break
                self.running.add(number)
            except (InputError, JobFailedError) as error:
                refused[job.name] = f"{job.title}: {error}"
        return list(refused.values())

    async def _start(self, number: int, job: CheckpointJob, script: Script) -> bool:
        """Returns False if Slurm takes no job for now."""
        job.started = self._host.now
        await self._folder.store.commit()  # raises a conflict if the job was cancelled meanwhile
        if isinstance(script, LoginScript):
            place, root = self._path(number), self._folder.root
            if await self._host.one(api.start_process, folder=place, script=script.text, after=0, cwd=root):
                self._log.info("Started the %s on the login node", job.title)
        elif reference := await (await self._slurm()).submit(number, script):
            self._log.info("Submitted the %s as job %s", job.title, reference)
        else:
            return False
        return True

    async def cancel(self, numbers: Collection[int]) -> None:
        """Cancel these jobs and take them out of the catalog. One on the login node runs to its end, and stays."""
        due = self.due()
        if in_slurm := [n for n in numbers if n in due and n in self.running and not due[n].on_login]:
            await (await self._slurm()).cancel(Ranges.of(in_slurm))
        for number in numbers:
            if number in due and (number in in_slurm or self.is_idle(number)):
                del self._folder.catalog.jobs[number]
        await self._folder.store.commit()
