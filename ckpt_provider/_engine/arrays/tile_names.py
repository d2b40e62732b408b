"""What messages call tiles: by their numbers, or in a sweep by their items' names, which are kept on the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.transport.host import Host

_MOST_NAMED = 5


@dataclass(frozen=True)
class TileNames:
    items: Mapping[int, str] | None = None

    def one(self, tile: int) -> str:
        return f"tile {tile}" if self.items is None else f"item {shown(self.items[tile])}"

    def some(self, tiles: Ranges) -> str:
        if self.items is None:
            return numbered(tiles)
        return named([self.items[tile] for tile in tiles.first(_MOST_NAMED)], len(tiles))


def numbered(tiles: Ranges) -> str:
    """Such as ``tile 5``, or ``tiles 3,17-20``."""
    return f"{'tile' if len(tiles) == 1 else 'tiles'} {tiles.brief()}"


def named(names: list[str], count: int) -> str:
    """Such as ``item a.txt``, or ``items a.txt, b.txt``."""
    return f"{'item' if count == 1 else 'items'} {brief(names, count)}"


def shown(name: str) -> str:
    return name if name.isprintable() and "," not in name else repr(readable(name))


def brief(names: list[str], count: int) -> str:
    """The first few of ``count`` names."""
    head = ", ".join(map(shown, names[:_MOST_NAMED]))
    return f"{head} and {count - _MOST_NAMED:,} more" if count > _MOST_NAMED else head


async def look_up(host: Host, ledger: Ledger, each: Ranges, *groups: Ranges) -> TileNames:
    """The names that it takes to speak of ``each`` of these tiles alone, and of these groups."""
    if not ledger.sweep:
        return TileNames()
    tiles = Ranges.union([each, *(group.first(_MOST_NAMED) for group in groups)])
    names = await host.one(api.item_names, item_list=ledger.sweep.list_path(), spans=tiles.spans) if tiles else []
    return TileNames(dict(zip(tiles, names, strict=True)))


async def some(host: Host, ledger: Ledger, tiles: Ranges) -> str:
    """Such as ``tiles 3,17-20``, or ``items a.txt, b.txt``."""
    return (await look_up(host, ledger, Ranges(), tiles)).some(tiles)
