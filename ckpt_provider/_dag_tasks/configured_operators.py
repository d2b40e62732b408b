"""The checkpoint operators, with the settings that ``checkpoints.yaml`` has for one training run."""

from typing import Any, ClassVar

from airflow.providers.common.compat.sdk import AirflowSkipException, Context

from ckpt_provider._dag_tasks.configured_runs import ConfiguredRuns
from ckpt_provider._dag_tasks.idle_folders import ReportsLooks
from ckpt_provider._dag_tasks.late_arguments import LateArguments
from ckpt_provider._engine.checkpoints.config_file import Role
from ckpt_provider._engine.checkpoints.idle import Look
from ckpt_provider._runtime.worker import Driver
from ckpt_provider.operators._base import EngineOperator
from ckpt_provider.operators.checkpoints import (
    CheckpointAdminOperator,
    CheckpointEvalOperator,
    CheckpointRetentionOperator,
    CheckpointUploadOperator,
)
from ckpt_provider.operators.checkpoints._base import Report
from ckpt_provider.sensors.s3 import S3SyncedSensor

_TEMPLATED = ("training_run", "match", "expected_path")


class _Configured(LateArguments):
    """
    :param runs: The config.
    :param training_run: A name in the config, or the argument of a task group that is mapped over ``runs.select``.
    :param match: With a name whose path is a glob, what the wildcards stand for.
    :param expected_path: With a name, fail unless the training run's folder is this one.
    """

    _role: ClassVar[Role]
    _required: ClassVar[tuple[str, ...]] = ("path",)

    def __init__(
        self, *, runs: ConfiguredRuns, training_run: Any, match: str = "", expected_path: str = "", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.runs, self.training_run, self.match, self.expected_path = runs, training_run, match, expected_path
        self._selected_by = None
        if not isinstance(training_run, str):
            ((selecting_task, _),) = training_run.iter_references()
            self._selected_by = selecting_task.task_id
            self.map_index_template = self.map_index_template or "{{ task.training_run }}"

    def _look_up(self, context: Context, written: dict[str, Any]) -> dict[str, Any]:
        if self._selected_by:
            folder = self.runs.selected_folder(self._selected_by, context)
        else:
            folder = self.runs.named_folder(self.training_run, self.match, self.expected_path)
        return self.runs.arguments(self._role, folder, context, written)


class _Recurring(_Configured, ReportsLooks, EngineOperator[Report]):
    """Tells the next DAG run whether its folder can be left out."""

    _look: Look

    def _look_up(self, context: Context, written: dict[str, Any]) -> dict[str, Any]:
        try:
            return super()._look_up(context, written)
        except AirflowSkipException:
            if self._selected_by:
                self._report_looks(context, [Look(root=self.runs.selected_folder(self._selected_by, context).path)])
            raise

    def _hand_over(self, driver: Driver[Any]) -> None:
        self._look = driver.operation.look()

    def _to_return_value(self, result: Report, context: Context) -> Any:
        value = super()._to_return_value(result, context)  # raises if the report has errors
        self._report_looks(context, [self._look])
        return value


class ConfiguredSyncedSensor(_Configured, S3SyncedSensor):
    """Skipped for a training run that has no archive."""

    _role = "sensor"
    template_fields = (*S3SyncedSensor.template_fields, *_TEMPLATED)


class ConfiguredRetentionOperator(_Recurring, CheckpointRetentionOperator):
    """The form's ``plan_only`` keeps it from deleting, whatever the config and the DAG file say."""

    _role = "retention"
    template_fields = (*CheckpointRetentionOperator.template_fields, *_TEMPLATED)

    def pre_execute(self, context: Context) -> None:
        super().pre_execute(context)
        if context["params"].get("plan_only"):
            self.delete = False


class ConfiguredUploadOperator(_Recurring, CheckpointUploadOperator):
    """Skipped for a training run that has no ``upload``, and when the form names one checkpoint to evaluate."""

    _role = "upload"
    template_fields = (*CheckpointUploadOperator.template_fields, *_TEMPLATED)


class ConfiguredEvalOperator(_Recurring, CheckpointEvalOperator):
    """Skipped for a training run that has no ``evals``."""

    _role = "eval"
    _required = ("path", "evals")
    template_fields = (*CheckpointEvalOperator.template_fields, *_TEMPLATED)


class ConfiguredAdminOperator(_Configured, CheckpointAdminOperator):
    """A restore uses the training run's archive and its ``upload`` settings."""

    _role = "admin"
    template_fields = (*CheckpointAdminOperator.template_fields, *_TEMPLATED)
