"""
Run a script on this host so that it outlives the connection, at most one at a time for each folder.

Slurm knows nothing of such a process, and the next login may land on another node. So the process shows that it is
alive by touching a heartbeat file.
"""

import os
import shutil
import subprocess
import time
from typing import TYPE_CHECKING, List

from ckpt_provider._engine.agent import files, state

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import ProcessStatus

_SILENT_SECONDS = 180
# The supervisor uses paths relative to its own folder, so that it keeps working if the training run is moved.
_SUPERVISOR = """
(while kill -0 $$ 2>/dev/null; do touch -c "$2"; sleep 5; done) &
(script=$PWD/$1/script; cd "$3" && exec nice bash "$script") >"$1/log" 2>&1
echo $? >"$1/.exit" && mv "$1/.exit" "$1/exit"
rm -f "$2"
kill 0
"""


def _attempts(folder: str) -> List[int]:
    return sorted(int(name) for name in files.list_folder(folder) if name.isdigit())


def process_status(folder: str, wait: float = 0) -> "ProcessStatus":
    """The status of the latest attempt, after waiting up to ``wait`` seconds for it to end."""
    attempts, deadline = _attempts(folder), time.monotonic() + wait
    if not attempts:
        return {"state": "none", "attempt": 0}
    attempt = os.path.join(folder, str(attempts[-1]))
    log = os.path.join(attempt, "log")
    try:
        ages = state.heartbeat_ages(os.path.join(folder, "alive"), "clock")
        lost = ages.get(str(attempts[-1]), float("inf")) > _SILENT_SECONDS
        while "exit" not in os.listdir(attempt):
            if lost or time.monotonic() >= deadline:
                return {"state": "lost" if lost else "running", "attempt": attempts[-1], "log": log}
            time.sleep(0.02)
        ended = os.stat(os.path.join(attempt, "exit")).st_mtime
    except FileNotFoundError:  # a later attempt has removed this one's folder
        return process_status(folder)
    text = (files.read(os.path.join(attempt, "exit")) or "").strip()
    code = int(text) if text.isdigit() else 1
    tail = files.tail(log, 2000)
    return {"state": "ended", "attempt": attempts[-1], "log": log, "code": code, "ended": ended, "tail": tail}


def start_process(folder: str, script: str, after: int, cwd: str) -> bool:
    """Begin the attempt that follows ``after``, unless someone else has."""
    number = str(after + 1)
    attempt, heartbeat = os.path.join(folder, number), os.path.join(folder, "alive", number)
    if max(_attempts(folder), default=0) > after:
        return False
    files.write(heartbeat, "")
    try:
        os.mkdir(attempt)
    except FileExistsError:
        return False
    files.write(os.path.join(attempt, "script"), script, private=True)
    # The first shell exits at once, which leaves this process no child to wait for.
    subprocess.call(
        ["bash", "-c", 'set -m; bash -c "$@" &', "bash", _SUPERVISOR, "ckpt", number, "alive/" + number, cwd],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    for old in _attempts(folder)[:-3]:
        shutil.rmtree(os.path.join(folder, str(old)), ignore_errors=True)
        files.remove(os.path.join(folder, "alive", str(old)))
    return True
