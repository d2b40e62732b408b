"""Get files hashed where they are: on the login node, or in a Slurm job if they are too many bytes for it."""

import contextlib
import json
import shlex
from collections.abc import Sequence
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
from ckpt_provider._engine.transport.bundle import bundle
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import InputError, JobFailedError, OutageError, SetupError

Where = Literal["login", "slurm"]
PLACES: tuple[Where, ...] = ("login", "slurm")

_PAUSE_AFTER_FAILURE_SECONDS = 600
_LONGEST_WAIT_SECONDS = 300


def order_path(state: str, where: Where, member: str) -> str:
    return f"{state}/hashing/{where}/{digest(member)}.json"


class Hashing:
    """Each folder has at most one hasher in each place. It works through the orders that it finds, and ends."""

    def __init__(self, host: Host, state: str, request: ProofRequest, python: str, log: Log) -> None:
        self._host, self._state, self._request, self._python, self._log = host, state, request, python, log
        self._process = f"{state}/hashing/process"

    def order(self, where: Where, root: str, member: str, receipts: str, files: Sequence[Any]) -> AgentCall[Any]:
        text = json.dumps({"format": 1, "root": root, "receipts": receipts, "files": files})
        return op(api.write, path=order_path(self._state, where, member), text=text)

    def inspect(self, wait: float = 0) -> AgentCall[ProcessStatus]:
        return op(api.process_status, folder=self._process, wait=min(wait, _LONGEST_WAIT_SECONDS))

    def start_on_login(self, process: ProcessStatus) -> list[AgentCall[Any]]:
        if process["state"] == "running":
            return []
        script = self._script("login")
        return [op(api.start_process, folder=self._process, script=script, after=process["attempt"], cwd=self._state)]

    @staticmethod
    def login_failure(process: ProcessStatus) -> str:
        if process["state"] == "ended" and process["code"]:
            return f"hashing failed: {''.join(last_lines(process['tail'])[-1:])}; log: {process['log']}"
        return ""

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
        """Returns the job, and why the one before it failed, if that was not just the cluster's doing."""
        log = f"{self._state}/hashing/slurm.log".replace("%", "%%")
        options = {"job-name": "ckpt-hash", "cpus-per-task": self._request.hash_threads, "output": log}
        request = JobRequest.read(
            command=self._script("slurm"),
            workdir=self._state,
            options=options | {canonical(name): value for name, value in self._request.hash_options.items()},
            job_key="hash",
            wait_for_completion=False,
        )
        # A caller that has never been here wants the work done again, even if the last job succeeded.
        job = Job(self._host, JobState(caller=TaskAttempt(name=f"hash {self._host.now}"), poll_interval=60), self._log)
        result = await job.step(request)
        failure = job.replaced.failure() if job.replaced and job.replaced.failed else ""
        if failure and job.replaced and job.replaced.failed.keys() <= {TerminalState.TIMEOUT, *NOT_THE_JOBS_FAULT}:
            self._log.warning("Hashing goes on where it stopped: %s", failure)
            failure = ""
        return result.reference if result else None, failure

    def _script(self, where: Where) -> str:
        orders = shlex.quote(f"{self._state}/hashing/{where}")
        return (
            f"python={shlex.quote(self._python)}\n"
            "[[ -x $python ]] || python=python3\n"
            f"exec \"$python\" - {orders} {self._request.hash_threads} <<'CKPT_HASHER'\n{program()}CKPT_HASHER\n"
        )


def program() -> str:
    """The hasher as one text, since nothing is installed where it runs. Its arguments are those of its ``main``."""
    return bundle("hasher.main(sys.argv[1], int(sys.argv[2]))", "crc", "hasher")
