"""One test's view of a sandbox: a folder, an SSH connection, and Slurm's commands with a tap on them."""

import contextlib
import json
import shlex
import textwrap
from collections import Counter
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from ckpt_provider._engine.arrays.campaign import Campaign
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.jobs.job import Job
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.jobs.wait import Wait, WaitRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.sweeps.request import SweepRequest
from ckpt_provider._engine.sweeps.sweep import Sweep
from ckpt_provider._runtime import s3_connection
from ckpt_provider._runtime.ssh_connection import ClusterHook
from ckpt_provider._sandbox.daemons import program, wait_until
from tests.support.driver import Run, complete

OLD_PYTHON = Path(__file__).parents[2] / ".tools/python3.6/bin/python3.6"
COMMANDS = ("sbatch", "squeue", "sacct", "scancel", "scontrol", "sinfo")

TILE_SCRIPT = """#!/bin/bash
{header}
echo "start BOX" >> events
trap 'echo "stop BOX" >> events' EXIT
once() {{ mkdir "once-$1-BOX" 2>/dev/null; }}
crowd() {{ until [ -e crowded ] || (( $(grep -c start events) >= $1 )); do sleep 0.1; done; : > crowded; }}
gate() {{ until [ -e "${{1:-open}}" ]; do sleep 0.1; done; }}
{body}
echo "tile BOX" > out/tileBOX.h5
echo "made BOX" >> events
"""
GATE = "until [ -e open ]; do sleep 0.1; done"


class Site(contextlib.ExitStack):
    def __init__(self, slurm, sshd, folder, monkeypatch):
        super().__init__()
        self.slurm, self.sshd, self._monkeypatch = slurm, sshd, monkeypatch
        self.work, self.bin = folder / "work", folder / "bin"
        (self.work / "out").mkdir(parents=True)
        self.bin.mkdir()
        for command in COMMANDS:
            tap = self.bin / command
            tap.write_text(
                f'#!/bin/bash\necho "{command} $*" >> {self.bin}/calls\nreal={program(command)}\n'
                f'[ -e "$0.fault" ] && . "$0.fault"\nexec "$real" "$@"\n'
            )
            tap.chmod(0o755)
        self.setup = f"export SLURM_CONF={slurm.conf} PATH={self.bin}:$PATH"
        self.connect()
        monkeypatch.setenv("SLURM_CONF", str(slurm.conf))
        self.callback(slurm.cancel_all)
        self.portal = self.enter_context(start_blocking_portal())

    def connection(self, **extra):
        return self.sshd.connection(**{"setup": self.setup, **extra})

    def connect(self, fields=None, **extra):
        self._monkeypatch.setenv("AIRFLOW_CONN_CLUSTER", json.dumps(self.connection(**extra) | (fields or {})))

    def host(self, conn_id="cluster"):
        return self.enter_context(self.portal.wrap_async_context_manager(ClusterHook(conn_id).host()))

    def reach(self):
        return self.enter_context(self.portal.wrap_async_context_manager(s3_connection.reach("cluster")))

    def run(self, coroutine):
        return complete(self.portal, coroutine)

    def fault(self, command, shell, *, once=False):
        """Run ``shell`` before the real command, which it has as ``$real``."""
        (self.bin / f"{command}.fault").write_text(('rm "$0.fault"\n' if once else "") + shell + "\n")

    def mend(self, command):
        (self.bin / f"{command}.fault").unlink()

    def calls(self, command=""):
        log = self.bin / "calls"
        return [line for line in log.read_text().splitlines() if line.startswith(command)] if log.exists() else []

    def sbatch(self, command, *options):
        """Submit as a person would, around the tap."""
        arguments = ("--parsable", f"--chdir={self.work}", *options, f"--wrap={command}")
        return self.slurm.run("sbatch", *arguments).strip()

    def queue(self, *options, fields="%i"):
        return self.slurm.run("squeue", "--noheader", "--array", f"--format={fields}", *options).split()

    def state(self, job_id):
        return self.queue("--states=all", f"--jobs={job_id}", fields="%T")[0]

    def hurry(self, job_id):
        """Spare a requeued job Slurm's two minutes. slurmd refuses to start it in the very second of its kill."""
        self.slurm.run("scontrol", "update", f"JobId={job_id}", "StartTime=now+2")

    def await_empty_queue(self):
        wait_until(lambda: not self.queue(), "the queue to empty")

    def await_accounting(self, job_id):
        """Wait for the queue to empty, and for accounting to have this job's start, which brings its name, and end."""
        self.await_empty_queue()
        (row,) = self.queue("--states=all", f"--jobs={job_id}", fields="%j|%T")
        accounts = ("sacct", "--allocations", "--noheader", "--parsable2", "--format=JobName,State", f"--jobs={job_id}")
        wait_until(lambda: self.slurm.run(*accounts).split() == [row], "accounting", every=0.5)

    def await_forgetting(self):
        wait_until(lambda: not self.queue("--states=all"), "Slurm to forget its jobs", every=0.5)

    def write(self, name, text):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return str(path)

    def read(self, name):
        path = self.work / name
        return path.read_text() if path.exists() else ""

    def open_gate(self, name="open"):
        self.write(name, "")

    def tile_script(self, body="", header=""):
        return self.write("scripts/tile.sh", TILE_SCRIPT.format(body=body, header=header))

    def outputs(self):
        return {int(path.stem.removeprefix("tile")): path.read_text() for path in self.work.glob("out/tile*.h5")}

    def starts(self):
        return Counter(int(line.split()[1]) for line in self.read("events").splitlines() if line.startswith("start"))

    def await_starts(self, count):
        wait_until(lambda: self.starts().total() >= count, f"{count} tiles to start")

    def audit(self):
        """By the jobs' own record: no tile ran twice at once or after success. Returns the most that ran at once."""
        running, made, peak = set(), set(), 0
        for kind, tile in map(str.split, self.read("events").splitlines()):
            if kind == "start":
                assert tile not in running, f"tile {tile} ran twice at once"
                assert tile not in made, f"tile {tile} ran again after it had succeeded"
                running.add(tile)
            elif kind == "stop":
                running.remove(tile)
            else:
                made.add(tile)
            peak = max(peak, len(running))
        return peak

    def _drive(self, work_type, *arguments, **memory):
        return Run(self.portal, self.host(), work_type, *arguments, **memory)

    def job(self, name="job", try_number=1, clear_number=0, **arguments):
        request = JobRequest.read(**{"workdir": self.work, **arguments})
        return self._drive(
            Job, request, caller=TaskAttempt(name=name, try_number=try_number, clear_number=clear_number)
        )

    def campaign(self, name="run", try_number=1, clear_number=0, **arguments):
        usual = {"workdir": self.work, "script_path": "scripts/tile.sh", "tile_output": "out/tile{tile}.h5"}
        caller = TaskAttempt(name=name, try_number=try_number, clear_number=clear_number)
        return self._drive(Campaign, TileRequest.read(**usual | arguments), caller=caller)

    def sweep(self, name="run", try_number=1, **arguments):
        request = SweepRequest.read(**{"workdir": self.work, **arguments})
        return self._drive(Sweep, request, caller=TaskAttempt(name=name, try_number=try_number))

    def wait(self, **arguments):
        return self._drive(Wait, goal=WaitRequest.read(**{"state_dir": self.work, **arguments}).goal())


def refuse(message):
    """A fault: fail with Slurm's words."""
    return f"echo {shlex.quote(message)} >&2; exit 1"
