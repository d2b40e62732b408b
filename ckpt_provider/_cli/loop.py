"""Run a command's coroutine until it ends or a signal stops it, and step an operation until it has a result."""

import asyncio
import contextlib
import getpass
import os
import secrets
import signal
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from ckpt_provider.errors import InputError, OutageError

if TYPE_CHECKING:
    from ckpt_provider._engine.operation import Operation, TaskAttempt

_T = TypeVar("_T")
_FIRST_PAUSE_SECONDS = 1.0


def run(coroutine: Coroutine[Any, Any, int | None]) -> int | None:
    """Ctrl-C, SIGTERM and SIGHUP cancel the coroutine. The exit code is then 128 plus the signal, as in a shell."""
    received: list[int] = []

    def stop(number: int, task: asyncio.Task[Any]) -> None:
        received.append(number)
        task.cancel()

    async def stoppable() -> int | None:
        task = asyncio.create_task(coroutine)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                task.get_loop().add_signal_handler(number, stop, number, task)
        try:
            return await task
        except asyncio.CancelledError:
            return 128 + received[0]

    return asyncio.run(stoppable())


def user() -> str:
    """Who is at the keyboard, for pins and the audit log."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # as in a container, whose user may have no name
        name = str(os.getuid())
    return f"{name}@{socket.gethostname()}"


def caller() -> "TaskAttempt":
    """Each call of the command counts as a new DAG run would, so it gets its own retries."""
    from ckpt_provider._engine.operation import TaskAttempt

    return TaskAttempt(name=f"ckpt/{user()}/{secrets.token_hex(4)}")


def interval(seconds: float) -> float:
    if not 0 < seconds < float("inf"):
        raise InputError(f"--poll-interval must be a number above 0, not {seconds:g}")
    return seconds


@contextlib.contextmanager
def if_stopped(operation: "Operation[Any, Any]", advice: str) -> Iterator[None]:
    """If a signal stops the command after the operation has begun, tell the user what goes on without it."""
    try:
        yield
    except asyncio.CancelledError:
        if operation.memory.under_way:
            operation.log.warning(advice)
        raise


async def drive(
    operation: "Operation[Any, Any]", step: Callable[[], Awaitable[_T | None]], show: Callable[[], None] = lambda: None
) -> _T:
    """
    Take steps until one returns a result, and ``show`` the progress after each.

    An outage is waited out once the work is under way. Before that it is an error, since a person is there
    to hear of it. The pauses double up to the poll interval, so that a broken script shows within seconds.
    """
    pause = _FIRST_PAUSE_SECONDS
    _raise_if_cancelled()
    while (result := await _attempt(operation, step)) is None:
        _raise_if_cancelled()
        show()
        pause = min(pause, operation.memory.poll_interval)
        await asyncio.sleep(pause)
        pause *= 2
    return result


def _raise_if_cancelled() -> None:
    """Python 3.11's ``wait_for`` swallows a cancellation that comes together with its result."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


async def _attempt(operation: "Operation[Any, Any]", step: Callable[[], Awaitable[_T | None]]) -> _T | None:
    early = None
    with operation.suppress_transient_errors():
        try:
            return await step()
        except OutageError as error:
            if operation.memory.under_way:
                raise
            early = error
    if early:
        raise early
    return None
