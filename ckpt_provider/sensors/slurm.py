"""Wait on Slurm's queue."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from airflow.sdk import BaseSensorOperator, Context, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout, AirflowSkipException

from ckpt_provider.errors import JobFailedError
from ckpt_provider.hooks import worker
from ckpt_provider.jobs.wait import Wait, WaitMemory, WaitRequest
from ckpt_provider.triggers.slurm import SqueueTrigger

_STATE_KEY = "ckpt_wait"


class SqueueSensor(BaseSensorOperator):
    """
    Wait for jobs to end, and fail if they failed; or wait for room in the user's queue.

    Give one of ``job_ids``, ``job_name`` and ``max_jobs``. The sensor never cancels a job.

    :param ssh_conn_id: An Airflow SSH connection to the cluster. None or empty means this machine.
    :param job_ids: One or more of ``4411``, ``4411_3`` and ``4411;cluster``.
    :param job_name: Wait for the user's live jobs of this name. With none live, the latest decides.
    :param max_jobs: Wait until fewer than this many jobs are queued, counting each task of an array.
    :param cluster: The cluster to ask, as for ``-M``.
    :param state_dir: The ``state_dir`` or ``workdir`` of the operator that submitted the jobs. Their own
        records then give the outcome where Slurm has forgotten it.
    :param missing_ok: Succeed if no job of ``job_name`` is live, in place of waiting for one to appear.
    :param poll_interval: Takes the place of ``poke_interval``, which Airflow does not template.
    :param deferrable: Whether to wait in the triggerer.
    """

    template_fields: Sequence[str] = ("ssh_conn_id", "poll_interval", *WaitRequest.model_fields)
    ui_color = "#d6ecfa"

    def __init__(
        self,
        *,
        ssh_conn_id: str | None = None,
        job_ids: Any = None,
        job_name: str | None = None,
        max_jobs: int | str | None = None,
        cluster: str | None = None,
        state_dir: str | None = None,
        missing_ok: bool = False,
        poll_interval: float | str | None = None,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.ssh_conn_id = ssh_conn_id
        self.job_ids = job_ids
        self.job_name = job_name
        self.max_jobs = max_jobs
        self.cluster = cluster
        self.state_dir = state_dir
        self.missing_ok = missing_ok
        self.poll_interval = poll_interval
        self.deferrable = deferrable
        self._driver: worker.Driver[Wait] | None = None

    def execute(self, context: Context) -> None:
        if self.deferrable:
            self.execute_complete(context, {"memory": None, "deadline": time.time() + self.timeout})
            return
        with self._connected(context, self._recall(context)):  # one connection for all pokes
            super().execute(context)

    def poke(self, context: Context) -> bool:
        with self._connected(context, self._recall(context)) as driver:
            over = self._step(driver)
            if self.reschedule and not over:  # the next poke is another process, and Slurm forgets
                memory = driver.work.memory.model_dump(mode="json")
                context["task_state_store"].set(_STATE_KEY, {"try": context["ti"].try_number, "memory": memory})
            return over

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        try:
            with self._connected(context, event["memory"]) as driver:
                if self._step(driver):
                    return
            if time.time() >= event["deadline"]:
                raise AirflowSensorTimeout(f"still waiting after the sensor's timeout of {self.timeout:g} s")
        except (AirflowFailException, AirflowSensorTimeout) as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from error
            raise
        trigger = SqueueTrigger(self.ssh_conn_id, driver.work.memory.model_dump(mode="json"), event["deadline"])
        self.defer(trigger=trigger, method_name="execute_complete")

    def _recall(self, context: Context) -> Any:
        saved: Any = context["task_state_store"].get(_STATE_KEY) if self.reschedule and not self._driver else None
        return saved["memory"] if saved and saved["try"] == context["ti"].try_number else None

    @contextlib.contextmanager
    def _connected(self, context: Context, saved: Any) -> Iterator[worker.Driver[Wait]]:
        if self._driver:
            yield self._driver
            return
        with worker.without_useless_retries():
            request = WaitRequest.read(**{name: getattr(self, name) for name in WaitRequest.model_fields})
            self.poke_interval = worker.interval(self.poll_interval or self.poke_interval)
        memory = WaitMemory.model_validate(saved or {"goal": request.goal(), "poll_interval": self.poke_interval})
        with worker.driving(
            SqueueTrigger.connect(self.ssh_conn_id), lambda host: Wait(host, memory, self.log), context["ti"]
        ) as driver:
            self._driver = driver
            try:
                yield driver
            finally:
                self._driver = None

    def _step(self, driver: worker.Driver[Wait]) -> bool:
        with worker.without_useless_retries():
            try:
                return bool(driver.step(Wait.advance))
            except JobFailedError as error:  # asking again cannot change how a job ended
                raise AirflowFailException(str(error)) from None
