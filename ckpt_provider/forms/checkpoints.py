"""The forms of the DAGs that ``checkpoints.yaml`` drives."""

from pathlib import Path
from typing import Any

from airflow.sdk import Param

from ckpt_provider._dag_tasks.checkpoints import PER_TARGET, ConfiguredRuns
from ckpt_provider._engine.checkpoints.stages.admin import AdminRequest
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider.forms._fields import FormField, field, fields, section

__all__ = ["PER_TARGET", "Runs"]

_NAME_OR_STEP = ["null", "string", "integer"]


class Runs(ConfiguredRuns):
    """:param dag_file: The config is ``[ckpt] checkpoints_config``, or else ``checkpoints.yaml`` beside this file."""

    def _runs_field(self) -> FormField:
        choices: dict[str, Any] = {"type": ["null", "array"], "examples": list(self._config.runs)}
        return None, f"Which of the runs in `{Path(self._file).name}`. Leave it empty for all.", choices

    def gc_form(self) -> dict[str, Param]:
        return section("Collection", runs=self._runs_field(), plan_only=(False, "Show the plan, and delete nothing."))

    def lifecycle_form(self) -> dict[str, Param]:
        return section(
            "Uploads and evals",
            runs=self._runs_field(),
            match=(None, "For a run whose path is a glob: only this experiment, as the task's name shows it."),
            checkpoint=field(EvalRequest, "checkpoint", type=_NAME_OR_STEP, note="Choose one run for it."),
            **fields(EvalRequest, "retry_failed"),
        )

    def admin_form(self) -> dict[str, Param]:
        names = list(self._config.runs)
        return section(
            "Checkpoint",
            run=(next(iter(names), None), f"A run in `{Path(self._file).name}`.", {"enum": names} if names else {}),
            match=(None, "For a run whose path is a glob: what its wildcards stand for, such as `exp7`."),
            action=field(AdminRequest, "action", default="pin"),
            checkpoint=field(AdminRequest, "checkpoint", type=_NAME_OR_STEP),
            expected_path=(None, "Fail unless the run's folder is this one. The Checkpoints tab fills it in."),
            **fields(AdminRequest, "note"),
        ) | section(
            "Restore",
            **fields(AdminRequest, "save", "as_is"),
            poll_interval=field(TaskFields, "poll_interval", default=15),
        )
