"""The forms of the DAGs that ``checkpoints.yaml`` drives."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import Context, Param

from ckpt_provider._dag_tasks.announce import ConfiguredEventsOperator
from ckpt_provider._dag_tasks.configured_operators import (
    ConfiguredAdminOperator,
    ConfiguredEvalOperator,
    ConfiguredRetentionOperator,
    ConfiguredSyncedSensor,
    ConfiguredUploadOperator,
)
from ckpt_provider._dag_tasks.configured_runs import ConfiguredRuns
from ckpt_provider._engine.checkpoints.config_file import Role
from ckpt_provider._engine.checkpoints.stages.admin import AdminRequest
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider._runtime import failures
from ckpt_provider.forms._fields import FormField, field, fields, section

__all__ = [
    "PER_TARGET",
    "ConfiguredAdminOperator",
    "ConfiguredEvalOperator",
    "ConfiguredEventsOperator",
    "ConfiguredRetentionOperator",
    "ConfiguredSyncedSensor",
    "ConfiguredUploadOperator",
    "Runs",
]

PER_TARGET: dict[str, Any] = {
    "path": "",
    "map_index_template": "{{ target | default('') }}",
    "deferrable": False,
    "execution_timeout": timedelta(minutes=30),
}
"""For copies of the first release's DAGs: the arguments of a task that ``Runs.configure`` completes."""

_FULL_LOOK = False, "Also look at the folders in which nothing has changed. Filling in any other field does that too."
_NAME_OR_STEP = ["null", "string", "integer"]


class Runs(ConfiguredRuns):
    """:param dag_file: The config is ``[ckpt] checkpoints_config``, or else ``checkpoints.yaml`` beside this file."""

    def _runs_field(self) -> FormField:
        choices: dict[str, Any] = {"type": ["null", "array"], "examples": list(self._config.runs)}
        return None, f"Which of the runs in `{Path(self._file).name}`. Leave it empty for all.", choices

    def gc_form(self) -> dict[str, Param]:
        return section(
            "Collection",
            runs=self._runs_field(),
            plan_only=(False, "Show the plan, and delete nothing."),
            full_look=_FULL_LOOK,
        )

    def lifecycle_form(self) -> dict[str, Param]:
        return section(
            "Uploads and evals",
            runs=self._runs_field(),
            match=(None, "For a run whose path is a glob: only this experiment, as the task's name shows it."),
            checkpoint=field(EvalRequest, "checkpoint", type=_NAME_OR_STEP, note="Choose one run for it."),
            **fields(EvalRequest, "retry_failed"),
            full_look=_FULL_LOOK,
        )

    def admin_form(self) -> dict[str, Param]:
        # Only the task can check the name: the config may have gained a run since Airflow parsed the DAG.
        names = list(self._config.runs)
        return section(
            "Checkpoint",
            run=(next(iter(names), None), f"A run in `{Path(self._file).name}`.", {"examples": names}),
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

    @property
    def dag_arguments(self) -> dict[str, Any]:
        """For copies of the first release's DAGs: run every five minutes, once there is a config."""
        arguments = {"schedule": "*/5 * * * *", "catchup": False, "max_active_runs": 1, "tags": {"checkpoints"}}
        return arguments | ({"is_paused_upon_creation": True} if self.is_empty else {})

    def configure(self, role: Role) -> Callable[[Context], None]:
        """For copies of the first release's DAGs: a ``pre_execute`` hook that sets a plain operator's arguments."""

        def apply(context: Context) -> None:
            params, from_form = context["params"], {}
            if role == "admin":
                folder = self.named_folder(params["run"], params["match"], params["expected_path"])
                names = ("action", "checkpoint", "note", "save", "as_is", "poll_interval")
                from_form = {name: params[name] for name in names} | {"by": context["dag_run"].triggering_user_name}
            else:
                folder = self.selected_folder("select", context)
            if role == "eval":
                from_form = {name: params[name] for name in ("checkpoint", "retry_failed")}
                from_form["forget_other_evals"] = True
            elif role == "retention" and params["plan_only"]:
                from_form = {"delete": False}
            context["target"] = folder.label  # type: ignore[typeddict-unknown-key]
            for name, value in (self.arguments(role, folder, context, {}) | from_form).items():
                setattr(context["task"], name, value)

        def hook(context: Context) -> None:
            with failures.reported_in_pre_execute(context):
                apply(context)

        return hook
