"""
The catalog: all that we remember about one training run's checkpoints. docs/state.md describes the stored form.

Pins, jobs and deletions share this one file, so compare-and-swap puts them in an order. A pin is either stored before
a deletion begins, and then saves its checkpoint, or it waits until that deletion is over.
"""

import secrets
from collections.abc import Sequence
from typing import ClassVar, TypeVar

from pydantic import Field

from ckpt_provider._engine.checkpoints.job_kinds import AnyJob, CheckpointJob, EvalJob
from ckpt_provider._engine.checkpoints.outbox import Outbox
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.state.store import Stored
from ckpt_provider._engine.state.stored_part import StoredPart
from ckpt_provider._engine.storage.archive import is_s3

_MISSED_KEPT = 5
_Job = TypeVar("_Job", bound=CheckpointJob)


class Pin(StoredPart):
    by: str = ""
    note: str = ""
    at: float = 0


class DeletionLease(StoredPart):
    """Held by the one garbage collection that may delete, for the checkpoints that it names."""

    id: str
    holder: str
    names: list[str]


class Replica(StoredPart):
    """Where one save of a checkpoint is in an archive, or is being put."""

    save: str
    signature: str = ""
    s3_root: str
    """The root of the archive, which may also be a folder."""
    prefix: str
    """The checkpoint's entries are directly under this: ``s3_root``, or another folder if its name was taken there."""
    members: list[str]
    step: int | None = None
    proven: float | None = None
    """When it was first proven whole."""
    tries: int = 0
    """Uploads since it was last proven."""
    failed: float | None = None
    """When the last allowed upload was found to have failed."""
    size: int | None = None
    saved: float | None = None
    """This and ``size`` are taken from its manifest, once it is proven."""
    partial: bool = False
    """The checkpoint had lost files before it was proven."""
    gone: str = ""
    """How the archive differed from the manifest when it was last asked; empty if it did not."""
    announced: bool = False
    """Its proof has been put in the outbox."""

    @property
    def is_safe(self) -> bool:
        """It was proven to hold the whole save, and nothing since has shown otherwise."""
        return bool(self.proven) and not (self.gone or self.partial)

    @property
    def label(self) -> str:
        """What a user gives as ``save`` to choose this copy, since one save can have several."""
        return self.save if self.prefix == self.s3_root else self.prefix.rpartition("/")[2]


class Departed(StoredPart):
    """A checkpoint that had a proven copy when it left the folder."""

    name: str
    step: int | None
    saved: float


class Wanted(StoredPart):
    """What it takes to tell whether the rules still want a checkpoint after it has left the folder."""

    member: str
    series: str = ""
    step: int
    saved: int
    metric: float | None = None


class Missed(StoredPart):
    why: str
    at: int


class SpentResults(StoredPart):
    folder: str
    keep_only: list[str]


class Catalog(Stored):
    FORMAT: ClassVar[int] = 3
    """A reader of format 1 knows neither ``queues`` nor signatures, so it would submit jobs twice and miss evals. A
    reader of format 2 would look for a folder's copies in S3, and take a slimmed checkpoint for a damaged one."""

    pins: dict[str, Pin] = {}
    lease: DeletionLease | None = Field(None, alias="sweep")
    pointed: dict[str, list[str]] = {}
    """What each pointer named when it was last seen, since trainers remove one before they write it again."""
    id: str = ""
    """Names the folder of its jobs, so a new catalog adopts none of a lost one's. Uploaded objects carry it too."""
    queues: dict[str, str] = {}
    """For each pool of jobs, the name of its Slurm queue's folder in that folder."""
    serial: int = 0
    jobs: dict[int, AnyJob] = Field({}, alias="errands")
    copies: dict[str, list[Replica]] = {}
    """By the checkpoint's name, oldest first. Those of saves that have left the folder are moved to ``shelf/``."""
    has_moved_out: bool = Field(False, alias="shelved")
    """The records of some copies are in ``shelf/``."""
    newest_departed: Departed | None = None
    """Of those, so that the newest copy is known without reading them all."""
    resumed: bool = False
    """Training has been resumed here, so it must never start afresh."""
    resumed_from: dict[str, float] = {}
    """The checkpoint that the last training job was given, and when. It stays whole until a new one is saved."""
    resumed_beside: list[str] = []
    """The complete checkpoints of that moment. A later time on one of these may come from a mere ``touch``."""
    has_slimmed: bool = False
    warned: dict[str, float] = {}
    """When the notifiers last heard of each topic."""
    s3_roots: list[str] = []
    """Those under which a copy of one of its checkpoints has been proven."""
    wanted: dict[str, Wanted] = {}
    """The checkpoints that a pin or a rule wanted at the last collection."""
    missed: dict[str, Missed] = {}
    """The last few checkpoints that something else, such as the trainer, removed too early."""
    spent_results: list[SpentResults] = []
    """Results are listed here before any is removed, so that no eval starts on them and a crash forgets none."""
    outbox: Outbox | None = None

    def format_to_write(self) -> int:
        roots = {*self.s3_roots, *(copy.s3_root for known in self.copies.values() for copy in known)}
        return 2 if all(map(is_s3, roots)) and not self.has_slimmed else 3

    def has_copied_to(self, root: str) -> bool:
        """Whether a copy has ever been proven there. The first release kept no ``s3_roots``."""
        return root in {*self.s3_roots, *(c.s3_root for known in self.copies.values() for c in known if c.proven)}

    def note_resume(self, name: str, now: float, beside: Sequence[Checkpoint] = ()) -> None:
        self.resumed, self.resumed_from = True, {name: now}
        self.resumed_beside = [each.name for each in beside if each.complete]

    def note_departure(self, name: str, copy: Replica) -> None:
        last = self.newest_departed
        if copy.is_safe and (not last or (copy.step or 0, copy.saved or 0) >= (last.step or 0, last.saved)):
            self.newest_departed = Departed(name=name, step=copy.step, saved=copy.saved or 0)
        elif last and (last.name, last.saved) == (name, copy.saved or 0):  # its copy has been found lost
            self.newest_departed = None

    def note_missed(self, name: str, why: str, now: float) -> None:
        self.missed.setdefault(name, Missed(why=why, at=int(now))).at = int(now)
        self.missed = dict(list(self.missed.items())[-_MISSED_KEPT:])

    def jobs_of(self, kind: type[_Job], checkpoint: str | None = None) -> dict[int, _Job]:
        """The jobs of one kind by their numbers, of one checkpoint or of all."""
        return {
            n: job for n, job in self.jobs.items() if isinstance(job, kind) and checkpoint in (None, job.checkpoint)
        }

    def evals_by_save(self) -> dict[tuple[str, str], list[EvalJob]]:
        grouped: dict[tuple[str, str], list[EvalJob]] = {}
        for job in self.jobs_of(EvalJob).values():
            grouped.setdefault((job.checkpoint, job.save), []).append(job)
        return grouped

    def add_job(self, job: AnyJob) -> int:
        self.id, self.serial = self.id or secrets.token_hex(4), self.serial + 1
        self.jobs[self.serial] = job
        return self.serial

    def give_up_results(self, job: EvalJob) -> None:
        """Have the job's results removed, unless they are all to be kept."""
        if job.keep_only is not None and job.started and not job.results_removed:
            job.results_removed = True
            self.spent_results.append(SpentResults(folder=job.results, keep_only=job.keep_only))

    def copy_of(self, checkpoint: Checkpoint, s3_root: str | None = None) -> Replica | None:
        copies = reversed(self.copies.get(checkpoint.name, []))
        return next((each for each in copies if each.save == checkpoint.save and s3_root in (None, each.s3_root)), None)

    def prefix_of(self, checkpoint: Checkpoint, s3_root: str) -> str:
        copy = self.copy_of(checkpoint, s3_root)
        if checkpoint.slimmed and not copy:  # a touch has changed its id, and only its earlier copy is whole
            copies = reversed(self.copies.get(checkpoint.name, []))
            copy = next((each for each in copies if each.proven and each.s3_root == s3_root), None)
        return copy.prefix if copy else s3_root

    def note_copy(self, checkpoint: Checkpoint, s3_root: str, prefix: str) -> Replica:
        copy = self.copy_of(checkpoint, s3_root)
        if not (copy and copy.prefix == prefix):
            members = sorted(checkpoint.members)
            copy = Replica(save=checkpoint.save, s3_root=s3_root, prefix=prefix, members=members, step=checkpoint.step)
            copy.signature = checkpoint.signature
            self.copies.setdefault(checkpoint.name, []).append(copy)
        return copy
