import asyncio
import contextlib
import signal

from ckpt_provider._cli import loop
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.operation import Operation, ResumeState


class Idle(Operation):
    async def step(self): ...

    async def watch(self):
        return False

    async def cancel(self):
        raise AssertionError("a signal must leave the jobs running")


def test_a_signal_that_comes_together_with_a_reply_is_not_lost():
    steps = []

    async def step():
        steps.append(1)
        if len(steps) > 1:
            return 0
        signal.raise_signal(signal.SIGTERM)
        with contextlib.suppress(asyncio.CancelledError):  # as wait_for does in Python 3.11 if its future is done
            await asyncio.Event().wait()
        return None

    assert loop.run(loop.drive(Idle(None, ResumeState(poll_interval=0), Output()), step)) == 143
    assert len(steps) == 1
