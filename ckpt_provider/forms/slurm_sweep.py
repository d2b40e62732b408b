"""The form of ``slurm_sweep``."""

from ckpt_provider._engine.arrays.fields import ScolaFields
from ckpt_provider._engine.config.fields import declared
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider._engine.slurm.fields import ScriptFields
from ckpt_provider._engine.sweeps.fields import SweepFields
from ckpt_provider.forms._fields import FormField, field, fields, section

__all__ = ["FORM"]


def _text_or(kind: str, name: str, example: str) -> FormField:
    """
    A box for text, for which a run's conf may give JSON of this kind.

    Without ``examples``, Airflow's form would parse what is typed in a field of two types, and turn 1e-3 into 0.001.
    """
    return field(SweepFields, name, type=["null", "string", kind], format="multiline", examples=[example])


_SWEEP = {
    **section("Cluster", **fields(TaskFields, "ssh_conn_id"), **fields(SweepFields, "workdir")),
    **section(
        "Items",
        items=_text_or("array", "items", '["oak", "elm"]'),
        grid=_text_or("object", "grid", "lr=1e-3,1e-4"),
        **fields(SweepFields, "items_file", "items_glob", "item_output"),
        redo=_text_or("array", "redo", "oak.txt"),
    ),
    **section(
        "Script", **fields(SweepFields, "script_path"), command=field(SweepFields, "command", format="multiline")
    ),
    **section(
        "When an item is done",
        min_size=field(SweepFields, "min_size", type=["null", "string", "integer"]),
        validate=field(SweepFields, "validate", format="multiline"),
    ),
    **section(
        "Resources of an item",
        **fields(ScolaFields, "memory", "time", "partition"),
        **fields(SweepFields, "items_per_job"),
    ),
}
_SWEEP |= section("Container", **fields(SweepFields, "image", "mounts"))
_PACE = section(
    "Pace",
    **fields(TaskFields, "poll_interval"),
    **fields(SweepFields, "submit_interval", "report_every", "output_wait"),
)
_LIMITS = [name for name in declared(SweepFields) if name not in {*_SWEEP, *_PACE, *declared(ScriptFields)}]

FORM = _SWEEP | section("Limits", **fields(SweepFields, *_LIMITS)) | _PACE
