"""What tasks publish for the overview page. Each value is small, whatever it sums up; see docs/overview.md."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

_TEXT_LENGTH = 400
_LISTED = 5

Text = Annotated[str, AfterValidator(lambda text: text if len(text) <= _TEXT_LENGTH else f"{text[:_TEXT_LENGTH]}…")]
Texts = Annotated[list[Text], AfterValidator(lambda texts: texts[:_LISTED])]
Subject = Literal["folder", "campaign"]
JobState = Literal["submitting", "queued", "running", "stalled", "ended", "complete"]


class Origin(BaseModel):
    """What a task was asked to work on. It stays the same while the task passes between workers and triggers."""

    conn_id: str = ""
    asked: str = ""
    """The path as the task's argument gives it."""
    run: str = ""
    """The training run's name in ``checkpoints.yaml``, if it has one there."""
    match: str = ""
    began: float = 0
    poll_interval: float = 60


class _Summary(BaseModel):
    path: str
    at: float
    """When this was seen, by the same clock as the summary's other times."""


class Save(BaseModel):
    name: str
    step: int | None
    saved: float


class Best(BaseModel):
    name: str
    step: int | None
    metric: str
    value: float


class Blocked(BaseModel):
    count: int
    size: int
    reason: Text
    """That of the oldest."""


class FailedEval(BaseModel):
    name: str
    checkpoint: str


class FolderSummary(_Summary):
    """A training run's folder, as a collection, an upload or an eval task left it."""

    kind: Literal["collection", "uploads", "evals"]
    latest: Save | None = None
    save_interval: float | None = None
    """The seconds between the two newest saves."""
    checkpoints: int = 0
    size: int = 0
    free_bytes: int = 0
    total_bytes: int = 0
    has_archive: bool = False
    archived: Save | None = None
    """The newest that has a proven copy. It may have left the folder."""
    failed_evals: int = 0
    failed_eval: FailedEval | None = None
    """The newest of those."""
    # Only a collection knows the rest.
    best: Best | None = None
    blocked: Blocked | None = None
    warnings: Texts = []


class TrainingSummary(_Summary):
    kind: Literal["training"] = "training"
    state: JobState
    job_id: str | None = None
    detail: Text = ""
    """Why the job waits, or for how long it has been silent."""
    stuck: bool = False
    """It waits for a reason that needs a person."""
    resumed_from: int | None = None


class CampaignSummary(_Summary):
    """One task's part in a campaign or a sweep."""

    kind: Literal["campaign"] = "campaign"
    noun: str = "tile"
    total: int
    done: int
    running: int = 0
    queued: int = 0
    failed: int = 0
    cancelled: int = 0
    missing_elsewhere: int = 0
    """The tiles of the campaign that have no output, and that this task was not asked for."""
    resubmits: int = 0
    eta_seconds: int | None = None
    core_hours: float = 0
    gpu_hours: float = 0
    cause: Text = ""
    """The most common one among the tiles that have failed."""
    halted: Text = ""
    stuck: Text = ""
    """Why jobs wait, if that needs a person."""
    final: bool = False
    """The run has come to its end by itself."""


class FailureSummary(_Summary):
    """A task has failed. ``path`` is the one that it was asked for, since it may not have got to resolve it."""

    kind: Literal["failure"] = "failure"
    message: Text
    is_outage: bool = False
    """It has not ended, but waits for the cluster's first answer. Any other summary of the task shows that one came."""


class Preparation(_Summary):
    """A DAG run is on its way to a campaign's task. ``path`` is the one that this task will be asked for."""

    kind: Literal["preparation"] = "preparation"


class ListedFolder(BaseModel):
    match: str = ""
    path: str = ""
    """The rest of it, after its training run's ``base``."""
    idle: bool = True
    error: Text = ""


class ListedRun(BaseModel):
    conn_id: str = ""
    pattern: str
    base: str = ""
    """What the paths of its folders begin with. Every DAG run stores this list, so it is kept short."""
    folders: list[ListedFolder] = []


class Selection(_Summary):
    """The folders that the task ``select`` found. A ``partial selection`` is of only some of the training runs."""

    kind: Literal["selection", "partial selection"]
    configured: list[str]
    runs: dict[str, ListedRun]


Summary = FolderSummary | TrainingSummary | CampaignSummary | FailureSummary | Preparation | Selection


class Published(BaseModel):
    """The XCom's value."""

    origin: Origin
    summary: Summary = Field(discriminator="kind")
