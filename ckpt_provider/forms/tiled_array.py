"""The form of ``tiled_array``."""

from ckpt_provider._dag_tasks.tiled_array import all_tiles_done, check, check_input, skip_without
from ckpt_provider._engine.arrays.fields import ScolaFields
from ckpt_provider._engine.arrays.scola import Cube
from ckpt_provider._engine.config.fields import declared
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider._engine.slurm.fields import ScriptFields
from ckpt_provider.forms._fields import TEXT_OR_INTEGER, field, fields, open_section, section

__all__ = ["FORM", "Cube", "all_tiles_done", "check", "check_input", "skip_without"]

_CAMPAIGN = {
    **open_section(
        **fields(TaskFields, "ssh_conn_id"),
        directory=field(ScolaFields, "directory", note="A relative path starts at your home."),
        **fields(ScolaFields, "slurmdir"),
        slurmfile=field(ScolaFields, "slurmfile", note="The default is from sCOLA, a simulation: write your own."),
        all_tiles=field(ScolaFields, "all_tiles", note="With neither, they are the cube of `tiles_per_dim`: 1 to 64."),
        **fields(ScolaFields, "output_dir"),
        tilefile=field(ScolaFields, "tilefile", note="With `part` and the extension `.txt`, tile 7 is `part7.txt`."),
        extension=field(ScolaFields, "extension", type=["null", "string"]),
    ),
    **section(
        "Which tiles to run",
        **fields(ScolaFields, "tiles", "redo"),
        tiles_per_dim=field(ScolaFields, "tiles_per_dim", note="While it is 4, an `--array` line wins over it."),
        **fields(ScolaFields, "reset_all_tiles"),
    ),
    **section(
        "Resources of a tile",
        **fields(ScolaFields, "memory", "time", "partition"),
        tiles_per_job=field(ScolaFields, "tiles_per_job", accepts=["integer"]),
    ),
    **section(
        "Jobs before and after the tiles",
        prepare_script=(None, "A Slurm script to run before the tiles, once for the whole campaign."),
        merge_script=(None, "A Slurm script to run when every tile of the campaign is done. It gets `$TILE_OUTPUT`."),
    ),
    **section(
        "When a tile is done",
        min_size=field(ScolaFields, "min_size", accepts=TEXT_OR_INTEGER),
        validate=field(ScolaFields, "validate", format="multiline"),
    ),
    **section(
        "Tile numbers in scripts and job names",
        **fields(ScolaFields, "placeholder"),
        jobname=field(ScolaFields, "jobname", type=["null", "string"]),
    ),
    **section("Container", **fields(ScolaFields, "image", "mounts")),
}
_PACE = section(
    "Polling and logging",
    **fields(TaskFields, "poll_interval"),
    sleep=field(ScolaFields, "submit_interval"),
    check_every=field(ScolaFields, "report_every"),
    **fields(ScolaFields, "output_wait"),
)
# The DAG derives these arguments from other fields. Every other argument that has no place above is a limit.
_DERIVED = {*declared(ScriptFields), "tile_output", "adopt_name", "submit_interval", "report_every"}
_LIMITS = [name for name in declared(ScolaFields) if name not in {*_CAMPAIGN, *_PACE, *_DERIVED}]

FORM = _CAMPAIGN | section("Limits and retries", **fields(ScolaFields, *_LIMITS)) | _PACE
