"""Notice that something else, such as a trainer's own limit, removes checkpoints that the rules want. No I/O."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable

from ckpt_provider._engine.checkpoints.catalog import Catalog, Wanted
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
from ckpt_provider._engine.checkpoints.retention.rules import metrics_of
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from ckpt_provider._engine.config.spelling import argument

_WARNED_OF_SECONDS = 86400


class _Rules:
    """The rules, as they bear on one series. A save that has left is judged among those that are there now."""

    def __init__(self, policy: RetentionPolicy, present: Iterable[Wanted]) -> None:
        self._policy, saves = policy, list(present)
        self._steps = sorted({each.step for each in saves})
        self._newest = max((each.saved for each in saves), default=0)
        self._sign = -1 if policy.keep_best and policy.keep_best.mode == "min" else 1
        self._ranks = sorted((self._sign * each.metric, each.step) for each in saves if each.metric is not None)

    def that_wants(self, save: Wanted) -> str:
        policy = self._policy
        if save.step in policy.keep_steps:
            return "keep_steps"
        if policy.keep_every and not save.step % policy.keep_every:
            return "keep_every"
        if policy.keep_best and save.metric is not None:
            better = len(self._ranks) - bisect.bisect_right(self._ranks, (self._sign * save.metric, save.step))
            if better < policy.keep_best.count:
                return "keep_best"
        if policy.keep_within and save.saved >= self._newest - policy.keep_within:
            return "keep_within"
        return "keep_last" if len(self._steps) - bisect.bisect_right(self._steps, save.step) < policy.keep_last else ""


def compare(snapshot: Snapshot, catalog: Catalog, policy: RetentionPolicy, now: float) -> None:
    """Note in the catalog which wanted checkpoints have left since the last collection, and which are wanted now."""
    if not snapshot.checkpoints:  # the file system may not be mounted
        return
    jobs, metric = catalog.jobs_by_save(), policy.keep_best.metric if policy.keep_best else ""
    present: dict[str, dict[str, Wanted]] = defaultdict(dict)
    for each in snapshot.checkpoints:
        if each.step is not None and each.in_series:
            value = metrics_of(each, jobs.get((each.name, each.save), [])).get(metric, math.nan)
            present[each.series][each.name] = Wanted(
                member=min(each.members),
                series=each.series,
                step=each.step,
                saved=int(each.saved),
                metric=value if math.isfinite(value) else None,
            )
    entries = {*snapshot.unrecognised, *(name for each in snapshot.checkpoints for name in (each.name, *each.members))}
    rules = {series: _Rules(policy, saves.values()) for series, saves in present.items()}
    for name, save in catalog.wanted.items():
        if entries.isdisjoint((name, save.member)) and save.series in rules:
            if name in catalog.pins:
                catalog.note_missed(name, "it was pinned", now)
            elif rule := rules[save.series].that_wants(save):
                catalog.note_missed(name, f"{argument(rule)} wanted it", now)
    whole = {each.name for each in snapshot.checkpoints if each.complete} - set(
        catalog.lease.names if catalog.lease else ()
    )
    catalog.wanted = {
        name: save
        for series, saves in present.items()
        for name, save in saves.items()
        if name in whole and (name in catalog.pins or rules[series].that_wants(save))
    }


def warning(root: str, catalog: Catalog, now: float) -> str:
    lately = [f"{name} ({each.why})" for name, each in catalog.missed.items() if now - each.at < _WARNED_OF_SECONDS]
    if not lately:
        return ""
    return (
        f"Checkpoints were removed from {root} too early, and not by us. The latest: {', '.join(lately)}. If the "
        "trainer has a limit of its own, such as save_total_limit, raise it or turn it off"
    )
