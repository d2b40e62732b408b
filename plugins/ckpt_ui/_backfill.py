"""Work out the conf of a DAG run that runs some tiles of an earlier DAG run again."""

import re
from collections.abc import Mapping
from typing import Any

from ckpt_provider._engine.arrays.ui_models import TileMap
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import units
from ckpt_provider.errors import InputError

_CHOOSERS = {"tile": "tiles", "item": "item_numbers"}
_TEMPLATE = re.compile(r"\{[{%].*?[%}]\}")
_OF_THE_RUN = re.compile(
    r"(?:(?<![\w.'\"])|(?<=\bdag_run\.)|(?<=\bti\.)|(?<=\btask_instance\.))"
    r"(?:[dt]s(?:_nodash\w*)?|run_id|run_after|logical_date|data_interval_\w+|triggering_\w+_events|partition_key)\b"
)


class Changes(Arguments):
    """What the user entered in the Backfill dialog."""

    tiles: Ranges | None = None
    item_numbers: Ranges | None = None
    memory: str | None = None
    time: str | None = None


def settable(params: Mapping[str, Any], noun: str = "tile") -> list[str]:
    """The dialog's fields that the DAG has text params for. A param of another type must mean something else."""
    names = (_CHOOSERS[noun], "memory", "time")
    return [name for name in names if name in params and isinstance(params[name], str | None)]


def run_variables(templates: Mapping[str, str]) -> list[str]:
    """The variables in the tasks' templates that a new DAG run would give another value, or none."""
    used = (found for text in templates.values() for found in _TEMPLATE.findall(text))
    return sorted({name for template in used for name in _OF_THE_RUN.findall(template)})


def suggested(shown: TileMap) -> dict[str, str]:
    """The suggested memory and time, by param. One is left out unless it is surely more than what was too little."""
    found = {}
    for name, option, amount in (("memory", "mem", units.megabytes), ("time", "time", units.minutes)):
        value = (shown.sizing or {}).get("suggested", {}).get(option)
        too_little = [amount(had) for cause in shown.causes if (had := getattr(cause, name))]
        if value and all(each and each < (amount(value) or 0) for each in too_little):
            found[name] = value
    return found


def conf_for(
    changes: Changes, conf: Mapping[str, Any], params: Mapping[str, Any], noun: str = "tile"
) -> dict[str, Any]:
    """``conf`` is the earlier DAG run's, and ``params`` are the DAG's."""
    given = changes.model_dump(mode="json", exclude_none=True)
    if lacking := [name for name in given if name not in settable(params, noun)]:
        raise InputError(f"This DAG has no text param named {lacking[0]}. Add one and pass it to the task.")
    if _CHOOSERS[noun] in settable(params, noun) and not given.get(_CHOOSERS[noun]):
        raise InputError(f"Choose at least one {noun}.")
    if changes.memory and not units.megabytes(changes.memory):
        raise InputError(f"Cannot read the memory {changes.memory!r}. Write it like 16G.")
    if changes.time and not units.minutes(changes.time):
        raise InputError(f"Cannot read the time {changes.time!r}. Write it like 2:00:00 or 90m.")
    # Repeating `redo` would discard good outputs, and the campaign remembers the tiles whose redo failed.
    # Repeating `reset_all_tiles` could undo a later correction of the campaign's tiles.
    return {name: value for name, value in conf.items() if name not in ("redo", "reset_all_tiles")} | given
