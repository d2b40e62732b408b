"""Keep long computations off the event loop, which a triggerer shares among all its tasks."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


async def off_the_loop(compute: Callable[[], _T]) -> _T:
    """A cancellation waits for ``compute`` to end, since whoever cancels may go on to use what it changes."""
    running = asyncio.get_running_loop().run_in_executor(None, compute)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.wait([running])
        raise
