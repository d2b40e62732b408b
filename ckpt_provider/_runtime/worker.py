"""Run an asynchronous operation from a worker's synchronous code."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import Any, Generic, TypeVar

from airflow.providers.common.compat.sdk import AirflowFailException
from anyio.from_thread import BlockingPortal, start_blocking_portal
from pydantic import Field

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.operation import Operation
from ckpt_provider._runtime import failures
from ckpt_provider._runtime.task_instance import Task
from ckpt_provider.errors import CkptError, GaveUpError, InputError

_O = TypeVar("_O", bound=Operation[Any, Any])
_T = TypeVar("_T")


class _Pace(Arguments):
    poll_interval: float = Field(gt=0)


def interval(value: float | str | timedelta) -> float:
    return _Pace.read(poll_interval=value).poll_interval


@contextlib.contextmanager
def fail_without_retry() -> Iterator[None]:
    """Report any of our errors, and keep Airflow from retrying those that a retry cannot help."""
    with failures.reported():
        try:
            yield
        except (InputError, GaveUpError) as error:
            raise AirflowFailException(str(error)) from None


class TriggerFailedError(CkptError):
    """The triggerer could not connect, although a worker could."""


def raise_if_trigger_failed(event: dict[str, Any]) -> None:
    """Deferring again would only bring the same event back, within seconds."""
    if error := event.get("error"):
        raise TriggerFailedError(f"the triggerer cannot follow the work: {error}")


class Driver(Generic[_O]):
    """
    Runs the operation in an event loop on another thread.

    Airflow stops a task by raising from a signal handler. That lands in the main thread, which only
    waits here, so the loop and its connection stay whole for cancelling.
    """

    def __init__(self, portal: BlockingPortal, operation: _O, task: Task) -> None:
        self._portal, self.operation, self.task = portal, operation, task

    def call(self, function: Callable[[], Awaitable[_T]]) -> _T:
        future = self._portal.start_task_soon(function)
        try:
            return future.result()
        finally:
            future.cancel()

    def step(self, step: Callable[[_O], Awaitable[_T]]) -> _T | None:
        """Take one step of the operation. Returns None if an outage prevented it."""

        async def guarded() -> _T | None:
            try:
                with self.operation.suppress_transient_errors():
                    return await step(self.operation)
                return None
            finally:
                await self.task.publish(self.operation)

        return self.call(guarded)


@contextlib.contextmanager
def driving(
    connection: AbstractAsyncContextManager[Any], make_operation: Callable[[Any], _O], ti: Any
) -> Iterator[Driver[_O]]:
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(connection) as host,
    ):
        yield Driver(portal, make_operation(host), Task.of(ti))
