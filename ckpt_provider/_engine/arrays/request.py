"""What a user asks of a campaign."""

from typing import Self

from pydantic import model_validator

from ckpt_provider._engine.arrays.fields import TileFields
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import array_option
from ckpt_provider._engine.slurm.job_spec import ScriptRequest
from ckpt_provider.errors import InputError

MAX_RUNNING = 48


class TileRequest(TileFields, ScriptRequest):
    @model_validator(mode="after")
    def _check(self) -> Self:
        if "tiles" in self.model_fields_set and not self.tiles:
            raise ValueError("tiles is empty; write it like 1-4096")
        TilePattern.parse(self.tile_output, "tile_output")
        if self.adopt_name:
            TilePattern.parse(self.adopt_name, "adopt_name")
        return self

    def completed_by(self, array: str | None) -> Self:
        """With the tiles and the cap filled in, from the script's ``--array`` where they were not given."""
        indices, limit = array_option.parse(array) if array else (Ranges(), None)
        if not (tiles := self.tiles or self.all_tiles or indices):
            raise InputError(
                f"say which tiles there are: give {argument('tiles')}, such as 0-99, or an #SBATCH --array line"
            )
        if outside := self.redo - tiles:
            raise InputError(f"redo names {outside.brief()}, which tiles ({tiles.brief()}) does not")
        if self.reset_all_tiles and self.tiles and not self.all_tiles:
            raise InputError(f"{argument('reset_all_tiles')} needs {argument('all_tiles')}, the set to change to")
        return self.model_copy(update={"tiles": tiles, "max_running": self.max_running or limit or MAX_RUNNING})

    @property
    def noun(self) -> str:
        """What the user calls a tile."""
        return "tile"

    @property
    def resubmit_budget(self) -> int:
        return max(10, len(self.tiles) // 10) if self.max_resubmits is None else self.max_resubmits
