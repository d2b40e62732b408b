"""
Hand a training run's events to an Airflow task, each until it has been delivered once.

Airflow stores a task's events only if the task succeeds, and the task cannot learn whether it will. So an event stays
in the outbox, marked with its sender, until a later task has found it in Airflow.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from ckpt_provider._engine.checkpoints import events
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.outbox import Event, Outbox, Sender
from ckpt_provider._engine.checkpoints.retention import rules
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
from ckpt_provider._engine.state.store import retry_on_conflict

Delivery = Literal["delivered", "lost", "under way"]
FindDelivery = Callable[[Event, Sender], Awaitable[Delivery]]


async def take(
    folder: ManagedFolder, policy: RetentionPolicy, sender: Sender, find_delivery: FindDelivery, limit: int
) -> list[Event]:
    """The events that ``sender`` is to emit, the oldest first."""

    async def attempt() -> list[Event]:
        await folder.scan()
        catalog = folder.catalog
        if not (catalog.outbox or folder.snapshot.checkpoints):  # it may be a bare mount point
            return []
        outbox = catalog.outbox = catalog.outbox or Outbox()
        found = {each.id: await find_delivery(each, each.sender) for each in outbox.waiting if each.sender}
        outbox.waiting = [each for each in outbox.waiting if found.get(each.id) != "delivered"]
        events.note(folder.snapshot, catalog)
        if (rule := policy.keep_best) and (best := rules.best(folder.snapshot, catalog.evals_by_save(), policy)):
            events.note_best(catalog, best[0], rule.metric, rule.mode, best[1])
        taken = [each for each in outbox.waiting if found.get(each.id) != "under way"][:limit]
        for each in taken:
            each.sender = sender
            each.prefix = each.prefix or events.proven_prefix(catalog, each.checkpoint, each.save)
        await folder.ensure_catalog()
        await folder.store.commit()
        return taken

    return await retry_on_conflict(attempt)


def describe(event: Event, root: str) -> dict[str, Any]:
    """What a DAG that starts on the event is told."""
    return {
        "id": event.id,
        "checkpoint": event.checkpoint,
        "save": event.save,
        "step": event.step,
        "path": f"{root}/{event.load_name}",
        "copy": event.prefix and f"{event.prefix}/{event.load_name}",
        "metrics": event.metrics,
        **event.details,
    }
