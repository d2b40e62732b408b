"""What uploads, evals and restores share: passes over a run's folder, with errands under way between them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from ckpt_provider._engine.checkpoints.jobs.dispatcher import JobDispatcher
from ckpt_provider._engine.checkpoints.jobs.kinds import Pool
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.retention import lease
from ckpt_provider._engine.checkpoints.retention.warnings import about_state
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.operation import Operation, ResumeState, TaskAttempt
from ckpt_provider._engine.state.store import retry_on_conflict
from ckpt_provider._engine.storage.s3_client import Clients

_R = TypeVar("_R", bound=RunLocation)


class StageState(ResumeState):
    caller: TaskAttempt
    root: str = ""
    wanted: dict[str, str] | None = None
    """The saves that this try is about, by name. Those of the first pass, or a live trainer would never let it end."""
    running: list[int] = []
    """The errands that were under way at the end of the last pass."""
    proving: bool = False
    """The last pass also waited for hashing or for S3, which no errand's end would show."""
    owned: list[int] = []
    """Errands to cancel that name no owner in the catalog. Only a trigger that an older release stored has any."""
    tries: int = 0
    unproven: list[str] = []
    """The checkpoints whose uploads were pending at the last pass, or had left the folder by then."""


class Stage(Operation[Clients, StageState], Generic[_R]):
    state_type = StageState
    line: ClassVar[Pool]

    async def step(self, request: _R) -> dict[str, Any] | None:
        """Make one pass. Returns the outcome, unless there is something to wait for."""
        root = await self.host.cluster.resolve("the checkpoint folder", request.path, "folder")
        self.memory.root = root

        async def attempt() -> dict[str, Any] | None:
            folder = ManagedFolder(self.host.cluster, root, request.layout)
            await folder.scan()
            for topic, text in about_state(folder).items():
                self.log_once(topic, text, warn=True)
            dispatcher = JobDispatcher(folder, self.line, self.memory.caller, self.log)
            self.memory.proving = False
            result = await self._pass(request, folder, dispatcher)
            self.memory.under_way, self.memory.running = True, sorted(dispatcher.running)
            return result

        return await retry_on_conflict(attempt)

    @abstractmethod
    async def _pass(self, request: _R, folder: ManagedFolder, dispatcher: JobDispatcher) -> dict[str, Any] | None: ...

    async def watch(self) -> bool:
        if self.memory.proving or not self.memory.running:
            await self.host.cluster.call()
            return True
        return sorted((await self._observe(self.memory.shareable_age)).running) != self.memory.running

    async def cancel(self) -> None:
        async def attempt() -> None:
            dispatcher = await self._observe()
            owned = [number for number, each in dispatcher.due().items() if each.owner == self.memory.caller.key]
            await dispatcher.cancel({*owned, *self.memory.owned})

        if self.memory.root:
            await retry_on_conflict(attempt)

    async def _observe(self, max_age: float = 0) -> JobDispatcher:
        folder = RunFolder(self.host.cluster, self.memory.root, LayoutChoice())
        await folder.store.refresh()
        dispatcher = JobDispatcher(folder, self.line, self.memory.caller, self.log, max_age)
        await dispatcher.poll()
        return dispatcher

    async def _settle(self, folder: ManagedFolder, dispatcher: JobDispatcher) -> None:
        for job in await dispatcher.poll():
            if job.state == "failed" and job.needs_checkpoint and not folder.snapshot.named(job.checkpoint):
                self.log.info("The %s is given up, since the checkpoint has left the folder", job.title)
            elif job.state == "failed":
                self.log.warning("The %s %s", job.title, job.detail)
            else:
                metrics = ", ".join(f"{key} {value}" for key, value in list(job.metrics.items())[:10])
                self.log.info("The %s has ended%s", job.title, f": {metrics or job.detail}".rstrip(": "))
        await folder.tidy()

    def _remember(self, targets: Sequence[Checkpoint]) -> None:
        """Call this once the pass is stored."""
        if self.memory.wanted is None:
            self.memory.wanted = {each.name: each.save for each in targets}

    @staticmethod
    async def wait_for_collector(folder: RunFolder, name: str) -> None:
        here = folder.snapshot.named(name)
        await lease.wait_out(folder, [here.name if here else name])

    def _targets(self, folder: RunFolder, name: str | None) -> list[Checkpoint]:
        """
        The named checkpoint, or all that are whole and numbered. A name such as ``last`` is saved again and again.

        Those that a collector is deleting are left to it.
        """
        to_delete, wanted = folder.catalog.lease.names if folder.catalog.lease else (), self.memory.wanted
        if wanted is not None:
            found = [each for each in folder.snapshot.checkpoints if wanted.get(each.name) == each.save]
        elif name:
            found = [folder.require(name, complete=True)]
        else:
            found = [each for each in folder.snapshot.checkpoints if each.step is not None and each.unit != "save"]
        if not folder.snapshot.checkpoints:
            said = [f"{folder.root} holds no checkpoint that we recognise", *unknown_names.advice(folder.snapshot)]
            self.log_once("idle", ". ".join(said), warn=True)
        return [each for each in found if each.complete and each.name not in to_delete]
