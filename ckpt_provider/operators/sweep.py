"""Run a sweep."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import CampaignArguments, takes
from ckpt_provider._engine.sweeps import report
from ckpt_provider._engine.sweeps.request import SweepRequest
from ckpt_provider._tabs import show_now
from ckpt_provider.errors import GaveUpError, JobFailedError
from ckpt_provider.links import TilesLink
from ckpt_provider.operators._base import ClusterOperator
from ckpt_provider.triggers.sweep import SlurmSweepTrigger

__all__ = ["SlurmSweepOperator"]


@takes(SweepRequest)
class SlurmSweepOperator(CampaignArguments, ClusterOperator[report.Report]):
    """
    Run a script once for each item of a list, grid, table or folder that has no output yet, and retry what fails.

    :return: The same as the XCom "report".
    :xcom progress: Counts of items, kept current, with the same keys as for ``SlurmTileOperator``.
    :xcom report: At the end, also if items failed: the keys of the progress, and ``item_output``; ``complete``;
        ``skipped``, the count that was done at the start; ``done_file``, a file on the cluster that lists the items
        that are done; ``outputs``, their paths, or None if there are over 1,000; ``failures``, by cause, with log
        paths; ``halted``, why submitting stopped; and up to 1,000 names in each of ``failed_items``,
        ``unfinished_items`` and ``empty_items``. docs/sweeps.md says more, and docs/cost.md explains its ``cost`` and
        ``sizing``.
    """

    _trigger_type = SlurmSweepTrigger
    _path_argument = "item_output"
    template_fields_renderers = CampaignArguments.template_fields_renderers | {"items": "json", "grid": "json"}
    operator_extra_links = (TilesLink(),)
    ui_color = "#d6ecfa"

    def __init__(
        self,
        *,
        item_output: str,
        items: Iterable[Any] | str | None = None,
        grid: Mapping[str, Any] | str | None = None,
        items_file: str | None = None,
        items_glob: str | None = None,
        redo: Sequence[str] | str | None = None,
        item_numbers: str | Sequence[int] | None = None,
        items_per_job: int | str = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.item_output = item_output
        self.items = items
        self.grid = grid
        self.items_file = items_file
        self.items_glob = items_glob
        self.redo = redo
        self.item_numbers = item_numbers
        self.items_per_job = items_per_job

    def execute(self, context: Context) -> Any:
        show_now(TilesLink(), self, context)
        return super().execute(context)

    def _to_return_value(self, result: report.Report, context: Context) -> report.Report:
        if result["unfinished_count"]:
            raise (GaveUpError if result["halted"] else JobFailedError)(report.failure_text(result))
        if not result["complete"]:
            self.log.warning("%s", report.left_out_text(result))
        return result
