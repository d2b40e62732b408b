"""Pin, unpin, release or restore one checkpoint."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from airflow.sdk import Context

from ckpt_provider._engine.checkpoints.stages.admin import Admin, AdminRequest
from ckpt_provider.operators.checkpoints._base import Report, TransferOperator, templated
from ckpt_provider.triggers.checkpoints import AdminTrigger


class CheckpointAdminOperator(TransferOperator):
    """
    Pin, unpin, release or restore one checkpoint. The arguments of transfers and proofs serve a restore from S3.

    :param action: ``pin``, ``unpin``, ``restore`` (from the trash, or else from S3; it is pinned too), or ``release``,
        which forgets its failed and waiting evals and uploads so that they hold it no longer. ``accept_loss`` names no
        checkpoint: it lets collections delete again after the run's catalog has gone.
    :param checkpoint: Its name or step.
    :param note: Why, for the plan and the audit log.
    :param by: Who, for the same.
    :param s3_root: Where to restore from, if no copy is on record.
    :param save: Which save to restore, if the step was saved more than once. By default the last one's fullest copy.
    :param as_is: Restore what S3 holds, even if that is not what was proven.
    :return: The run's ``path``, the ``checkpoint``'s name, and whether it is now ``pinned``. A restore adds its
        ``source``, and ``notes`` on the choice of copy. ``accept_loss`` gives ``path``, ``was_lost`` and ``pins``.
    """

    _trigger_type = AdminTrigger
    template_fields: Sequence[str] = templated(AdminRequest)

    def __init__(
        self,
        *,
        action: str,
        checkpoint: str | int | None = None,
        note: str | None = None,
        by: str | None = None,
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
        self.s3_root = s3_root
        self.save = save
        self.as_is = as_is

    def _make_step(self, context: Context) -> Callable[[Admin], Awaitable[Report | None]]:
        request = AdminRequest.read_from(self)
        return lambda work: work.step(request)

    def _to_return_value(self, result: Report, context: Context) -> Report:
        return result
