"""Pin, unpin, release or restore one checkpoint."""

from typing import Any

from ckpt_provider._arguments import takes
from ckpt_provider._engine.checkpoints.stages.admin import AdminRequest
from ckpt_provider.operators.checkpoints._base import TransferOperator
from ckpt_provider.triggers.checkpoints import AdminTrigger


@takes(AdminRequest)
class CheckpointAdminOperator(TransferOperator):
    """
    Pin, unpin, release or restore one checkpoint. Only a restore uses the arguments about copying and hashing.

    :return: The run's ``path``, the ``checkpoint``'s name, and whether it is now ``pinned``. A restore adds its
        ``source``, and ``notes`` on the choice of copy. ``accept_loss`` gives ``path``, ``was_lost`` and ``pins``.
    """

    _trigger_type = AdminTrigger

    def __init__(
        self,
        *,
        action: str,
        checkpoint: str | int | None = None,
        note: str | None = None,
        by: str | None = None,
        archive_root: str | None = None,
        s3_root: str | None = None,
        save: str | None = None,
        as_is: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.action = action
        self.checkpoint = checkpoint
        self.note = note
        self.by = by
        self.archive_root = archive_root
        self.s3_root = s3_root
        self.save = save
        self.as_is = as_is
