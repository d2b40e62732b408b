"""Wait on Slurm's queue."""

from typing import Any

from ckpt_provider._arguments import takes
from ckpt_provider._engine.jobs.wait import WaitRequest
from ckpt_provider.sensors._base import EngineSensor
from ckpt_provider.triggers.slurm import SqueueTrigger

__all__ = ["SqueueSensor"]


@takes(WaitRequest)
class SqueueSensor(EngineSensor):
    """
    Wait for jobs to end, and fail if they failed; or wait for room in the user's queue.

    Give one of ``job_ids``, ``job_name`` and ``max_jobs``. The sensor never cancels a job.
    """

    _trigger_type = SqueueTrigger
    ui_color = "#d6ecfa"

    def __init__(
        self,
        *,
        job_ids: Any = None,
        job_name: str | None = None,
        max_jobs: int | str | None = None,
        cluster: str | None = None,
        state_dir: str | None = None,
        missing_ok: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.job_ids = job_ids
        self.job_name = job_name
        self.max_jobs = max_jobs
        self.cluster = cluster
        self.state_dir = state_dir
        self.missing_ok = missing_ok

    def _initial_state(self) -> dict[str, Any]:
        return {"goal": WaitRequest.read_from(self).goal()}
