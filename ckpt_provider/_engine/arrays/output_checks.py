"""Which outputs are on the disk, and which of them count as done."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.ledger import INVALID, VANISHED, CampaignRun, Failure, Ledger, RunSettings
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall

_CLOCK_SKEW_SECONDS = 30
_MOST_TRIED_FOR_EMPTY = 100_000


@dataclass(frozen=True)
class OutputStatus:
    present: Ranges
    modified: dict[int, float] = field(default_factory=dict)
    """When the outputs of tiles that last failed were written."""
    small: Ranges = Ranges()
    """The outputs that are below ``min_size``."""
    unvalidated: Ranges = Ranges()
    """``validate`` has not passed these as they now are."""


async def on_disk(host: Host, ledger: Ledger, tiles: Ranges) -> Ranges:
    spans = await host.one(api.existing_outputs, template=ledger.template, spans=tiles.spans) if tiles else ()
    return Ranges.merged(spans)


async def take(host: Host, campaign: str, ledger: Ledger, settings: RunSettings, tiles: Ranges) -> OutputStatus:
    template, present = ledger.template, await on_disk(host, ledger, tiles)
    failed = [tile for tile in (present & ledger.suspect) - ledger.in_flight if tile in ledger.failures]
    # NFS may serve a listing that is older than an output which we have seen.
    unlisted = list((ledger.done & tiles) - present)
    times = await host.one(api.output_mtimes, template=template, tiles=failed + unlisted) if failed or unlisted else {}
    modified = {tile: times[str(tile)] for tile in failed if str(tile) in times}
    present |= Ranges.of(tile for tile in unlisted if str(tile) in times)
    if not (present and (settings.min_bytes or settings.validator)):
        return OutputStatus(present, modified)
    receipts = _receipts(campaign, settings.validator) if settings.validator else None
    found = await host.one(
        api.check_outputs, template=template, spans=present.spans, min_bytes=settings.min_bytes, receipts=receipts
    )
    return OutputStatus(present, modified, Ranges.merged(found["small"]), Ranges.merged(found["unvalidated"]))


def enter(ledger: Ledger, found: OutputStatus) -> None:
    """Count as done what is on disk, unless it is too small, or a failed or running attempt may have left it."""
    # A file written well after its tile last failed is someone's repair.
    ledger.suspect -= Ranges.of(
        tile
        for tile, when in found.modified.items()
        if ledger.failures.get(tile) and when > ledger.failures[tile][-1].at + _CLOCK_SKEW_SECONDS
    )
    being_made = Ranges.union(array.held for array in ledger.arrays if not array.validates_only)
    done = found.present - found.small - ledger.suspect - ledger.redo - being_made
    ledger.generation += len(done - ledger.done)
    ledger.done = done


def enter_at_the_end(ledger: Ledger, run: CampaignRun, found: OutputStatus, now: float) -> None:
    """
    Mark as not done those of the run's outputs that have vanished or become invalid.

    Each counts as a failed attempt, or a script that removes the outputs of others would run for ever.
    """
    was_done = (ledger.done & run.tiles) - run.unvalidated - ledger.in_flight
    enter(ledger, found)
    changed = was_done & found.unvalidated & ledger.done
    faults = [
        (was_done - found.present, VANISHED, "is gone"),
        (was_done & found.small, INVALID, f"has fewer than the {run.settings.min_bytes} bytes of min_size"),
        (changed & run.validated_again, INVALID, "keeps changing after validate has passed it"),
    ]
    for tiles, cause, fault in faults:
        for tile in tiles:
            detail = f"{ledger.output_of(tile)} {fault}"
            ledger.add_failure(tile, Failure(serial=0, cause=cause, charged=True, at=now, job="", detail=detail))
    run.validated_again |= changed
    run.unvalidated = found.unvalidated


async def empty_among_full(host: Host, ledger: Ledger) -> Ranges:
    """The outputs that are empty though others are not. Where all are empty, they are markers."""
    tried = ledger.done.first(_MOST_TRIED_FOR_EMPTY)
    empty = Ranges.merged(
        await host.one(api.empty_outputs, template=ledger.template, spans=tried.spans) if tried else ()
    )
    return empty if tried - empty else Ranges()


def note_validated(campaign: str, validator: str, signatures: Mapping[int, str]) -> AgentCall[Any]:
    """The line begins with a line end, in case the one before it was cut short."""
    line = json.dumps({"format": 1, "outputs": signatures}, separators=(",", ":"))
    return op(api.append, path=_receipts(campaign, validator), text=f"\n{line}\n")


def _receipts(campaign: str, validator: str) -> str:
    return f"{campaign}/validated.{validator}.jsonl"
