"""Choose the items of a sweep that the Tiles tab shows by name, and read their rows on the cluster."""

from collections.abc import Sequence
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.attempt_history import AttemptInfo
from ckpt_provider._engine.arrays.ledger import CampaignRun, Ledger
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.sweeps.ui_models import ItemTable
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall

_MOST_IN_A_WHOLE_TABLE = 5000
_FIRST = 500
_MOST_FAILED = 1000
_MOST_RUNNING = 500
_LEAST_AHEAD, _MOST_AHEAD = 50, 300
"""Of the queued items. Their rows are read in batches, before they start."""
_MOST_CHARACTERS = 500_000


def first(run: CampaignRun) -> list[int]:
    """The items of the table that is published once."""
    left_out = run.settings.left_out
    most = _MOST_IN_A_WHOLE_TABLE if len(run.tiles | left_out) <= _MOST_IN_A_WHOLE_TABLE else _FIRST
    return [*run.tiles.first(most), *left_out.first(most)][:most]


def active(
    ledger: Ledger, run: CampaignRun, running: Sequence[AttemptInfo], in_item_table: Ranges, in_active_items: Ranges
) -> list[int]:
    """
    The items that have failed, run or are next, in that order. There are none if ``in_active_items`` will do.

    :param in_item_table: The items of the table that is published once, which are left out.
    """
    if not (others := run.tiles - in_item_table):
        return []
    failed = ((Ranges.of(ledger.failures) & others) - ledger.done).first(_MOST_FAILED)
    started = (Ranges.of(each.tile for each in running) & others).first(_MOST_RUNNING) - failed
    queued = ledger.in_flight & run.tiles
    if not (failed | started | (queued.first(_LEAST_AHEAD) & others)) - in_active_items:
        return []
    return [*failed, *started, *((queued.first(_MOST_AHEAD) & others) - failed - started)]


def read(item_list: str, numbers: list[int]) -> AgentCall[Any]:
    return op(api.item_rows, item_list=item_list, numbers=numbers, most_characters=_MOST_CHARACTERS)


def table(numbers: list[int], answer: list[list[str]]) -> ItemTable:
    """From the answer to :func:`read`, which may have had no room for the last items."""
    fields, *rows = answer
    return ItemTable(fields=fields, rows={n: list(map(readable, row)) for n, row in zip(numbers, rows, strict=False)})
