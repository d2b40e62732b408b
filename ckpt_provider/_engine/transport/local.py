"""A channel to a child process; by default, bash on this machine."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Self

from ckpt_provider._engine.config.spelling import this_machine
from ckpt_provider._engine.transport.channel import Login
from ckpt_provider.errors import CkptError, SetupError


class ProcessChannel:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self.process, self._stdin = process, process.stdin
        self.stdout, self.stderr = process.stdout, process.stderr

    @classmethod
    async def start(cls, argv: Sequence[str]) -> Self:
        # sbatch hands its environment to the job, and Airflow's own settings hold its secrets.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "_AIRFLOW"))}
        pipe = asyncio.subprocess.PIPE
        try:
            # In a session of its own, it survives a signal to the worker, which still needs it to cancel jobs.
            return cls(
                await asyncio.create_subprocess_exec(
                    *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
                )
            )
        except FileNotFoundError:
            raise SetupError(f"{argv[0]} is not on the PATH of {this_machine()}; install it") from None

    def write(self, data: bytes) -> None:
        self._stdin.write(data)

    async def diagnose(self, stderr: str) -> CkptError | None:
        return None

    async def close(self) -> None:
        self._stdin.close()
        with contextlib.suppress(TimeoutError, ProcessLookupError):
            try:
                await asyncio.wait_for(self.process.wait(), 1)
            except TimeoutError:
                self.process.kill()
                await asyncio.wait_for(self.process.wait(), 1)


def local_login() -> Login:
    return Login(lambda: ProcessChannel.start(["bash", "-s"]), "this machine", python=sys.executable)
