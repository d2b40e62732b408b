"""Run one Slurm job."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException, Context

from ckpt_provider._arguments import ScriptArguments, takes
from ckpt_provider._engine.jobs.job import Job, JobResult, OwnJob
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._runtime import task_instance, worker
from ckpt_provider._runtime.xcom_keys import CANCEL_WITH
from ckpt_provider.errors import InputError
from ckpt_provider.operators._base import ClusterOperator
from ckpt_provider.triggers.slurm import OwnJobTrigger, SlurmJobTrigger

__all__ = ["SlurmSubmitOperator"]


@takes(JobRequest, untemplated=["cancel_with"])
class SlurmSubmitOperator(ScriptArguments, ClusterOperator[JobResult]):
    """
    Submit a job, stream its log, and succeed or fail as it does.

    A retry or a clear reattaches to a live job. Marking the task failed, or a time-out, cancels it.

    :return: The job's id, or ``id;cluster`` with the option ``--clusters``.
    :xcom job: ``job_id``, ``cluster`` and ``name``. Once the job has ended, also ``state``, ``exit_code``, ``log``,
        ``elapsed_seconds``, and from accounting ``peak_memory_bytes`` and ``cpu_efficiency``.
    :xcom result: The JSON of a log line ``::ckpt-result::<JSON>``, if there is one. For an array it is that of one
        of its tasks.
    :xcom results: For an array that has ended, the result of each task that printed one, by its index as text.
    """

    _trigger_type = SlurmJobTrigger
    ui_color = "#d6ecfa"

    def __init__(
        self,
        *,
        array: str | Sequence[int] | None = None,
        depends_on: Any = None,
        dependency_type: str = "afterok",
        wait_for_completion: bool = True,
        cancel_with: str | None = None,
        job_key: str | None = None,
        once: bool = False,
        state_dir: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.array = array
        self.depends_on = depends_on
        self.dependency_type = dependency_type
        self.wait_for_completion = wait_for_completion
        self.cancel_with = cancel_with
        self.job_key = job_key
        self.once = once
        self.state_dir = state_dir

    def _make_step(self, context: Context) -> Callable[[Job], Awaitable[JobResult | None]]:
        request = JobRequest.read_from(self, default_name=self.task_id)
        if self.cancel_with and not self.dag.has_task(self.cancel_with):
            raise InputError(f"cancel_with names {self.cancel_with!r}, but {self.dag_id} has no task of that id")
        return lambda job: job.step(request)

    def _hand_over(self, driver: worker.Driver[Job]) -> None:
        job = driver.operation
        if self.cancel_with and "job" in job.published and "state" not in job.published["job"]:  # it has not ended
            self._store_cancel_info(driver, CANCEL_WITH + self.cancel_with, OwnJobTrigger)
            if driver.call(driver.task.was_given_up):  # marked failed before the listener could find that XCom
                driver.call(lambda: task_instance.cancel(OwnJob(job.host, job.memory, job.log)))

    def _to_return_value(self, result: JobResult, context: Context) -> str:
        if result.done_before:
            raise AirflowSkipException(f"Job {result.reference} has already done this")
        return result.reference
