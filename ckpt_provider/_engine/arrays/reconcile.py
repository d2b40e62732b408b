"""Enter what Slurm and the jobs report into the ledger. No I/O."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ckpt_provider._engine.arrays.ledger import INVALID, NO_OUTPUT, ArraySubmission, Failure, Ledger, Resources
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.job_record import ScriptRun
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import NOT_THE_JOBS_FAULT, TerminalState
from ckpt_provider._engine.slurm.submission import StatusSummary, TaskResult, record_is_late


def outcomes(tiles: Sequence[int], result: TaskResult) -> dict[int, TerminalState]:
    """
    How each tile of an ended task fared. Tiles that never started are left out.

    Slurm's state speaks for the tile that was running, and outranks its exit code: a script can exit 0
    after its child was killed for memory.
    """
    script_runs = result.record.script_runs if result.record else {}
    started = [tile for tile in tiles if tile in script_runs]
    if result.state is TerminalState.COMPLETED:
        started = list(tiles)
    elif not started:
        return {tiles[0]: result.state} if result.node else {}
    *earlier, last = started
    by_tile = {
        tile: TerminalState.FAILED
        if tile in script_runs and script_runs[tile].exit_code != 0
        else TerminalState.COMPLETED
        for tile in earlier
    }
    by_tile[last] = result.state
    if len(tiles) > 1 and result.state is not TerminalState.COMPLETED:
        last_succeeded = script_runs[last].exit_code == 0
        failed = [tile for tile in earlier if by_tile[tile] is TerminalState.FAILED]
        if last_succeeded and (
            result.state is TerminalState.FAILED or (failed and result.state is TerminalState.OUT_OF_MEMORY)
        ):
            by_tile[last] = TerminalState.COMPLETED
        if result.state is TerminalState.OUT_OF_MEMORY:  # Slurm does not say whose child it killed
            by_tile |= dict.fromkeys(failed or (earlier if last_succeeded else ()), TerminalState.OUT_OF_MEMORY)
    return by_tile


def claimed_successes(arrays: Sequence[ArraySubmission], statuses: Sequence[StatusSummary]) -> Ranges:
    """The tiles whose output must be looked for before :func:`settle`."""
    return Ranges.of(
        tile
        for array, status in zip(arrays, statuses, strict=True)
        for task, tiles in array.tiles_by_task(status.ended).items()
        for tile, state in outcomes(tiles, status.ended[task]).items()
        if state is TerminalState.COMPLETED
    )


@dataclass(frozen=True)
class ReconcileContext:
    now: float
    present: Ranges
    output_wait: float
    grace_seconds: float
    """How long to wait for a record."""


def settle(ledger: Ledger, array: ArraySubmission, status: StatusSummary, context: ReconcileContext) -> Ranges:
    """Close the batch's tasks that are over, and return them."""
    closed, succeeded, failed, waiting = [], [], [], []
    cancelled_unstarted = False
    wrapper_failed: Failure | None = None
    for task, tiles in array.tiles_by_task(status.ended).items():
        result = status.ended[task]
        states = outcomes(tiles, result)
        absent = {
            tile for tile, state in states.items() if state is TerminalState.COMPLETED and tile not in context.present
        }
        ended_badly = result.state is TerminalState.FAILED or (
            len(tiles) > 1 and result.state is not TerminalState.COMPLETED
        )
        needs_record = ended_badly or bool(array.validator)
        if (absent and array.grace_left(task, context.now, context.output_wait)) or (
            needs_record and record_is_late(array, task, result, context.now, context.grace_seconds)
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
                failure = _failure(ledger, cause, array, task, tile, result, context.now)
                # A job that only validates, and comes to no verdict, leaves the output as it was.
                if not array.validates_only or failure.cause in (INVALID, NO_OUTPUT):
                    failed.append(tile)
                if _wrapper_failed(array, result):
                    wrapper_failed = failure
                    failure.charged = False
                    failure.last_line = (
                        failure.last_line
                        or f"check that the node can write {array.folder}, and that the disk is not full"
                    )
                ledger.failures.setdefault(tile, []).append(failure)
    if array.validates_only:  # which is not what a redo asks for
        succeeded = [tile for tile in succeeded if tile not in ledger.redo]
    array.open -= Ranges.of(closed)
    array.unconfirmed_since = {
        task: array.unconfirmed_since.get(task, context.now) for task in (*waiting, *status.unknown)
    }
    array.running, array.pending, array.awaiting_output = (
        status.running,
        dict(status.pending),
        len(waiting),
    )
    ledger.done = (ledger.done | Ranges.of(succeeded)) - Ranges.of(failed)
    ledger.suspect = (ledger.suspect - Ranges.of(succeeded)) | Ranges.of(failed)
    ledger.redo -= Ranges.of([*succeeded, *failed])
    ledger.generation += 0 if array.validates_only else len(succeeded)
    if array.validator:
        _note_validated(ledger, array, Ranges.of(validated(status, closed)), Ranges.of(succeeded), len(failed))
    if cancelled_unstarted and not (array.withdrawn or array.adopted) and (run := ledger.runs.get(array.run)):
        # No tile is to blame, but submitting again must not go on for ever against a person's scancel.
        run.errors += 1
        run.last_error = f"tasks of job {array.reference} were cancelled before they started"
    if wrapper_failed and (run := ledger.runs.get(array.run)):
        run.errors += 1
        where = f"job {wrapper_failed.job} failed on {wrapper_failed.node}"
        run.last_error = f"{where} before its script started: {wrapper_failed.last_line}"
    return Ranges.of(closed)


def validated(status: StatusSummary, tasks: Iterable[int]) -> dict[int, str]:
    """The signatures of the outputs that these ended tasks have validated, by tile."""
    records = (status.ended[task].record for task in tasks)
    return {
        tile: script_run.valid
        for record in records
        if record
        for tile, script_run in record.script_runs.items()
        if script_run.valid
    }


def _note_validated(ledger: Ledger, array: ArraySubmission, valid: Ranges, succeeded: Ranges, rejected: int) -> None:
    for run in ledger.runs.values():
        if run.settings.validator == array.validator:
            # Should a record be lost, the look at the end of the run finds its outputs unvalidated, and counts that.
            run.unvalidated -= succeeded if array.validates_only else valid
            run.unvalidated |= Ranges() if array.validates_only else succeeded - valid
    if array.validates_only and (own := ledger.runs.get(array.run)):
        own.done_at_start = max(0, own.done_at_start - rejected)


def _wrapper_failed(array: ArraySubmission, result: TaskResult) -> bool:
    """Whether our wrapper failed, and not the user's script."""
    return (
        not array.adopted and result.state is TerminalState.FAILED and not (result.record and result.record.script_runs)
    )


def _is_charged(array: ArraySubmission, cause: str, is_first_of_its_job: bool) -> bool:
    if (
        array.adopted
        or cause in NOT_THE_JOBS_FAULT
        or (array.withdrawn and cause in (TerminalState.CANCELLED, TerminalState.LOST))
    ):
        return False
    if array.validates_only:  # the output is not this run's work, and the job's time was shared with others
        return cause != INVALID and (cause != TerminalState.TIMEOUT or is_first_of_its_job)
    return True


def _failure(
    ledger: Ledger, cause: str, array: ArraySubmission, task: int, tile: int, result: TaskResult, now: float
) -> Failure:
    record, detail = result.record, ""
    script_run = record.script_runs.get(tile) if record else None
    if cause == NO_OUTPUT:
        detail = f"looked for {_output(ledger, tile)}"
    elif script_run and script_run.invalid:
        cause, detail = INVALID, f"{_output(ledger, tile)} {script_run.invalid}"
    ledger.serial += 1
    option, megabytes = record.memory if record and record.memory else (None, None)
    lines = [line for line in result.log_tail.splitlines() if not line.startswith("slurmstepd")]
    return Failure(
        serial=ledger.serial,
        cause=cause,
        detail=detail,
        charged=_is_charged(array, cause, not record or tile == next(iter(record.script_runs), tile)),
        at=now,
        job=array.label(task),
        node=result.node,
        exit_code=script_run.exit_code if script_run else result.exit_code,
        log=script_run.stderr if script_run else "",
        last_line=lines[-1][-200:] if lines and cause != INVALID and (not record or script_run is record.last) else "",
        resources=Resources(memory_option=option, megabytes=megabytes, minutes=_minutes(array, result, script_run)),
    )


def _output(ledger: Ledger, tile: int) -> str:
    return TilePattern.parse(ledger.output).template.format(tile=tile)


def _minutes(array: ArraySubmission, result: TaskResult, script_run: ScriptRun | None) -> int | None:
    if result.row and result.row.minutes:
        return math.ceil(result.row.minutes / array.pack)
    if (
        result.state is TerminalState.TIMEOUT and script_run and script_run.ended
    ):  # Slurm has forgotten the limit that it ran into
        return max(1, (script_run.ended - script_run.started) // 60)
    return None


def adopt(ledger: Ledger, key: str, queue: Sequence[Row], wanted: Ranges) -> list[ArraySubmission]:
    """
    Take over the jobs that another tool has queued for the ``wanted`` tiles.

    A job that has ended matters only if it failed, and the tile's file may be its.
    """
    settings = ledger.runs[key].settings
    if not settings.adopt_name:
        return []
    pattern, busy = TilePattern.parse(settings.adopt_name), ledger.in_flight
    followed = {array.job_id for array in ledger.arrays}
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
                ArraySubmission(
                    name=row.name, cluster=settings.cluster, job_id=row.job_id, run=key, tiles=Ranges.of([tile])
                )
            )
    tiles = Ranges.union(array.tiles for array in adopted)
    ledger.arrays += adopted
    ledger.tried |= tiles
    ledger.done -= tiles
    return adopted
