"""Daemons that are forked from one Python process, so that what all of them import is imported once."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import psutil

from ckpt_provider._sandbox.daemons import Daemon, SandboxError, tail, wait_until

FLAG = "--fork-server"


class ForkServer:
    """Starts ``python -m <module> --fork-server <descriptor>``, which must call :func:`serve` after its imports."""

    def __init__(self, module: str, log: Path, env: Mapping[str, str], python: str = sys.executable) -> None:
        self._log, self._lock = log, threading.Lock()
        self._line, far_end = Pipe()
        with far_end, log.open("ab") as output:
            self._process = subprocess.Popen(
                [python, "-m", module, FLAG, str(far_end.fileno())],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[far_end.fileno()],
                start_new_session=True,
            )

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._line.close()

    def ask(self, *request: object) -> Any:
        try:
            with self._lock:
                self._line.send(request)
                return self._line.recv()
        except (EOFError, OSError):
            raise SandboxError(f"{self._log.stem} has exited; its log ends:\n{tail(self._log)}") from None

    def run(self, *arguments: str | Path) -> None:
        """Run a command to its end."""
        if Child(self, arguments, self._log).wait(300):
            raise SandboxError(f"{' '.join(map(str, arguments))} failed:\n{tail(self._log)}")


class Child:
    """A forked process, with what a daemon needs of ``Popen``."""

    def __init__(self, fork_server: ForkServer, arguments: Sequence[str | Path], log: Path) -> None:
        self._fork_server = fork_server
        self._code: int | None = None
        self.pid: int = fork_server.ask("fork", list(map(str, arguments)), str(log))
        self._process = psutil.Process(self.pid)

    def poll(self) -> int | None:
        if self._code is None:
            self._code = self._fork_server.ask("reap", self.pid)
        return self._code

    def wait(self, timeout: float | None = None) -> int:
        try:
            wait_until(lambda: self.poll() is not None, "a process to end", timeout or float("inf"))
        except SandboxError:
            self.poll()  # raises if it is the fork server that has gone
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0) from None
        return self._code or 0

    def terminate(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.terminate()

    def kill(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.kill()


class ForkedDaemon(Daemon):
    def __init__(self, fork_server: ForkServer, arguments: Sequence[str], log: Path) -> None:
        super().__init__(arguments, log, lambda: True, {})
        self._fork_server = fork_server

    def _spawn(self) -> Child:
        self.log.touch()
        return Child(self._fork_server, self.argv, self.log)


def serve(descriptor: int) -> list[str]:
    """Fork on request, until the other end closes. It returns only in a child, with that child's arguments."""
    with Connection(descriptor) as line, contextlib.suppress(EOFError):
        while True:
            match line.recv():
                case ("reap", pid):
                    ended, status = os.waitpid(pid, os.WNOHANG)
                    line.send(os.waitstatus_to_exitcode(status) if ended else None)
                case ("fork", arguments, log):
                    sys.stdout.flush()
                    if pid := os.fork():
                        line.send(pid)
                        continue
                    os.setsid()
                    with open(log, "ab") as output:
                        for stream in (1, 2):
                            os.dup2(output.fileno(), stream)
                    return list(arguments)
    sys.exit()
