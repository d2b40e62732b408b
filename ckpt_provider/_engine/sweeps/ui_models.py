"""What a sweep publishes of its items for the Tiles tab. Each value has a bounded size; see docs/tiles-tab.md."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import BaseModel

from ckpt_provider._engine.agent.items import shortened
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.sweeps.item_list import ItemList

_MOST_VALUES = 2000
_MOST_SPANS = 20_000


class Grid(BaseModel):
    """Stands for all of a grid's items: the combinations of its values, with the last field varying fastest."""

    axes: list[list[str]]
    """The values of each field."""
    numbers: list[tuple[int, int]]
    """The items' numbers in that order, as the first and the last of each stretch of consecutive ones."""
    name_pattern: str


class ItemTable(BaseModel):
    """All items of a grid or of a small sweep, or else the first. It is published once."""

    key: ClassVar[str] = "item_table"

    fields: list[str] = []
    rows: dict[int, list[str]] = {}
    """By number: the item's name, and then its values."""
    grid: Grid | None = None


class ActiveItems(ItemTable):
    """Of the items that the table lacks, those that have failed, run, or are next."""

    key: ClassVar[str] = "active_items"


def grid_table(item_list: ItemList, names: Sequence[str], name_pattern: str) -> ItemTable | None:
    """:param names: Of the grid's items, in its order. None is returned if even its axes are too long."""
    numbers = [item_list.numbers[name] for name in names]
    axes = [dict.fromkeys(values) for values in zip(*(item_list.values[n] or () for n in numbers), strict=True)]
    spans: list[tuple[int, int]] = []
    for number in numbers:
        spans.append((spans.pop()[0] if spans and spans[-1][1] == number - 1 else number, number))
    if sum(map(len, axes)) > _MOST_VALUES or len(spans) > _MOST_SPANS:
        return None
    shown = [[readable(shortened(value)) for value in axis] for axis in axes]
    return ItemTable(fields=item_list.keys, grid=Grid(axes=shown, numbers=spans, name_pattern=readable(name_pattern)))
