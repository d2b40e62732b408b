"""Turn a poll into the attempts of single tiles, which the Tiles tab shows. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ckpt_provider._engine.arrays import reconcile
from ckpt_provider._engine.arrays.attempt_history import AttemptInfo, tail_of
from ckpt_provider._engine.arrays.ledger import ArraySubmission, Ledger
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.job_record import JobRecord, ScriptRun
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.submission import WHOLE_JOB, TaskResult

Tails = Mapping[str, str]
"""The ends of those logs that were read, by path."""


def running(
    array: ArraySubmission, queue: Sequence[Row], records: Mapping[int, JobRecord], tails: Tails, now: float
) -> Iterator[AttemptInfo]:
    """The tile that each running task is at."""
    nodes = {
        task: row.node
        for row in queue
        if array.owns(row) and not row.end and row.state not in states.WAITING
        for task in ((row.tasks or Ranges()) if array.is_array else WHOLE_JOB) & array.open
    }
    for task, tiles in array.tiles_by_task(nodes).items():
        script_runs = records[task].script_runs if task in records else {}
        tile = next((each for each in reversed(script_runs) if each in array.tiles), tiles[0])
        script_run = script_runs.get(tile)
        yield _attempt_info(tile, array.label(task), nodes[task], script_run, _tail(script_run, tails), now)


def remember(ledger: Ledger, array: ArraySubmission, closed: Mapping[int, TaskResult], tails: Tails) -> None:
    """Add the tasks that have just been closed to the history of attempts."""
    made: dict[str, list[int]] = defaultdict(list)
    read = []
    for task, tiles in array.tiles_of_ended(closed).items():
        result = closed[task]
        for tile in reconcile.outcomes(tiles, result):
            made[result.node].append(tile)
            script_run = result.script_runs.get(tile)
            tail = result.log_tail if result.log_tail and script_run is result.last else _tail(script_run, tails)
            if tail is not None:
                read.append(_attempt_info(tile, array.label(task), result.node, script_run, tail, None))
    if made:
        by_node = {node: Ranges.of(tiles) & ledger.done for node, tiles in made.items()}
        ledger.trace.add_successes(array.outline, by_node)
        ledger.trace.add_tails(read, ledger.done)


def _tail(script_run: ScriptRun | None, tails: Tails) -> str | None:
    if not (script_run and all(path in tails for path in script_run.logs)):
        return None
    return "\n".join(filter(None, (tails[path].strip("\n") for path in script_run.logs)))


def _attempt_info(
    tile: int, job: str, node: str, script_run: ScriptRun | None, tail: str | None, now: float | None
) -> AttemptInfo:
    attempt = AttemptInfo(tile=tile, job=job, node=node, tail=None if tail is None else tail_of(tail))
    if script_run:
        until = script_run.ended or now
        attempt.log, attempt.seconds = script_run.stderr, max(0, round(until - script_run.started)) if until else None
    return attempt
