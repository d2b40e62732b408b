"""The stored history of where tiles ran and how their logs ended. It has a bounded size, and is only for display."""

from collections.abc import Iterable, Mapping

from ckpt_provider._engine.operation import last_lines
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.state.stored_part import StoredPart

_TAIL_CHARACTERS = 2000
_MOST_ARRAYS = 500
_MOST_SPANS = 10_000
_MOST_TAILS = 250
_MOST_TAIL_CHARACTERS = 100_000


class ArrayOutline(StoredPart):
    """Enough of a submitted array to name the job of any of its tiles."""

    job_id: str
    is_array: bool
    tiles: Ranges
    pack: int
    indexed_by_tile: bool = False
    made: dict[str, Ranges] = {}
    """The tiles that succeeded, by node. The empty name stands for nodes that have been forgotten."""
    stolen: dict[int, Ranges] = {}
    """By task, the tiles that it took from other tasks' packs."""

    @property
    def spans(self) -> int:
        return sum(len(each.spans) for each in (self.tiles, *self.made.values(), *self.stolen.values()))

    def job_of(self, tile: int) -> str:
        task = tile if self.indexed_by_tile else len(self.tiles & Ranges.merged([(0, tile - 1)])) // self.pack
        task = next((thief for thief, tiles in self.stolen.items() if tile in tiles), task)
        return f"{self.job_id}_{task}" if self.is_array else self.job_id


class AttemptInfo(StoredPart):
    """One attempt of one tile, as last seen."""

    tile: int
    job: str
    node: str = ""
    seconds: int | None = None
    log: str = ""
    tail: str | None = None
    """None if the log was not read."""


class AttemptHistory(StoredPart):
    arrays: list[ArrayOutline] = []
    ended: list[AttemptInfo] = []
    """Both oldest first."""

    def add_successes(self, array: ArrayOutline, by_node: Mapping[str, Ranges]) -> None:
        if not any(by_node.values()):
            return
        stolen = array.stolen
        array = next((each for each in self.arrays if (each.job_id, each.tiles) == (array.job_id, array.tiles)), array)
        array.stolen = array.stolen | stolen
        for node, tiles in by_node.items():
            if tiles:
                array.made[node] = array.made.get(node, Ranges()) | tiles
        self.arrays = newest_arrays([*(each for each in self.arrays if each is not array), array])

    def add_tails(self, attempts: Iterable[AttemptInfo], done: Ranges) -> None:
        """The logs of tiles that are not done are the last to be forgotten."""
        known = [*self.ended, *(each for each in attempts if each.tail is not None)]
        by_worth = sorted(range(len(known)), key=lambda index: (known[index].tile in done, -index))
        kept, room = [], _MOST_TAIL_CHARACTERS
        for index in by_worth[:_MOST_TAILS]:
            room -= len(known[index].log) + len(known[index].tail or "")
            if room >= 0:
                kept.append(index)
        self.ended = [known[index] for index in sorted(kept)]


def newest_arrays(arrays: list[ArrayOutline]) -> list[ArrayOutline]:
    """The arrays that fit the bounds. Nodes take the most room, so older arrays lose their nodes first."""
    kept = arrays[-_MOST_ARRAYS:]
    excess = sum(array.spans for array in kept) - _MOST_SPANS
    for array in kept:
        if excess > 0 and array.made:
            before = array.spans
            array.made = {"": Ranges.union(array.made.values())}
            excess -= before - array.spans
    while excess > 0:
        excess -= kept.pop(0).spans
    return kept


def tail_of(output: str) -> str:
    """The last lines of a log. Of a line that a progress bar has redrawn, only the last drawing."""
    drawn = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
    return "\n".join(last_lines(drawn))[-_TAIL_CHARACTERS:]
