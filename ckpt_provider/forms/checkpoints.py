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
from ckpt_provider._runtime import compat, failures
from ckpt_provider.forms._fields import TEXT_OR_INTEGER, FormField, field, fields, open_section, section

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
_PLAN_ONLY = False, "Show the plan, and delete nothing. Otherwise this deletes wherever the config allows it."
_MATCH = "If the run's path has wildcards, like `runs/*`: what they stand for, such as `exp7`."
_NAMES_SHOWN = 8


class Runs(ConfiguredRuns):
    """:param dag_file: The config is ``[ckpt] checkpoints_config``, or else ``checkpoints.yaml`` beside this file."""

    def _runs_field(self) -> FormField:
        choices: dict[str, Any] = {"type": ["null", "array"], "examples": list(self._config.runs)}
        about = f"Which of the training runs in `{Path(self._file).name}`. Leave it empty for all."
        return compat.nothing_chosen(), about, choices

    def _run_field(self) -> FormField:
        """Only the task can check the name: the config may have gained a run since Airflow parsed the DAG."""
        names = list(self._config.runs)
        about = f"The name of a training run in `{Path(self._file).name}`"
        if names:  # a browser suggests only the names that fit what the field holds
            about += f", such as {', '.join(f'`{name}`' for name in names[:_NAMES_SHOWN])}"
        return (
            next(iter(names), None),
            f"{about}.",
            {"type": "string", "accepts": ["null", "string"], "examples": names},
        )

    def gc_form(self) -> dict[str, Param]:
        return open_section(
            plan_only=_PLAN_ONLY,
            runs=self._runs_field(),
            full_look=_FULL_LOOK,
        )

    def lifecycle_form(self) -> dict[str, Param]:
        return open_section(
            runs=self._runs_field(),
            match=(None, f"{_MATCH} Leave it empty for all."),
            checkpoint=field(EvalRequest, "checkpoint", accepts=TEXT_OR_INTEGER, note="Choose one run for it."),
            **fields(EvalRequest, "retry_failed"),
            full_look=_FULL_LOOK,
        )

    def admin_form(self) -> dict[str, Param]:
        needed = "Every action but `accept_loss` needs it."
        return {
            **open_section(
                run=self._run_field(),
                action=field(AdminRequest, "action", default="pin"),
                checkpoint=field(AdminRequest, "checkpoint", default=None, accepts=TEXT_OR_INTEGER, note=needed),
                match=(None, _MATCH),
                **fields(AdminRequest, "note"),
            ),
            **section(
                "Only for a restore",
                **fields(AdminRequest, "save", "as_is"),
                poll_interval=field(TaskFields, "poll_interval", default=15),
            ),
            **section(
                "Filled in by the Checkpoints tab",
                expected_path=(None, "Fail unless the run's folder is this one. The Checkpoints tab fills it in."),
            ),
        }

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
