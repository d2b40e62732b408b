"""The conf of a run that backfills some tiles of another. No I/O."""

from collections.abc import Mapping
from typing import Any

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import units
from ckpt_provider.errors import InputError

_FIELDS = ("tiles", "memory", "time")


class Wish(Arguments):
    tiles: Ranges | None = None
    memory: str | None = None
    time: str | None = None


def settable(params: Mapping[str, Any]) -> list[str]:
    """The fields that the DAG has params for. One whose default is not text, such as a count, means something else."""
    return [name for name in _FIELDS if name in params and isinstance(params[name], str | None)]


def conf_for(wish: Wish, conf: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """``conf`` is the first run's, and ``params`` are the DAG's."""
    changes = wish.model_dump(mode="json", exclude_none=True)
    if lacking := [name for name in changes if name not in settable(params)]:
        raise InputError(f"This DAG has no text param named {lacking[0]}. Add one and pass it to SlurmTileOperator.")
    if "tiles" in settable(params) and not wish.tiles:
        raise InputError("Choose at least one tile.")
    if wish.memory and not units.megabytes(wish.memory):
        raise InputError(f"Cannot read the memory {wish.memory!r}. Write it like 16G.")
    if wish.time and not units.minutes(wish.time):
        raise InputError(f"Cannot read the time {wish.time!r}. Write it like 2:00:00 or 90m.")
    # Tiles that were redone well must not be redone again. The campaign remembers those that were not.
    # Nor may a reset be repeated, since the full set may have been corrected again since.
    return {name: value for name, value in conf.items() if name not in ("redo", "reset_all_tiles")} | changes
