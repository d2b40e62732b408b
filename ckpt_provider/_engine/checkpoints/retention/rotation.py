"""Notice that something else, such as a trainer's own limit, removes checkpoints that the rules want. No I/O."""

import math
from collections.abc import Mapping

from ckpt_provider._engine.checkpoints.catalog import Catalog, Wanted
from ckpt_provider._engine.checkpoints.retention import rules
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.config.spelling import argument

_WARNED_OF_SECONDS = 86400


def compare(snapshot: Snapshot, catalog: Catalog, policy: RetentionPolicy, now: float) -> None:
    """Note in the catalog which wanted checkpoints have left since the last collection, and which are wanted now."""
    if not snapshot.checkpoints:  # the file system may not be mounted
        return
    jobs, before, catalog.wanted = catalog.evals_by_save(), catalog.wanted, {}
    entries = {*snapshot.unrecognised, *(name for each in snapshot.checkpoints for name in (each.name, *each.members))}
    gone = {name: save for name, save in before.items() if entries.isdisjoint((name, save.member))}
    staying = {e.name for e in snapshot.checkpoints if e.complete} - set(catalog.lease.names if catalog.lease else ())
    for series, checkpoints in snapshot.by_series().items():
        present = {
            each.name: _record(each, each.step, rules.score(each, jobs.get((each.name, each.save), []), policy))
            for each in checkpoints
            if each.step is not None and each.in_series
        }
        if present and (left := {name: save for name, save in gone.items() if save.series == series}):
            wanted = _why_wanted(present | left, catalog, policy)
            for name in filter(wanted.__contains__, left):
                catalog.note_missed(name, wanted[name], now)
        wanted = _why_wanted(present, catalog, policy)
        catalog.wanted |= {name: save for name, save in present.items() if name in wanted and name in staying}


def _record(checkpoint: Checkpoint, step: int, score: float | None) -> Wanted:
    member, metric = min(checkpoint.members), score if score is not None and math.isfinite(score) else None
    return Wanted(member=member, series=checkpoint.series, step=step, saved=int(checkpoint.saved), metric=metric)


def _why_wanted(saves: Mapping[str, Wanted], catalog: Catalog, policy: RetentionPolicy) -> dict[str, str]:
    """All the saves count as complete, since a trainer may remove an old one before its new one is finished."""
    checkpoints = [Checkpoint(name, save.step, saved=save.saved) for name, save in saves.items()]
    kept = rules.apply(rules.Series(checkpoints, {name: save.metric for name, save in saves.items()}), policy)
    by_rules = {each.name: f"{argument(rule)} wanted it" for rule in kept for each, _ in kept[rule]}
    return by_rules | dict.fromkeys(catalog.pins, "it was pinned")


def warning(root: str, catalog: Catalog, now: float) -> str:
    lately = [f"{name} ({each.why})" for name, each in catalog.missed.items() if now - each.at < _WARNED_OF_SECONDS]
    if not lately:
        return ""
    return (
        f"Checkpoints were removed from {root} too early, and not by us. The latest: {', '.join(lately)}. If the "
        "trainer has a limit of its own, such as save_total_limit, raise it or turn it off"
    )
