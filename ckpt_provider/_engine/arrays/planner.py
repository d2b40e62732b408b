"""
Decide from the ledger which arrays to submit or withdraw, and which throttles to raise. No I/O.

Slurm throttles each array alone, so ``max_running`` is shared out among the arrays as their ``%N``.
All work is queued at once, in arrays sized to their share so that they drain together, and the slots
that one array no longer needs go to the others.
"""

import heapq
import math
from dataclasses import dataclass, field, replace

from ckpt_provider._engine.arrays import bad_nodes
from ckpt_provider._engine.arrays.ledger import ArraySubmission, CampaignRun, Ledger, Resources
from ckpt_provider._engine.arrays.run_status import RunStatus, status_of
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import node_health, states
from ckpt_provider._engine.slurm.exit_status import SubmitError

_POLLS_BETWEEN_PROBES = 5
_MOST_SPANS = 20_000
"""An array's batch script lists its ranges of tiles, and Slurm takes no script over 4 MB."""
_LONGEST_INDEX_LIST = 30_000
"""In characters. It is one argument of sbatch."""
_MOST_VALIDATED_PER_JOB = 100
MOST_PROBES = 3


@dataclass(frozen=True)
class PlannedArray:
    tiles: Ranges
    pack: int
    throttle: int
    escalated: Resources
    is_retry: bool
    validates_only: bool = False
    is_probe: bool = False

    @property
    def tasks(self) -> int:
        return math.ceil(len(self.tiles) / self.pack)

    def as_submission(self, key: str, index_limit: int = 0) -> ArraySubmission:
        """The indices are the tiles if those are below ``index_limit``, so that squeue and sacct speak of tiles."""
        fits = self.tiles.spans[-1][1] < index_limit and len(str(self.tiles)) <= _LONGEST_INDEX_LIST
        by_tile = fits and self.pack == 1
        return ArraySubmission(
            name="",
            is_array=True,
            open=self.tiles if by_tile else Ranges(((0, self.tasks - 1),)),
            indexed_by_tile=by_tile,
            validates_only=self.validates_only,
            run=key,
            tiles=self.tiles,
            pack=self.pack,
            throttle=self.throttle,
            told_throttle=self.throttle,
            escalated=self.escalated,
            is_retry=self.is_retry,
            is_probe=self.is_probe,
        )


@dataclass
class Plan:
    withdraw: list[ArraySubmission] = field(default_factory=list)
    throttles: list[tuple[ArraySubmission, int]] = field(default_factory=list)
    submit: list[PlannedArray] = field(default_factory=list)
    revise_nodes: list[tuple[ArraySubmission, list[str]]] = field(default_factory=list)
    finished: bool = False

    def __bool__(self) -> bool:
        return bool(self.withdraw or self.throttles or self.submit or self.revise_nodes or self.finished)


def plan(ledger: Ledger, key: str, now: float) -> Plan:
    run = ledger.runs[key]
    status = status_of(ledger, run)
    waiting = _waiting(ledger, run, status)
    # A halted run does not wait for the jobs of another that goes on.
    busy = any(array.run == key for array in ledger.arrays) if status.halt else status.in_flight
    if run.finished or not (waiting or busy):
        return Plan(finished=True)
    result = Plan()
    throttled = _review_queued(ledger, key, status, result)
    result.revise_nodes = [each for each in node_revisions(ledger, run.user, now) if each[0] not in result.withdraw]
    groups = _within_room(waiting, ledger, run, now)
    free = ledger.max_running - sum(array.slots for array in ledger.arrays)
    shares = _share_out(free, [(group.tasks, 0) for group in groups] + [(a.live, a.throttle) for a in throttled])
    for group, share in zip(groups, shares, strict=False):
        result.submit += _split(group, share, run.settings.array_size)
    result.throttles += _raise(throttled, sum(shares[len(groups) :]))
    return result


def _review_queued(ledger: Ledger, key: str, status: RunStatus, result: Plan) -> list[ArraySubmission]:
    """Add to the plan what the arrays in the queue need, and return those that could use more slots."""
    # Throttles only rise, so a lower cap takes effect by withdrawing the pending work and queueing it again.
    over_cap = sum(array.slots for array in ledger.arrays if not array.adopted) > ledger.max_running
    throttled = []
    for array in ledger.arrays:
        if not (array.job_id and array.is_controlled_by(ledger.runs[key].user)):
            continue
        unwanted = status.broken and array.run == key and not array.is_retry
        if array.withdrawn or over_cap or unwanted or cannot_start(array) or excludes_too_much(array):
            result.withdraw += [array] if array.pending else []
        elif array.live > array.throttle and not array.throttle_is_fixed:
            throttled.append(array)
        elif array.told_throttle < array.throttle:
            result.throttles.append((array, array.throttle))
    return throttled


def _within_room(waiting: list[PlannedArray], ledger: Ledger, run: CampaignRun, now: float) -> list[PlannedArray]:
    """As much of the waiting work as may be added to the queue."""
    room = _room(run, now) - sum(array.live for array in ledger.arrays) if now >= run.not_before else 0
    groups = []
    for group in waiting:
        if (tasks := min(group.tasks, room)) > 0:
            groups.append(replace(group, tiles=group.tiles.first(tasks * group.pack)))
            room -= tasks
    return groups


def node_revisions(ledger: Ledger, user: str | None, now: float) -> list[tuple[ArraySubmission, list[str]]]:
    """The queued arrays that should exclude other nodes than they do, each with those nodes."""
    ours = (array for array in ledger.arrays if array.is_controlled_by(user) and not array.withdrawn)
    wishes = ((array, node_health.revised(array, array.pending, ledger.nodes, now)) for array in ours)
    return [(array, wanted) for array, wanted in wishes if wanted is not None]


def excludes_too_much(array: ArraySubmission) -> bool:
    return array.exclusion.is_untested and any(map(states.fits_no_node, array.pending))


def cannot_start(array: ArraySubmission) -> bool:
    """Whether we have raised an array's memory or time to more than the site will ever grant."""
    too_much = any(states.asks_too_much(reason) and is_ours_to_lower(array, reason) for reason in array.pending)
    return too_much and not excludes_too_much(array)


def is_ours_to_lower(array: ArraySubmission, reason: str) -> bool:
    return array.escalated != Resources() or (bool(array.pack_minutes) and states.is_about_time(reason))


def lower(run: CampaignRun, array: ArraySubmission) -> None:
    """Make later arrays ask for less than this one did."""
    if array.pack_minutes:
        run.largest_pack = min(run.pack, array.pack // 2)
    elif array.escalated not in run.unobtainable:
        run.unobtainable.append(array.escalated)


def note_refusal(
    ledger: Ledger, run: CampaignRun, array: ArraySubmission, kind: SubmitError, message: str, now: float
) -> None:
    """Make sure that the next plan does not ask for the same again."""
    if kind is SubmitError.SUBMIT_LIMIT:
        queued = sum(other.live for other in ledger.arrays if other is not array)
        run.room = (now, queued + array.live // 2)
    elif kind is SubmitError.BAD_INPUT and is_ours_to_lower(array, message):
        lower(run, array)
    else:
        if kind is not SubmitError.UNAVAILABLE:
            run.errors, run.last_error = run.errors + 1, f"sbatch said: {message}"
        run.not_before = now + run.settings.poll_interval * 0.9


def _waiting(ledger: Ledger, run: CampaignRun, status: RunStatus) -> list[PlannedArray]:
    if status.out_of_errors:
        return []
    # A retry has its job to itself, so that a second failure is surely its own.
    groups = [PlannedArray(tiles, 1, 0, resources, True) for resources, tiles in status.retries.items()]
    if groups and bad_nodes.lacks_comparison(ledger):
        # The budget may not outlast a second bad node, so the other retries wait for what one of them finds.
        if any(array.is_probe and array.run == run.caller.key for array in ledger.arrays):
            groups = []
        elif run.probes < MOST_PROBES:
            groups = [replace(groups[0], tiles=groups[0].tiles.first(1), is_probe=True)]
    if status.untried and not status.broken:
        groups.append(PlannedArray(status.untried, run.pack, 0, Resources(), False))
    result = []
    for group in groups:
        # A waiting tile that has an output needs only to be validated. That is quick, so many share a job.
        made = group.tiles & ledger.done
        share = min(_MOST_VALIDATED_PER_JOB, math.ceil(len(made) / ledger.max_running))
        result.append(replace(group, tiles=made, pack=1 if group.is_retry else share, validates_only=True))
        result.append(replace(group, tiles=group.tiles - made))
    return [group for group in result if group.tiles]


def _room(run: CampaignRun, now: float) -> int:
    """How many tasks to keep queued. After a refusal it doubles now and then, since others' jobs end too."""
    if not run.room:
        return run.settings.max_queued
    refused_at, tasks = run.room
    doublings = int(max(0, now - refused_at) / (_POLLS_BETWEEN_PROBES * run.settings.poll_interval))
    return min(run.settings.max_queued, ((tasks + 1) << min(doublings, 32)) - 1)


def _share_out(free: int, takers: list[tuple[int, int]]) -> list[int]:
    """Give each free slot to whichever of the ``(tasks, slots)`` would otherwise finish last."""
    shares = [0] * len(takers)
    heap = [(-tasks / slots if slots else -math.inf, index) for index, (tasks, slots) in enumerate(takers)]
    heapq.heapify(heap)
    while free > 0 and heap:
        _, index = heapq.heappop(heap)
        shares[index] += 1
        free -= 1
        tasks, slots = takers[index][0], takers[index][1] + shares[index]
        if slots < tasks:
            heapq.heappush(heap, (-tasks / slots, index))
    return shares


def _split(group: PlannedArray, slots: int, array_size: int) -> list[PlannedArray]:
    arrays = []
    tiles, tasks = group.tiles, group.tasks
    for remaining in range(min(slots, math.ceil(tasks / array_size)), 0, -1):
        throttle = min(math.ceil(slots / remaining), array_size)
        size = min(array_size, max(math.ceil(tasks * throttle / slots), tasks - (remaining - 1) * array_size))
        if len(tiles.spans) > _MOST_SPANS:
            size = min(size, max(1, len(Ranges(tiles.spans[:_MOST_SPANS])) // group.pack))
        taken = tiles.first(size * group.pack)
        arrays.append(replace(group, tiles=taken, throttle=throttle))
        tiles, tasks, slots = tiles - taken, tasks - size, slots - throttle
    return arrays


def _raise(arrays: list[ArraySubmission], slots: int) -> list[tuple[ArraySubmission, int]]:
    """Raise throttles. Each change costs a command, so the slots go to as few arrays as can use them."""
    changes = []
    for array in sorted(arrays, key=lambda each: -each.live / each.throttle):
        extra = min(slots, array.live - array.throttle)
        slots -= extra
        if extra or array.told_throttle < array.throttle:
            changes.append((array, array.throttle + extra))
    return changes
