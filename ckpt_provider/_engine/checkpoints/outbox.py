"""Events as the catalog stores them, from when they happen until they are known to have been delivered."""

from typing import Literal

from ckpt_provider._engine.state.stored_part import StoredPart

Kind = Literal["proven", "evaluated", "best"]


class Sender(StoredPart):
    """The Airflow task that took an event to emit it, and when, by Airflow's clock."""

    dag_id: str
    run_id: str
    task_id: str
    at: float


class Event(StoredPart):
    id: str
    kind: Kind
    checkpoint: str
    save: str
    step: int | None
    load_name: str
    prefix: str | None
    """That of the checkpoint's proven copy."""
    metrics: dict[str, float | None]
    details: dict[str, str | float | None] = {}
    """What only its kind has."""
    sender: Sender | None = None


class Record(StoredPart):
    """The best checkpoint so far, which the next has to beat even if this one has left the folder."""

    metric: str
    mode: str
    value: float
    step: int
    save: str


class Outbox(StoredPart):
    waiting: list[Event] = []
    best: Record | None = None
