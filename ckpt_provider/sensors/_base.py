"""The loop that every sensor runs: poking, rescheduled or deferred."""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from airflow.providers.common.compat.sdk import (
    AirflowFailException,
    AirflowSensorTimeout,
    AirflowSkipException,
    BaseSensorOperator,
    Context,
    PokeReturnValue,
    conf,
)

from ckpt_provider._runtime import compat, failures, worker
from ckpt_provider.errors import JobFailedError
from ckpt_provider.triggers._base import EngineTrigger

_STATE_KEY = "ckpt_wait"


class EngineSensor(BaseSensorOperator):
    """
    Takes steps of one operation until it finds what the sensor waits for.

    :param poll_interval: The seconds between polls. It replaces ``poke_interval``, which Airflow does not template.
    :param deferrable: Whether to wait in the triggerer.
    """

    _trigger_type: ClassVar[type[EngineTrigger]]

    def __init__(
        self,
        *,
        ssh_conn_id: str | None = None,
        poll_interval: float | str | None = None,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.ssh_conn_id = ssh_conn_id
        self.poll_interval = poll_interval
        self.deferrable = deferrable
        self._driver: worker.Driver[Any] | None = None

    @abstractmethod
    def _initial_state(self) -> dict[str, Any]:
        """Check the arguments, and return the fields of the operation's first state."""

    @failures.reported()
    def execute(self, context: Context) -> Any:
        if self.deferrable:
            return self.execute_complete(context, {"memory": None, "deadline": time.time() + self.timeout})
        with self._connected(context, self._saved_state(context)):  # one connection for all pokes
            return super().execute(context)

    def poke(self, context: Context) -> bool | PokeReturnValue:
        with self._connected(context, self._saved_state(context)) as driver:
            found = self._step(driver)
            if self.reschedule and not found:  # the next poke is a new process, and Slurm forgets old jobs
                memory = driver.operation.memory.model_dump(mode="json")
                compat.task_store(context).set(_STATE_KEY, {"try": context["ti"].try_number, "memory": memory})
            return PokeReturnValue(True, found) if isinstance(found, dict) else bool(found)

    @failures.reported()
    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        try:
            worker.raise_if_trigger_failed(event)
            with self._connected(context, event["memory"]) as driver:
                if found := self._step(driver):
                    return found if isinstance(found, dict) else None
            if time.time() >= event["deadline"]:
                raise AirflowSensorTimeout(f"still waiting after the sensor's timeout of {self.timeout:g} s")
        except (AirflowFailException, AirflowSensorTimeout, worker.TriggerFailedError) as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from error
            raise
        trigger = self._trigger_type(
            self.ssh_conn_id, driver.operation.memory.model_dump(mode="json"), event["deadline"]
        )
        return self.defer(trigger=trigger, method_name="execute_complete")

    def _saved_state(self, context: Context) -> Any:
        saved: Any = compat.task_store(context).get(_STATE_KEY) if self.reschedule and not self._driver else None
        return saved["memory"] if saved and saved["try"] == context["ti"].try_number else None

    @contextlib.contextmanager
    def _connected(self, context: Context, saved: Any) -> Iterator[worker.Driver[Any]]:
        if self._driver:
            yield self._driver
            return
        with worker.fail_without_retry():
            first = self._initial_state()
            self.poke_interval = worker.interval(self.poll_interval or self.poke_interval)
        operation_type = self._trigger_type._operation_type
        memory = operation_type.state_type.model_validate(saved or first | {"poll_interval": self.poke_interval})
        with worker.driving(
            self._trigger_type._connect(self.ssh_conn_id),
            lambda host: operation_type(host, memory, self.log),
            context["ti"],
        ) as driver:
            self._driver = driver
            try:
                yield driver
            finally:
                self._driver = None

    def _step(self, driver: worker.Driver[Any]) -> Any:
        with worker.fail_without_retry():
            try:
                return driver.step(lambda work: work.step())
            except JobFailedError as error:  # asking again cannot change how a job ended
                raise AirflowFailException(str(error)) from None
