"""Start foreground daemons, wait until they answer, and leave no process behind."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self, TypeVar

import psutil

LOOPBACK = "127.0.0.1"
_T = TypeVar("_T")
_claims: list[socket.socket] = []


class SandboxError(RuntimeError):
    """A part of the sandbox is missing or did not start."""


def program(name: str) -> str:
    """Find a program, also in the sbin folders that an ordinary user's PATH leaves out."""
    found = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"]))
    if found is None:
        raise SandboxError(f"{name} is not installed; `make setup` installs what the sandbox needs")
    return found


def free_port() -> int:
    """
    Pick a port that stays free until its daemon starts, and while it restarts.

    It is below the ephemeral range, so no outgoing connection takes it. Other sandboxes keep off it for as long as
    this process lives and holds the abstract socket of that number.
    """
    while True:
        port = 15000 + secrets.randbelow(17000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((LOOPBACK, port))
            with socket.socket(socket.AF_UNIX) as claim:
                claim.bind(f"\0ckpt-sandbox-port-{port}")
                _claims.append(claim.dup())
            return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(condition: Callable[[], _T | None], what: str, seconds: float = 300, every: float = 0.1) -> _T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {seconds:g} s for {what}")
        time.sleep(every)
    return value


def run(argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SandboxError(f"{' '.join(map(str, argv))} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def tail(log: Path) -> str:
    return log.read_text(errors="replace")[-2000:]


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def terminate(self) -> None: ...
    def kill(self) -> None: ...


class Daemon:
    """One foreground process that can be stopped and started again."""

    def __init__(
        self, argv: Sequence[str | Path], log: Path, ready: Callable[[], object], env: Mapping[str, str]
    ) -> None:
        self.argv, self.log, self.ready, self.env = argv, log, ready, env
        self.process: Process | None = None

    def start(self) -> None:
        process = self.process = self._spawn()
        try:
            wait_until(lambda: process.poll() is not None or self.ready(), self.log.stem)
        except SandboxError as error:
            raise SandboxError(f"{error}; its log ends:\n{tail(self.log)}") from None
        self.check()

    def check(self) -> None:
        if self.process and self.process.poll() is not None:
            raise SandboxError(f"{self.log.stem} has exited; its log ends:\n{tail(self.log)}")

    def stop(self, *, children: bool = True) -> None:
        process, self.process = self.process, None
        if process is None or process.poll() is not None:
            return
        family = psutil.Process(process.pid).children(recursive=True) if children else []
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        kill(family)

    def _spawn(self) -> Process:
        with self.log.open("ab") as log:
            # A session of its own keeps Ctrl-C from ending the daemons in the wrong order.
            return subprocess.Popen(
                self.argv, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )


class Service(ABC):
    """Daemons in a folder, as a context manager. They stop in reverse order, also if one fails to start."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.daemons: dict[str, Daemon] = {}
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @abstractmethod
    def _start(self) -> None: ...

    def _launch(self, name: str, daemon: Daemon) -> None:
        self.daemons[name] = daemon
        self._stack.callback(daemon.stop)
        daemon.start()


def kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()

    def gone(process: psutil.Process) -> bool:
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, processes)), "killed processes to end")
