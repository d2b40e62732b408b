"""The form of ``train_resume``."""

from ckpt_provider._engine.arrays.fields import ScolaFields
from ckpt_provider._engine.checkpoints.resume.training import TrainingRequest
from ckpt_provider._engine.config.fields import REQUIRED
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider.forms._fields import ANY_INTEGER, field, fields, open_section, section

__all__ = ["FORM"]

_VARIABLES = "It gets the checkpoint to load as `$CKPT_LOAD`, and also `$CKPT_RESUME` and `$CKPT_STEP`."

FORM = {
    **open_section(
        **fields(TaskFields, "ssh_conn_id"),
        script_path=field(TrainingRequest, "script_path", default=REQUIRED, note=_VARIABLES),
        path=field(TrainingRequest, "path", note="The folder must exist."),
        **fields(TrainingRequest, "start_fresh", "workdir"),
    ),
    **section(
        "Checkpoints",
        **fields(TrainingRequest, "layout", "fallback_path", "order"),
        final_step=field(TrainingRequest, "final_step", accepts=ANY_INTEGER),
    ),
    **section("Resources", **fields(ScolaFields, "time", "partition")),
    **section("Container", **fields(TrainingRequest, "image", "mounts")),
    **section(
        "Resuming",
        **fields(TrainingRequest, "resume_on", "max_stalls", "warning_signal"),
        **fields(TaskFields, "poll_interval"),
    ),
    **section("Stalled jobs", **fields(TrainingRequest, "stall_after", "on_stall")),
}
