"""Upload checkpoints to S3."""

from typing import Any

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import takes
from ckpt_provider._engine.checkpoints.stages.uploads import UploadRequest
from ckpt_provider.operators.checkpoints._base import Report, TransferOperator, unless_errors
from ckpt_provider.triggers.checkpoints import UploadTrigger


@takes(UploadRequest)
class CheckpointUploadOperator(TransferOperator):
    """
    Upload each complete checkpoint that has no proven copy in S3. An upload succeeds only once its copy is verified.

    :return: The run's ``path``; by checkpoint, what is ``proven``, ``pending`` and ``failed``; the names
        that ``vanished`` from the folder before they were proven; and ``errors``.
    :xcom report: The same, if the task fails.
    """

    _trigger_type = UploadTrigger

    def __init__(
        self,
        *,
        s3_root: str,
        checkpoint: str | int | None = None,
        max_running: int | str = 2,
        max_attempts: int | str = 3,
        share_s3_root: bool = False,
        wait_for_completion: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.s3_root = s3_root
        self.checkpoint = checkpoint
        self.max_running = max_running
        self.max_attempts = max_attempts
        self.share_s3_root = share_s3_root
        self.wait_for_completion = wait_for_completion

    def _to_return_value(self, result: Report, context: Context) -> Report:
        return unless_errors(result, context)
