"""What workers and triggers alike ask of Airflow about their task, and do when it is stopped."""

import asyncio
import copy
from dataclasses import dataclass, field
from typing import Any, Self

from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.execution_time.xcom import XCom

from ckpt_provider.errors import CkptError
from ckpt_provider.work import Work

_CANCEL_PAUSES = (0, 0.5, 2, 5, 15, 30, 60)
# dagrun_timeout leaves a task skipped. A clear, a restart or a move leaves it in neither state.
_GIVEN_UP = ("failed", "skipped")


@dataclass
class Task:
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    _shown: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, ti: Any) -> Self:
        return cls(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)

    async def publish(self, work: Work[Any]) -> None:
        """Put the work's changed values in XCom. They are only for show, so failing to is no reason to stop."""
        ids: dict[str, Any] = {name: getattr(self, name) for name in ("dag_id", "run_id", "task_id", "map_index")}
        for key, value in work.published.items():
            if self._shown.get(key) != value:
                try:
                    await asyncio.to_thread(XCom.set, key, value, **ids)
                except Exception as error:
                    work.say("xcom", f"Could not put {key} in XCom: {error}", warn=True)
                else:
                    self._shown[key] = copy.deepcopy(value)

    async def was_given_up(self) -> bool:
        """Whether a person marked the task failed, or its DAG run timed out."""
        states = await asyncio.to_thread(
            RuntimeTaskInstance.get_task_states, self.dag_id, task_ids=[self.task_id], run_ids=[self.run_id]
        )
        name = self.task_id if self.map_index < 0 else f"{self.task_id}_{self.map_index}"
        return states.get(self.run_id, {}).get(name) in _GIVEN_UP


async def cancel(work: Work[Any]) -> None:
    """Cancel the work's jobs, riding out a short outage."""
    for pause in _CANCEL_PAUSES:
        await asyncio.sleep(pause)
        try:
            return await work.cancel()
        except CkptError as error:
            work.say("cancel", f"Could not cancel yet: {error}", warn=True)
    work.log.warning("Gave up cancelling. The jobs may still be running; cancel them with scancel")
    return None
