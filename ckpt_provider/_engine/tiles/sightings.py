"""What one look at the cluster shows of single tiles. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.record import Record, Unit
from ckpt_provider._engine.slurm.submission import WHOLE_JOB, Judgement
from ckpt_provider._engine.tiles import settle
from ckpt_provider._engine.tiles.ledger import Batch, Ledger
from ckpt_provider._engine.tiles.trace import Sighting, tail_of


@dataclass
class Seen:
    """A sighting, and the files that its tail is to be read from."""

    task: int
    sighting: Sighting
    paths: tuple[str, ...]

    def take_tail(self, texts: Mapping[str, str]) -> None:
        if self.paths and all(path in texts for path in self.paths):
            self.sighting.tail = tail_of("\n".join(filter(None, (texts[path].strip("\n") for path in self.paths))))


def running(batch: Batch, queue: Sequence[Row], records: Mapping[int, Record], now: float) -> Iterator[Seen]:
    """The tile that each running task is at."""
    nodes = {
        task: row.node
        for row in queue
        if batch.owns(row) and not row.end and row.state not in states.WAITING
        for task in ((row.tasks or Ranges()) if batch.is_array else WHOLE_JOB) & batch.open
    }
    for task, tiles in batch.tiles_by_task(nodes).items():
        units = records[task].units if task in records else {}
        tile = next((each for each in reversed(tiles) if each in units), tiles[0])
        yield _seen(batch, task, tile, nodes[task], units.get(tile), now)


def ended(batch: Batch, judgement: Judgement) -> Iterator[Seen]:
    for task, tiles in batch.tiles_by_task(judgement.ended).items():
        ending = judgement.ended[task]
        record = ending.record or Record()
        for tile in settle.outcomes(tiles, ending):
            seen = _seen(batch, task, tile, ending.node, record.units.get(tile), None)
            if ending.log_tail and record.units.get(tile) is record.last:
                seen.sighting.tail = tail_of(ending.log_tail)
            yield seen


def remember(ledger: Ledger, batch: Batch, closed: Ranges, seen: Sequence[Seen]) -> None:
    """Enter in the trace the tasks that have just been settled."""
    if over := [each.sighting for each in seen if each.task in closed]:
        successes = (each for each in over if each.tile in ledger.done)
        ledger.trace.add_successes(batch.outline, successes)
        ledger.trace.add_tails(over, ledger.done)


def _seen(batch: Batch, task: int, tile: int, node: str, unit: Unit | None, now: float | None) -> Seen:
    sighting = Sighting(tile=tile, job=batch.label(task), node=node)
    if not unit:
        return Seen(task, sighting, ())
    until = unit.ended or now
    sighting.log, sighting.seconds = unit.stderr, max(0, round(until - unit.started)) if until else None
    return Seen(task, sighting, tuple(filter(None, dict.fromkeys([unit.stdout, unit.stderr]))))
