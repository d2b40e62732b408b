"""Resume training from the latest checkpoint."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from airflow.sdk import Context

from ckpt_provider._arguments import ScriptArguments
from ckpt_provider._engine.checkpoints.resume.latest import Latest, LatestRequest, Start
from ckpt_provider._engine.checkpoints.resume.training import Training, TrainingRequest
from ckpt_provider.operators.checkpoints._base import Report, RunOperator, templated
from ckpt_provider.triggers.checkpoints import LatestTrigger, TrainingTrigger

_Result = TypeVar("_Result")
_NOT_FOR_TRAINING = (
    "default_name",
    "array",
    "depends_on",
    "dependency_type",
    "wait_for_completion",
    "cancel_with",
    "job_key",
    "once",
    "state_dir",
)


class ResumingOperator(RunOperator[_Result]):
    """
    :param start_fresh: Whether a folder with no checkpoint means step 0. One with only broken ones never does.
    :param fallback_path: The path to give then, such as pretrained weights. It implies ``start_fresh``.
    :param order: ``step`` or ``time``: which counts if the two disagree. By default the trainer's pointer, or nothing.
    """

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


class LatestCheckpointOperator(ResumingOperator[Start]):
    """
    Find the newest complete checkpoint that training can resume from.

    ``path`` may also be a file pattern, such as ``run/ckpt_task_iter_N.pth.tar`` or ``run/model_{step}.pt``.

    :param poll_interval: Seconds between looks, while a save settles or the cluster is out of reach.
    :return: Its ``step``, and the ``path`` that the trainer's loader takes.
    """

    _trigger_type = LatestTrigger
    template_fields: Sequence[str] = templated(LatestRequest)

    def __init__(self, *, poll_interval: float | str = 5, **kwargs: Any) -> None:
        super().__init__(poll_interval=poll_interval, **kwargs)

    def _make_step(self, context: Context) -> Callable[[Latest], Awaitable[Start | None]]:
        request = LatestRequest.read_from(self)
        return lambda work: work.step(request)

    def _to_return_value(self, result: Start, context: Context) -> Report:
        return result.value


class TrainResumeOperator(ScriptArguments, ResumingOperator[Report]):
    """
    Submit training from the latest checkpoint, and again from the new latest whenever the cluster ends it.

    The job gets ``$CKPT_LOAD``, ``$CKPT_RESUME`` and ``$CKPT_STEP``. Tasks that train into one folder share one job.

    :param resume_on: The ends that call for another job. By default TIMEOUT, PREEMPTED, NODE_FAIL and BOOT_FAIL.
    :param max_stalls: Give up after this many jobs in a row that saved no new checkpoint.
    :param warning_signal: Slurm's ``--signal``: ``USR1@120`` for the job's steps, ``B:USR1@120`` for its script. A job
        that ends after its warning is resumed, whatever its exit code.
    :param final_step: With a checkpoint of this step, no more jobs are submitted.
    :return: How many ``jobs`` it submitted, and the last ``job_id``.
    :xcom job: As for SlurmSubmitOperator.
    :xcom result: The JSON of a log line ``::ckpt-result::<JSON>``, if there is one.
    """

    _trigger_type = TrainingTrigger
    template_fields: Sequence[str] = templated(TrainingRequest, *_NOT_FOR_TRAINING)

    def __init__(
        self,
        *,
        resume_on: Sequence[str] | str | None = None,
        max_stalls: int | str = 3,
        warning_signal: str | None = None,
        final_step: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.resume_on = resume_on
        self.max_stalls = max_stalls
        self.warning_signal = warning_signal
        self.final_step = final_step

    def _make_step(self, context: Context) -> Callable[[Training], Awaitable[Report | None]]:
        request = TrainingRequest.read_from(self, **dict.fromkeys(_NOT_FOR_TRAINING) | {"default_name": self.task_id})
        return lambda work: work.step(request)

    def _to_return_value(self, result: Report, context: Context) -> Report:
        return result
