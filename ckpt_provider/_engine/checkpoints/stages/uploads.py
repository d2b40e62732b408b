"""Copy the checkpoints that are complete and not yet proven in the archive, and never write over an object."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self, TypedDict

from pydantic import model_validator

from ckpt_provider._engine.checkpoints import replicas
from ckpt_provider._engine.checkpoints.archive_root import ArchiveChoice, ArchiveRoot, needs_copy
from ckpt_provider._engine.checkpoints.catalog import Replica
from ckpt_provider._engine.checkpoints.fields import UploadFields
from ckpt_provider._engine.checkpoints.folder_summary import summarize
from ckpt_provider._engine.checkpoints.job_kinds import CheckpointJob, UploadJob
from ckpt_provider._engine.checkpoints.jobs.dispatcher import Script
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.stages.base import Stage
from ckpt_provider._engine.checkpoints.stages.transfer_tools import TransferRequest, TransferTool
from ckpt_provider._engine.storage.archive import ArchiveError, is_s3, place
from ckpt_provider._engine.storage.archives import Archives
from ckpt_provider._engine.storage.verification import Verification
from ckpt_provider._engine.storage.verify import Verifier
from ckpt_provider._engine.summaries import FolderSummary
from ckpt_provider.errors import OutageError

_COOLING_OFF_SECONDS = 3600
"""After this, an upload that has used its attempts gets them again: S3 may only have been out of reach."""
_Compared = Sequence[tuple[Checkpoint, Verification]]


class UploadRequest(TransferRequest, RunLocation, ArchiveChoice, UploadFields):
    wait_for_completion: bool = True
    """If false, start the uploads that there is room for, and return. A later task records how they ended."""

    @model_validator(mode="after")
    def _require_root(self) -> Self:
        if not (self.archive_root or self.s3_root):
            raise ValueError("give archive_root, or s3_root: the place to copy to")
        return self


class UploadReport(TypedDict):
    path: str
    proven: dict[str, str]
    """By checkpoint, the prefix of its copy. ``pending`` and ``failed`` give the reason instead."""
    pending: dict[str, str]
    failed: dict[str, str]
    vanished: list[str]
    errors: list[str]


class _Status(NamedTuple):
    state: Literal["proven", "pending", "failed"]
    text: str
    to_send: Sequence[str] = ()


def destination(
    copy: Replica | None, others: Sequence[Replica], checkpoint: Checkpoint, s3_root: str, result: Verification
) -> str:
    """Where to upload to. An object that differs may be anyone's, so the save then gets a place of its own."""
    if not result.having("differs"):
        if copy:
            return copy.prefix
        if not (result.extra_objects or any(each.prefix == s3_root for each in others)):
            return s3_root
    repeats = sum(each.save == checkpoint.save for each in others)
    return f"{s3_root}/resaved/{checkpoint.save}" + (f"-{repeats + 1}" if repeats else "")


class Uploads(Stage[UploadRequest, UploadReport]):
    subject = "folder"
    _root: str

    def _summarize(self) -> FolderSummary:
        return summarize("uploads", self.folder.snapshot, self.folder.catalog)

    async def _advance(self) -> UploadReport | None:
        request, folder = self.request, self.folder
        archive = await ArchiveRoot.find(folder.host, request.archive_root, folder.root, folder.catalog)
        self._root = archive.location
        self.log_once("device", archive.warning, warn=True)
        await self.jobs.update()
        targets, due = list(filter(self._is_wanted, self._targets(request.checkpoint))), self._due()
        if archive.fault:
            failed = {each.name: _Status("failed", archive.fault) for each in targets}
            return {**self._report(failed), "errors": [archive.fault]}
        idle = [each for each in reversed(targets) if due.get(each.name) not in self.jobs.running]
        verifier = Verifier(self.host, folder.root, folder.state, request, self.log)
        results = await verifier.verify([replicas.item_to_verify(folder, each, self._root) for each in idle])
        await replicas.note_what_is_gone(folder, results, self._root)
        compared = [(each, results[each.name]) for each in idle]
        if refusal := await self._why_not_here(compared):
            return await self._refuse(refusal, compared)
        statuses = {each.name: _Status("pending", "it is being uploaded") for each in targets}
        for checkpoint, result in compared:
            status = statuses[checkpoint.name] = await self._judge(checkpoint, result, is_due=checkpoint.name in due)
            self.memory.verifying |= status.state == "pending" and not status.to_send
        sending = [each for each in idle if statuses[each.name].to_send]
        tool = await TransferTool.find(self.host, request, self._root) if sending else None
        proven = [(each, result) for each, result in compared if not result.reason]
        await self._store(proven, sending, on_login=bool(tool and tool.on_login))
        self._keep_targets(targets)
        refusals = await self._dispatch(tool, statuses)
        await self._drop_rotated(statuses)
        report = self._report(statuses)
        if report["pending"] and request.wait_for_completion and not refusals:
            return None
        failures = (f"{name} is not proven in {place(self._root)}: {why}" for name, why in report["failed"].items())
        report["errors"] = [*refusals, *failures]
        return report

    def _is_wanted(self, checkpoint: Checkpoint) -> bool:
        """A copy that was begun is seen through, whatever ``archive_every`` says."""
        is_asked_for = self.request.checkpoint or self.folder.catalog.copy_of(checkpoint, self._root)
        return bool(is_asked_for) or needs_copy(checkpoint.step, self.request.archive_every)

    def _due(self) -> dict[str, int]:
        """By checkpoint, the number of its upload that has not ended."""
        return {job.checkpoint: n for n, job in self.folder.catalog.jobs_of(UploadJob).items() if job.state == "due"}

    def _prefix(self, checkpoint: Checkpoint) -> str:
        return self.folder.catalog.prefix_of(checkpoint, self._root)

    async def _why_not_here(self, compared: _Compared) -> str:
        """Why nothing may be sent, if another training run has put its checkpoints under the same root."""
        catalog, s3_root, layout = self.folder.catalog, self._root, self.folder.snapshot.layout
        unsent = [(each, result) for each, result in compared if result.having("missing", "differs")]
        if self.request.share_s3_root or not (unsent and layout):
            return ""
        uris = [
            f"{self._prefix(each)}/{name}"
            for each, result in unsent
            for name in (*result.having("differs"), *result.extra_objects)[:1]
        ]
        is_new = not catalog.has_copied_to(s3_root) and all(result.reason for _, result in compared)
        archive = Archives(self.host, self.request.aws_conn_id).at(s3_root)
        try:
            theirs = await archive.of_another_run(s3_root, uris, catalog.id, layout.match if is_new else None)
        except ArchiveError as error:
            if error.is_transient:
                raise OutageError(str(error)) from None
            return f"cannot tell whether another run uploads to {s3_root}: {error}"
        name = "s3_root" if is_s3(s3_root) else "archive_root"
        return theirs and (
            f"another run uploads to {s3_root}: {theirs} is not from {self.folder.root}. Nothing was overwritten. Give "
            f"each run an {name} of its own or, if this run continues that one, set share_s3_root"
        )

    async def _refuse(self, reason: str, compared: _Compared) -> UploadReport:
        """Cancel the uploads that are queued for this archive, and report all that is not proven as failed."""
        roots = {name: known[-1].s3_root for name, known in self.folder.catalog.copies.items() if known}
        await self.jobs.cancel([n for name, n in self._due().items() if roots.get(name) == self._root])
        statuses = {
            each.name: _Status("failed", reason) if result.reason else _Status("proven", self._prefix(each))
            for each, result in compared
        }
        return {**self._report(statuses), "errors": [reason]}

    async def _judge(self, checkpoint: Checkpoint, result: Verification, *, is_due: bool) -> _Status:
        if not result.reason:
            return _Status("proven", self._prefix(checkpoint))
        wrong, copy = result.having("missing", "differs"), self.folder.catalog.copy_of(checkpoint, self._root)
        if result.having("refused", "unhashable") or not (wrong or result.having("unhashed", "unanswered")):
            return _Status("failed", result.reason)
        if copy and (damaged := await self._damaged_file(checkpoint, copy, result)):
            return _Status("failed", f"{damaged} is damaged on disk; the copy in {copy.prefix} is as it was proven")
        # We add to objects only once we know that they are this save's, or if they are our own unfinished upload.
        is_undecided = result.having("unhashed") and not result.having("differs") and not (copy and not copy.proven)
        if result.having("unanswered") or is_undecided or not wrong:
            return _Status("pending", result.reason)
        if checkpoint.being_written:
            return _Status("pending", "it is still being written")
        return await self._plan_upload(checkpoint, copy, result, is_due=is_due)

    async def _damaged_file(self, checkpoint: Checkpoint, copy: Replica, result: Verification) -> str | None:
        """A file that no longer matches its proven copy, although neither was written since."""
        if not (differing := result.having("differs")):
            return None
        (manifest,) = await replicas.manifests(self.folder, [(checkpoint.name, copy)], strict=True)
        if not manifest:
            return None
        unwritten = (name for name in differing if manifest.files.get(name, [])[:2] == result.files[name][:2])
        return next((name for name in unwritten if manifest.is_intact(name, result.objects, result.digests)), None)

    async def _plan_upload(
        self, checkpoint: Checkpoint, copy: Replica | None, result: Verification, *, is_due: bool
    ) -> _Status:
        """Choose the place and the files, and note the copy in the catalog."""
        catalog, s3_root = self.folder.catalog, self._root
        others = (await replicas.on_record(self.folder, [checkpoint.name]))[checkpoint.name]
        prefix = destination(copy, others, checkpoint, s3_root, result)
        names = result.having("missing", "differs") if prefix == self._prefix(checkpoint) else result.compared
        spent = copy.tries if copy and not copy.proven else 0  # a new place brings no new attempts
        copy = catalog.note_copy(checkpoint, s3_root, prefix)
        copy.tries = max(copy.tries, spent)
        if is_due or self._spend_attempt(copy):
            return _Status("pending", f"it is being uploaded to {prefix}", names)
        jobs = catalog.jobs_of(UploadJob, checkpoint.name).values()
        last = next((f". The last {job.detail}" for job in jobs if job.detail), "")
        return _Status("failed", f"after {copy.tries} uploads, {result.reason}{last}")

    def _spend_attempt(self, copy: Replica) -> bool:
        asked_again, now = self.memory.wanted is None and self.request.wait_for_completion, self.folder.host.now
        if asked_again or (copy.failed and now - copy.failed > _COOLING_OFF_SECONDS):
            copy.tries, copy.failed = 0, None
        if copy.tries >= self.request.max_attempts:
            copy.failed = copy.failed or now
            return False
        copy.tries += 1
        return True

    async def _store(self, proven: _Compared, sending: Sequence[Checkpoint], *, on_login: bool) -> None:
        """In one commit, record the proven copies and give each checkpoint that is to be sent a job."""
        folder, catalog, due, news = self.folder, self.folder.catalog, self._due(), []
        for checkpoint, result in proven:
            copy = catalog.copy_of(checkpoint, self._root)
            if not (copy and copy.proven) or copy.tries or copy.gone:
                news.append((checkpoint, result))
                remark = result.remark and f"; {result.remark}"
                self.log.info("%s is proven in %s%s", checkpoint.name, self._prefix(checkpoint), remark)
        without_job = [each for each in sending if each.name not in due]
        names = {each.name for each, _ in proven} | {each.name for each in without_job}
        removals = folder.forget_transfers(
            n for n, job in catalog.jobs_of(UploadJob).items() if job.checkpoint in names
        )
        owner = self.memory.caller.key if self.request.wait_for_completion else ""
        for checkpoint in without_job:
            catalog.add_job(UploadJob.on(checkpoint, owner=owner, on_login=on_login))
        await folder.store.commit(*await replicas.record(folder, news, self._root))
        if removals:
            await folder.host.call(*removals)

    async def _dispatch(self, tool: TransferTool | None, statuses: Mapping[str, _Status]) -> list[str]:
        async def prepare(number: int, job: CheckpointJob) -> Script:
            assert tool
            prefix, names = self._prefix(self.folder.require(job.checkpoint)), statuses[job.checkpoint].to_send
            return await tool.prepare(self.folder, number, self.folder.root, prefix, names)

        numbers = [number for name, number in self._due().items() if name in statuses and statuses[name].to_send]
        return await self.jobs.dispatch(numbers, self.request.max_running, prepare)

    async def _drop_rotated(self, statuses: dict[str, _Status]) -> None:
        """A trainer may have removed a checkpoint while we compared it, which is no failure of its upload."""
        if failed := {name for name, each in statuses.items() if each.state == "failed"}:
            again = RunFolder(self.folder.host, self.folder.root, self.request.layout)
            await again.scan()
            for name in failed - {each.name for each in again.snapshot.checkpoints if each.complete}:
                del statuses[name]
                self.memory.unproven.append(name)

    def _report(self, statuses: Mapping[str, _Status]) -> UploadReport:
        proven, pending, failed = (
            {name: each.text for name, each in statuses.items() if each.state == state}
            for state in ("proven", "pending", "failed")
        )
        self.log_once("status", f"Uploads: {len(proven)} proven, {len(pending)} pending, {len(failed)} failed")
        for name, text in pending.items():
            self.log_once(f"upload {name}", f"{name}: {text}")
        vanished = sorted(set(self.memory.unproven) - statuses.keys())
        self.memory.unproven = [*vanished, *pending]
        for name in vanished:
            self.log_once(f"upload {name}", f"{name} was removed or changed before its upload was proven", warn=True)
        path = self.folder.root
        return UploadReport(path=path, proven=proven, pending=pending, failed=failed, vanished=vanished, errors=[])
