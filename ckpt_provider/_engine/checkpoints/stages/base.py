"""What uploads, evals and restores share: passes over a run's folder, with errands under way between them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from ckpt_provider._engine.checkpoints.jobs.dispatcher import Errands, Line
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.retention import lease
from ckpt_provider._engine.checkpoints.retention.config import Place
from ckpt_provider._engine.checkpoints.retention.warnings import about_state
from ckpt_provider._engine.checkpoints.run_folder import RunFolder, despite_races
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.operation import Caller, Memory, Work
from ckpt_provider._engine.storage.s3_client import Reach

_R = TypeVar("_R", bound=Place)


class ChoreMemory(Memory):
    caller: Caller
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


class Chore(Work[Reach, ChoreMemory], Generic[_R]):
    memory_type = ChoreMemory
    line: ClassVar[Line]

    async def advance(self, request: _R) -> dict[str, Any] | None:
        """Make one pass. Returns the outcome, unless there is something to wait for."""
        root = await self.host.cluster.resolve("the checkpoint folder", request.path, "folder")
        self.memory.root = root

        async def attempt() -> dict[str, Any] | None:
            folder = ManagedFolder(self.host.cluster, root, request.layout)
            await folder.look()
            for topic, text in about_state(folder).items():
                self.say(topic, text, warn=True)
            errands = Errands(folder, self.line, self.memory.caller, self.log)
            self.memory.proving = False
            result = await self._pass(request, folder, errands)
            self.memory.under_way, self.memory.running = True, sorted(errands.running)
            return result

        return await despite_races(attempt)

    @abstractmethod
    async def _pass(self, request: _R, folder: ManagedFolder, errands: Errands) -> dict[str, Any] | None: ...

    async def watch(self) -> bool:
        if self.memory.proving or not self.memory.running:
            await self.host.cluster.call()
            return True
        return sorted((await self._observe(self.memory.shareable_age)).running) != self.memory.running

    async def cancel(self) -> None:
        async def attempt() -> None:
            errands = await self._observe()
            owned = [number for number, each in errands.due().items() if each.owner == self.memory.caller.key]
            await errands.cancel({*owned, *self.memory.owned})

        if self.memory.root:
            await despite_races(attempt)

    async def _observe(self, max_age: float = 0) -> Errands:
        folder = RunFolder(self.host.cluster, self.memory.root, LayoutChoice())
        await folder.store.refresh()
        errands = Errands(folder, self.line, self.memory.caller, self.log, max_age)
        await errands.settle()
        return errands

    async def _settle(self, folder: ManagedFolder, errands: Errands) -> None:
        for errand in await errands.settle():
            if errand.state == "failed" and errand.kind != "restore" and not folder.tree.named(errand.checkpoint):
                self.log.info("The %s is given up, since the checkpoint has left the folder", errand.title)
            elif errand.state == "failed":
                self.log.warning("The %s %s", errand.title, errand.detail)
            else:
                metrics = ", ".join(f"{key} {value}" for key, value in list(errand.metrics.items())[:10])
                self.log.info("The %s has ended%s", errand.title, f": {metrics or errand.detail}".rstrip(": "))
        await folder.tidy()

    def _remember(self, targets: Sequence[Checkpoint]) -> None:
        """Call this once the pass is stored."""
        if self.memory.wanted is None:
            self.memory.wanted = {each.name: each.save for each in targets}

    @staticmethod
    async def wait_for_collector(folder: RunFolder, name: str) -> None:
        here = folder.tree.named(name)
        await lease.wait_out(folder, [here.name if here else name])

    def _targets(self, folder: RunFolder, name: str | None) -> list[Checkpoint]:
        """
        The named checkpoint, or all that are whole and numbered. A name such as ``last`` is saved again and again.

        Those that a collector is deleting are left to it.
        """
        doomed, wanted = folder.catalog.sweep.names if folder.catalog.sweep else (), self.memory.wanted
        if wanted is not None:
            found = [each for each in folder.tree.checkpoints if wanted.get(each.name) == each.save]
        elif name:
            found = [folder.require(name, complete=True)]
        else:
            found = [each for each in folder.tree.checkpoints if each.step is not None and each.unit != "save"]
        if not folder.tree.checkpoints:
            said = [f"{folder.root} holds no checkpoint that we recognise", *unknown_names.advice(folder.tree)]
            self.say("idle", ". ".join(said), warn=True)
        return [each for each in found if each.complete and each.name not in doomed]
