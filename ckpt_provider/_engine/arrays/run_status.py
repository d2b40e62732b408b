"""Work out a run's tile states and retry budget from the ledger alone, so that overlapping runs agree on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ckpt_provider._engine.arrays.ledger import CampaignRun, Ceilings, Failure, Ledger, Resources
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.states import TerminalState

FREE_RETRIES = 20
"""Past this many failures that are not its fault, a tile is charged anyway: it may be what kills the nodes."""

GROWTH = 2
DEFAULT_CEILING = 4
"""Unless the user sets a ceiling, memory and time grow to this many times the tile's first request."""


@dataclass(frozen=True)
class RunStatus:
    done: Ranges
    in_flight: Ranges
    untried: Ranges
    """Waiting, with no failure charged to them."""
    retries: dict[Resources, Ranges]
    """Waiting for a retry that the budget has granted, by what they need."""
    given_up: Ranges
    denied: Ranges
    """Failed, and refused a retry by the budget."""
    resubmits: int
    broken: str
    """Why the script is taken to be broken, if it is."""
    out_of_errors: str

    @property
    def halt(self) -> str:
        return self.out_of_errors or self.broken


def history(ledger: Ledger, run: CampaignRun, tile: int) -> list[Failure]:
    return [failure for failure in ledger.failures.get(tile, ()) if failure.serial > run.since]


def charged(failures: Sequence[Failure]) -> list[Failure]:
    free = [failure.serial for failure in failures if not failure.charged][:FREE_RETRIES]
    return [failure for failure in failures if failure.serial not in free]


def out_of_attempts(ledger: Ledger, run: CampaignRun) -> Ranges:
    """The tiles that this run will not submit again, though another may."""
    limit = run.settings.max_attempts
    return Ranges.of(tile for tile in ledger.failures if len(charged(history(ledger, run, tile))) >= limit)


def status_of(ledger: Ledger, run: CampaignRun) -> RunStatus:
    settings = run.settings
    in_flight = ledger.in_flight & run.tiles
    done = (ledger.done_for(run) & run.tiles) - in_flight
    idle = run.tiles - done - in_flight
    counted = {tile: charged(history(ledger, run, tile)) for tile in ledger.failures if tile in run.tiles}
    counted = {tile: failures for tile, failures in counted.items() if failures}
    # Retries are granted in the order that they were needed, whether or not a slot is free for them yet.
    needs = sorted(
        (f.serial, tile) for tile, failures in counted.items() for f in failures[: settings.max_attempts - 1]
    )
    allowance = max(0, settings.max_resubmits - run.earlier_resubmits)
    given_up = Ranges.of(tile for tile, failures in counted.items() if len(failures) >= settings.max_attempts) & idle
    denied = (Ranges.of(tile for _, tile in needs[allowance:]) & idle) - given_up
    retries: dict[Resources, list[int]] = {}
    for tile in (Ranges.of(counted) & idle) - given_up - denied:
        retries.setdefault(next_resources(counted[tile], settings.ceilings, run.unobtainable), []).append(tile)
    broken = out_of_errors = ""
    if denied:
        broken = f"max_resubmits ({settings.max_resubmits}) is spent"
    elif len(done) <= run.done_at_start and len(given_up) > max(settings.max_resubmits, settings.max_errors):
        broken = f"{len(given_up)} {ledger.noun}s have failed and none has succeeded"
    if run.errors and run.errors >= settings.max_errors:
        out_of_errors = f"max_errors ({settings.max_errors}) is spent; the last: {run.last_error}"
    return RunStatus(
        done=done,
        in_flight=in_flight,
        untried=idle - Ranges.of(counted),
        retries={resources: Ranges.of(tiles) for resources, tiles in retries.items()},
        given_up=given_up,
        denied=denied,
        resubmits=run.earlier_resubmits + min(len(needs), allowance),
        broken=broken,
        out_of_errors=out_of_errors,
    )


def next_resources(failures: Sequence[Failure], ceilings: Ceilings, unobtainable: Sequence[Resources]) -> Resources:
    """More of whatever ran out, up to a ceiling. If Slurm would not grant that, the request before it is used."""
    best = Resources()
    memory = [f.resources for f in failures if f.cause == TerminalState.OUT_OF_MEMORY and f.resources.megabytes]
    time = [f.resources for f in failures if f.cause == TerminalState.TIMEOUT and f.resources.minutes]
    for failure in failures:
        resources, change = failure.resources, {}
        if failure.cause == TerminalState.OUT_OF_MEMORY and resources.megabytes:
            amount = _grown(resources.megabytes, memory[0].megabytes, ceilings.megabytes, ceilings.node_megabytes)
            change = {"memory_option": resources.memory_option, "megabytes": amount}
        elif failure.cause == TerminalState.TIMEOUT and resources.minutes:
            amount = _grown(resources.minutes, time[0].minutes, ceilings.minutes, ceilings.partition_minutes)
            change = {"minutes": amount}
        if (wish := best.model_copy(update=change)) not in unobtainable:
            best = wish
    return best


def _grown(last: int, first: int | None, own_ceiling: int | None, site_ceiling: int | None) -> int:
    ceilings = [own_ceiling or (first or last) * DEFAULT_CEILING, *([site_ceiling] if site_ceiling else [])]
    return max(last, min(last * GROWTH, *ceilings))
