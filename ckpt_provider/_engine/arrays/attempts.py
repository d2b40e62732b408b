"""What one look at the cluster shows of single tiles. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ckpt_provider._engine.arrays import reconcile
from ckpt_provider._engine.arrays.attempt_history import AttemptInfo, tail_of
from ckpt_provider._engine.arrays.ledger import Batch, Ledger
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.job_record import Record, ScriptRun
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.submission import WHOLE_JOB, TaskResult

Tails = Mapping[str, str]
"""The ends of those logs that were read, by path."""


def running(
    batch: Batch, queue: Sequence[Row], records: Mapping[int, Record], tails: Tails, now: float
) -> Iterator[AttemptInfo]:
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
        yield _sighting(tile, batch.label(task), nodes[task], units.get(tile), _tail(units.get(tile), tails), now)


def remember(ledger: Ledger, batch: Batch, closed: Mapping[int, TaskResult], tails: Tails) -> None:
    """Enter in the trace the tasks that have just been settled."""
    made: dict[str, list[int]] = defaultdict(list)
    read = []
    for task, tiles in batch.tiles_by_task(closed).items():
        ending = closed[task]
        record = ending.record or Record()
        for tile in reconcile.outcomes(tiles, ending):
            made[ending.node].append(tile)
            unit = record.units.get(tile)
            tail = ending.log_tail if ending.log_tail and unit is record.last else _tail(unit, tails)
            if tail is not None:
                read.append(_sighting(tile, batch.label(task), ending.node, unit, tail, None))
    if made:
        ledger.trace.add_successes(
            batch.outline, {node: Ranges.of(tiles) & ledger.done for node, tiles in made.items()}
        )
        ledger.trace.add_tails(read, ledger.done)


def _tail(unit: ScriptRun | None, tails: Tails) -> str | None:
    if not (unit and unit.stdout in tails and unit.stderr in tails):
        return None
    return "\n".join(filter(None, (tails[path].strip("\n") for path in dict.fromkeys([unit.stdout, unit.stderr]))))


def _sighting(
    tile: int, job: str, node: str, unit: ScriptRun | None, tail: str | None, now: float | None
) -> AttemptInfo:
    sighting = AttemptInfo(tile=tile, job=job, node=node, tail=None if tail is None else tail_of(tail))
    if unit:
        until = unit.ended or now
        sighting.log, sighting.seconds = unit.stderr, max(0, round(until - unit.started)) if until else None
    return sighting
