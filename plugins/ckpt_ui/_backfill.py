"""Work out the conf of a DAG run that runs some tiles of an earlier DAG run again."""

from collections.abc import Mapping
from typing import Any

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import units
from ckpt_provider.errors import InputError

_FIELDS = ("tiles", "memory", "time")


class Changes(Arguments):
    """What the user entered in the Backfill dialog."""

    tiles: Ranges | None = None
    memory: str | None = None
    time: str | None = None


def settable(params: Mapping[str, Any]) -> list[str]:
    """The dialog's fields that the DAG has text params for. A param of another type must mean something else."""
    return [name for name in _FIELDS if name in params and isinstance(params[name], str | None)]


def conf_for(changes: Changes, conf: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """``conf`` is the earlier DAG run's, and ``params`` are the DAG's."""
    given = changes.model_dump(mode="json", exclude_none=True)
    if lacking := [name for name in given if name not in settable(params)]:
        raise InputError(f"This DAG has no text param named {lacking[0]}. Add one and pass it to SlurmTileOperator.")
    if "tiles" in settable(params) and not changes.tiles:
        raise InputError("Choose at least one tile.")
    if changes.memory and not units.megabytes(changes.memory):
        raise InputError(f"Cannot read the memory {changes.memory!r}. Write it like 16G.")
    if changes.time and not units.minutes(changes.time):
        raise InputError(f"Cannot read the time {changes.time!r}. Write it like 2:00:00 or 90m.")
    # Repeating `redo` would discard good outputs, and the campaign remembers the tiles whose redo failed.
    # Repeating `reset_all_tiles` could undo a later correction of the campaign's tiles.
    return {name: value for name, value in conf.items() if name not in ("redo", "reset_all_tiles")} | given
