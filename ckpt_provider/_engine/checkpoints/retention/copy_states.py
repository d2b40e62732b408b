"""What a collection can say of each checkpoint's copy, which copies it looks at for that, and its warning. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.job_kinds import UploadJob
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
from ckpt_provider._engine.checkpoints.retention.decisions import Decision, needs_proven_copy
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.storage.verification import Verification

MOST_LOOKED_AT = 50
"""Of the copies that no deletion or slimming waits for."""
_UPLOAD_SECONDS = 3600
"""How long a new checkpoint may lack a copy before the notifiers are told."""
_SOONEST_LOOK_SECONDS = 240
_NAMES_SHOWN = 5

State = Literal["proven", "missing", "unproven", "under way", "unchecked", "not needed"]


class CopyState(NamedTuple):
    state: State | None
    """None if the checkpoint is incomplete, or there is no archive."""
    detail: str = ""
    upload: Literal["proven", "unproven", "under way"] | None = None
    """The same in fewer states. For a copy that was not looked at, this goes by the catalog."""


def on_record(catalog: Catalog, checkpoint: Checkpoint, root: str | None = None) -> CopyState:
    """For a copy that was not looked at."""
    if not (copy := catalog.copy_of(checkpoint, root)):
        return CopyState("unchecked", "this collection did not look for a copy") if root else CopyState(None)
    if copy.gone:
        return CopyState("unproven", copy.gone, "unproven")
    if copy.proven:
        return CopyState("unchecked", f"it was proven in {copy.prefix}, and was not looked at again", "proven")
    if copy.failed:
        return CopyState("unproven", f"its upload to {copy.prefix} has failed", "unproven")
    return CopyState("under way", f"it is being uploaded to {copy.prefix}", "under way")


class CopyStates:
    """
    :param policy: With the archive's root as the catalog has it.
    :param best: The name of the checkpoint that ``keep_best`` ranks first.
    :param results: What has been seen of the copies so far.
    """

    def __init__(
        self,
        decisions: Sequence[Decision],
        catalog: Catalog,
        policy: RetentionPolicy,
        best: str | None,
        results: Mapping[str, Verification],
        archive_fault: str,
    ) -> None:
        self._catalog, self._policy, self._root = catalog, policy, policy.archive_root
        self._checkpoints = [each.checkpoint for each in decisions]
        self._kept = {each.checkpoint.name for each in decisions if each.keeps}
        self._verified_anyway = {each.checkpoint.name for each in decisions if each.needs_proof}
        due = (e for e in self._checkpoints if self._root and e.complete and needs_proven_copy(e, catalog, policy))
        self._due = {each.name: each for each in sorted(due, key=lambda each: each.by_time, reverse=True)}
        numbered = (name for name, each in self._due.items() if each.step is not None and each.unit != "save")
        newest = next(numbered, None)
        self._roles = {name: roles for name, e in self._due.items() if (roles := list(self._roles_of(e, newest, best)))}
        """Why a person counts on these checkpoints' copies."""
        self._expiring = {name for name, result in results.items() if result.having("expires")}
        self.states = self._judge(results, archive_fault)
        """Of every checkpoint, by its name."""

    def _roles_of(self, checkpoint: Checkpoint, newest: str | None, best: str | None) -> Iterator[str]:
        applies = {
            "the newest" + (" that is due a copy" if self._policy.archive_every else ""): checkpoint.name == newest,
            "the best": checkpoint.name == best,
            "pinned": checkpoint.name in self._catalog.pins,
            "slimmed": checkpoint.slimmed,
        }
        return (role for role in applies if applies[role])

    def to_look_at(self) -> list[Checkpoint]:
        """The newest, the best and the pinned first; then the copies that were lost; then the newest of the others."""

        def rank(checkpoint: Checkpoint) -> tuple[bool, bool, bool]:
            roles, copy = self._roles.get(checkpoint.name, []), self._catalog.copy_of(checkpoint, self._root)
            return not {*roles} - {"pinned", "slimmed"}, "pinned" not in roles, not (copy and copy.gone)

        others = (each for name, each in self._due.items() if name not in self._verified_anyway)
        return sorted(others, key=rank)[:MOST_LOOKED_AT]

    def _judge(self, results: Mapping[str, Verification], archive_fault: str) -> dict[str, CopyState]:
        uploads = {(job.checkpoint, job.save): job for job in self._catalog.jobs_of(UploadJob).values()}

        def state_of(each: Checkpoint) -> CopyState:
            if not (self._root and each.complete):
                return on_record(self._catalog, each)
            if each.name not in self._due:
                every = self._policy.archive_every
                return CopyState("not needed", f"its step is not a multiple of {argument('archive_every')} ({every})")
            if archive_fault:
                return CopyState("unchecked", archive_fault, "unproven")
            if result := results.get(each.name):
                return self._seen(each, result, uploads.get((each.name, each.save)))
            return on_record(self._catalog, each, self._root)

        return {each.name: state_of(each) for each in self._checkpoints}

    def _seen(self, checkpoint: Checkpoint, result: Verification, upload: UploadJob | None) -> CopyState:
        copy, prefix = self._catalog.copy_of(checkpoint, self._root), self._catalog.prefix_of(checkpoint, self._root)
        if not result.reason:
            how = ", by size alone" if self._policy.proof == "size" else ""
            return CopyState("proven", "; ".join(filter(None, [f"it is in {prefix}{how}", result.remark])), "proven")
        if upload and upload.state == "due":
            return CopyState("under way", f"it is being uploaded to {prefix}", "under way")
        if result.is_hashing and not (copy and copy.gone):
            return CopyState("unchecked", f"{prefix} has files of the right sizes, but {result.reason}", "unproven")
        if result.having("unanswered"):
            return CopyState("unchecked", result.reason, "unproven")
        failure = f"; its last upload {upload.detail}" if upload and upload.detail else ""
        if copy and copy.gone:
            return CopyState("unproven", copy.gone + failure, "unproven")
        if result.having("missing") and not result.objects:
            return CopyState("missing", f"nothing of it is in {prefix}{failure}", "unproven")
        return CopyState("unproven", result.reason + failure, "unproven")

    def _lacking(self) -> list[Checkpoint]:
        return [each for name, each in self._due.items() if self.states[name].state in ("missing", "unproven")]

    def warning(self, root: str) -> str:
        lacking = [each.name for each in self._lacking() if each.name in self._kept or each.name in self._roles]
        if not (named := {name: self.states[name] for name in lacking if name in self._roles}):
            return ""
        parts = [
            f"{name} ({', '.join(self._roles[name])}) "
            + ("has no copy" if copy.state == "missing" else f"is not proven: {copy.detail}")
            for name, copy in list(named.items())[:_NAMES_SHOWN]
        ]
        if more := len(lacking) - len(parts):
            parts.append(f"{more:,} more that {'is kept has' if more == 1 else 'are kept have'} no proven copy")
        return f"Checkpoints in {root} are not safe in {self._root}: {'; '.join(parts)}"

    def is_overdue(self, now: float) -> bool:
        """Whether more is wrong than that the uploader has yet to come to a new checkpoint."""
        return any(
            now - each.saved > _UPLOAD_SECONDS or self._catalog.copy_of(each, self._root) for each in self._lacking()
        )

    def waits(self, now: float) -> Iterator[float]:
        """
        The seconds until it is worth looking again for a copy that a person counts on.

        A copy comes with no trace in the folder. The wait is the checkpoint's age, so it doubles with each look.
        One that a lifecycle rule will remove has come already.
        """
        names = self._roles.keys() - self._expiring
        awaited = (self._due[name] for name in names if self.states[name].upload != "proven")
        return (max(_SOONEST_LOOK_SECONDS, now - each.saved) for each in awaited)
