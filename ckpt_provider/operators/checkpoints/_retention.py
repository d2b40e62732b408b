"""Delete the checkpoints that are no longer needed."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import ProofArguments, takes
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.executor import RetentionRun
from ckpt_provider._runtime import notifiers
from ckpt_provider.errors import InputError
from ckpt_provider.links import CheckpointsLink
from ckpt_provider.operators.checkpoints._base import Report, RunOperator, unless_errors
from ckpt_provider.triggers.checkpoints import RetentionTrigger

Duration = str | float | timedelta


@takes(RetentionRequest)
class CheckpointRetentionOperator(ProofArguments, RunOperator[Report]):
    """
    Plan which checkpoints to keep and which to delete, with the reasons. With ``delete=True``, carry out the plan.

    :param notifiers: Who gets the warnings: Airflow notifiers, or any callables that take the context. In a notifier's
        template, ``{{ ckpt_warning }}`` is the warning's text.
    :return: The run's ``path`` and ``layout``, the time ``at``, whether it was to ``delete``, and the ``metric`` that
        ranks; the ``best`` checkpoint by it, with its name, step, path and value;
        the plan as ``checkpoints``, each with its name, step, size, verdict and reasons, what was seen of its copy
        (``copy_state`` and ``copy_detail``), and why an eval has no result (``eval_details``); the ``deleted`` names,
        ``bytes_freed``, ``bytes_to_free`` at once and ``bytes_to_trash`` for the undo window; the ``unrecognised``
        names; ``trash``, ``disk`` and ``history``; the ``slimmed`` names;
        ``archive_root``, ``archive_every``, ``notes``, ``warnings`` and ``errors``.
    :xcom report: The same, if the task fails.
    """

    _trigger_type = RetentionTrigger
    operator_extra_links = (CheckpointsLink(),)

    def __init__(
        self,
        *,
        keep_last: int | str = 2,
        keep_steps: Sequence[int] | str | None = None,
        keep_every: int | str | None = None,
        keep_best: Mapping[str, Any] | str | None = None,
        keep_within: Duration | None = None,
        require_markers: Sequence[str] | str | None = None,
        require_evals: Mapping[str, int] | None = None,
        skip_evals: bool = False,
        archive_root: str | None = None,
        archive_every: int | str | None = None,
        s3_root: str | None = None,
        slim: Mapping[str, Any] | str | None = None,
        trust_upload_marker: bool = False,
        delete: bool = False,
        undo_window: Duration = 0,
        max_deletions: int | str | None = None,
        remove_incomplete_after: Duration | None = None,
        notifiers: Sequence[Callable[[Context], object]] = (),
        warn_free_percent: float | str = 5,
        warn_blocked_after: Duration = "24h",
        warn_every: Duration = "6h",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.keep_last = keep_last
        self.keep_steps = keep_steps
        self.keep_every = keep_every
        self.keep_best = keep_best
        self.keep_within = keep_within
        self.require_markers = require_markers
        self.require_evals = require_evals
        self.skip_evals = skip_evals
        self.archive_root = archive_root
        self.archive_every = archive_every
        self.s3_root = s3_root
        self.slim = slim
        self.trust_upload_marker = trust_upload_marker
        self.delete = delete
        self.undo_window = undo_window
        self.max_deletions = max_deletions
        self.remove_incomplete_after = remove_incomplete_after
        self.notifiers = notifiers
        self.warn_free_percent = warn_free_percent
        self.warn_blocked_after = warn_blocked_after
        self.warn_every = warn_every
        self._unsent: list[str] = []

    def _make_step(self, context: Context) -> Callable[[RetentionRun], Awaitable[Report | None]]:
        request = RetentionRequest.read_from(self)
        for name in ("archive_root", "s3_root"):
            if request.delete and (given := getattr(self, name)) is not None and not request.archive_root:
                raise InputError(f"{name} came out as {given!r}, which would delete without a copy; give one, or None")

        async def step(collection: RetentionRun) -> Report:
            report = await collection.step(request)
            if self.notifiers and report["checkpoints"]:
                self._unsent = await collection.unsent_warnings(report["warnings"], request.warn_every)
            return dict(report)

        return step

    def _to_return_value(self, result: Report, context: Context) -> Report:
        # An empty folder may be a bare mount point, so nothing is written there.
        if self.notifiers and not result["checkpoints"]:
            every = RetentionRequest.read_from(self).warn_every
            self._unsent = notifiers.unsent(f"{self.ssh_conn_id or ''}:{result['path']}", result["warnings"], every)
        result["errors"].extend(notifiers.notify(self.notifiers, context, self._unsent))
        return unless_errors(result, context)
