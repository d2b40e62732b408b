"""Get files hashed where they are: on the login node, or in a Slurm job if they are too many bytes for it."""

import contextlib
import json
import signal
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import ProcessStatus
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.jobs.job import Job, JobState
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.operation import Log, TaskAttempt, digest, last_lines
from ckpt_provider._engine.slurm.options import canonical
from ckpt_provider._engine.slurm.states import NOT_THE_JOBS_FAULT, TerminalState
from ckpt_provider._engine.storage.request import ProofRequest
from ckpt_provider._engine.transport.bundle import bundle, shell_command
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import InputError, JobFailedError, OutageError, SetupError

Where = Literal["login", "slurm"]
PLACES: tuple[Where, ...] = ("login", "slurm")

_PAUSE_AFTER_FAILURE_SECONDS = 600
_LONGEST_WAIT_SECONDS = 300
_AVOID_LOGIN_SECONDS = 86400
_KILLS = {128 + each: each.name for each in (signal.SIGKILL, signal.SIGTERM, signal.SIGXCPU)}
"""By exit code, the signals with which a login node enforces its limits."""


class Hashing:
    """A folder has at most one hasher in each place. It works through the requests that it finds, and then ends."""

    def __init__(self, host: Host, state: str, request: ProofRequest, log: Log) -> None:
        self._host, self._state, self._request, self._log = host, state, request, log
        self._process_folder = f"{state}/hashing/process"
        self._process: ProcessStatus = {"state": "none", "attempt": 0}
        self._python, self._has_slurm = "", False
        self.fast_algorithms: list[str] = []

    def status_calls(self) -> list[AgentCall[Any]]:
        """Make these calls first, and give their answers to :meth:`take_status`."""
        process = op(api.process_status, folder=self._process_folder)
        return [op(api.hash_support), op(api.which, program="sbatch"), process]

    def take_status(self, answers: Iterator[Any]) -> None:
        support, self._has_slurm, self._process = next(answers), bool(next(answers)), next(answers)
        self._python, self.fast_algorithms = support["python"], support["algorithms"]

    def place_for(self, size: int) -> Where:
        return "slurm" if self.avoids_login or (self._has_slurm and size > self._request.hash_on_login) else "login"

    @property
    def avoids_login(self) -> bool:
        """Whether the login node has lately killed a hasher, and Slurm can take over."""
        return self._has_slurm and self._was_killed_within(_AVOID_LOGIN_SECONDS)

    def _was_killed_within(self, seconds: float) -> bool:
        return self._process.get("code") in _KILLS and self._host.now - self._process["ended"] < seconds

    def request_path(self, where: Where, member: str) -> str:
        return f"{self._state}/hashing/{where}/{digest(member)}.json"

    @property
    def is_running_on_login(self) -> bool:
        return self._process["state"] == "running"

    @property
    def login_failure(self) -> str:
        if (process := self._process)["state"] == "ended" and process["code"]:
            why = "".join(last_lines(process["tail"])[-1:]) or f"exit code {process['code']}"
            if name := _KILLS.get(process["code"]):
                why = f"the login node killed it with {name}, perhaps at a limit on CPU time or memory"
            return f"hashing failed: {why}; log: {process['log']}"
        return ""

    async def run_on_login(self, first: Sequence[AgentCall[Any]], seconds: float) -> None:
        """Make the ``first`` calls, start a hasher unless one is running, and wait for it for at most ``seconds``."""
        folder, script, attempt = self._process_folder, self._script("login"), self._process["attempt"]
        start = op(api.start_process, folder=folder, script=script, after=attempt, cwd=self._state)
        wait = op(api.process_status, folder=folder, wait=min(max(0, seconds), _LONGEST_WAIT_SECONDS))
        may_start = not (self.is_running_on_login or self._was_killed_within(_PAUSE_AFTER_FAILURE_SECONDS))
        calls: list[AgentCall[Any]] = [*first, start, wait] if may_start else [*first, wait]
        *_, self._process = await self._host.call(*calls)
        if self.avoids_login:
            self._log.warning("For a day, all hashing is done in Slurm jobs, since %s", self.login_failure)

    async def start_on_slurm(self) -> tuple[bool, str]:
        """Make sure that a job is queued. Returns whether hashing has failed, and how it stands."""
        note = f"{self._state}/hashing/failure.json"
        text = await self._host.one(api.read, path=note)
        with contextlib.suppress(ValueError, KeyError, TypeError):
            earlier = json.loads(text or "")
            is_the_same = earlier["options"] == digest(self._request.hash_options)
            if is_the_same and self._host.now - earlier["at"] < _PAUSE_AFTER_FAILURE_SECONDS:
                return True, earlier["text"]
        try:
            reference, failure = await self._submit()
        except (OutageError, SetupError) as error:
            return False, f"its hashing waits for Slurm: {error}"
        except (InputError, JobFailedError) as error:
            reference, failure = None, f"{error}. {argument('hash_options')} sets the job's options"
        if not failure:
            return False, f"it is being hashed by job {reference}" if reference else "its hashing waits for Slurm"
        text = f"hashing failed: {' '.join(failure.splitlines()[:3])}"
        self._log.warning("%s", text)
        fields = {"format": 1, "at": self._host.now, "text": text, "options": digest(self._request.hash_options)}
        await self._host.one(api.write, path=note, text=json.dumps(fields))
        return True, text

    async def _submit(self) -> tuple[str | None, str]:
        """Returns the job, and why the one before it failed, unless the cluster was to blame."""
        log = f"{self._state}/hashing/slurm.log".replace("%", "%%")
        options = {"job-name": "ckpt-hash", "cpus-per-task": self._request.hash_threads, "output": log}
        options["propagate"] = "NONE"  # or the login node's limits would follow it
        request = JobRequest.read(
            command=self._script("slurm"),
            workdir=self._state,
            options=options | {canonical(name): value for name, value in self._request.hash_options.items()},
            job_key="hash",
            wait_for_completion=False,
        )
        # The caller's name is new each time, so that a job is submitted even if the last one succeeded.
        job = Job(self._host, JobState(caller=TaskAttempt(name=f"hash {self._host.now}"), poll_interval=60), self._log)
        result = await job.step(request)
        failure = job.replaced.failure() if job.replaced and job.replaced.failed else ""
        if failure and job.replaced and job.replaced.failed.keys() <= {TerminalState.TIMEOUT, *NOT_THE_JOBS_FAULT}:
            self._log.warning("Hashing goes on where it stopped: %s", failure)
            failure = ""
        return result.reference if result else None, failure

    def _script(self, where: Where) -> str:
        return shell_command(self._python, program(), f"{self._state}/hashing/{where}", self._request.hash_threads)


def program() -> str:
    """The hasher as one text, since nothing is installed where it runs. Its arguments are those of its ``main``."""
    return bundle("hasher.main(sys.argv[1], int(sys.argv[2]))", "crc", "hasher")
