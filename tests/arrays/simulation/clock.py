"""An event loop whose time jumps to the next timer, so that hours of a schedule pass at once and in a fixed order."""

import asyncio
import selectors

EPOCH = 1_000_000_000


class _Jumps(selectors.SelectSelector):
    elapsed = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and nothing will happen"
        self.elapsed += timeout
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumps = _Jumps()
        super().__init__(self._jumps)

    def run_in_executor(self, executor, function, *arguments):
        """A thread would end at a moment that no seed decides."""
        outcome = self.create_future()
        outcome.set_result(function(*arguments))
        return outcome

    def time(self):
        return self._jumps.elapsed


def now():
    return EPOCH + asyncio.get_running_loop().time()
