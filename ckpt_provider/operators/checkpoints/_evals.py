"""Evaluate checkpoints."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from airflow.sdk import Context

from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest, Evals
from ckpt_provider.operators.checkpoints._base import Report, RunOperator, templated, unless_errors
from ckpt_provider.triggers.checkpoints import EvalTrigger


class CheckpointEvalOperator(RunOperator[Report]):
    """
    Run one Slurm job for each complete checkpoint and each eval that has no record, the newest first.

    :param evals: By name: ``script_path`` or ``command``, and optionally ``script_args``, ``workdir``, ``options``,
        ``env``, ``configs`` and ``every``. docs/lifecycle.md lists what a job gets.
    :param every: ``all``, ``latest``, or a number: the steps that are a multiple of it.
    :param checkpoint: Only this one, by name or step, even if its eval has failed before.
    :param results_dir: Where each job gets a folder. By default ``.ckpt/evals`` in the run's folder.
    :param max_running: The most eval jobs of this run that are queued or running at once.
    :param max_attempts: Attempts for each. Preemption and node failure use none.
    :param retry_failed: Run again the evals that have failed for good, or whose metrics could not be read.
    :param forget_other_evals: These are all the run's evals, so what waits or has failed under another name is dropped.
    :param wait_for_completion: False starts what there is room for, and returns. A later task goes on from there.
    :return: The run's ``path``; ``evals``, each with its checkpoint, step, name, state, detail, results and metrics;
        and ``errors``.
    :xcom report: The same, if the task fails.
    """

    _trigger_type = EvalTrigger
    template_fields: Sequence[str] = templated(EvalRequest)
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

    def _make_step(self, context: Context) -> Callable[[Evals], Awaitable[Report | None]]:
        request = EvalRequest.read_from(self)
        return lambda work: work.step(request)

    def _to_return_value(self, result: Report, context: Context) -> Report:
        return unless_errors(result, context)
