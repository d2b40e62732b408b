"""
Tell a bad node from a broken script, by what becomes of tiles on each node. No I/O.

A node is bad if a job loses it, or if different tiles fail on it, more often than chance explains, while other nodes
do their work. The tiles then get back what those failures cost them. If they go on to fail on good nodes too, the
fault was theirs after all, and that is undone.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ckpt_provider._engine.arrays import reconcile
from ckpt_provider._engine.arrays.attempt_history import AttemptInfo
from ckpt_provider._engine.arrays.ledger import INVALID, NO_OUTPUT, ArraySubmission, Failure, Ledger, NodeTally
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import hostlist, node_health
from ckpt_provider._engine.slurm.states import LOST_ITS_NODE, TerminalState
from ckpt_provider._engine.slurm.submission import TaskResult

# Running out of memory or time is left out: that calls for a larger request, wherever it happens.
_EVIDENCE = {TerminalState.FAILED, TerminalState.LOST, NO_OUTPUT, INVALID, *LOST_ITS_NODE}
_LEAST_TILES = 3
_FAILURES_PER_SUCCESS = 2
"""A node that fails no more tiles than this for each that succeeds is not suspected."""
_SUCCESSES_TO_RECOVER = 3
_CHANCE = 0.01
_MOST_NODES_BLAMED_BY_A_TILE = 3
_MOST_TALLIES = 300


class Outcome(NamedTuple):
    ended: float
    started: float
    tile: int
    nodes: str
    failure: Failure | None


def outcomes(ledger: Ledger, array: ArraySubmission, closed: Mapping[int, TaskResult], now: float) -> Iterator[Outcome]:
    """What the tasks that have just been closed show about their nodes."""
    for task, tiles in {}.items() if array.adopted or array.validates_only else array.tiles_of_ended(closed).items():
        result = closed[task]
        for tile in reconcile.outcomes(tiles, result):
            script_run, past = result.script_runs.get(tile), ledger.failures.get(tile)
            failure = past[-1] if past and tile in ledger.suspect else None
            if not failure or failure.cause in _EVIDENCE:
                started = script_run.started if script_run else now
                yield Outcome((script_run and script_run.ended) or now, started, tile, result.node, failure)


def review(ledger: Ledger, ended: Iterable[Outcome], running: Sequence[AttemptInfo], now: float) -> None:
    """Enter a poll's outcomes in the tallies of the nodes, and then judge each node."""
    for tally in ledger.nodes.values():
        if now >= tally.bad_until and (tally.by_failures or not tally.is_suspect(now)):
            tally.end_suspicion()
    by_node: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in sorted(ended, key=lambda each: each.ended):
        for name in hostlist.expand(outcome.nodes):
            by_node[name].append(outcome)
    recoveries = [each for name, seen in by_node.items() for each in _enter(_tally(ledger, name), seen, now)]
    for tally in ledger.nodes.values():
        # Another node has failed about as many tiles, and works again. So the cause was shared, and has passed.
        if not tally.by_failures and any(at >= tally.failed_at and 2 * n >= tally.strikes for at, n in recoveries):
            tally.end_suspicion()
    if accused := {name: tally for name, tally in ledger.nodes.items() if _is_accused(tally)}:
        seconds: dict[str, list[int]] = defaultdict(list)
        for attempt in running:
            for name in hostlist.expand(attempt.node):
                seconds[name].append(attempt.seconds or 0)
        slowest = max(tally.slowest_failure for tally in accused.values())
        going_on = {name: sum(node_health.outlasts(s, slowest) for s in each) for name, each in seconds.items()}
        for name in filter(going_on.get, going_on):
            _tally(ledger, name).worked_at = now
        for name, tally in accused.items():
            _judge(ledger, name, going_on, sum(s > tally.slowest_failure + 1 for s in seconds[name]), now)
    _forget_some(ledger, now)


def lacks_comparison(ledger: Ledger) -> bool:
    """Whether tiles keep failing on a node, and no other node shows whether the script works."""
    accused = (tally for tally in ledger.nodes.values() if _is_accused(tally) and not tally.by_failures)
    return any(not _working_since(ledger, tally.suspected_at) for tally in accused)


def _tally(ledger: Ledger, name: str) -> NodeTally:
    return ledger.nodes[name] if name in ledger.nodes else ledger.nodes.setdefault(name, NodeTally())


def _is_accused(tally: NodeTally) -> bool:
    return len(tally.tiles) >= _LEAST_TILES


def _working_since(ledger: Ledger, time: float) -> dict[str, NodeTally]:
    return {name: tally for name, tally in ledger.nodes.items() if tally.worked_at >= time and not _is_accused(tally)}


def _enter(tally: NodeTally, seen: Sequence[Outcome], now: float) -> list[tuple[float, int]]:
    """Returns, for each time that the node recovered from many failures, when that was and how many they were."""
    failed: list[int] = []
    recoveries = []
    for ended, started, tile, nodes, failure in seen:
        if failure and failure.cause in LOST_ITS_NODE and len(hostlist.expand(nodes)) == 1:
            tally.mark_bad(f"job {failure.job} ended as {failure.cause}", now)
        elif failure:
            if not tally.strikes:
                tally.suspected_at, tally.first_serial = now, failure.serial
            failed.append(tile)
            tally.first_serial = min(tally.first_serial, failure.serial)
            tally.failures, tally.strikes, tally.streak, tally.failed_at = (
                tally.failures + 1,
                tally.strikes + 1,
                0,
                ended,
            )
            tally.slowest_failure = max(tally.slowest_failure, round(ended - started))
        else:
            tally.successes, tally.worked_at = tally.successes + 1, now
            if not tally.strikes:
                continue
            tally.successes_since, tally.streak = tally.successes_since + 1, tally.streak + (started > tally.failed_at)
            is_outweighed = tally.strikes <= _FAILURES_PER_SUCCESS * tally.successes_since and not tally.by_failures
            if is_outweighed or tally.streak >= _SUCCESSES_TO_RECOVER:
                recoveries += [(ended, tally.strikes)] if tally.strikes >= _LEAST_TILES else []
                tally.bad_until = min(tally.bad_until, now) if tally.by_failures else tally.bad_until
                tally.end_suspicion()
                failed = []
    tally.tiles |= Ranges.of(failed)
    return recoveries


def _judge(ledger: Ledger, name: str, going_on: Mapping[str, int], going_on_here: int, now: float) -> None:
    """:param going_on: By node, how many running tiles are past the point at which others have failed."""
    tally = ledger.nodes[name]
    failures = [
        failure
        for tile in tally.tiles
        for failure in ledger.failures.get(tile, ())
        if failure.serial >= tally.first_serial and failure.cause in _EVIDENCE and name in hostlist.expand(failure.node)
    ]
    if _fail_anywhere(ledger, tally):
        if tally.by_failures:
            tally.acquit()
            for failure in (failure for failure in failures if failure.refunded):
                failure.charged, failure.refunded = True, False
        return
    if not tally.by_failures:
        others = _working_since(ledger, tally.suspected_at)
        good = sum(other.successes + going_on.get(node, 0) for node, other in others.items())
        bad = sum(other.failures for other in others.values())
        if not (others and _is_beyond_chance(len(tally.tiles), tally.successes_since + going_on_here, bad, good)):
            return
        tally.mark_bad(f"{len(tally.tiles)} {ledger.noun}s failed while other nodes worked", now)
        tally.by_failures = True
    for failure in failures:
        failure.charged, failure.refunded = False, failure.refunded or failure.charged
        if run := ledger.runs.get(failure.error_of):
            run.errors, failure.error_of = max(0, run.errors - 1), ""


def _fail_anywhere(ledger: Ledger, tally: NodeTally) -> bool:
    """Whether the tiles that failed on a node, once they were tried on others, have mostly failed there too."""
    good = {name for name, other in ledger.nodes.items() if other.successes and not other.by_failures}
    hopeless = 0
    for tile in tally.tiles - ledger.done:
        past = ledger.failures.get(tile, ())
        places = {each.node for each in past if each.cause in _EVIDENCE and each.serial > ledger.nodes_since}
        on_a_good_node = len(places) > 1 and any(good.issuperset(hostlist.expand(place)) for place in places)
        hopeless += on_a_good_node or len(places) > _MOST_NODES_BLAMED_BY_A_TILE
    return hopeless > max(1, len(tally.tiles & ledger.done))


def _is_beyond_chance(failed: int, succeeded: int, failed_elsewhere: int, succeeded_elsewhere: int) -> bool:
    """Whether a node's failures are too many for a script that fails at random, as often as it does elsewhere."""
    if failed <= _FAILURES_PER_SUCCESS * succeeded:
        return False
    rate = (failed_elsewhere + 0.5) / (failed_elsewhere + succeeded_elsewhere + 1)
    ways = math.lgamma(failed + succeeded + 1) - math.lgamma(failed + 1) - math.lgamma(succeeded + 1)
    # Each failure elsewhere could have begun such a series too.
    return math.log(failed_elsewhere + 1) + ways + failed * math.log(rate) < math.log(_CHANCE)


def _forget_some(ledger: Ledger, now: float) -> None:
    def worth(name: str) -> tuple[bool, int, float]:
        tally = ledger.nodes[name]
        return tally.bad_until > now, tally.strikes, tally.worked_at

    for name in sorted(ledger.nodes, key=worth)[:-_MOST_TALLIES]:
        del ledger.nodes[name]
