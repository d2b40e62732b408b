"""The tasks of ``tiled_array`` that are plain functions."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from ckpt_provider._engine.arrays import preflight
from ckpt_provider._engine.arrays.scola import CampaignRequest, Cube, missing_text
from ckpt_provider._engine.slurm import array_option
from ckpt_provider._runtime.ssh_connection import ClusterHook
from ckpt_provider._runtime.worker import fail_without_retry
from ckpt_provider.errors import InputError, OutageError

_log = logging.getLogger(__name__)
_UPDATE = "replace the DAG's file with the one that `ckpt init` writes"
_CUBE_FIELDS = ("directory", "slurmdir", "all_tiles", "tiles_per_dim")


def check(ssh_conn_id: str, campaign: dict[str, str], merge_script: str, params: Any = None) -> None:
    """
    Find now the mistakes that would otherwise show only after the prepare job, or after the last tile.

    :param params: The filled form, which Airflow passes to a task.
    """
    form = dict(params) if params and all(name in params for name in _CUBE_FIELDS) else {}

    async def on_the_cluster(request: CampaignRequest) -> None:
        prepare_script = Cube(form).script("prepare_script") if (form.get("prepare_script") or "").strip() else ""
        async with ClusterHook(ssh_conn_id).host() as host:
            is_released_dag = "default_all_tiles" not in campaign
            template = await preflight.check(
                host, request, prepare_script, merge_script, _log, cancel_with=not is_released_dag
            )
        array = template and template.job_spec.effective.get("array")
        ignores_the_array = form and "default_all_tiles" not in campaign and not Cube(form).given_all_tiles
        if array and ignores_the_array and (indices := array_option.parse(array)[0]) != request.all_tiles:
            raise InputError(f"write {indices} in all_tiles, as the script's --array line does; or {_UPDATE}")

    # The tasks that follow wait an outage out, and check again.
    with fail_without_retry(), contextlib.suppress(OutageError):
        for name in ("reset_all_tiles", "min_size", "validate"):
            if form.get(name) and name not in campaign:
                raise InputError(f"this copy of the DAG would ignore {name}. Leave it empty, or {_UPDATE}")
        asyncio.run(on_the_cluster(CampaignRequest.read(**campaign)))


def all_tiles_done(summary: Any) -> bool:
    """Whether the campaign's full set is done, by the report of its task."""
    if not summary["complete"]:
        _log.warning("The merge job and the asset event are skipped. %s", missing_text(summary))
    return bool(summary["complete"])


def skip_without(field: str) -> Callable[[Context], None]:
    """A ``pre_execute`` hook that skips its task if the form leaves ``field`` empty."""

    def skip(context: Context) -> None:
        if not (context["params"][field] or "").strip():
            raise AirflowSkipException(f"No {field} was given")

    return skip
