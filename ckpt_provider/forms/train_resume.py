"""The form of ``train_resume``."""

from ckpt_provider._engine.arrays.fields import ScolaFields
from ckpt_provider._engine.checkpoints.resume.training import TrainingRequest
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider.forms._fields import field, fields, section

__all__ = ["FORM"]

_VARIABLES = "It gets `$CKPT_LOAD`, `$CKPT_RESUME` and `$CKPT_STEP`."

FORM = {
    **section(
        "Training",
        **fields(TaskFields, "ssh_conn_id"),
        script_path=field(TrainingRequest, "script_path", note=_VARIABLES),
        **fields(TrainingRequest, "workdir"),
        **fields(ScolaFields, "time", "partition"),
        **fields(TrainingRequest, "image", "mounts"),
    ),
    **section(
        "Checkpoints",
        path=field(TrainingRequest, "path", note="The folder must exist."),
        **fields(TrainingRequest, "layout", "start_fresh", "fallback_path", "order", "final_step"),
    ),
    **section(
        "Resuming",
        **fields(TrainingRequest, "resume_on", "max_stalls", "warning_signal"),
        **fields(TaskFields, "poll_interval"),
    ),
    **section("Stalled jobs", **fields(TrainingRequest, "stall_after", "on_stall")),
}
