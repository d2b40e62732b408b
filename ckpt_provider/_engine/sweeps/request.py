"""What a user asks of a sweep."""

from typing import Any, Self

from pydantic import model_validator

from ckpt_provider._engine.arrays.fields import CampaignFields
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.config.fields import declared
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.job_spec import ScriptRequest
from ckpt_provider._engine.sweeps.fields import SweepFields
from ckpt_provider._engine.sweeps.item_pattern import ItemPattern
from ckpt_provider.errors import InputError

_SOURCES = ("items", "grid", "items_file", "items_glob")


class SweepRequest(SweepFields, ScriptRequest):
    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, name) is not None for name in _SOURCES) != 1:
            raise ValueError("give exactly one of {}, {}, {} and {}".format(*map(argument, _SOURCES)))
        ItemPattern.parse(self.item_output)
        return self

    @property
    def pattern(self) -> ItemPattern:
        return ItemPattern.parse(self.item_output)

    def as_tiles(self, tiles: Ranges, redo: Ranges = Ranges(), left_out: Ranges = Ranges()) -> TileRequest:
        """The campaign that runs the items of these numbers. Its full set is the latest run's items."""
        names = (each.attribute for each in declared(CampaignFields).values())
        values: dict[str, Any] = {name: getattr(self, name) for name in names}
        values |= {"tiles": tiles, "all_tiles": tiles | left_out, "reset_all_tiles": True, "redo": redo}
        values |= {"placeholder": "", "tile_output": self.pattern.shape, "tiles_per_job": self.items_per_job}
        values["local_script"] = self.local_path
        return _NumberedItems.model_construct(**values)


class _NumberedItems(TileRequest):
    @property
    def noun(self) -> str:
        return "item"

    def completed_by(self, array: str | None) -> Self:
        if array:
            raise InputError(
                f"remove --array={array}: a sweep runs its script once for each item, which the script knows by its "
                f"$ITEM_ variables. To limit how many run at once, give {argument('max_running')}"
            )
        return super().completed_by(None)
