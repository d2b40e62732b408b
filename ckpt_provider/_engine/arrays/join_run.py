"""Enter a DAG run or command in a campaign's ledger. No I/O."""

from collections.abc import Collection

from ckpt_provider._engine.arrays.ledger import CampaignRun, Ledger, RunSettings
from ckpt_provider._engine.arrays.run_status import status_of
from ckpt_provider._engine.arrays.run_usage import RunUsage
from ckpt_provider._engine.arrays.tile_names import numbered
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider.errors import InputError

_KEPT_RUNS = 20
_KEPT_FAILURES = 5


def full_set(ledger: Ledger, tiles: Ranges, all_tiles: Ranges | None, *, reset: bool = False) -> Ranges:
    """
    The campaign's full set, once a run with these arguments has joined.

    Without ``reset`` it only grows, so that a backfill of a few tiles cannot make the campaign look complete.
    """
    known = Ranges() if reset else ledger.full
    if all_tiles and (outside := tiles - all_tiles - known):
        which = f"{numbered(outside)} {'is' if len(outside) == 1 else 'are'}"
        raise InputError(f"{which} not in the campaign, which is {(known or all_tiles).brief()}")
    return known | tiles | (all_tiles or Ranges()) if tiles - known else known


def retract(ledger: Ledger, run: CampaignRun) -> None:
    """End a run that Slurm refused outright, and leave the campaign as it found it."""
    run.finished = True
    ledger.redo -= run.added_to_redo
    ledger.full -= run.added_to_full - Ranges.union(each.tiles for each in ledger.runs.values() if not each.finished)
    ledger.full |= run.removed_from_full


def join(
    ledger: Ledger,
    caller: TaskAttempt,
    settings: RunSettings,
    tiles: Ranges,
    redo: Ranges,
    alive: Collection[str],
    now: float,
) -> CampaignRun:
    """
    Enter a try in the ledger.

    A try that follows an unfinished one carries on. An automatic retry of a finished one gives the
    tiles their attempts back but keeps the budgets. Anything else starts afresh.
    """
    key, earlier = caller.key, ledger.runs.pop(caller.key, None)
    if earlier and not earlier.finished:
        run = earlier.model_copy(update={"caller": caller, "settings": settings, "tiles": tiles})
    else:
        run = CampaignRun(caller=caller, settings=settings, tiles=tiles, since=ledger.serial, started=now)
        if earlier and caller.retries(earlier.caller):
            run.earlier_resubmits = status_of(ledger, earlier).resubmits
            run.errors, run.last_error = earlier.errors, earlier.last_error
        else:
            if not alive:
                _forget_suspicions(ledger, now)
            run.added_to_redo = redo - ledger.redo
            ledger.redo |= redo
            ledger.done -= redo
        run.done_at_start = len(ledger.done & tiles)
    for other_key, other in ledger.runs.items():
        other.abandoned = other_key not in alive
    ledger.runs[key], run.abandoned = run, False
    for array in ledger.arrays:
        if array.run not in alive and array.held & tiles:
            array.run = key
    _take_over_usage(ledger, key, alive, is_retry=bool(earlier and caller.retries(earlier.caller)))
    _forget_old(ledger, {key, *alive})
    return run


def _forget_suspicions(ledger: Ledger, now: float) -> None:
    """The script may be another now, so only the nodes that were found bad are remembered."""
    ledger.nodes = {name: tally for name, tally in ledger.nodes.items() if tally.times_bad}
    ledger.nodes_since = ledger.serial
    for tally in ledger.nodes.values():
        if not tally.by_failures or tally.bad_until <= now:
            tally.end_suspicion()


def _take_over_usage(ledger: Ledger, key: str, alive: Collection[str], *, is_retry: bool) -> None:
    """A run's cost takes in its earlier tries, and whatever a run that was stopped did not get to report."""
    own = RunUsage()
    for other in [each for each in ledger.usage if each not in alive]:
        if not (usage := ledger.usage[other]).reported or (other == key and is_retry):
            own.absorb(usage)
        elif other != key and other in ledger.runs:  # it may yet be retried
            continue
        del ledger.usage[other]
    ledger.usage[key] = own


def _forget_old(ledger: Ledger, alive: Collection[str]) -> None:
    old = [key for key in ledger.runs if key not in alive][:-_KEPT_RUNS]
    ledger.runs = {key: run for key, run in ledger.runs.items() if key not in old}
    horizon = min(run.since for run in ledger.runs.values() if not run.finished)
    for tile, failures in list(ledger.failures.items()):
        latest = [] if tile in ledger.done else failures[-_KEPT_FAILURES:]
        ledger.failures[tile] = [failure for failure in failures if failure.serial > horizon or failure in latest]
        if not ledger.failures[tile]:
            del ledger.failures[tile]
