"""Keep long computations off the event loop, which a triggerer shares among all its tasks."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


async def run_in_thread(compute: Callable[[], _T]) -> _T:
    """A cancellation waits for ``compute`` to end, since whoever cancels may go on to use what it changes."""
    # The context tells a triggerer which task's log a line belongs in.
    running = asyncio.get_running_loop().run_in_executor(None, contextvars.copy_context().run, compute)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.wait([running])
        raise
