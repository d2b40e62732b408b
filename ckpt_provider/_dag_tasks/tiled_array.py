"""The tasks of ``tiled_array`` that are plain functions."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException, Context, XComArg, get_current_context, task

from ckpt_provider._engine.arrays import preflight
from ckpt_provider._engine.arrays.scola import CampaignRequest, Cube, missing_text
from ckpt_provider._engine.slurm import array_option, local_script
from ckpt_provider._engine.summaries import Origin, Preparation
from ckpt_provider._runtime import compat, summary_xcoms
from ckpt_provider._runtime.ssh_connection import ClusterHook
from ckpt_provider._runtime.worker import fail_without_retry
from ckpt_provider.errors import InputError, OutageError
from ckpt_provider.operators.tiles import SlurmTileOperator

_log = logging.getLogger(__name__)
_UPDATE = "replace the DAG's file with the one that `ckpt init` writes"
_CUBE_FIELDS = ("directory", "slurmdir", "all_tiles", "tiles_per_dim")


def check_input(tiles: SlurmTileOperator) -> XComArg:
    """Add the task ``check_input``, which checks the arguments of ``tiles`` and the form's scripts on the cluster."""
    campaign = {name: getattr(tiles, name) for name in CampaignRequest.names()}
    return task(task_id="check_input")(check)(ssh_conn_id=tiles.ssh_conn_id, campaign=campaign)


def check(
    ssh_conn_id: str | None, campaign: dict[str, Any], merge_script: str | None = None, params: Any = None
) -> None:
    """
    A task: find the mistakes that would otherwise show only after the prepare job, or after the last tile.

    :param campaign: The arguments of the task that runs the tiles.
    :param merge_script: Its path. By default the form gives it.
    :param params: The filled form, which Airflow passes to a task.
    """
    form = dict(params) if params and all(name in params for name in _CUBE_FIELDS) else {}
    is_released_dag = "default_all_tiles" not in campaign
    if context := compat.current_context():  # or a DAG run that fails before its tiles would be in no row
        whose = Origin(conn_id=ssh_conn_id or "", asked=str(campaign.get("tile_output")), began=time.time())
        summary_xcoms.publish("campaign", whose, Preparation(path=whose.asked, at=whose.began), context["ti"])

    def script(field: str) -> str:
        return Cube(form).script(field) if (form.get(field) or "").strip() else ""

    async def on_the_cluster(request: CampaignRequest) -> None:
        prepare, merge = script("prepare_script"), script("merge_script") if merge_script is None else merge_script
        async with ClusterHook(ssh_conn_id).host() as host:
            spec = await preflight.check(host, request, prepare, merge, _log, cancel_with=not is_released_dag)
        array = spec and spec.job_spec.effective.get("array")
        ignores_the_array = form and is_released_dag and not Cube(form).given_all_tiles
        if array and ignores_the_array and (indices := array_option.parse(array)[0]) != request.all_tiles:
            raise InputError(f"write {indices} in all_tiles, as the script's --array line does; or {_UPDATE}")

    # An outage does not fail this task. The tasks that follow wait until it is over, and check again.
    with fail_without_retry(), contextlib.suppress(OutageError):
        # A copy of the first release's DAG shows the fields that were added since, but does not pass them on.
        for name, field in zip(CampaignRequest.names(), CampaignRequest.model_fields.values(), strict=True):
            if name not in campaign and form.get(name) not in (None, "", field.default):
                raise InputError(f"this copy of the DAG would ignore {name}. Leave it empty, or {_UPDATE}")
        with local_script.beside(get_current_context()["dag"].fileloc if campaign.get("local_script") else ""):
            request = CampaignRequest.read(**campaign)
        asyncio.run(on_the_cluster(request))


def all_tiles_done(summary: Any) -> bool:
    """A task: whether every tile of the campaign is done, according to the report of the task that ran them."""
    if not summary["complete"]:
        _log.warning("The merge job and the asset event are skipped. %s", missing_text(summary))
    return bool(summary["complete"])


def skip_without(field: str) -> Callable[[Context], None]:
    """A ``pre_execute`` hook that skips its task if the form leaves ``field`` empty."""

    def skip(context: Context) -> None:
        if not (context["params"][field] or "").strip():
            raise AirflowSkipException(f"No {field} was given")

    return skip
