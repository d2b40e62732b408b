"""The arguments of a sweep."""

import re
from typing import Annotated, Any

from ckpt_provider._engine.arrays.fields import CampaignFields
from ckpt_provider._engine.config.fields import ReadBy, argument
from ckpt_provider._engine.config.parsing import FreeText
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.fields import ScriptFields

_AsGiven = Annotated[Any, ReadBy(lambda value: value)]
"""The usual readers would take ``1e-3`` for a number, and strip the spaces from a name."""


class _ItemFields(ScriptFields):
    script_path: str | None
    """The batch script that makes one item's output, as a path on the cluster. It gets each field as
    ``$ITEM_<FIELD>``, and the whole path to write as ``$ITEM_OUTPUT``."""
    items: _AsGiven = None
    """The items, as a list of mappings or of plain values. A plain value has the one field ``item``. As text, write
    JSON, or one plain value on each line."""
    grid: _AsGiven = None
    """In place of ``items``, the values of each field. Every combination is an item. As text, write JSON, or a line
    like ``lr=1e-3,1e-4`` for each field."""
    items_file: str | None = argument(None, metavar="PATH")
    """In place of ``items``, a file on the cluster: CSV or TSV with a header, JSON Lines, or one item on each line."""
    items_glob: str | None = argument(None, metavar="GLOB")
    """In place of ``items``, a pattern of paths on the cluster, such as ``raw/*.fastq``. Each match is an item with
    the fields ``path``, ``name`` and ``stem``."""
    item_output: str = argument(metavar="PATH")
    """The file or folder that an item writes, with its fields in braces, such as ``out/{lr}_{seed}.json``. An item is
    known by this path, and is done when it exists."""
    redo: _AsGiven = None
    """Run the items with these outputs again, although they exist. Give a list, or one on each line. The old output is
    moved aside."""
    item_numbers: Ranges | None = None
    """Run only the items with these numbers, such as ``3,17-20``. The Tiles tab shows the numbers, and its Backfill
    button fills this in. By default every item that has no output runs."""
    items_per_job: int = argument(1, ge=1, le=10_000)
    """How many items one job runs in turn. Raise it for items that take seconds. The time limit grows to match."""


class SweepFields(CampaignFields, _ItemFields):
    """A field that is added here is also an option of ``ckpt sweep run``, and a field of the ``slurm_sweep`` form."""

    validate_command: FreeText
    """Bash that exits 0 if the output ``$ITEM_OUTPUT`` is good. It has the item's variables, and runs on a compute
    node, once for each output. An output that fails is moved aside, and its item runs again."""
    max_running: int | None
    """The most items that run at once. By default it is 48."""

    @staticmethod
    def reworded(text: str) -> str:
        return re.sub(r"\btile(?=s?\b)", "item", re.sub(r"\b([Aa]) tile\b", r"\1n item", text))
