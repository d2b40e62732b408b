"""
See a catalog's errands through: in Slurm jobs, or on the login node.

The catalog says what is due, and so what is leased. Only a job's end, or its script's on the login node, ends that.
"""

import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.checkpoints.jobs.kinds import CheckpointJob, EvalJob, Pool
from ckpt_provider._engine.checkpoints.jobs.slurm_queue import Queue
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.operation import Log, TaskAttempt, digest, last_lines
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import InputError, JobFailedError

METRICS_FILE = "metrics.json"
_DEFAULT_RESULTS = f"/{STATE_FOLDER}/evals/"
_STARTING_SECONDS = 180


@dataclass(frozen=True)
class LoginScript:
    text: str


Prepare = Callable[[int, CheckpointJob], Awaitable[ArrayScript | LoginScript]]


class JobDispatcher:
    def __init__(self, folder: RunFolder, line: Pool, caller: TaskAttempt, log: Log, max_age: float = 0) -> None:
        """:param max_age: How old another watcher's squeue may be. Whoever acts on what it sees needs a new one."""
        self._folder, self._line, self._caller, self._log, self._max_age = folder, line, caller, log, max_age
        self._queue: Queue | None = None
        self.running: set[int] = set()
        """Those that have a job or a process."""

    def due(self) -> dict[int, CheckpointJob]:
        jobs = self._folder.catalog.jobs
        return {n: each for n, each in jobs.items() if each.state == "due" and each.pool == self._line}

    def is_idle(self, number: int) -> bool:
        """Whether it has no job, and no other task may be about to give it one."""
        job = self._folder.catalog.jobs[number]
        is_starting = job.state == "due" and self._folder.host.now - job.started < _STARTING_SECONDS
        return number not in self.running and not is_starting

    def _place(self, name: object) -> str:
        return f"{self._folder.state}/errands/{self._folder.catalog.id}/{name}"

    async def _slurm(self) -> Queue:
        if not self._queue:
            queue = Queue(self._folder.host, self._place(await self._queue_name()), self._caller, self._log)
            await queue.look(self._max_age)
            self._queue = queue
        return self._queue

    async def _queue_name(self) -> str:
        """Jobs are told by its start, so it differs from run to run. It stays the same wherever the run is seen."""
        catalog, line = self._folder.catalog, self._line
        if line not in catalog.queues:
            # An older release named it by its path, and so made another after each move.
            found = [n for n in await self._folder.host.one(api.names_in, folder=self._place("")) if n.endswith(line)]
            found.sort(key=lambda name: not name.startswith(digest(self._place(line))))
            catalog.queues[line] = found[0] if found else f"{digest(catalog.id, line)}-{line}"
        return catalog.queues[line]

    async def follow_results(self, jobs: Iterable[CheckpointJob]) -> None:
        """Correct, in memory, the paths of results that have moved with the run or are mounted elsewhere here."""
        root, elsewhere = self._folder.root, []
        for job in jobs:
            if _DEFAULT_RESULTS in job.results:
                job.results = root + _DEFAULT_RESULTS + job.results.rpartition(_DEFAULT_RESULTS)[2]
            elif job.results and not job.results.startswith(f"{root}/"):
                elsewhere.append(job)
        if elsewhere:
            found = await self._folder.host.one(
                api.find_moved_results, paths=[each.results for each in elsewhere], root=root
            )
            for job, path in zip(elsewhere, found, strict=True):
                job.results = path

    async def poll(self) -> list[CheckpointJob]:
        """Enter in the catalog, in memory, what has ended. Returns those errands."""
        due, host = self.due(), self._folder.host
        here = [number for number, job in due.items() if job.on_login]
        processes = (
            await host.call(*(op(api.process_status, folder=self._place(number)) for number in here)) if here else []
        )
        for number, process in zip(here, processes, strict=True):
            if process["state"] == "running":
                self.running.add(number)
            elif process["state"] == "lost":
                due[number].state, due[number].detail = "failed", f"its process vanished; log: {process['log']}"
            elif process["state"] == "ended" and process["code"]:
                said = "".join(last_lines(process["tail"])[-1:])[-200:]
                detail = f"exited with code {process['code']}; log: {process['log']}; it ends: {said}"
                due[number].state, due[number].detail = "failed", detail
            elif process["state"] == "ended":
                due[number].state = "done"
        if len(here) < len(due):
            queue = await self._slurm()
            self.running |= set(queue.in_flight)
            for number in due.keys() - {*here, *self.running}:
                if queue.succeeded(number):
                    due[number].state = "done"
                elif failure := queue.failure(number, due[number].attempts):
                    due[number].state, due[number].detail = "failed", failure
        ended = [job for job in due.values() if job.state != "due"]
        await self.follow_results(ended)
        await self._read_metrics([job for job in ended if isinstance(job, EvalJob) and job.state == "done"])
        self._drop_void()
        return ended

    async def _read_metrics(self, jobs: Sequence[EvalJob]) -> None:
        paths = [f"{job.results}/{METRICS_FILE}" for job in jobs]
        questions: list[AgentCall[Any]] = [
            each for path in paths for each in (op(api.json_facts, path=path), op(api.locate, path=path, base="/"))
        ]
        answers = iter(await self._folder.host.call(*questions) if jobs else ())
        for job, path in zip(jobs, paths, strict=True):
            facts, is_there = next(answers), next(answers)["kind"]
            numbers = {key: value for key, value in (facts or {}).items() if type(value) in (int, float)}
            job.metrics = {key: value if math.isfinite(value) else None for key, value in numbers.items()}
            if is_there and not numbers:
                fault = "is not a JSON object" if facts is None else "has no number at its top level"
                job.detail, job.has_unreadable_metrics = f"{path} {fault}, so it gives no metrics", True

    def _drop_void(self) -> None:
        """Forget what waits for a save that is gone."""
        saves = {(each.name, each.save) for each in self._folder.snapshot.checkpoints}
        for number, job in self.due().items() if self._folder.snapshot.layout else ():
            if number not in self.running and job.needs_checkpoint and (job.checkpoint, job.save) not in saves:
                del self._folder.catalog.jobs[number]
                if isinstance(job, EvalJob) and not self._folder.snapshot.named(job.checkpoint):
                    why = f"eval {job.name} had not run yet"
                    self._folder.catalog.note_missed(job.checkpoint, why, self._folder.host.now)

    async def dispatch(self, numbers: Collection[int], most: int, prepare: Prepare) -> list[str]:
        """
        Start those of the stored errands that wait, the newest first, while fewer than ``most`` run.

        Returns Slurm's refusals. They keep no other errand from starting.
        """
        due = self.due()
        waiting = [number for number in numbers if number in due and number not in self.running]
        if self._queue or any(not due[number].on_login for number in waiting):
            queue = await self._slurm()
            await queue.reconcile_jobs(Ranges.of(due))
            await self._folder.host.one(api.prune_ended_arrays, queue=self._place(await self._queue_name()))
            self.running = {n for n in self.running if n in due and due[n].on_login} | set(queue.in_flight)
            waiting = [n for n in numbers if n in due and n not in self.running and not queue.succeeded(n)]
            for reason in queue.stuck():
                self._log.warning("A job cannot start: %s", reason)
        refused: dict[str, str] = {}
        for number in sorted(waiting, key=lambda each: (-(due[each].step or 0), each)):
            job = due[number]
            if len(self.running) >= most:
                break
            if job.name in refused:
                continue
            try:
                if not await self._start(number, job, await prepare(number, job)):
                    break
            except (InputError, JobFailedError) as error:
                refused[job.name] = f"{job.title}: {error}"
            else:
                self.running.add(number)
        return list(refused.values())

    async def _start(self, number: int, job: CheckpointJob, how: ArrayScript | LoginScript) -> bool:
        job.started = self._folder.host.now
        await self._folder.store.commit()  # which fails if the errand has been withdrawn meanwhile
        if isinstance(how, LoginScript):
            folder = self._folder
            if await folder.host.one(
                api.start_process, folder=self._place(number), script=how.text, after=0, cwd=folder.root
            ):
                self._log.info("Started the %s on the login node", job.title)
            return True
        queue = await self._slurm()
        if not await queue.submit(number, how):
            self._log.info("The %s waits for room under a submit limit", job.title)
            return False
        self._log.info("Submitted the %s as job %s", job.title, queue.job_of(number))
        return True

    def transfer_file(self, number: int, suffix: str) -> str:
        return f"{self._folder.state}/transfers/{self._folder.catalog.id}.{number}.{suffix}"

    def forget(self, numbers: Iterable[int]) -> list[AgentCall[Any]]:
        """Drop transfers from the catalog. Returns what removes their files, once that is stored."""
        removals = []
        for number in numbers:
            del self._folder.catalog.jobs[number]
            removals += [op(api.remove, path=self.transfer_file(number, suffix)) for suffix in ("list", "log")]
            removals.append(op(api.discard, folder=self._place(number)))
        return removals

    async def cancel(self, numbers: Collection[int]) -> None:
        """Cancel their jobs, and forget those that have none. A process on the login node runs to its end."""
        due = self.due()
        if jobs := [n for n in numbers if n in due and n in self.running and not due[n].on_login]:
            await (await self._slurm()).withdraw(jobs)
        for number in numbers:
            if number in due and (number in jobs or self.is_idle(number)):
                del self._folder.catalog.jobs[number]
        await self._folder.store.commit()
