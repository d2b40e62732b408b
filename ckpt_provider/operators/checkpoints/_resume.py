"""Resume training from the latest checkpoint."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import ScriptArguments, takes
from ckpt_provider._engine.checkpoints.resume.latest import LatestRequest, Start
from ckpt_provider._engine.checkpoints.resume.training import Summary, Training, TrainingRequest
from ckpt_provider._runtime import compat, notifiers
from ckpt_provider.operators.checkpoints._base import Report, RunOperator
from ckpt_provider.triggers.checkpoints import LatestTrigger, TrainingTrigger

_Result = TypeVar("_Result")


class ResumingOperator(RunOperator[_Result]):
    def __init__(
        self,
        *,
        start_fresh: bool = False,
        fallback_path: str | None = None,
        order: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.start_fresh = start_fresh
        self.fallback_path = fallback_path
        self.order = order


@takes(LatestRequest)
class LatestCheckpointOperator(ResumingOperator[Start]):
    """
    Find the newest complete checkpoint that training can resume from.

    In a file pattern, ``N`` may stand for the step too, as in ``run/ckpt_task_iter_N.pth.tar``.

    :return: Its ``step``, and the ``path`` that the trainer's loader takes.
    """

    _trigger_type = LatestTrigger

    def __init__(self, *, poll_interval: float | str = 5, **kwargs: Any) -> None:
        super().__init__(poll_interval=poll_interval, **kwargs)

    def _to_return_value(self, result: Start, context: Context) -> Report:
        return dict(result.value)


@takes(TrainingRequest)
class TrainResumeOperator(ScriptArguments, ResumingOperator[Summary]):
    """
    Submit training from the latest checkpoint, and again from the new latest whenever the cluster ends it.

    The job gets ``$CKPT_LOAD``, ``$CKPT_RESUME`` and ``$CKPT_STEP``. Tasks that train into one folder share one job.

    :param notifiers: Who is told of a stalled job: Airflow notifiers, or any callables that take the context. In a
        notifier's template, ``{{ ckpt_warning }}`` is the warning's text.
    :return: How many ``jobs`` it submitted, the last ``job_id``, and the ``cost``.
    :xcom cost: The core-hours and GPU-hours of all its jobs, also if the task fails. See docs/cost.md.
    :xcom job: As for SlurmSubmitOperator.
    :xcom result: The JSON of a log line ``::ckpt-result::<JSON>``, if there is one.
    """

    _trigger_type = TrainingTrigger

    def __init__(
        self,
        *,
        resume_on: Sequence[str] | str | None = "TIMEOUT, PREEMPTED, NODE_FAIL, BOOT_FAIL",
        max_stalls: int | str = 3,
        warning_signal: str | None = None,
        final_step: int | str | None = None,
        stall_after: str | float | timedelta | None = None,
        on_stall: str = "warn",
        notifiers: Sequence[Callable[[Context], object]] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.resume_on = resume_on
        self.max_stalls = max_stalls
        self.warning_signal = warning_signal
        self.final_step = final_step
        self.stall_after = stall_after
        self.on_stall = on_stall
        self.notifiers = notifiers

    def _make_step(self, context: Context) -> Callable[[Training], Awaitable[Summary | None]]:
        request = TrainingRequest.read_from(self, default_name=self.task_id)

        async def step(training: Training) -> Summary | None:
            try:
                return await training.step(request)
            finally:
                while unsent := training.stall_watcher.unsent:
                    for error in await compat.call(notifiers.notify, self.notifiers, context, [unsent.pop(0)]):
                        self.log.warning("%s", error)  # training is worth more than the message

        return step
