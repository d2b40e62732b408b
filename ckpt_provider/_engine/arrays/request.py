"""What a user asks of a campaign."""

import math
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.config.parsing import Bytes, Elapsed
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import array_option, units
from ckpt_provider._engine.slurm.job_spec import ScriptRequest
from ckpt_provider.errors import InputError

MAX_RUNNING = 48


def _megabytes(value: Any) -> int:
    if not (amount := units.megabytes(str(value))):
        raise ValueError(f"cannot read the size {value!r}; write it like 64G")
    return math.ceil(amount)


def _minutes(value: Any) -> int:
    if not (amount := units.minutes(f"{value}s" if isinstance(value, Elapsed) else str(value))):
        raise ValueError(f"cannot read the time {value!r}; write it like 12:00:00")
    return amount


def _placeholder(value: Any) -> Any:
    return "" if value is False or str(value).lower() in ("off", "false") else value


class TileRequest(ScriptRequest):
    script_path: str
    tiles: Ranges = Ranges()
    tile_output: str
    all_tiles: Ranges | None = None
    reset_all_tiles: bool = False
    redo: Ranges = Ranges()
    placeholder: Annotated[str, BeforeValidator(_placeholder)] = "BOX"
    min_size: Bytes = 0
    validate_command: str = Field("", alias="validate")
    max_running: int | None = Field(None, ge=1)
    max_attempts: int = Field(3, ge=1)
    max_resubmits: int | None = Field(None, ge=0)
    max_errors: int = Field(10, ge=0)
    max_memory: Annotated[int, BeforeValidator(_megabytes)] | None = None
    max_time: Annotated[int, BeforeValidator(_minutes)] | None = None
    tiles_per_job: int = Field(1, ge=1, le=10_000)
    output_wait: float = Field(60, ge=0)
    adopt_name: str | None = None
    submit_interval: float = Field(0, ge=0)
    report_every: int = Field(1, ge=1)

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
    def resubmit_budget(self) -> int:
        return max(10, len(self.tiles) // 10) if self.max_resubmits is None else self.max_resubmits
