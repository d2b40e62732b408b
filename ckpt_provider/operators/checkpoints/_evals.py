"""Evaluate checkpoints."""

from collections.abc import Mapping
from typing import Any

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import takes
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest
from ckpt_provider.operators.checkpoints._base import Report, RunOperator, unless_errors
from ckpt_provider.triggers.checkpoints import EvalTrigger


@takes(EvalRequest)
class CheckpointEvalOperator(RunOperator[Report]):
    """
    Run each eval as a Slurm job on each complete checkpoint that has not had it yet, the newest first.

    :return: The run's ``path``; ``evals``, each with its checkpoint, step, name, state, detail, results, metrics and
        cost; ``errors``; and the ``cost`` of those that have ended since the last report. See docs/cost.md.
    :xcom report: The same, if the task fails.
    """

    _trigger_type = EvalTrigger
    template_fields_renderers = {"evals": "json"}

    def __init__(
        self,
        *,
        evals: Mapping[str, Mapping[str, Any]] | str,
        every: int | str = "all",
        checkpoint: str | int | None = None,
        results_dir: str | None = None,
        max_running: int | str = 4,
        max_attempts: int | str = 3,
        retry_failed: bool = False,
        forget_other_evals: bool = False,
        wait_for_completion: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.evals = evals
        self.every = every
        self.checkpoint = checkpoint
        self.results_dir = results_dir
        self.max_running = max_running
        self.max_attempts = max_attempts
        self.retry_failed = retry_failed
        self.forget_other_evals = forget_other_evals
        self.wait_for_completion = wait_for_completion

    def _to_return_value(self, result: Report, context: Context) -> Report:
        return unless_errors(result, context)
