"""The kinds of job that work on a checkpoint, as the catalog stores them."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.slurm.tally import Tally
from ckpt_provider._engine.state.stored_part import StoredPart

Pool = Literal["evals", "transfers"]
"""The jobs of one pool share a Slurm queue, and a limit on how many run at once."""
POOLS: tuple[Pool, ...] = ("evals", "transfers")


class CheckpointJob(StoredPart):
    """One job on one save of a checkpoint. While the job is due, the checkpoint is not deleted."""

    pool: ClassVar[Pool] = "transfers"
    needs_checkpoint: ClassVar[bool] = True
    """Whether the job is pointless once its save has left the folder."""

    kind: str
    name: str
    checkpoint: str
    save: str = ""
    signature: str = ""
    step: int | None = None
    state: Literal["due", "done", "failed"] = "due"
    attempts: int = 1
    """How often it may fail."""
    on_login: bool = False
    by_name: bool = False
    """A person asked for it."""
    owner: str = ""
    """The key of the task that waits for it. Marking that task failed cancels the job."""
    started: float = 0
    """When it was last about to be submitted."""
    reported: bool = False
    """A task has already failed because this job did."""
    detail: str = ""
    results: str = ""
    """The folder that it writes its metrics to, if it has one."""
    metrics: dict[str, float | None] = {}
    """None stands for NaN, which JSON lacks."""

    @classmethod
    def on(cls, checkpoint: Checkpoint, **fields: Any) -> Self:
        identity = {"save": checkpoint.save, "signature": checkpoint.signature, "step": checkpoint.step}
        return cls(checkpoint=checkpoint.name, **identity | fields)

    @property
    def label(self) -> str:
        """What to call it in a sentence about its checkpoint."""
        return f"its {self.kind}"

    @property
    def title(self) -> str:
        return f"{self.kind} of {self.checkpoint}"


class EvalJob(CheckpointJob):
    pool: ClassVar[Pool] = "evals"

    kind: Literal["eval"] = "eval"
    # Format 1 lacks this field. There, an eval that is done has a detail only if its metrics could not be read.
    has_unreadable_metrics: bool = Field(
        default_factory=lambda job: job.get("state") == "done" and bool(job.get("detail"))
    )
    tallies: list[Tally] = []
    """Its attempts, from when it has ended until a report has turned them into ``cost``."""
    cost: dict[str, Any] | None = None
    needs: list[str] = []
    """The evals of the same save that must be done first, directly or through others."""
    held_by: str = ""
    """The one of those that has failed. This job is then stored as failed, although it has not run."""
    keep_only: list[str] | None = None
    """Globs of the results that stay once its dependants are done. None keeps all."""
    results_removed: bool = False
    announced: bool = False
    """Its success has been put in the outbox."""
    log_tail: str = ""
    """The end of its last attempt's log, if it is among the last few that have failed."""

    @property
    def label(self) -> str:
        return f"eval {self.name}"

    @property
    def title(self) -> str:
        return f"{self.label} of {self.checkpoint}"

    @property
    def metrics_file(self) -> str:
        return f"{self.results}/metrics.json"


class UploadJob(CheckpointJob):
    kind: Literal["upload"] = "upload"
    name: str = "upload"


class RestoreJob(CheckpointJob):
    needs_checkpoint: ClassVar[bool] = False

    kind: Literal["restore"] = "restore"
    name: str = "restore"


AnyJob = Annotated[EvalJob | UploadJob | RestoreJob, Field(discriminator="kind")]
