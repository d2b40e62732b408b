"""Put in the catalog's outbox what has happened to a training run's checkpoints. No I/O."""

import math
import secrets
from typing import Any

from ckpt_provider._engine.checkpoints.catalog import Catalog, Replica
from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.metrics import metrics_of
from ckpt_provider._engine.checkpoints.outbox import Event, Kind, Record
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot

MAX_WAITING = 500
"""The catalog must stay small if the DAG that emits events is removed. Those that find no room come later."""
_MAX_METRICS = 200


def note(snapshot: Snapshot, catalog: Catalog) -> None:
    """Add each proof and eval that has had no event. A catalog has no outbox until a task has asked for events."""
    if not (outbox := catalog.outbox):
        return
    _withdraw_lost_copies(catalog)
    news: list[tuple[str, Replica | EvalJob]] = [
        *((name, copy) for name, known in catalog.copies.items() for copy in known if copy.proven and not copy.gone),
        *((job.checkpoint, job) for job in catalog.jobs_of(EvalJob).values() if job.state == "done"),
    ]
    news = sorted((each for each in news if not each[1].announced), key=lambda each: each[1].step or 0)
    present = {(each.name, each.save): each for each in snapshot.checkpoints}
    for name, record in news[: max(0, MAX_WAITING - len(outbox.waiting))]:
        checkpoint = present.get((name, record.save)) or Checkpoint(name, record.step, load_name=name, save=record.save)
        if isinstance(record, EvalJob):
            event = _event("evaluated", checkpoint, catalog, eval=record.name, results=record.results)
        else:
            event = _event("proven", checkpoint, catalog)
            event.prefix = record.prefix
        outbox.waiting.append(event)
        record.announced = True


def _withdraw_lost_copies(catalog: Catalog) -> None:
    """An event that has not been sent must not name a copy that has gone since. A new proof gets a new event."""
    assert catalog.outbox
    lost = {(name, c.save, c.prefix): c for name, known in catalog.copies.items() for c in known if c.gone}
    for event in [each for each in catalog.outbox.waiting if not each.sender]:
        if copy := lost.get((event.checkpoint, event.save, event.prefix or "")):
            event.prefix = None
            if event.kind == "proven":
                catalog.outbox.waiting.remove(event)
                copy.announced = False


def note_best(catalog: Catalog, best: Checkpoint, metric: str, mode: str, value: float) -> None:
    """Add an event if it beats all before it. As with ``keep_best``, the later step wins a tie."""
    assert catalog.outbox
    last, sign, step = catalog.outbox.best, 1 if mode == "max" else -1, best.step or 0
    if last and (last.metric, last.mode) == (metric, mode):
        is_beaten = (sign * value, step) > (sign * last.value, last.step)
        if (last.save, last.step) == (best.save, step) or not is_beaten:
            return
    catalog.outbox.best = Record(metric=metric, mode=mode, value=value, step=step, save=best.save)
    catalog.outbox.waiting.append(_event("best", best, catalog, metric=metric, value=value))


def proven_prefix(catalog: Catalog, name: str, save: str) -> str | None:
    copies = reversed(catalog.copies.get(name, []))
    return next((each.prefix for each in copies if each.save == save and each.proven and not each.gone), None)


def _event(kind: Kind, checkpoint: Checkpoint, catalog: Catalog, **details: Any) -> Event:
    jobs = [job for job in catalog.jobs_of(EvalJob, checkpoint.name).values() if job.save == checkpoint.save]
    metrics = checkpoint.metrics | {k: v for k, v in metrics_of(checkpoint, jobs).items() if "." in k}
    return Event(
        id=secrets.token_hex(8),
        kind=kind,
        checkpoint=checkpoint.name,
        save=checkpoint.save,
        step=checkpoint.step,
        load_name=checkpoint.load_name,
        prefix=proven_prefix(catalog, checkpoint.name, checkpoint.save),
        metrics={k: v if math.isfinite(v) else None for k, v in list(metrics.items())[:_MAX_METRICS]},
        details=details,
    )
