"""
The keep rules: which checkpoints of one series stay, and why. No I/O.

To add a rule, declare its argument in ``fields.py`` and in the operator, and add its function to ``KEEP_RULES``.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.metrics import metrics_of
from ckpt_provider._engine.checkpoints.retention.config import Best, RetentionPolicy
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.config.parsing import duration_text
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.config.yaml_files import nearest
from ckpt_provider._engine.ranges import Ranges

_NAMES_SHOWN = 10

Kept = Iterable[tuple[Checkpoint, str]]
"""Checkpoints that stay, each with the reason."""


class Series:
    """Checkpoints that are counted together. ``scores`` holds each one's value of the ranking metric, by its name."""

    def __init__(self, checkpoints: Sequence[Checkpoint], scores: Mapping[str, float | None]) -> None:
        self.checkpoints = checkpoints
        self.complete = [each for each in checkpoints if each.complete and each.step is not None]
        self.counted = [each for each in self.complete if each.in_series]
        self.scores = {each.name: value for each in self.counted if (value := scores[each.name]) is not None}


def _last(series: Series, count: int) -> Kept:
    steps = set(sorted({each.step or 0 for each in series.counted})[-count:])
    return [(each, f"one of the last {count}") for each in series.counted if each.step in steps]


def _steps(series: Series, steps: Ranges) -> Kept:
    reason = f"named in {argument('keep_steps')}"
    return [(each, reason) for each in series.checkpoints if each.step is not None and each.step in steps]


def _every(series: Series, spacing: int) -> Kept:
    reason = f"a multiple of {spacing}"
    return [(each, reason) for each in series.checkpoints if each.step is not None and each.step % spacing == 0]


def _within(series: Series, seconds: float) -> Kept:
    """Time counts back from the newest save and not from now, so a run that has stopped does not lose more and more."""
    since = max((each.saved for each in series.complete), default=0) - seconds
    return [(each, f"within {duration_text(seconds)} of the newest") for each in series.complete if each.saved >= since]


def _ranked(series: Series, best: Best) -> list[Checkpoint]:
    """The best last."""
    sign, scores = 1 if best.mode == "max" else -1, series.scores
    ranked = [each for each in series.counted if each.name in scores]
    ranked.sort(key=lambda e: (-math.inf if math.isnan(scores[e.name]) else sign * scores[e.name], e.by_step))
    return ranked


def _best(series: Series, best: Best) -> Kept:
    ranked, scores = _ranked(series, best), series.scores
    return [(e, f"one of the best {best.count} by {best.metric} ({scores[e.name]:g})") for e in ranked[-best.count :]]


KEEP_RULES: dict[str, Callable[[Series, Any], Kept]] = {
    "keep_last": _last,
    "keep_steps": _steps,
    "keep_every": _every,
    "keep_within": _within,
    "keep_best": _best,
}
"""Each rule by the name of its argument. It is given that argument's value, and is off if the value is empty or 0."""


def apply(series: Series, policy: RetentionPolicy) -> dict[str, Kept]:
    """What each rule that is turned on keeps."""
    return {name: rule(series, value) for name, rule in KEEP_RULES.items() if (value := getattr(policy, name))}


def kept(series: Series, policy: RetentionPolicy, now: float) -> Kept:
    """The union of the keep rules and of the always-keep rules, which cannot be turned off."""
    yield from _newest(series)
    for by_one_rule in apply(series, policy).values():
        yield from by_one_rule
    yield from _unscored(series, policy)
    yield from _incomplete(series, policy.remove_incomplete_after, now)


def _newest(series: Series) -> Kept:
    resumable = [each for each in series.complete if each.resumable]
    reasons: dict[str, tuple[Checkpoint, str]] = {}
    for kind, members in (("complete", series.complete), ("resumable", resumable)):
        if not members:
            continue
        by_step, by_time = max(members, key=lambda each: each.by_step), max(members, key=lambda each: each.by_time)
        orders = {by_step.step: " by step", by_time.step: " by time; was the run rolled back?"}
        # A whole step stays, since a loose pattern may take the files of one save for several checkpoints.
        for each in (each for each in members if each.step in orders):
            order = orders[each.step] if len(orders) > 1 else ""
            reasons.setdefault(each.name, (each, f"the newest {kind} checkpoint{order}"))
    return reasons.values()


def _unscored(series: Series, policy: RetentionPolicy) -> Kept:
    """A checkpoint whose metric is unknown may be the best, unless the eval that gives the metric skips its step."""
    if best := policy.keep_best:
        spacing = policy.require_evals.get(best.metric.partition(".")[0], 1)
        for each in series.counted:
            if each.name not in series.scores and (each.step or 0) % spacing == 0:
                yield each, f"its {best.metric} is not known"


def _incomplete(series: Series, remove_after: float | None, now: float) -> Iterator[tuple[Checkpoint, str]]:
    """An incomplete save stays unless it is old, is certainly broken, and a later one can be resumed from."""
    good = [each for each in reversed(series.complete) if each.resumable]
    for each in (each for each in series.checkpoints if not each.complete):
        is_old = remove_after is not None and not each.in_doubt and now - each.changed >= remove_after
        step = math.inf if each.step is None else each.step
        if not (is_old and any((other.step or 0) >= step and other.saved > each.saved for other in good)):
            yield each, f"{'in doubt' if each.in_doubt and each.damaged else 'incomplete'}: {each.incomplete_reason}"


def score(checkpoint: Checkpoint, jobs: Sequence[EvalJob], policy: RetentionPolicy) -> float | None:
    """The checkpoint's value of the metric that ranks checkpoints, if there is one."""
    return metrics_of(checkpoint, jobs).get(policy.keep_best.metric) if policy.keep_best else None


def best(
    snapshot: Snapshot, jobs: Mapping[tuple[str, str], Sequence[EvalJob]], policy: RetentionPolicy
) -> tuple[Checkpoint, float] | None:
    """The checkpoint that ``keep_best`` ranks first, and its score."""
    scores = {each.name: score(each, jobs.get((each.name, each.save), ()), policy) for each in snapshot.checkpoints}
    series = Series(snapshot.checkpoints, scores)
    ranked = _ranked(series, policy.keep_best) if policy.keep_best else []
    return next(((e, series.scores[e.name]) for e in reversed(ranked) if math.isfinite(series.scores[e.name])), None)


def unknown_metric(root: str, policy: RetentionPolicy, known: set[str], evals: Sequence[EvalJob]) -> str:
    """A warning if the metric that ranks checkpoints is none of the ``known`` ones."""
    if not policy.keep_best or (metric := policy.keep_best.metric) in known:
        return ""
    expected = {*policy.require_evals, *(each.name for each in evals if each.state == "due")}
    awaited = expected - {each.name for each in evals if each.state == "done"}
    meant = {name.lower(): name for name in known}.get(nearest(metric, map(str.lower, known)) or "")
    if metric.partition(".")[0] in awaited or (awaited and "." not in metric and not meant):
        return ""  # the eval that may give it has yet to finish for the first time
    names = ", ".join(sorted(known)[:_NAMES_SHOWN])
    hint = f"Did you mean {meant}?" if meant else f"They have {names}" if known else "They have no metrics at all"
    return f"No checkpoint in {root} has the metric {metric}, so {argument('keep_best')} keeps them all. {hint}"
