"""The forms of the DAGs that ``checkpoints.yaml`` drives."""

from pathlib import Path
from typing import Any

from airflow.sdk import Param

from ckpt_provider._dag_tasks.checkpoints import PER_TARGET, ConfiguredRuns
from ckpt_provider.forms._fields import section

__all__ = ["PER_TARGET", "Runs"]

_NAME_OR_STEP = {"type": ["null", "string", "integer"]}
_ACTIONS = (
    "A restored checkpoint is pinned too. `release` forgets its failed and waiting evals and uploads. "
    "`accept_loss` needs no checkpoint: it lets the run be collected again after its catalog has gone."
)


class Runs(ConfiguredRuns):
    """:param dag_file: The config is ``[ckpt] checkpoints_config``, or else ``checkpoints.yaml`` beside this file."""

    def _several(self) -> tuple[Any, str, dict[str, Any]]:
        choices: dict[str, Any] = {"type": ["null", "array"], "examples": list(self._config.runs)}
        return None, f"Which of the runs in `{Path(self._file).name}`. Leave it empty for all.", choices

    def gc_form(self) -> dict[str, Param]:
        return section("Collection", runs=self._several(), plan_only=(False, "Show the verdicts, and delete nothing."))

    def lifecycle_form(self) -> dict[str, Param]:
        return section(
            "Uploads and evals",
            runs=self._several(),
            match=(None, "For a run whose path is a glob: only this experiment, as the task's name shows it."),
            checkpoint=(None, "Evaluate only this checkpoint of one run, by name or step.", _NAME_OR_STEP),
            retry_failed=(False, "Run again the evals that have failed for good, or whose metrics could not be read."),
        )

    def admin_form(self) -> dict[str, Param]:
        names = list(self._config.runs)
        return section(
            "Checkpoint",
            run=(next(iter(names), None), f"A run in `{Path(self._file).name}`.", {"enum": names} if names else {}),
            match=(None, "For a run whose path is a glob: what its wildcards stand for, such as `exp7`."),
            action=("pin", _ACTIONS, {"enum": ["pin", "unpin", "restore", "release", "accept_loss"]}),
            checkpoint=(None, "Its name or step.", _NAME_OR_STEP),
            expected_path=(None, "Fail unless the run's folder is this one. The Checkpoints tab fills it in."),
            note=(None, "Why. It is shown in each plan, and kept in the audit log."),
        ) | section(
            "Restore",
            save=(None, "Which save, if the step was saved more than once. By default the last."),
            as_is=(False, "Restore what S3 holds, even if that is not what was proven."),
            poll_interval=(15.0, "Seconds between looks at the download.", {"exclusiveMinimum": 0}),
        )
