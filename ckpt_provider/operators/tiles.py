"""Run a tiled campaign."""

from collections.abc import Sequence
from typing import Any

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import CampaignArguments, takes
from ckpt_provider._engine.arrays import report, scola
from ckpt_provider._engine.arrays.scola import CampaignRequest
from ckpt_provider._tabs import show_now
from ckpt_provider.errors import GaveUpError, JobFailedError
from ckpt_provider.links import TilesLink
from ckpt_provider.operators._base import ClusterOperator
from ckpt_provider.triggers.tiles import SlurmTileTrigger

__all__ = ["SlurmTileOperator"]


@takes(CampaignRequest)
class SlurmTileOperator(CampaignArguments, ClusterOperator[report.Summary]):
    """
    Run a script once for each tile that has no output yet, as job arrays, and retry what fails.

    :return: The same as the XCom "report".
    :xcom progress: Counts of tiles, kept current: ``total``, ``done``, ``running``, ``queued``, ``waiting`` and
        ``failed``; and ``resubmits``, ``resubmission_rate``, ``errors`` and ``eta_seconds``.
    :xcom report: At the end, also if tiles failed: the keys of the progress, and ``tile_output``; ``skipped``, the
        count that was done at the start; ``failed_tiles`` and ``unfinished_tiles`` of this run, as range lists;
        ``failures``, by cause, with log paths; ``halted``, why submitting stopped; ``bad_nodes``, each with the reason;
        and for the full set ``complete``, ``missing_tiles``, ``empty_tiles``, whose outputs are empty though others are
        not, and a ``generation`` that changes with its outputs. docs/cost.md explains its ``cost`` and ``sizing``.
    """

    _trigger_type = SlurmTileTrigger
    _path_argument = "tile_output"
    operator_extra_links = (TilesLink(),)
    ui_color = "#d6ecfa"

    def __init__(
        self,
        *,
        tile_output: str,
        tiles: str | Sequence[int] | None = None,
        placeholder: str | bool | None = "BOX",
        redo: str | Sequence[int] | None = None,
        all_tiles: str | Sequence[int] | None = None,
        default_all_tiles: str | Sequence[int] | None = None,
        reset_all_tiles: bool | str = False,
        tiles_per_job: int | str = 1,
        adopt_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.tiles = tiles
        self.tile_output = tile_output
        self.placeholder = "off" if placeholder is None else placeholder
        self.redo = redo
        self.all_tiles = all_tiles
        self.default_all_tiles = default_all_tiles
        self.reset_all_tiles = reset_all_tiles
        self.tiles_per_job = tiles_per_job
        self.adopt_name = adopt_name

    def execute(self, context: Context) -> Any:
        show_now(TilesLink(), self, context)
        return super().execute(context)

    def _to_return_value(self, result: report.Summary, context: Context) -> report.Summary:
        if result["unfinished_tiles"]:
            raise (GaveUpError if result["halted"] else JobFailedError)(report.failure_text(result))
        if not result["complete"]:
            self.log.warning("%s", scola.missing_text(result))
        return result
