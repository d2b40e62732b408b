"""The loop that every trigger runs."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar

from ckpt_provider._engine.operation import Operation
from ckpt_provider._engine.summaries import Origin
from ckpt_provider._runtime import compat, task_instance
from ckpt_provider._runtime.compat import BaseTrigger, TriggerEvent
from ckpt_provider._runtime.ssh_connection import ClusterHook
from ckpt_provider._runtime.xcom_keys import CANCEL_WITH, LIVE_WORK
from ckpt_provider.errors import InputError

# Airflow fails a task that is queued again before its scheduler has heard of the last worker's exit. The
# worker's supervisor can take one heartbeat to notice that exit, and the scheduler one loop to read of it.
_LEAST_DEFERRAL_SECONDS = compat.heartbeat_seconds() + 4
# A worker hears that its task was given up at its next heartbeat, and is killed five seconds later.
# The first pause waits for that. The others keep trying through more than a day of maintenance.
_UNWATCHED_PAUSES = (compat.heartbeat_seconds() + 15, *[300] * 288)
_LOOK_SECONDS = 120

_cancellations: dict[asyncio.Task[bool], task_instance.Task] = {}
_handovers: set[asyncio.Task[None]] = set()


class EngineTrigger(BaseTrigger):
    """
    Poll until a worker is needed. A trigger can run twice, so it submits nothing and writes no ledger.

    The event carries all that the worker needs to go on: the resume state and the deadline.

    :param conn_id: The Airflow connection, or None for this machine.
    :param memory: The operation's resume state, as JSON.
    :param deadline: When to wake the worker in any case, in seconds since the epoch.
    """

    _operation_type: ClassVar[type[Operation[Any, Any]]]

    def __init__(self, conn_id: str | None, memory: dict[str, Any], deadline: float | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.conn_id = conn_id
        self.memory = memory
        self.deadline = deadline

    @staticmethod
    def _connect(conn_id: str | None) -> AbstractAsyncContextManager[Any]:
        """Connect to what the operation runs on."""
        return ClusterHook(conn_id).host()

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "memory": self.memory, "deadline": self.deadline}
        return f"{type(self).__module__}.{type(self).__qualname__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        began = time.monotonic()
        try:
            event: dict[str, Any] = {"memory": await self._watch()}
        except InputError as error:  # it could not connect, as when only the workers have an extra installed
            event = {"memory": self.memory, "error": str(error)}
        if self.trigger_id is not None:  # dag.test() has no scheduler
            await asyncio.sleep(began + _LEAST_DEFERRAL_SECONDS - time.monotonic())
        yield TriggerEvent(event | {"deadline": self.deadline})

    async def _watch(self) -> Any:
        """Returns the resume state once a worker is needed."""
        task = task_instance.Task.of(self.task_instance) if self.task_instance else None
        async with self._connect(self.conn_id) as host:
            operation = self._operation(host)
            operation.memory.log_is_temporary = self.trigger_id is not None and compat.overwrites_trigger_logs()
            if task and operation.relays_output:
                await task.resume_reading(operation)
            needed = False
            while not needed:
                try:
                    needed = await self._pause_then_poll(operation)
                finally:  # also when the triggerer stops, so that no line is logged again
                    if task:
                        await asyncio.shield(task.publish(operation))
        return operation.memory.model_dump(mode="json")

    async def on_kill(self) -> None:
        if not self.task_instance:
            return
        # Airflow cancels on_kill after about a second, so the cancelling runs in an asyncio task of its own.
        task = task_instance.Task.of(self.task_instance)
        cancellation = asyncio.create_task(self._cancel_if_given_up(task))
        _cancellations[cancellation] = task
        cancellation.add_done_callback(_cancellations.pop)
        handover = asyncio.create_task(self._cancel_handed_over(task))
        _handovers.add(handover)
        handover.add_done_callback(_handovers.remove)
        await asyncio.shield(cancellation)

    def _operation(self, host: Any) -> Operation[Any, Any]:
        memory = self._operation_type.state_type.model_validate(self.memory)
        if self._operation_type.subject and not memory.origin:  # an earlier release deferred the task
            memory.origin = Origin(conn_id=self.conn_id or "", poll_interval=memory.poll_interval)
        return self._operation_type(host, memory, self.log)

    async def _pause_then_poll(self, operation: Operation[Any, Any]) -> bool:
        try:
            async with asyncio.timeout(None if self.deadline is None else self.deadline - time.time()):
                await asyncio.sleep(operation.memory.poll_interval)
                if await task_instance.newer_run(operation):
                    return True
                with operation.suppress_transient_errors():
                    return await operation.watch()
        except (TimeoutError, InputError):
            return True  # the worker meets the same error, and fails the task in the right way
        return False

    async def _cancel_if_given_up(self, task: task_instance.Task, submitter: task_instance.Task | None = None) -> bool:
        """Check the task's state first: on_kill also fires on a clear or a move, and then the jobs must go on."""
        async with self._connect(self.conn_id) as host:
            operation = self._operation(host)
            if cancelled := await task_instance.cancel(operation, task.was_given_up):
                await (submitter or task).withdraw(operation, _key(task, submitter))
                await (submitter or task).publish_cancelled(operation, _LOOK_SECONDS)
            return cancelled

    @staticmethod
    async def _cancel_unwatched(task: task_instance.Task, submitter: task_instance.Task | None = None) -> None:
        """
        Cancel a task's jobs, after leaving time for its own worker or trigger to, since people read their log.

        :param submitter: Cancel the job of this task instead. It has ended, so nothing else will.
        """
        key = _key(task, submitter)
        for pause in (0, *_UNWATCHED_PAUSES) if submitter else _UNWATCHED_PAUSES:
            await asyncio.sleep(pause)
            if under_way := [each for each, whose in _cancellations.items() if whose == task]:
                await asyncio.wait(under_way)
            if not (await task.was_given_up() and (trigger := await _stored_trigger(submitter or task, key))):
                return
            if await trigger._cancel_if_given_up(task, submitter):
                return

    @staticmethod
    async def _cancel_handed_over(task: task_instance.Task) -> None:
        """Cancel the jobs that name this task in ``cancel_with``, unless the listener sees to them."""
        key = CANCEL_WITH + task.task_id
        for holder, index in await compat.call(compat.xcom_holders_without_listener, key, task.dag_id, task.run_id):
            if index == task.map_index or -1 in (index, task.map_index):
                await EngineTrigger._cancel_unwatched(task, task_instance.Task(task.dag_id, task.run_id, holder, index))

    @staticmethod
    async def _cancel_now(task: task_instance.Task) -> None:
        """Cancel a task's jobs, whatever its state."""
        if trigger := await _stored_trigger(task, LIVE_WORK):
            async with trigger._connect(trigger.conn_id) as host:
                if await task_instance.cancel(operation := trigger._operation(host)):
                    await task.withdraw(operation, LIVE_WORK)
                    await task.publish_cancelled(operation, _LOOK_SECONDS)


async def _stored_trigger(holder: task_instance.Task, key: str) -> EngineTrigger | None:
    """The trigger that a task has left in an XCom, to cancel its jobs with."""
    if not (saved := await holder.pull(key)):
        return None
    module, _, name = saved["trigger"].rpartition(".")
    if not module.startswith(f"{__package__}."):  # people can edit an XCom
        raise InputError(f"the XCom {key} names {saved['trigger']}, which is not one of our triggers")
    trigger: EngineTrigger = getattr(importlib.import_module(module), name)(**saved["arguments"])
    return trigger


def _key(given_up: task_instance.Task, submitter: task_instance.Task | None) -> str:
    """The XCom that says how to cancel."""
    return CANCEL_WITH + given_up.task_id if submitter else LIVE_WORK
