"""The loop that every operator runs, blocking or deferred."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, ClassVar, Generic, TypeVar

from airflow.providers.common.compat.sdk import AirflowTaskTimeout, BaseOperator, Context, conf

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import is_blank
from ckpt_provider._engine.operation import ResumeState, SupersedeOrder
from ckpt_provider._engine.slurm import local_script
from ckpt_provider._runtime import compat, summary_xcoms, task_instance, worker
from ckpt_provider._runtime.xcom_keys import LIVE_WORK
from ckpt_provider.errors import CkptError, GaveUpError, JobFailedError
from ckpt_provider.triggers._base import EngineTrigger

_Result = TypeVar("_Result")


class _Stopped(BaseException):
    """The worker got SIGTERM."""


class EngineOperator(BaseOperator, Generic[_Result]):
    """
    Takes steps of one operation until it ends, and sleeps or defers between them.

    :param deferrable: Wait in the triggerer, and use a worker only when there is something to do.
    """

    _trigger_type: ClassVar[type[EngineTrigger]]
    _request_type: ClassVar[type[Arguments]]
    _path_argument: ClassVar[str] = "path"
    """The argument that names what the operation's summary is of, if it has one."""

    def __init__(
        self,
        *,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        poll_interval: float | str | timedelta = 60,
        supersede_key: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.deferrable = deferrable
        self.poll_interval = poll_interval
        self.supersede_key = supersede_key
        self._may_be_stopped = False

    @property
    @abstractmethod
    def _conn_id(self) -> str | None: ...

    def _make_step(self, context: Context) -> Callable[[Any], Awaitable[_Result | None]]:
        """Check the arguments, and return the function that takes one step of the operation."""
        request = self._request_type.read_from(self)
        return lambda operation: operation.step(request)

    def _to_return_value(self, result: _Result, context: Context) -> Any:
        """Turn the operation's result into the task's."""
        return result

    def execute(self, context: Context) -> Any:
        ti = context["ti"]
        caller = task_instance.attempt(context)
        if compat.CANCELLING_LIMIT:
            self.log.info("%s", compat.CANCELLING_LIMIT)
        # Airflow does not enforce execution_timeout while a task is deferred, so we carry the deadline.
        deadline = time.time() + self.execution_timeout.total_seconds() if self.execution_timeout else None
        with worker.fail_without_retry():
            memory = {"caller": caller, "poll_interval": worker.interval(self.poll_interval)}
        if self.supersede_key and not is_blank(self.supersede_key):
            order = compat.run_after(context["dag_run"]).timestamp()
            memory["rank"] = SupersedeOrder(key=self.supersede_key, order=order, run=f"{ti.dag_id}/{ti.run_id}")
        return self.execute_complete(context, {"memory": memory, "deadline": deadline})

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        operation_type = self._trigger_type._operation_type
        memory = operation_type.state_type.model_validate(event["memory"])
        if not operation_type.subject:
            return self._drive_or_defer(context, memory, event)
        asked = str(getattr(self, self._path_argument))
        memory.origin = memory.origin or summary_xcoms.origin(context, self._conn_id, asked, memory.poll_interval)
        with summary_xcoms.publishing_failure(operation_type.subject, memory.origin, context):
            return self._drive_or_defer(context, memory, event)

    def _drive_or_defer(self, context: Context, memory: ResumeState, event: dict[str, Any]) -> Any:
        operation_type, deadline = self._trigger_type._operation_type, event["deadline"]
        with worker.fail_without_retry():
            worker.raise_if_trigger_failed(event)
            with local_script.beside(self.dag.fileloc):
                make_step = self._make_step(context)
            with worker.driving(
                self._trigger_type._connect(self._conn_id),
                lambda host: operation_type(host, memory, self.log),
                context["ti"],
            ) as driver:
                result = self._drive_or_cancel(driver, make_step, deadline)
            if result is None:
                trigger = self._trigger_type(self._conn_id, memory.model_dump(mode="json"), deadline)
                self.defer(trigger=trigger, method_name="execute_complete")
            return self._to_return_value(result, context)

    def on_kill(self) -> None:
        if self._may_be_stopped:
            self._may_be_stopped = False
            raise _Stopped
        if ti := compat.timed_out_while_deferred():
            asyncio.run(EngineTrigger._cancel_now(task_instance.Task.of(ti)))

    def _drive_or_cancel(
        self,
        driver: worker.Driver[Any],
        make_step: Callable[[Any], Awaitable[_Result | None]],
        deadline: float | None,
    ) -> _Result | None:
        try:
            self._may_be_stopped = True
            while not (newer := driver.call(lambda: task_instance.newer_run(driver.operation))):
                if (result := driver.step(make_step)) is not None:
                    self._hand_over(driver)
                    _clear_cancel_info(driver)
                    return result
                self._store_cancel_info(driver, LIVE_WORK, self._trigger_type)
                if deadline is not None and time.time() >= deadline:
                    raise AirflowTaskTimeout(f"execution_timeout ({self.execution_timeout}) has passed")
                if self.deferrable:
                    return None
                time.sleep(driver.operation.memory.poll_interval)
            raise GaveUpError(f"superseded by {newer}")
        except JobFailedError:
            _clear_cancel_info(driver)
            raise
        except (AirflowTaskTimeout, GaveUpError):
            _cancel(driver)
            raise
        except _Stopped:
            if driver.call(driver.task.was_given_up):
                cancelled = _cancel(driver, is_being_killed=True)
                outcome = "and its jobs cancelled" if cancelled else "but its jobs could not be cancelled"
                raise CkptError(f"the task was stopped, {outcome}") from None
            raise CkptError("the worker was stopped. The jobs go on, and the next try reattaches") from None
        finally:
            self._may_be_stopped = False

    def _hand_over(self, driver: worker.Driver[Any]) -> None:
        """Called just before the task succeeds, to pass on any job that outlives it."""

    def _store_cancel_info(self, driver: worker.Driver[Any], key: str, trigger_type: type[EngineTrigger]) -> None:
        """Store in XCom how to cancel the jobs, in case the task is marked failed while it waits for a worker."""
        memory = driver.operation.memory.model_dump(mode="json", exclude={"last_logged", "reading"})
        trigger, arguments = trigger_type(self._conn_id, memory).serialize()
        driver.call(lambda: driver.task.put(driver.operation, {key: {"trigger": trigger, "arguments": arguments}}))


def _cancel(driver: worker.Driver[Any], *, is_being_killed: bool = False) -> bool:
    """Airflow kills a worker five seconds after it stops it. If the jobs take longer, the listener sees their end."""
    if cancelled := driver.call(lambda: task_instance.cancel(driver.operation)):
        have_ended = driver.call(lambda: driver.task.publish_cancelled(driver.operation, 2 if is_being_killed else 60))
        if have_ended or not is_being_killed:
            _clear_cancel_info(driver)
    return cancelled


def _clear_cancel_info(driver: worker.Driver[Any]) -> None:
    """Remove that XCom. From here on, a job in this task's ledger may belong to another task."""
    driver.call(lambda: driver.task.withdraw(driver.operation, LIVE_WORK))


class ClusterOperator(EngineOperator[_Result]):
    def __init__(self, *, ssh_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ssh_conn_id = ssh_conn_id

    @property
    def _conn_id(self) -> str | None:
        return self.ssh_conn_id
