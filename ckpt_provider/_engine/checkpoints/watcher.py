"""Notice that a new complete checkpoint has appeared. It polls, since inotify does not cross NFS or Lustre."""

from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.build import AmbiguousLayoutError
from ckpt_provider._engine.operation import Operation, ResumeState
from ckpt_provider._engine.transport.host import Host


class WatcherRequest(RunLocation):
    path: str
    """The folder on the cluster in which the trainer saves its checkpoints. It need not exist yet."""
    after_step: int | None = None
    """Wait for a higher step than this. By default, wait for any save that the first poll did not see."""


class WatcherState(ResumeState):
    request: WatcherRequest
    since: tuple[float, int] | None = None
    """The time and step of the newest save that does not count as new."""


class CheckpointWatcher(Operation[Host, WatcherState]):
    state_type = WatcherState

    async def poll(self) -> list[dict[str, Any]]:
        """
        The new checkpoints, oldest first. Without ``after_step``, those that the first poll finds are not new.

        What counts is the time of the save, so a step that is saved again is new, and one that is restored is not.
        """
        request = self.memory.request
        root = await self.host.resolve("the checkpoint folder", request.path, None)
        folder, self.memory.under_way = RunFolder(self.host, root, request.layout), True
        if (await self.host.one(api.locate, path=root, base="/"))["kind"]:  # the trainer may not have made it yet
            try:
                await folder.scan()
            except AmbiguousLayoutError as error:
                if not error.too_early:
                    raise
        snapshot = folder.snapshot
        complete = [each for each in snapshot.checkpoints if each.complete and each.step is not None]
        complete.sort(key=lambda each: each.by_time)
        if request.after_step is not None:
            news = [each for each in complete if each.by_step[0] > request.after_step]
        elif snapshot.pointer_errors:  # with a pointer half written, what is complete may look as if it were not
            news = []
        else:
            self.memory.since = self.memory.since or (complete[-1].by_time[:2] if complete else (0.0, -1))
            news = [each for each in complete if each.by_time[:2] > self.memory.since]
        self.log_once("status", "" if news else f"Waiting for a new checkpoint in {folder.root}")
        return [{"step": e.step, "path": snapshot.path_of(e), "name": e.name, "saved": e.saved} for e in news]

    async def step(self) -> dict[str, Any] | None:
        return next(reversed(await self.poll()), None)

    async def watch(self) -> bool:
        return bool(await self.poll())

    async def cancel(self) -> None:
        """It starts nothing, so there is nothing to cancel."""
