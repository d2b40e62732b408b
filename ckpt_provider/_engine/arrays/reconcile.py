"""Enter what Slurm and the jobs report into the ledger. No I/O."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ckpt_provider._engine.arrays.ledger import INVALID, NO_OUTPUT, Batch, Failure, Ledger, Resources
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.job_record import ScriptRun
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import NOT_THE_JOBS_FAULT, TerminalState
from ckpt_provider._engine.slurm.submission import StatusSummary, TaskResult, record_is_late


def outcomes(tiles: Sequence[int], ending: TaskResult) -> dict[int, TerminalState]:
    """
    How each tile of an ended task fared. Tiles that never started are left out.

    Slurm's state speaks for the tile that was running, and outranks its exit code: a script can exit 0
    after its child was killed for memory.
    """
    units = ending.record.units if ending.record else {}
    started = [tile for tile in tiles if tile in units]
    if ending.state is TerminalState.COMPLETED:
        started = list(tiles)
    elif not started:
        return {tiles[0]: ending.state} if ending.node else {}
    *earlier, last = started
    result = {
        tile: TerminalState.FAILED if tile in units and units[tile].exit_code != 0 else TerminalState.COMPLETED
        for tile in earlier
    }
    result[last] = ending.state
    if len(tiles) > 1 and ending.state is not TerminalState.COMPLETED:
        last_succeeded = units[last].exit_code == 0
        failed = [tile for tile in earlier if result[tile] is TerminalState.FAILED]
        if last_succeeded and (
            ending.state is TerminalState.FAILED or (failed and ending.state is TerminalState.OUT_OF_MEMORY)
        ):
            result[last] = TerminalState.COMPLETED
        if ending.state is TerminalState.OUT_OF_MEMORY:  # Slurm does not say whose child it killed
            result |= dict.fromkeys(failed or (earlier if last_succeeded else ()), TerminalState.OUT_OF_MEMORY)
    return result


def claimed_successes(batches: Sequence[Batch], judgements: Sequence[StatusSummary]) -> Ranges:
    """The tiles whose output must be looked for before :func:`settle`."""
    return Ranges.of(
        tile
        for batch, judgement in zip(batches, judgements, strict=True)
        for task, tiles in batch.tiles_by_task(judgement.ended).items()
        for tile, state in outcomes(tiles, judgement.ended[task]).items()
        if state is TerminalState.COMPLETED
    )


@dataclass(frozen=True)
class ReconcileContext:
    now: float
    present: Ranges
    output_wait: float
    grace_seconds: float
    """How long to wait for a record."""


def settle(ledger: Ledger, batch: Batch, judgement: StatusSummary, moment: ReconcileContext) -> Ranges:
    """Close the batch's tasks that are over, and return them."""
    closed, succeeded, failed, waiting = [], [], [], []
    cancelled_unstarted = False
    wrapper_failed: Failure | None = None
    for task, tiles in batch.tiles_by_task(judgement.ended).items():
        ending = judgement.ended[task]
        states = outcomes(tiles, ending)
        absent = {
            tile for tile, state in states.items() if state is TerminalState.COMPLETED and tile not in moment.present
        }
        ended_badly = ending.state is TerminalState.FAILED or (
            len(tiles) > 1 and ending.state is not TerminalState.COMPLETED
        )
        needs_record = ended_badly or bool(batch.validator)
        if (absent and batch.grace_left(task, moment.now, moment.output_wait)) or (
            needs_record and record_is_late(batch, task, ending, moment.now, moment.grace_seconds)
        ):
            waiting.append(task)
            continue
        closed.append(task)
        cancelled_unstarted |= not states
        for tile, state in states.items():
            if state is TerminalState.COMPLETED and tile not in absent:
                succeeded.append(tile)
            else:
                cause = NO_OUTPUT if tile in absent else state.value
                failure = _failure(ledger, cause, batch, task, tile, ending, moment.now)
                # A job that only validates, and comes to no verdict, leaves the output as it was.
                if not batch.validates_only or failure.cause in (INVALID, NO_OUTPUT):
                    failed.append(tile)
                if _wrapper_failed(batch, ending):
                    wrapper_failed = failure
                    failure.charged = False
                    failure.last_line = (
                        failure.last_line
                        or f"check that the node can write {batch.folder}, and that the disk is not full"
                    )
                ledger.failures.setdefault(tile, []).append(failure)
    if batch.validates_only:  # which is not what a redo asks for
        succeeded = [tile for tile in succeeded if tile not in ledger.redo]
    batch.open -= Ranges.of(closed)
    batch.unconfirmed_since = {
        task: batch.unconfirmed_since.get(task, moment.now) for task in (*waiting, *judgement.unknown)
    }
    batch.running, batch.pending, batch.awaiting_output = (
        judgement.running,
        dict(judgement.pending),
        len(waiting),
    )
    ledger.done = (ledger.done | Ranges.of(succeeded)) - Ranges.of(failed)
    ledger.suspect = (ledger.suspect - Ranges.of(succeeded)) | Ranges.of(failed)
    ledger.redo -= Ranges.of([*succeeded, *failed])
    ledger.generation += 0 if batch.validates_only else len(succeeded)
    if batch.validator:
        _note_validated(ledger, batch, Ranges.of(validated(judgement, closed)), Ranges.of(succeeded), len(failed))
    if cancelled_unstarted and not (batch.withdrawn or batch.adopted) and (run := ledger.runs.get(batch.run)):
        # No tile is to blame, but submitting again must not go on for ever against a person's scancel.
        run.errors += 1
        run.last_error = f"tasks of job {batch.reference} were cancelled before they started"
    if wrapper_failed and (run := ledger.runs.get(batch.run)):
        run.errors += 1
        where = f"job {wrapper_failed.job} failed on {wrapper_failed.node}"
        run.last_error = f"{where} before its script started: {wrapper_failed.last_line}"
    return Ranges.of(closed)


def validated(judgement: StatusSummary, tasks: Iterable[int]) -> dict[int, str]:
    """The signatures of the outputs that these ended tasks have validated, by tile."""
    records = (judgement.ended[task].record for task in tasks)
    return {tile: unit.valid for record in records if record for tile, unit in record.units.items() if unit.valid}


def _note_validated(ledger: Ledger, batch: Batch, valid: Ranges, succeeded: Ranges, rejected: int) -> None:
    for run in ledger.runs.values():
        if run.policy.validator == batch.validator:
            # Should a record be lost, the look at the end of the run finds its outputs unvalidated, and counts that.
            run.unvalidated -= succeeded if batch.validates_only else valid
            run.unvalidated |= Ranges() if batch.validates_only else succeeded - valid
    if batch.validates_only and (own := ledger.runs.get(batch.run)):
        own.done_at_start = max(0, own.done_at_start - rejected)


def _wrapper_failed(batch: Batch, ending: TaskResult) -> bool:
    """Whether our wrapper failed, and not the user's script."""
    return not batch.adopted and ending.state is TerminalState.FAILED and not (ending.record and ending.record.units)


def _is_charged(batch: Batch, cause: str, is_first_of_its_job: bool) -> bool:
    if (
        batch.adopted
        or cause in NOT_THE_JOBS_FAULT
        or (batch.withdrawn and cause in (TerminalState.CANCELLED, TerminalState.LOST))
    ):
        return False
    if batch.validates_only:  # the output is not this run's work, and the job's time was shared with others
        return cause != INVALID and (cause != TerminalState.TIMEOUT or is_first_of_its_job)
    return True


def _failure(ledger: Ledger, cause: str, batch: Batch, task: int, tile: int, ending: TaskResult, now: float) -> Failure:
    record, detail = ending.record, ""
    unit = record.units.get(tile) if record else None
    if cause == NO_OUTPUT:
        detail = f"looked for {_output(ledger, tile)}"
    elif unit and unit.invalid:
        cause, detail = INVALID, f"{_output(ledger, tile)} {unit.invalid}"
    ledger.serial += 1
    option, megabytes = record.memory if record and record.memory else (None, None)
    lines = [line for line in ending.log_tail.splitlines() if not line.startswith("slurmstepd")]
    return Failure(
        serial=ledger.serial,
        cause=cause,
        detail=detail,
        charged=_is_charged(batch, cause, not record or tile == next(iter(record.units), tile)),
        at=now,
        job=batch.label(task),
        node=ending.node,
        exit_code=unit.exit_code if unit else ending.exit_code,
        log=unit.stderr if unit else "",
        last_line=lines[-1][-200:] if lines and cause != INVALID and (not record or unit is record.last) else "",
        resources=Resources(memory_option=option, megabytes=megabytes, minutes=_minutes(batch, ending, unit)),
    )


def _output(ledger: Ledger, tile: int) -> str:
    return TilePattern.parse(ledger.output).template.format(tile=tile)


def _minutes(batch: Batch, ending: TaskResult, unit: ScriptRun | None) -> int | None:
    if ending.row and ending.row.minutes:
        return math.ceil(ending.row.minutes / batch.pack)
    if ending.state is TerminalState.TIMEOUT and unit and unit.ended:  # Slurm has forgotten the limit that it ran into
        return max(1, (unit.ended - unit.started) // 60)
    return None


def adopt(ledger: Ledger, key: str, queue: Sequence[Row], wanted: Ranges) -> list[Batch]:
    """
    Take over the jobs that another tool has queued for the ``wanted`` tiles.

    A job that has ended matters only if it failed, and the tile's file may be its.
    """
    policy = ledger.runs[key].policy
    if not policy.adopt_name:
        return []
    pattern, busy = TilePattern.parse(policy.adopt_name), ledger.in_flight
    followed = {batch.job_id for batch in ledger.batches}
    rows: dict[int, list[Row]] = {}
    for row in queue:
        tile = pattern.tile_of(row.name)
        if tile is not None and row.tasks is None and tile in wanted and row.job_id not in followed:
            rows.setdefault(tile, []).append(row)
    adopted = []
    for tile, candidates in rows.items():
        row = max(candidates, key=lambda each: (not each.end, int(each.job_id)))
        left_a_file = row.end is not TerminalState.COMPLETED and tile in ledger.done and tile not in ledger.tried
        if tile not in busy and (left_a_file or not row.end):
            adopted.append(
                Batch(name=row.name, cluster=policy.cluster, job_id=row.job_id, run=key, tiles=Ranges.of([tile]))
            )
    tiles = Ranges.union(batch.tiles for batch in adopted)
    ledger.batches += adopted
    ledger.tried |= tiles
    ledger.done -= tiles
    return adopted
