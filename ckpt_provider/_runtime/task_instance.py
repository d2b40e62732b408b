"""What workers and triggers alike ask of Airflow about their task, and do when it is stopped."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Self

from airflow.sdk import Variable

from ckpt_provider._engine.operation import LogCursor, Operation, SupersedeOrder, digest
from ckpt_provider._runtime.compat import RuntimeTaskInstance, XCom
from ckpt_provider.errors import CkptError

_READING = "log_position"
_CANCEL_PAUSES = (0, 0.5, 2, 5, 15, 30, 60)
# dagrun_timeout leaves a task skipped. A clear, a restart or a move leaves it in neither state.
_GIVEN_UP = ("failed", "skipped")


@dataclass
class Task:
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    _shown: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, ti: Any) -> Self:
        return cls(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)

    @property
    def _ids(self) -> dict[str, Any]:
        return {"dag_id": self.dag_id, "run_id": self.run_id, "task_id": self.task_id, "map_index": self.map_index}

    async def publish(self, work: Operation[Any, Any]) -> None:
        """Put the work's changed values in XCom. Failing to is no reason to stop the work."""
        reading = work.memory.reading
        values = work.published | ({_READING: reading.model_dump(mode="json")} if work.relays_output else {})
        await self.put(work, values | ({} if reading.result is None else {"result": reading.result}))

    async def put(self, work: Operation[Any, Any], values: dict[str, Any]) -> None:
        for key, value in values.items():
            if self._shown.get(key) != value:
                try:
                    await asyncio.to_thread(XCom.set, key, value, **self._ids)
                except Exception as error:
                    work.log_once("xcom", f"Could not put {key} in XCom: {error}", warn=True)
                else:
                    self._shown[key] = copy.deepcopy(value)

    async def pull(self, key: str) -> Any:
        return await asyncio.to_thread(XCom.get_one, key=key, **self._ids)

    async def withdraw(self, work: Operation[Any, Any], key: str) -> None:
        """Take a value out of XCom. Failing to is no reason to fail the task."""
        try:
            await asyncio.to_thread(XCom.delete, key, **self._ids)
        except Exception as error:
            work.log_once("xcom", f"Could not take {key} out of XCom: {error}", warn=True)

    async def resume_reading(self, work: Operation[Any, Any]) -> None:
        """A trigger that is started again has old arguments, but XCom knows how far the log was copied."""
        try:
            if found := await self.pull(_READING):
                work.memory.reading = LogCursor.model_validate(found)
        except Exception as error:
            work.log_once("xcom", f"Could not read {_READING} from XCom, so some lines may repeat: {error}", warn=True)

    async def was_given_up(self) -> bool:
        """Whether a person marked the task failed, or its DAG run timed out."""
        states = await asyncio.to_thread(
            RuntimeTaskInstance.get_task_states, self.dag_id, task_ids=[self.task_id], run_ids=[self.run_id]
        )
        name = self.task_id if self.map_index < 0 else f"{self.task_id}_{self.map_index}"
        return states.get(self.run_id, {}).get(name) in _GIVEN_UP


async def newer_run(work: Operation[Any, Any]) -> str | None:
    """
    The run that supersedes this work, if any.

    A Variable holds the newest rank. Each poll writes it again if an older run overwrote it in a race.
    """
    if not (rank := work.memory.rank):
        return None
    name = f"ckpt_newest_{digest(rank.key)}"
    try:
        stored = await asyncio.to_thread(Variable.get, name, None)
        newest = SupersedeOrder.model_validate_json(stored) if stored else None
        if newest and (newest.order, newest.run) >= (rank.order, rank.run):
            return None if newest.run == rank.run else newest.run
        await asyncio.to_thread(Variable.set, name, rank.model_dump_json(), "The newest run for its key")
    except Exception as error:
        work.log_once("rank", f"Could not tell whether a newer run exists: {error}", warn=True)
    return None


async def cancel(work: Operation[Any, Any], still_wanted: Callable[[], Awaitable[bool]] | None = None) -> bool:
    """Cancel the work's jobs, riding out a short outage. Says whether it did."""
    for pause in _CANCEL_PAUSES:
        await asyncio.sleep(pause)
        if still_wanted and not await still_wanted():
            return False
        try:
            await work.cancel()
        except CkptError as error:
            work.log_once("cancel", f"Could not cancel yet: {error}", warn=True)
        else:
            return True
    work.log.warning("Gave up cancelling. The jobs may still be running; cancel them by hand")
    return False
