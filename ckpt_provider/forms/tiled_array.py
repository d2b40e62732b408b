"""The form of ``tiled_array``."""

from ckpt_provider._dag_tasks.tiled_array import all_tiles_done, check, check_input, skip_without
from ckpt_provider._engine.arrays.fields import ScolaFields
from ckpt_provider._engine.arrays.scola import Cube
from ckpt_provider._engine.config.fields import declared
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider._engine.slurm.fields import ScriptFields
from ckpt_provider.forms._fields import field, fields, section

__all__ = ["FORM", "Cube", "all_tiles_done", "check", "check_input", "skip_without"]

_CAMPAIGN = {
    **section(
        "Campaign",
        **fields(TaskFields, "ssh_conn_id"),
        directory=field(ScolaFields, "directory", note="A relative path starts at your home."),
        all_tiles=field(ScolaFields, "all_tiles", note="For a cube, give `tiles_per_dim` instead."),
        tiles_per_dim=field(ScolaFields, "tiles_per_dim", note="While it is 4, an `--array` line wins over it."),
        **fields(ScolaFields, "tiles", "redo", "reset_all_tiles"),
    ),
    **section(
        "Files",
        **fields(ScolaFields, "slurmdir", "slurmfile", "placeholder", "output_dir", "tilefile"),
        extension=field(ScolaFields, "extension", type=["null", "string"]),
        jobname=field(ScolaFields, "jobname", type=["null", "string"]),
        prepare_script=(None, "A Slurm script to run before the tiles, once for the whole campaign."),
        merge_script=(None, "A Slurm script to run when every tile of the campaign is done. It gets `$TILE_OUTPUT`."),
    ),
    **section(
        "When a tile is done",
        min_size=field(ScolaFields, "min_size", type=["null", "string", "integer"]),
        validate=field(ScolaFields, "validate", format="multiline"),
    ),
    **section("Resources of a tile", **fields(ScolaFields, "memory", "time", "partition", "tiles_per_job")),
    **section("Container", **fields(ScolaFields, "image", "mounts")),
}
_PACE = section(
    "Pace",
    **fields(TaskFields, "poll_interval"),
    sleep=field(ScolaFields, "submit_interval"),
    check_every=field(ScolaFields, "report_every"),
    **fields(ScolaFields, "output_wait"),
)
# The DAG derives these arguments from other fields. Every other argument that has no place above is a limit.
_DERIVED = {*declared(ScriptFields), "tile_output", "adopt_name", "submit_interval", "report_every"}
_LIMITS = [name for name in declared(ScolaFields) if name not in {*_CAMPAIGN, *_PACE, *_DERIVED}]

FORM = _CAMPAIGN | section("Limits", **fields(ScolaFields, *_LIMITS)) | _PACE
