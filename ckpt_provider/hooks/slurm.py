"""Submit, query and cancel Slurm jobs from your own code."""

import asyncio
import json
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar

from airflow.providers.common.compat.sdk import BaseHook
from anyio.from_thread import start_blocking_portal

from ckpt_provider._engine.jobs.job import Job, JobState
from ckpt_provider._engine.jobs.ledger import jobs_folder
from ckpt_provider._engine.jobs.lookup import JobLookup
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.operation import TaskAttempt, digest
from ckpt_provider._engine.slurm.local_script import beside
from ckpt_provider._engine.transport.host import Host
from ckpt_provider._runtime import compat, task_instance, worker
from ckpt_provider._runtime.ssh_connection import ClusterHook
from ckpt_provider.errors import OutageError, SetupError

__all__ = ["SlurmHook"]

_T = TypeVar("_T")


class SlurmHook(BaseHook):
    """
    Submit, query and cancel Slurm jobs, inside a task or outside one.

    :param ssh_conn_id: An Airflow SSH connection to the cluster. None or empty means this machine.
    :param poll_interval: Seconds between tries, while ``submit`` has to wait.
    """

    def __init__(self, ssh_conn_id: str | None = None, *, poll_interval: float = 10) -> None:
        super().__init__()
        self.ssh_conn_id = ssh_conn_id
        self.poll_interval = worker.interval(poll_interval)
        self._state_dirs: dict[str, str] = {}

    def submit(
        self,
        *,
        script_path: str | None = None,
        local_script: str | PathLike[str] | None = None,
        command: str | None = None,
        script_args: Sequence[str] | None = None,
        workdir: str | None = None,
        options: Mapping[str, Any] | None = None,
        env: Mapping[str, Any] | None = None,
        image: str | None = None,
        container: str = "auto",
        mounts: Sequence[str] | None = None,
        array: str | Sequence[int] | None = None,
        depends_on: Any = None,
        dependency_type: str = "afterok",
        job_key: str | None = None,
        state_dir: str | None = None,
    ) -> str:
        """
        Submit a job, and return its id once it is queued. The arguments are those of ``SlurmSubmitOperator``.

        When a task is retried, the call with the same arguments returns the same job, unless that job has failed.
        """
        script = {"script_path": script_path, "local_script": local_script, "command": command}
        setting = {"script_args": script_args, "workdir": workdir, "options": options, "env": env}
        setting |= {"image": image, "container": container, "mounts": mounts}
        order = {"array": array, "depends_on": depends_on, "dependency_type": dependency_type, "job_key": job_key}
        context = compat.current_context()
        with beside(context["dag"].fileloc if context else ""):
            request = JobRequest.read(**script, **setting, **order, state_dir=state_dir, wait_for_completion=False)
        state = JobState(caller=_caller(request, context), poll_interval=self.poll_interval)
        job_id = self._on_cluster(lambda host: _until_queued(Job(host, state, self.log), request))
        self._state_dirs[job_id] = state.folder.rpartition(jobs_folder(""))[0]
        return job_id

    def status(self, job_id: str | int, *, state_dir: str | None = None) -> str:
        """
        ``PENDING``, ``RUNNING``, or how the job ended, such as ``COMPLETED``. A query that fails raises an error.

        :param state_dir: The job's ``state_dir`` or ``workdir``, for a job that Slurm has forgotten.
        """
        return self._on_cluster(lambda host: self._look_up(host, job_id, state_dir).state())

    def cancel(self, job_id: str | int, *, state_dir: str | None = None) -> bool:
        """Cancel a job and wait until it has ended. False if it had ended already, or ended in another way."""
        return self._on_cluster(lambda host: self._look_up(host, job_id, state_dir).cancel())

    def _look_up(self, host: Host, job_id: str | int, state_dir: str | None) -> JobLookup:
        return JobLookup(host, job_id, state_dir or self._state_dirs.get(str(job_id)), self.log)

    def _on_cluster(self, function: Callable[[Host], Awaitable[_T]]) -> _T:
        """The event loop has a thread of its own, since the caller's thread may already run one."""
        connection = ClusterHook(self.ssh_conn_id).host()
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(connection) as host:
            return portal.call(function, host)


def _caller(request: JobRequest, context: Any) -> TaskAttempt:
    """Name this call of ``submit`` so that it has the same name in each try of its task, and no other call has it."""
    if not context:
        return TaskAttempt(name=uuid.uuid4().hex)
    # Defaults are left out, so that a new argument does not rename the calls of tasks that are under way.
    given = request.job_key or request.model_dump(mode="json", exclude_defaults=True)
    arguments = digest(json.dumps(given, sort_keys=True))
    calls = context.setdefault("ckpt_submit_calls", Counter())
    calls[arguments] += 1
    attempt = task_instance.attempt(context)
    return attempt.model_copy(update={"name": f"{attempt.name}/{arguments}/{calls[arguments]}"})


async def _until_queued(job: Job, request: JobRequest) -> str:
    while True:
        try:
            if result := await job.step(request):
                return result.reference
        except (OutageError, SetupError) as error:
            if not job.memory.under_way:
                raise
            job.log_once("outage", f"Waiting to learn whether the job was submitted: {error}", warn=True)
        await asyncio.sleep(job.memory.poll_interval)
