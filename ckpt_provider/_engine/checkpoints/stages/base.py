"""The base of uploads, evals and restores: each step scans the training run's folder and starts what jobs it needs."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from pydantic import Field

from ckpt_provider._engine.checkpoints.idle import Look
from ckpt_provider._engine.checkpoints.job_kinds import Pool
from ckpt_provider._engine.checkpoints.jobs.dispatcher import JobDispatcher
from ckpt_provider._engine.checkpoints.jobs.slurm_queue import Timers
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.retention.warnings import about_state
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.operation import Operation, ResumeState, TaskAttempt
from ckpt_provider._engine.state.store import retry_on_conflict
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.summaries import FolderSummary

_Request = TypeVar("_Request", bound=RunLocation)
_Report = TypeVar("_Report")


class StageState(ResumeState):
    caller: TaskAttempt
    root: str = ""
    wanted: dict[str, str] | None = None
    """The saves that the first step found, by name. Later ones are ignored, so the task ends while training goes on."""
    running: list[int] = []
    """The numbers of the checkpoint jobs that were queued or running after the last step."""
    verifying: bool = Field(False, alias="proving")
    """The last step was waiting for hashing or for S3, so there may be news although no job has ended."""
    owned: list[int] = []
    """Jobs to cancel that name no owner in the catalog. Only a trigger that the first release stored has any."""
    downloads: int = Field(0, alias="tries")
    damaged_copies: dict[str, str] = {}
    """By prefix, what was wrong with the copies that this restore has downloaded. No listing shows that."""
    timers: Timers = {}
    """A trigger writes nothing to the cluster, so it keeps these here. Otherwise each poll would start them again."""
    unproven: list[str] = []
    """The checkpoints whose uploads were pending at the last step, or that had left the folder by then."""


class Stage(Operation[Clients, StageState], Generic[_Request, _Report]):
    """Each step sets ``request``, ``folder`` and ``jobs`` anew, and then calls :meth:`_advance`."""

    state_type = StageState
    pool: ClassVar[Pool] = "transfers"
    request: _Request
    folder: ManagedFolder
    jobs: JobDispatcher

    async def step(self, request: _Request) -> _Report | None:
        """Returns the report, or None if there is something to wait for."""
        self.request = request
        self.memory.root = await self.host.cluster.resolve("the checkpoint folder", request.path, "folder")
        return await retry_on_conflict(self._scan_and_advance)

    async def _scan_and_advance(self) -> _Report | None:
        self.folder = ManagedFolder(self.host.cluster, self.memory.root, self.request.layout)
        await self.folder.scan()
        for topic, text in about_state(self.folder).items():
            self.log_once(topic, text, warn=True)
        self.jobs = self._dispatcher(self.folder)
        self.memory.verifying = False
        report = await self._advance()
        for topic, (text, is_warning) in self.jobs.notices().items():
            self.log_once(topic, text, warn=is_warning)
        self.memory.under_way, self.memory.running = True, sorted(self.jobs.running)
        self.summary = self._summarize()
        return report

    def _summarize(self) -> FolderSummary | None:
        return None

    def look(self) -> Look:
        """What the last step learnt of the folder."""
        return Look.of(self.folder, is_busy=bool(self.jobs.due() or self.memory.verifying))

    @abstractmethod
    async def _advance(self) -> _Report | None: ...

    async def watch(self) -> bool:
        if self.memory.verifying or not self.memory.running:
            await self.host.cluster.call()  # raises while the cluster is out of reach
            return True
        jobs = await self._poll_jobs(self.memory.shareable_age)
        if not (has_news := jobs.needs_dispatching or sorted(jobs.running) != self.memory.running):
            self.log_once("pending", jobs.notices().get("pending", ("", True))[0], warn=True)
        return has_news

    async def cancel(self) -> None:
        async def attempt() -> None:
            jobs = await self._poll_jobs()
            owned = [number for number, job in jobs.due().items() if job.owner == self.memory.caller.key]
            await jobs.cancel({*owned, *self.memory.owned})

        if self.memory.root:
            await retry_on_conflict(attempt)

    def _dispatcher(self, folder: ManagedFolder, max_age: float = 0) -> JobDispatcher:
        return JobDispatcher(folder, self.pool, self.memory.caller, self.log, max_age, self.memory.timers)

    async def _poll_jobs(self, max_age: float = 0) -> JobDispatcher:
        """This reads the catalog, and does not scan the folder."""
        folder = ManagedFolder(self.host.cluster, self.memory.root, LayoutChoice())
        await folder.store.refresh()
        jobs = self._dispatcher(folder, max_age)
        await jobs.poll()
        return jobs

    def _targets(self, name: str | None) -> list[Checkpoint]:
        """
        The checkpoint of this name, or else all that are complete and have a step number.

        Names such as ``last`` are left out, since they are saved again and again. So is what is being deleted.
        """
        snapshot, deletion, wanted = self.folder.snapshot, self.folder.catalog.lease, self.memory.wanted
        if wanted is not None:
            found = [each for each in snapshot.checkpoints if wanted.get(each.name) == each.save]
        elif name:
            found = [self.folder.require(name, complete=True)]
        else:
            found = [each for each in snapshot.checkpoints if each.step is not None and each.unit != "save"]
        if not snapshot.checkpoints:
            warning = [f"{snapshot.root} holds no checkpoint that we recognise", *unknown_names.advice(snapshot)]
            self.log_once("idle", ". ".join(warning), warn=True)
        return [each for each in found if each.complete and not (deletion and each.name in deletion.names)]

    def _keep_targets(self, targets: Sequence[Checkpoint]) -> None:
        """Limit later steps to these saves. Call this once the first step's changes are stored."""
        if self.memory.wanted is None:
            self.memory.wanted = {each.name: each.save for each in targets}
