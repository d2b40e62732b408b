"""Run programs, never through a shell."""

import contextlib
import fnmatch
import os
import pwd
import selectors
import shutil
import signal
import subprocess
import threading
import time
from typing import TYPE_CHECKING, Any, Dict, List, Optional, Tuple

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import CommandResult

_locks: Dict[Tuple[str, ...], threading.Lock] = {}
_recent: Dict[Tuple[str, ...], Tuple[float, "CommandResult"]] = {}


def _matches(name: str, patterns: List[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def environment(patterns: List[str]) -> Dict[str, str]:
    return {name: value for name, value in os.environ.items() if _matches(name, patterns)}


def user(uid: Optional[int] = None) -> Optional[str]:
    """The name of a user, by default ours. None if the id has no name."""
    try:
        return pwd.getpwuid(os.getuid() if uid is None else uid).pw_name
    except KeyError:
        return None


def which(program: str) -> Optional[str]:
    return shutil.which(program)


def run(argv: List[str], max_age: float = 0, **how: Any) -> "CommandResult":
    """Run a program, or share the result of the same one if that began at most ``max_age`` seconds ago."""
    if not max_age:
        return _run(argv, **how)
    key = tuple(argv)
    oldest = time.monotonic() - max_age
    with _locks.setdefault(key, threading.Lock()):
        if key not in _recent or _recent[key][0] < oldest:
            _recent[key] = (time.monotonic(), _run(argv, **how))
        return _recent[key][1]


def _run(
    argv: List[str],
    seconds: float,
    unset: List[str],
    env: Dict[str, str],
    cwd: Optional[str] = None,
    stop_at: Optional[str] = None,
) -> "CommandResult":
    program = shutil.which(argv[0])
    if program is None:
        return {"status": "missing", "stdout": "", "stderr": ""}
    variables = {name: value for name, value in os.environ.items() if not _matches(name, unset)}
    variables.update(env)
    with subprocess.Popen(
        [os.path.abspath(program), *argv[1:]],
        cwd=cwd,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        stdout, stderr, ended = _read_output(process, time.monotonic() + seconds, stop_at)
        if not ended:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
    return {"status": process.returncode if ended else "stopped", "stdout": stdout, "stderr": stderr}


def _read_output(process: "subprocess.Popen[bytes]", deadline: float, stop_at: Optional[str]) -> Tuple[str, str, bool]:
    """Read both pipes until the program ends, even if a child of it keeps them open."""
    stdout, stderr = bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        for pipe, text in ((process.stdout, stdout), (process.stderr, stderr)):
            assert pipe is not None
            selector.register(pipe, selectors.EVENT_READ, text)
        while time.monotonic() < deadline and not (stop_at and os.fsencode(stop_at) in stderr):
            exited = process.poll() is not None
            ready = selector.select(0 if exited else 0.1 if selector.get_map() else 0.002)
            if exited and not ready:
                return os.fsdecode(bytes(stdout)), os.fsdecode(bytes(stderr)), True
            for key, _ in ready:
                chunk = os.read(key.fd, 1 << 16)
                key.data.extend(chunk)
                if not chunk:
                    selector.unregister(key.fileobj)
    return os.fsdecode(bytes(stdout)), os.fsdecode(bytes(stderr)), False
