"""What both workers and triggers do with their Airflow task: use its XComs, ask for its state, cancel its jobs."""

import asyncio
import contextlib
import copy
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Self

from airflow.providers.common.compat.sdk import Context, Variable

from ckpt_provider._engine.operation import LogCursor, Operation, SupersedeOrder, TaskAttempt, digest
from ckpt_provider._engine.summaries import Summary
from ckpt_provider._runtime import compat, summary_xcoms
from ckpt_provider._runtime.storable import masked
from ckpt_provider.errors import CkptError

_LOG_POSITION = "log_position"
_MASKED = ("report", "tile_map", "tile_history", "tile_jobs", "item_table", "active_items")
"""The XComs that quote logs or items for people. Others, such as a job's ``result``, are data throughout."""
_CANCEL_PAUSES = (0, 0.5, 2, 5, 15, 30, 60)
_LOOK_PAUSES = (0, 0.5, 1, 3, 10, 20, 30)  # Slurm gives a cancelled job 30 seconds to end, unless the site says more
# dagrun_timeout leaves a task skipped. A clear, a restart or a move leaves it in neither state.
_GIVEN_UP = ("failed", "skipped")


@dataclass
class Task:
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    _published: dict[str, Any] = field(default_factory=dict, compare=False)
    _summary: Summary | None = field(default=None, compare=False)

    @classmethod
    def of(cls, ti: Any) -> Self:
        return cls(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)

    @property
    def _ids(self) -> dict[str, Any]:
        return {"dag_id": self.dag_id, "run_id": self.run_id, "task_id": self.task_id, "map_index": self.map_index}

    async def publish(self, operation: Operation[Any, Any]) -> None:
        """Put the operation's changed values in XCom. A failure is logged, and the operation goes on."""
        reading = operation.memory.reading
        values = operation.published | (
            {_LOG_POSITION: reading.model_dump(mode="json")} if operation.relays_output else {}
        )
        await self.put(operation, values | ({} if reading.result is None else {"result": reading.result}))
        summary, origin = operation.summary, operation.memory.origin
        if operation.subject and origin and summary and summary_xcoms.is_news(summary, self._summary):
            self._summary = summary
            await compat.call(summary_xcoms.publish, operation.subject, origin, summary, self)

    async def put(self, operation: Operation[Any, Any], values: dict[str, Any]) -> None:
        for key, value in values.items():
            if self._published.get(key) != value:
                try:
                    await compat.call(self._set, key, value)
                except Exception as error:
                    operation.log_once("xcom", f"Could not put {key} in XCom: {error}", warn=True)
                else:
                    self._published[key] = copy.deepcopy(value)

    def _set(self, key: str, value: Any) -> None:
        compat.set_xcom(key, masked(value) if key in _MASKED else value, **self._ids)

    async def publish_cancelled(self, operation: Operation[Any, Any], seconds: float) -> bool:
        """Publish what cancelling saw, and follow the jobs for up to ``seconds``. Says whether they ended."""
        if not operation.published:
            return True
        await self.publish(operation)
        with contextlib.suppress(CkptError, TimeoutError):
            async with asyncio.timeout(seconds):
                for pause in _LOOK_PAUSES:
                    await asyncio.sleep(pause)
                    have_ended = await operation.look_after_cancel()
                    await self.publish(operation)
                    if have_ended:
                        return True
        return False

    async def pull(self, key: str) -> Any:
        return await compat.call(compat.get_xcom, key, **self._ids)

    async def withdraw(self, operation: Operation[Any, Any], key: str) -> None:
        """Take a value out of XCom. A failure is logged, and does not fail the task."""
        try:
            await compat.call(compat.delete_xcom, key, **self._ids)
        except Exception as error:
            operation.log_once("xcom", f"Could not take {key} out of XCom: {error}", warn=True)

    async def resume_reading(self, operation: Operation[Any, Any]) -> None:
        """A trigger that is started again has old arguments, but XCom knows how far the log was copied."""
        try:
            if found := await self.pull(_LOG_POSITION):
                operation.memory.reading = LogCursor.model_validate(found)
        except Exception as error:
            operation.log_once(
                "xcom", f"Could not read {_LOG_POSITION} from XCom, so some lines may repeat: {error}", warn=True
            )

    async def was_given_up(self) -> bool:
        """Whether a person marked the task failed, or its DAG run timed out."""
        states = await compat.call(compat.task_states, self.dag_id, self.run_id, self.task_id)
        return states.get(self.map_index) in _GIVEN_UP


def attempt(context: Context) -> TaskAttempt:
    """The try that is running."""
    ti = context["ti"]
    return TaskAttempt(
        name=f"{ti.dag_id}/{ti.run_id}/{ti.task_id}/{Task.of(ti).map_index}",
        try_number=ti.try_number,
        clear_number=compat.clear_number(context),
    )


async def newer_run(operation: Operation[Any, Any]) -> str | None:
    """
    The DAG run that supersedes this operation, if any.

    An Airflow Variable names the newest DAG run. Each poll writes it again if an older one overwrote it in a race.
    """
    if not (rank := operation.memory.rank):
        return None
    name = f"ckpt_newest_{digest(rank.key)}"
    try:
        stored = await compat.call(Variable.get, name, None)
        newest = SupersedeOrder.model_validate_json(stored) if stored else None
        if newest and (newest.order, newest.run) >= (rank.order, rank.run):
            return None if newest.run == rank.run else newest.run
        await compat.call(Variable.set, name, rank.model_dump_json(), "The newest run for its key")
    except Exception as error:
        operation.log_once("rank", f"Could not tell whether a newer run exists: {error}", warn=True)
    return None


async def cancel(operation: Operation[Any, Any], still_wanted: Callable[[], Awaitable[bool]] | None = None) -> bool:
    """Cancel the operation's jobs, trying again through a short outage. Says whether it did."""
    for pause in _CANCEL_PAUSES:
        await asyncio.sleep(pause)
        if still_wanted and not await still_wanted():
            return False
        try:
            await operation.cancel()
        except CkptError as error:
            operation.log_once("cancel", f"Could not cancel yet: {error}", warn=True)
        else:
            return True
    operation.log.warning("Gave up cancelling. The jobs may still be running; cancel them by hand")
    return False
