"""The form of ``tiled_array``."""

from ckpt_provider._dag_tasks.tiled_array import all_tiles_done, check, skip_without
from ckpt_provider._engine.arrays.scola import TILES_PER_DIM, Cube
from ckpt_provider.forms._fields import section

__all__ = ["FORM", "Cube", "all_tiles_done", "check", "skip_without"]

_POSITIVE = {"minimum": 1}
_NOT_NEGATIVE = {"minimum": 0}

FORM = {
    **section(
        "Campaign",
        ssh_conn_id=(None, "The Airflow SSH connection to the cluster. Leave it empty for this machine."),
        directory=("./", "The campaign's main folder, where its jobs run. A relative one starts at your home."),
        all_tiles=(
            None,
            "Every tile of the campaign, such as `0-99`. Leave it empty to go by `tiles_per_dim`, or by the script's "
            "`#SBATCH --array` line.",
        ),
        tiles_per_dim=(
            TILES_PER_DIM,
            "For a cube, the tiles along one side: 16 means tiles 1 to 4096. While it is left at 4, a script's "
            "`--array` line counts instead.",
            {"minimum": 1, "maximum": 215},
        ),
        tiles=(None, "Only these tiles, such as `3,17,200-260`. Leave it empty for all that have no output yet."),
        redo=(None, "Tiles to run again although they have an output, which is moved aside."),
        reset_all_tiles=(
            False,
            "Correct the campaign to exactly these tiles. Without this it keeps every tile that an earlier run gave "
            "it, and the merge job waits for them all.",
        ),
    ),
    **section(
        "Files",
        slurmdir=(None, "The folder of the Slurm scripts. By default `slurm_scripts` in the main folder."),
        slurmfile=("scola_sCOLA.sh", "The Slurm script of one tile."),
        placeholder=(
            "BOX",
            "The text in that script that stands for the tile's number, or `off` for none. `$SLURM_ARRAY_TASK_ID` and "
            "`$TILE` hold the number too.",
        ),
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
        "When a tile is done",
        min_size=(
            None,
            "The least size of an output, such as `1M`, or a count of bytes. A smaller one is moved aside, and its "
            "tile runs again.",
            {"type": ["null", "string", "integer"]},
        ),
        validate=(
            None,
            "Bash that exits 0 if the output `$TILE_OUTPUT` of tile `$TILE` is good. It runs on a compute node. An "
            "output that fails is moved aside, and its tile runs again.",
            {"format": "multiline"},
        ),
    ),
    **section(
        "Limits",
        max_running=(
            None,
            "The most tiles that run at once. By default the `%N` of the script's `--array` line, or 48.",
            {"type": ["null", "integer"], **_POSITIVE},
        ),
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
