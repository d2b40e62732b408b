"""The form of ``slurm_sweep``."""

from ckpt_provider._engine.arrays.fields import ScolaFields
from ckpt_provider._engine.config.fields import declared
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider._engine.slurm.fields import ScriptFields
from ckpt_provider._engine.sweeps.fields import SweepFields
from ckpt_provider.forms._fields import TEXT_OR_INTEGER, FormField, field, fields, open_section, section

__all__ = ["FORM"]


def _lines_or(kind: str, name: str, note: str = "") -> FormField:
    """A box for lines of text, for which a run's conf may give JSON of this kind."""
    return field(SweepFields, name, note=note, format="multiline", accepts=["null", "string", kind])


_SWEEP = {
    **open_section(
        **fields(TaskFields, "ssh_conn_id"),
        script_path=field(SweepFields, "script_path", note="Give this, or `command` in a section below."),
        **fields(SweepFields, "item_output"),
        items=_lines_or("array", "items", "Give this or `grid`, or a file or pattern in the next section."),
        grid=_lines_or("object", "grid"),
        **fields(SweepFields, "workdir"),
    ),
    **section("Items from files on the cluster", **fields(SweepFields, "items_file", "items_glob")),
    **section("A command in place of a script", command=field(SweepFields, "command", format="multiline")),
    **section(
        "Resources of an item",
        **fields(ScolaFields, "memory", "time", "partition"),
        **fields(SweepFields, "items_per_job"),
    ),
    **section(
        "When an item is done",
        min_size=field(SweepFields, "min_size", accepts=TEXT_OR_INTEGER),
        validate=field(SweepFields, "validate", format="multiline"),
        redo=_lines_or("array", "redo"),
    ),
    **section("Container", **fields(SweepFields, "image", "mounts")),
}
_PACE = section(
    "Polling and logging",
    **fields(TaskFields, "poll_interval"),
    **fields(SweepFields, "submit_interval", "report_every", "output_wait"),
)
_LIMITS = [name for name in declared(SweepFields) if name not in {*_SWEEP, *_PACE, *declared(ScriptFields)}]

FORM = _SWEEP | section("Limits and retries", **fields(SweepFields, *_LIMITS)) | _PACE
