"""The form of ``tiled_array``, and what turns it into arguments."""

import asyncio
import contextlib
from collections.abc import Callable

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from ckpt_provider._engine.slurm.launch import Launch, Request
from ckpt_provider._engine.tiles.cube import Cube
from ckpt_provider._engine.tiles.request import TileRequest
from ckpt_provider._engine.tiles.template import Template
from ckpt_provider.errors import OutageError
from ckpt_provider.forms._fields import section
from ckpt_provider.hooks._cluster import ClusterHook
from ckpt_provider.hooks._worker import without_useless_retries

__all__ = ["FORM", "Cube", "check", "skip_without"]

_POSITIVE = {"minimum": 1}
_NOT_NEGATIVE = {"minimum": 0}

FORM = {
    **section(
        "Campaign",
        ssh_conn_id=(None, "The Airflow SSH connection to the cluster. Leave it empty for this machine."),
        directory=("./", "The campaign's main folder, where its jobs run. A relative one starts at your home."),
        tiles_per_dim=(
            4,
            "Tiles along one side of the cube. 16 means tiles 1 to 4096.",
            {"minimum": 1, "maximum": 215},
        ),
        tiles=(None, "Only these tiles, such as `3,17,200-260`. Leave it empty for all that have no output yet."),
        redo=(None, "Tiles to run again although they have an output, which is moved aside."),
    ),
    **section(
        "Files",
        slurmdir=(None, "The folder of the Slurm scripts. By default `slurm_scripts` in the main folder."),
        slurmfile=("scola_sCOLA.sh", "The Slurm script of one tile."),
        placeholder=("BOX", "The text in that script that stands for the tile's number. `$TILE` is set too."),
        output_dir=(
            None,
            "The folder that the tiles write to, which must exist. By default `work` in the main folder.",
        ),
        tilefile=("scola_tile", "How an output's name begins. The tile's number follows."),
        extension=(".h5", "How an output's name ends.", {"type": ["null", "string"]}),
        jobname=(
            "sCOLA_",
            "Your queued jobs with this name and a tile's number are adopted, and those tiles not submitted again.",
            {"type": ["null", "string"]},
        ),
        prepare_script=(None, "A Slurm script to run before the tiles, once for the whole campaign."),
        merge_script=(None, "A Slurm script to run when every tile is done. It gets `$TILE_OUTPUT`."),
    ),
    **section(
        "Limits",
        max_running=(48, "The most tiles that run at once.", _POSITIVE),
        max_attempts=(3, "Attempts for each tile. Preemption and node failure use none.", _POSITIVE),
        max_resubmits=(
            None,
            "Retries in all, before the script is taken to be broken. By default 10% of the tiles, and at least 10.",
            {"type": ["null", "integer"], **_NOT_NEGATIVE},
        ),
        max_errors=(10, "Submissions that may fail before no more are made.", _NOT_NEGATIVE),
        max_memory=(None, "Memory doubles after a tile runs out, up to this, such as `64G`. By default 4 times."),
        max_time=(None, "Time doubles after a tile runs out, up to this, such as `12:00:00`. By default 4 times."),
    ),
    **section(
        "Resources of a tile",
        memory=(None, "In place of the script's `--mem`, such as `16G`."),
        time=(None, "In place of the script's `--time`, such as `2:00:00`."),
        partition=(None, "In place of the script's `--partition`."),
        tiles_per_job=(1, "Tiles that one job runs in turn. Raise it for tiles that take seconds.", _POSITIVE),
    ),
    **section(
        "Pace",
        poll_interval=(60.0, "Seconds between looks at the queue. Each is one `squeue`.", {"exclusiveMinimum": 0}),
        sleep=(1.0, "Seconds between submissions. One submission is a whole array.", _NOT_NEGATIVE),
        check_every=(100, "Log progress after this many more tiles are done, and at least each minute.", _POSITIVE),
        output_wait=(60.0, "Seconds for an output to show after its tile has exited 0.", _NOT_NEGATIVE),
    ),
}


def check(ssh_conn_id: str, campaign: dict[str, str], merge_script: str) -> None:
    """Find now the mistakes that would otherwise show only after the prepare job, or after the last tile."""

    async def on_the_cluster(request: TileRequest) -> None:
        async with ClusterHook(ssh_conn_id).host() as host:
            await Template.prepare(host, request)
            if merge_script:
                await Launch.prepare(host, Request(script_path=merge_script, workdir=request.workdir))

    # The tasks that follow wait an outage out, and check again.
    with without_useless_retries(), contextlib.suppress(OutageError):
        asyncio.run(on_the_cluster(TileRequest.read(**campaign)))


def skip_without(field: str) -> Callable[[Context], None]:
    """A ``pre_execute`` hook that skips its task if the form leaves ``field`` empty."""

    def skip(context: Context) -> None:
        if not (context["params"][field] or "").strip():
            raise AirflowSkipException(f"No {field} was given")

    return skip
