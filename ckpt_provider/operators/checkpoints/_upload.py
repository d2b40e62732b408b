"""Copy checkpoints to an archive."""

from typing import Any

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import takes
from ckpt_provider._engine.checkpoints.stages.uploads import UploadRequest
from ckpt_provider.operators.checkpoints._base import Report, TransferOperator, unless_errors
from ckpt_provider.triggers.checkpoints import UploadTrigger


@takes(UploadRequest)
class CheckpointUploadOperator(TransferOperator):
    """
    Copy each complete checkpoint that has no proven copy to S3 or to a folder. A copy counts only once it is verified.

    :return: The run's ``path``; by checkpoint, what is ``proven``, ``pending`` and ``failed``; the names
        that ``vanished`` from the folder before they were proven; and ``errors``.
    :xcom report: The same, if the task fails.
    """

    _trigger_type = UploadTrigger

    def __init__(
        self,
        *,
        archive_root: str | None = None,
        archive_every: int | str | None = None,
        s3_root: str | None = None,
        checkpoint: str | int | None = None,
        max_running: int | str = 2,
        max_attempts: int | str = 3,
        share_s3_root: bool = False,
        wait_for_completion: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.archive_root = archive_root
        self.archive_every = archive_every
        self.s3_root = s3_root
        self.checkpoint = checkpoint
        self.max_running = max_running
        self.max_attempts = max_attempts
        self.share_s3_root = share_s3_root
        self.wait_for_completion = wait_for_completion

    def _to_return_value(self, result: Report, context: Context) -> Report:
        return unless_errors(result, context)
