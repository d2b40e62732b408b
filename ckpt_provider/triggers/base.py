"""The loop that every trigger runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, ClassVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

from ckpt_provider.errors import InputError
from ckpt_provider.hooks import task
from ckpt_provider.hooks.cluster import ClusterHook
from ckpt_provider.shell.host import Host
from ckpt_provider.work import Work

_cancellations: set[asyncio.Task[None]] = set()


class WatchTrigger(BaseTrigger):
    """
    Watch until a worker is needed. A trigger can run twice, so it submits nothing and writes no ledger.

    The event carries all that the worker needs to go on: the memory and the deadline.

    :param ssh_conn_id: The connection to the cluster, or None for this machine.
    :param memory: The work's memory, as JSON.
    :param deadline: When to wake the worker in any case, in seconds since the epoch.
    """

    work_type: ClassVar[type[Work[Any]]]

    def __init__(self, ssh_conn_id: str | None, memory: dict[str, Any], deadline: float | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.ssh_conn_id = ssh_conn_id
        self.memory = memory
        self.deadline = deadline

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"ssh_conn_id": self.ssh_conn_id, "memory": self.memory, "deadline": self.deadline}
        return f"{type(self).__module__}.{type(self).__qualname__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        shown = task.Task.of(self.task_instance) if self.task_instance else None
        async with ClusterHook(self.ssh_conn_id).host() as host:
            work = self._work(host)
            while not await self._pause_then_look(work):
                if shown:
                    await shown.publish(work)
        yield TriggerEvent({"memory": work.memory.model_dump(mode="json"), "deadline": self.deadline})

    async def on_kill(self) -> None:
        # Airflow cancels on_kill after about a second, so the work lives on in a task of its own.
        cancellation = asyncio.create_task(self._cancel_if_given_up())
        _cancellations.add(cancellation)
        cancellation.add_done_callback(_cancellations.discard)
        await asyncio.shield(cancellation)

    def _work(self, host: Host) -> Work[Any]:
        return self.work_type(host, self.work_type.memory_type.model_validate(self.memory), self.log)

    async def _pause_then_look(self, work: Work[Any]) -> bool:
        try:
            async with asyncio.timeout(None if self.deadline is None else self.deadline - time.time()):
                await asyncio.sleep(work.memory.poll_interval)
                with work.riding_out_outages():
                    return await work.watch()
        except (TimeoutError, InputError):
            return True  # the worker meets the same, and fails the task in the right way
        return False

    async def _cancel_if_given_up(self) -> None:
        """on_kill also fires on a clear and on a move to another triggerer, where the jobs must go on."""
        if self.task_instance and await task.Task.of(self.task_instance).was_given_up():
            async with ClusterHook(self.ssh_conn_id).host() as host:
                await task.cancel(self._work(host))
