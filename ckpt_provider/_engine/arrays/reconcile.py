"""Enter what Slurm and the jobs report into the ledger. No I/O."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ckpt_provider._engine.arrays import error_text, work_stealing
from ckpt_provider._engine.arrays.ledger import INVALID, NO_OUTPUT, ArraySubmission, Failure, Ledger, Resources
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.job_record import ScriptRun
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import NOT_THE_JOBS_FAULT, TerminalState
from ckpt_provider._engine.slurm.submission import StatusSummary, TaskResult, record_is_late

_BY_ANY_TILE = (TerminalState.FAILED, TerminalState.OUT_OF_MEMORY)
"""The states that any tile of a pack can give its job."""


def outcomes(tiles: Sequence[int], result: TaskResult) -> dict[int, TerminalState]:
    """
    How each tile of an ended task fared. Tiles that never started are left out.

    Slurm's state speaks for the tile that was running, and outranks its exit code: a script can exit 0
    after its child was killed for memory.
    """
    script_runs = result.script_runs
    started = [tile for tile in tiles if tile in script_runs]
    if result.state is TerminalState.COMPLETED:
        started = list(tiles)
    elif not started:
        return {tiles[0]: result.state} if result.node else {}
    if result.state in _BY_ANY_TILE and len(tiles) > 1 and any(each.oom_killed for each in script_runs.values()):
        return {tile: _outcome_beside_a_kill(script_runs[tile], result.state) for tile in started}
    *earlier, last = started
    failed = [tile for tile in earlier if tile in script_runs and script_runs[tile].exit_code != 0]
    by_tile = dict.fromkeys(earlier, TerminalState.COMPLETED) | dict.fromkeys(failed, TerminalState.FAILED)
    by_tile[last] = result.state
    if len(tiles) > 1 and result.state is not TerminalState.COMPLETED:
        last_succeeded, is_oom = script_runs[last].exit_code == 0, result.state is TerminalState.OUT_OF_MEMORY
        if last_succeeded and (result.state is TerminalState.FAILED or (failed and is_oom)):
            by_tile[last] = TerminalState.COMPLETED
        if is_oom:  # Slurm does not say whose child it killed
            by_tile |= dict.fromkeys(failed or (earlier if last_succeeded else ()), TerminalState.OUT_OF_MEMORY)
    return by_tile


def _outcome_beside_a_kill(script_run: ScriptRun, state: TerminalState) -> TerminalState:
    """How one tile fared, in a pack whose record says which tiles lost a process for lack of memory."""
    if script_run.exit_code is None:
        return state
    if script_run.oom_killed and (script_run.exit_code or state is TerminalState.OUT_OF_MEMORY):
        return TerminalState.OUT_OF_MEMORY
    return TerminalState.FAILED if script_run.exit_code else TerminalState.COMPLETED


def claimed_successes(arrays: Sequence[ArraySubmission], statuses: Sequence[StatusSummary]) -> Ranges:
    """The tiles whose output must be looked for before :func:`settle`."""
    return Ranges.of(
        tile
        for array, status in zip(arrays, statuses, strict=True)
        for task, tiles in array.tiles_of_ended(status.ended).items()
        for tile, state in outcomes(tiles, status.ended[task]).items()
        if state is TerminalState.COMPLETED
    )


@dataclass(frozen=True)
class ReconcileContext:
    now: float
    present: Ranges
    """The tiles whose output was seen."""
    output_wait: float
    grace_seconds: float
    """How long to wait for a record."""


def settle(ledger: Ledger, array: ArraySubmission, status: StatusSummary, context: ReconcileContext) -> Ranges:
    """Enter the outcomes of the array's tasks that are over, close those tasks, and return them."""
    closed, succeeded, waiting = [], [], []
    failures: dict[int, Failure] = {}
    errors: dict[str, str] = {}
    for task, tiles in array.tiles_of_ended(status.ended).items():
        result = status.ended[task]
        states = outcomes(tiles, result)
        absent = {tile for tile in states if states[tile] is TerminalState.COMPLETED and tile not in context.present}
        if _must_wait(array, task, result, context, is_pack=len(tiles) > 1, lacks_output=bool(absent)):
            waiting.append(task)
            continue
        closed.append(task)
        if not (states or array.withdrawn or array.adopted):
            # No tile is to blame, but we must not submit again for ever against a person's scancel.
            errors["cancelled"] = f"tasks of job {array.reference} were cancelled before they started"
        for tile, state in states.items():
            if state is TerminalState.COMPLETED and tile not in absent:
                succeeded.append(tile)
                continue
            cause = NO_OUTPUT if tile in absent else state.value
            failure = failures[tile] = _failure(ledger, cause, array, task, tile, result, context.now)
            if _wrapper_failed(array, result):
                advice = f"check that the node can write {array.folder}, and that the disk is not full"
                failure.charged, failure.last_line = False, failure.last_line or advice
                failure.error_of = "" if "wrapper" in errors else array.run
                where = f"job {failure.job} failed on {failure.node}"
                errors["wrapper"] = f"{where} before its script started: {failure.last_line}"
    array.open -= Ranges.of(closed)
    if array.thieves:
        array.settled |= Ranges.of([*succeeded, *failures])
    array.note_unconfirmed([*waiting, *status.unknown], context.now)
    array.running, array.pending, array.awaiting_output = status.running, dict(status.pending), len(waiting)
    _enter_tiles(ledger, array, Ranges.of(succeeded), failures, Ranges.of(validated(status, closed)))
    if errors and (run := ledger.runs.get(array.run)):
        run.errors, run.last_error = run.errors + len(errors), errors.get("wrapper") or errors["cancelled"]
    return Ranges.of(closed)


def _must_wait(
    array: ArraySubmission, task: int, result: TaskResult, at: ReconcileContext, *, is_pack: bool, lacks_output: bool
) -> bool:
    """Whether NFS may still be hiding an ended task's output, or a record that we need to judge it."""
    if work_stealing.lacks_record(array, result) or (lacks_output and array.grace_left(task, at.now, at.output_wait)):
        return True
    ended_badly = result.state is TerminalState.FAILED or (is_pack and result.state is not TerminalState.COMPLETED)
    return bool(ended_badly or array.validator) and record_is_late(array, task, result, at.now, at.grace_seconds)


def _enter_tiles(
    ledger: Ledger, array: ArraySubmission, succeeded: Ranges, failures: dict[int, Failure], valid: Ranges
) -> None:
    for tile, failure in failures.items():
        ledger.add_failure(tile, failure)
    failed = Ranges.of(failures)
    if array.validates_only:
        succeeded -= ledger.redo  # a redo asks for a new output
        # A job that comes to no verdict leaves the output as it was.
        failed = Ranges.of(tile for tile, failure in failures.items() if failure.cause in (INVALID, NO_OUTPUT))
        valid = succeeded  # if a record was lost, the check at the end of the run finds its outputs unvalidated
        if own := ledger.runs.get(array.run):
            own.done_at_start = max(0, own.done_at_start - len(failed))
    else:
        ledger.generation += len(succeeded)
    ledger.done = (ledger.done | succeeded) - failed
    ledger.suspect = (ledger.suspect - succeeded) | failed
    ledger.redo -= succeeded | failed
    for run in ledger.runs.values():
        if array.validator and run.settings.validator == array.validator:
            run.unvalidated = (run.unvalidated | succeeded) - valid


def validated(status: StatusSummary, tasks: Iterable[int]) -> dict[int, str]:
    """The signatures of the outputs that these ended tasks have validated, by tile."""
    return {tile: each.valid for task in tasks for tile, each in status.ended[task].script_runs.items() if each.valid}


def _wrapper_failed(array: ArraySubmission, result: TaskResult) -> bool:
    """Whether our wrapper failed, and not the user's script."""
    return not array.adopted and result.state is TerminalState.FAILED and not result.script_runs


def _is_charged(array: ArraySubmission, cause: str, is_first_of_its_job: bool) -> bool:
    we_cancelled_it = array.withdrawn and cause in (TerminalState.CANCELLED, TerminalState.LOST)
    if array.adopted or we_cancelled_it or cause in NOT_THE_JOBS_FAULT:
        return False
    if array.validates_only:  # the output is not this run's work, and the job's time was shared with others
        return cause != INVALID and (cause != TerminalState.TIMEOUT or is_first_of_its_job)
    return True


def _failure(
    ledger: Ledger, cause: str, array: ArraySubmission, task: int, tile: int, result: TaskResult, now: float
) -> Failure:
    record, script_run, detail = result.record, result.script_runs.get(tile), ""
    if script_run and script_run.oom_killed and cause in (NO_OUTPUT, *_BY_ANY_TILE) and not array.validates_only:
        cause = TerminalState.OUT_OF_MEMORY.value  # that is why its output is missing or bad
    elif cause == NO_OUTPUT:
        detail = f"looked for {ledger.output_of(tile)}" + (f" in {ledger.outputs_folder}" if ledger.sweep else "")
    elif script_run and script_run.invalid:
        cause, detail = INVALID, f"{ledger.output_of(tile)} {script_run.invalid}"
    option, megabytes = record.memory if record and record.memory else (None, None)
    tail = script_run.log_tail if script_run and script_run is not result.last else result.log_tail
    lines = [line for line in tail.splitlines() if not line.startswith("slurmstepd")]
    last_line = lines[-1][-200:] if lines and cause != INVALID else ""
    error = error_text.find(tail) if cause == TerminalState.FAILED else last_line
    was_hurried = work_stealing.had_too_little_time(array, task, tile, result)
    return Failure(
        serial=0,  # the ledger numbers it
        cause=cause,
        detail=detail,
        charged=not was_hurried and _is_charged(array, cause, tile == next(iter(result.script_runs), tile)),
        at=now,
        job=array.label(task),
        node=result.node,
        exit_code=script_run.exit_code if script_run else result.exit_code,
        log=script_run.stderr if script_run else "",
        last_line=last_line,
        error=None if error == last_line else error,
        resources=Resources(memory_option=option, megabytes=megabytes, minutes=_minutes(array, result, script_run)),
    )


def _minutes(array: ArraySubmission, result: TaskResult, script_run: ScriptRun | None) -> int | None:
    if result.row and result.row.minutes:
        return math.ceil(result.row.minutes / array.pack)
    if result.state is TerminalState.TIMEOUT and script_run and script_run.ended:  # Slurm has forgotten the limit
        return max(1, (script_run.ended - script_run.started) // 60)
    return None


def adopt(ledger: Ledger, key: str, queue: Sequence[Row], wanted: Ranges) -> list[ArraySubmission]:
    """
    Take over the jobs that another tool has queued for the ``wanted`` tiles.

    A job that has ended matters only if it failed, because it may have left a partial output.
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
            tiles, cluster = Ranges.of([tile]), settings.cluster
            adopted.append(ArraySubmission(name=row.name, cluster=cluster, job_id=row.job_id, run=key, tiles=tiles))
    tiles = Ranges.union(array.tiles for array in adopted)
    ledger.arrays += adopted
    ledger.tried |= tiles
    ledger.done -= tiles
    return adopted
