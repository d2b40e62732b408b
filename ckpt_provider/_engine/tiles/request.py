"""What a user asks of a campaign."""

import math
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ckpt_provider._engine.quantities import Elapsed
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import units
from ckpt_provider._engine.slurm.launch import Request
from ckpt_provider._engine.tiles.pattern import TilePattern


def _megabytes(value: Any) -> int:
    if not (amount := units.megabytes(str(value))):
        raise ValueError(f"cannot read the size {value!r}; write it like 64G")
    return math.ceil(amount)


def _minutes(value: Any) -> int:
    if not (amount := units.minutes(f"{value}s" if isinstance(value, Elapsed) else str(value))):
        raise ValueError(f"cannot read the time {value!r}; write it like 12:00:00")
    return amount


class TileRequest(Request):
    script_path: str
    tiles: Ranges
    tile_output: str
    all_tiles: Ranges | None = None
    redo: Ranges = Ranges()
    placeholder: str = "BOX"
    max_running: int = Field(48, ge=1)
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
        if not self.tiles:
            raise ValueError("tiles is empty; write it like 1-4096")
        if outside := self.redo - self.tiles:
            raise ValueError(f"redo names {outside.brief()}, which tiles ({self.tiles.brief()}) does not")
        TilePattern.parse(self.tile_output, "tile_output")
        if self.adopt_name:
            TilePattern.parse(self.adopt_name, "adopt_name")
        return self

    @property
    def resubmit_budget(self) -> int:
        return max(10, len(self.tiles) // 10) if self.max_resubmits is None else self.max_resubmits
