"""What the Checkpoints tab reads of a collection's report. A field with a default is missing from older reports."""

from typing import Any, Literal

from pydantic import BaseModel


class EvalDetail(BaseModel):
    cause: str = ""
    log: str = ""
    log_tail: str = ""
    held_by: str = ""
    waits_for: list[str] = []


class Row(BaseModel):
    name: str
    step: int | None
    size: int
    saved: float
    complete: bool
    slimmed: bool = False
    bytes_dropped: int = 0
    verdict: Literal["keep", "blocked", "delete"]
    reasons: list[str]
    pinned: bool
    upload: Literal["proven", "unproven", "under way"] | None
    copy_state: Literal["proven", "missing", "unproven", "under way", "unchecked", "not needed"] | None = None
    copy_detail: str = ""
    evals: dict[str, Literal["due", "done", "failed"]]
    eval_details: dict[str, EvalDetail] = {}
    metric: float | None
    metrics: dict[str, float | None]


class Trashed(BaseModel):
    name: str
    size: int
    deleted: float
    slimmed: bool = False


class Best(BaseModel):
    metric: str
    mode: Literal["min", "max"]


class Disk(BaseModel):
    free_bytes: int
    total_bytes: int


class Report(BaseModel):
    path: str
    layout: str | None
    at: float
    delete: bool
    archive_root: str | None = None
    archive_every: int | None = None
    checkpoints: list[Row]
    deleted: list[str]
    bytes_freed: int
    bytes_to_free: int
    bytes_to_trash: int = 0
    metric: Best | None
    unrecognised: list[str]
    trash: list[Trashed]
    disk: Disk
    history: list[dict[str, Any]]
    notes: list[str]
    warnings: dict[str, str]
    errors: list[str]
