"""Wait on Slurm's queue."""

from collections.abc import Sequence
from typing import Any

from ckpt_provider._engine.jobs.wait import WaitRequest
from ckpt_provider.sensors._base import EngineSensor
from ckpt_provider.triggers.slurm import SqueueTrigger

__all__ = ["SqueueSensor"]


class SqueueSensor(EngineSensor):
    """
    Wait for jobs to end, and fail if they failed; or wait for room in the user's queue.

    Give one of ``job_ids``, ``job_name`` and ``max_jobs``. The sensor never cancels a job.

    :param job_ids: One or more of ``4411``, ``4411_3`` and ``4411;cluster``.
    :param job_name: Wait for the user's live jobs of this name. With none live, the latest decides.
    :param max_jobs: Wait until fewer than this many jobs are queued, counting each task of an array.
    :param cluster: The cluster to ask, as for ``-M``.
    :param state_dir: The ``state_dir`` or ``workdir`` of the operator that submitted the jobs. Their own
        records then give the outcome where Slurm has forgotten it.
    :param missing_ok: Succeed if no job of ``job_name`` is live, in place of waiting for one to appear.
    """

    _trigger_type = SqueueTrigger
    template_fields: Sequence[str] = ("ssh_conn_id", "poll_interval", *WaitRequest.model_fields)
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
