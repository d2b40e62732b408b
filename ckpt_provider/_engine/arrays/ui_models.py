"""What a run publishes for the Tiles tab. Each value has a bounded size; see docs/tiles-tab.md."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel

from ckpt_provider._engine.arrays import report
from ckpt_provider._engine.arrays.attempt_history import ArrayOutline, AttemptHistory, AttemptInfo, newest_arrays
from ckpt_provider._engine.arrays.causes import Cause, causes_of, latest_failures, too_little_memory, too_little_time
from ckpt_provider._engine.arrays.ledger import ArraySubmission, CampaignRun, Failure, Ledger
from ckpt_provider._engine.arrays.run_end import Cancelled, Finished, RunEnd
from ckpt_provider._engine.arrays.run_status import RunStatus
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import exit_status, node_health, states
from ckpt_provider._engine.slurm.cost import Accounts

MAP_SPANS = 100_000
_MOST_FAILURES = 1000
_FAILURES_PER_TILE = 10
_MOST_RUNNING = 1000
_MOST_REASONS = 5

State = Literal[
    "done", "checking", "running", "queued", "waiting", "failed", "cancelled", "done_elsewhere", "missing_elsewhere"
]
"""
A tile is ``checking`` when its script has ended, and we have yet to see its job's end, its output or its record. The
last two states are for the campaign's tiles that this run was not asked for.
"""


class BadNode(BaseModel):
    name: str
    reason: str
    until: float


class TileMap(BaseModel):
    key: ClassVar[str] = "tile_map"

    output: str
    noun: str = "tile"
    at: float
    poll_interval: float
    final: bool
    states: dict[State, Ranges]
    counts: dict[State, int]
    """Of all tiles, even where ``states`` and ``causes`` are cut short."""
    causes: list[Cause]
    done_over_time: list[tuple[int, int]]
    """Seconds since the run began, and the tiles done by then."""
    eta_seconds: int | None
    resubmits: int
    halted: str
    pending: list[str]
    stuck: bool
    """Whether a reason in ``pending`` needs a person."""
    was_cancelled: bool = False
    bad_nodes: list[BadNode] = []
    cost: dict[str, Any] | None = None
    """As in the report. Until the run has finished, it is what the records of the ended jobs show."""
    sizing: dict[str, Any] | None = None


class Attempt(AttemptInfo):
    state: Literal["done", "checking", "running", "queued", "failed"]
    cause: str = ""
    at: float | None = None
    charged: bool = True
    earlier_run: bool = False
    last_line: str = ""

    @classmethod
    def of(cls, tile: int, failure: Failure, run: CampaignRun) -> Self:
        resources = too_little_memory([failure]) or too_little_time([failure])
        return cls(
            tile=tile,
            state="failed",
            cause=report.cause(failure) + (f" at {resources}" if resources else ""),
            earlier_run=failure.serial <= run.since,
            last_line=failure.last_line or failure.detail,
            **failure.model_dump(include={"job", "node", "log", "at", "charged"}),
        )


class TileHistory(BaseModel):
    """The attempts that have ended. It changes only when another does."""

    key: ClassVar[str] = "tile_history"

    failures: list[Attempt] = []
    trace: AttemptHistory = AttemptHistory()


class TileJobs(BaseModel):
    """The attempts that have not ended."""

    key: ClassVar[str] = "tile_jobs"

    arrays: list[ArrayOutline] = []
    running: list[AttemptInfo] = []


def tile_map(
    ledger: Ledger,
    run: CampaignRun,
    status: RunStatus,
    running: Sequence[AttemptInfo],
    done_over_time: list[tuple[int, int]],
    now: float,
    end: RunEnd | None,
) -> TileMap:
    cancelled = end.confirmed(ledger) if isinstance(end, Cancelled) else Ranges()
    latest = latest_failures(ledger, run, cancelled)
    active = Ranges.of(each.tile for each in running) & status.in_flight
    at_tile = {each.job: each.tile for each in running}
    checking = (Ranges.union(_ended_unconfirmed(array, at_tile) for array in ledger.arrays) & status.in_flight) - active
    # A run that halts leaves tiles that failed and had a retry still to come.
    failed = Ranges.of(latest) - status.done - status.in_flight - cancelled if end else status.given_up | status.denied
    elsewhere = run.settings.left_out if ledger.sweep else ledger.full - run.tiles
    by_state: dict[State, Ranges] = {
        "done": status.done,
        "checking": checking,
        "running": active,
        "queued": status.in_flight - active - checking,
        "waiting": run.tiles - status.done - status.in_flight - failed - cancelled,
        "failed": failed,
        "cancelled": cancelled,
        "done_elsewhere": elsewhere & ledger.done_for(run),
        "missing_elsewhere": elsewhere - ledger.done_for(run),
    }
    shown = elsewhere | run.tiles
    if sum(len(tiles.spans) for tiles in (*by_state.values(), Ranges.of(latest))) > MAP_SPANS:
        shown = shown.first(MAP_SPANS)
    reasons = report.pending_reasons(ledger)
    spent, usage = end.spent if isinstance(end, Finished) else None, ledger.usage.get(run.caller.key)
    return TileMap(
        output=exit_status.readable(ledger.shown_output),
        noun=ledger.noun,
        at=now,
        poll_interval=run.settings.poll_interval,
        final=end is not None,
        states={state: tiles & shown for state, tiles in by_state.items()},
        counts={state: len(tiles) for state, tiles in by_state.items()},
        causes=causes_of({tile: failure for tile, failure in latest.items() if tile in shown}, failed, status.done),
        done_over_time=done_over_time,
        eta_seconds=report.progress(ledger, run, status, now)["eta_seconds"],
        resubmits=status.resubmits,
        halted=status.halt,
        pending=[states.explain(reason) for reason in reasons[:_MOST_REASONS]],
        stuck=any(map(states.needs_a_person, reasons)),
        was_cancelled=isinstance(end, Cancelled),
        bad_nodes=[
            BadNode(name=name, reason=reason, until=ledger.nodes[name].bad_until)
            for name, reason in node_health.bad_nodes(ledger.nodes, run.started).items()
        ],
        cost=dict(spent["cost"] if spent else Accounts({}).cost(usage.tallies if usage else ())),
        sizing=dict(spent["sizing"]) if spent else None,
    )


def tile_history(ledger: Ledger, run: CampaignRun) -> TileHistory:
    """Where not all failures fit, tiles that are not done come first, and the causes take turns."""
    latest: dict[bool, dict[int, Failure]] = {False: {}, True: {}}
    for tile, past in ledger.failures.items():
        latest[tile in ledger.done][tile] = past[-1]
    groups = ([members for _, members in report.by_cause(each).values()] for each in latest.values())
    turns = (turn for by_cause in groups for turn in zip_longest(*by_cause))
    failures: list[Attempt] = []
    for tile in (tile for turn in turns for tile in turn if tile is not None):
        past = ledger.failures[tile][-_FAILURES_PER_TILE:]
        if len(failures) + len(past) > _MOST_FAILURES:
            break
        failures += [Attempt.of(tile, failure, run) for failure in past]
    return TileHistory(failures=failures, trace=ledger.trace)


def tile_jobs(ledger: Ledger, running: Sequence[AttemptInfo]) -> TileJobs:
    arrays = [array.outline for array in ledger.arrays if array.job_id]
    return TileJobs(arrays=newest_arrays(arrays), running=list(running[:_MOST_RUNNING]))


def attempts(tile: int, state: State | None, ended: TileHistory, jobs: TileJobs) -> list[Attempt]:
    """All that was published of one tile, oldest first."""
    found = {each.job: each for each in ended.failures if each.tile == tile and each.job}
    for array in ended.trace.arrays:
        for node in (node for node, tiles in array.made.items() if tile in tiles):
            found[array.job_of(tile)] = Attempt(tile=tile, job=array.job_of(tile), node=node, state="done")
    holders = [array for array in jobs.arrays if tile in array.tiles]
    if holders and state in ("checking", "running", "queued"):
        job = holders[-1].job_of(tile)
        found.setdefault(job, Attempt(tile=tile, job=job, state=state))
    for seen in (*ended.trace.ended, *jobs.running):
        if seen.tile == tile and seen.job in found:
            found[seen.job] = found[seen.job].model_copy(update=seen.model_dump(exclude_defaults=True))
    return sorted(found.values(), key=lambda each: int(each.job.partition("_")[0]))


def _ended_unconfirmed(array: ArraySubmission, at_tile: Mapping[str, int]) -> Ranges:
    """The tiles of jobs that have left the queue but are not closed, and the earlier tiles of running packs."""
    if array.thieves:
        return Ranges.union(array.started.values()) & array.held
    packs = array.tiles_by_task(task for task in array.open if array.label(task) in at_tile) if array.pack > 1 else {}
    passed = [(tiles[0], at) for task, tiles in packs.items() if tiles[0] < (at := at_tile[array.label(task)])]
    return array.tiles_of(Ranges.of(array.unconfirmed_since)) | (array.tiles & Ranges.merged(passed))
