"""Upload what is complete and not yet proven, and never over an object that is there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.checkpoints import replicas
from ckpt_provider._engine.checkpoints.catalog import Catalog, Replica
from ckpt_provider._engine.checkpoints.jobs.dispatcher import JobDispatcher, LoginScript
from ckpt_provider._engine.checkpoints.jobs.kinds import CheckpointJob, UploadJob
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.stages.base import Stage
from ckpt_provider._engine.checkpoints.stages.transfer_tools import TransferRequest, TransferTool
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.storage import ownership
from ckpt_provider._engine.storage.fields import S3Uri
from ckpt_provider._engine.storage.s3_client import S3Error
from ckpt_provider._engine.storage.verify import Verification, Verifier
from ckpt_provider.errors import OutageError

_COOLING_OFF_SECONDS = 3600
"""After this, an upload that has used its attempts gets them again: S3 may only have been out of reach."""


class UploadRequest(TransferRequest, RunLocation):
    s3_root: S3Uri
    """A checkpoint goes to ``s3_root/<its name>``, or under ``s3_root/resaved/`` if that place is taken."""
    checkpoint: str | None = None
    """Upload only this checkpoint, given by its name or step."""
    max_running: int = argument(2, ge=1)
    """The most uploads of this training run that go on at once."""
    max_attempts: int = argument(3, ge=1)
    """How many times a checkpoint's upload may be tried before it is reported as failed."""
    share_s3_root: bool = False
    """Upload although another training run has used this ``s3_root``, as when this one continues it."""
    wait_for_completion: bool = True
    """If false, start the uploads that there is room for, and return. A later task records how they ended."""


@dataclass(frozen=True)
class _UploadStatus:
    state: Literal["proven", "pending", "failed"]
    text: str
    to_send: Sequence[str] = ()


def destination(
    copy: Replica | None, others: Sequence[Replica], checkpoint: Checkpoint, s3_root: str, proof: Verification
) -> str:
    """Where to upload to. An object that differs may be anyone's, so the save then gets a place of its own."""
    if not proof.having("differs"):
        if copy:
            return copy.prefix
        if not (proof.extra_objects or any(each.prefix == s3_root for each in others)):
            return s3_root
    repeats = sum(each.save == checkpoint.save for each in others)
    return f"{s3_root}/resaved/{checkpoint.save}" + (f"-{repeats + 1}" if repeats else "")


class Uploads(Stage[UploadRequest]):
    line = "transfers"

    async def _pass(
        self, request: UploadRequest, folder: ManagedFolder, dispatcher: JobDispatcher
    ) -> dict[str, Any] | None:
        catalog, s3_root = folder.catalog, request.s3_root
        await self._settle(folder, dispatcher)
        targets = self._targets(folder, request.checkpoint)
        due = {each.checkpoint: number for number, each in dispatcher.due().items() if isinstance(each, UploadJob)}
        idle = [each for each in reversed(targets) if due.get(each.name) not in dispatcher.running]
        verifier = Verifier(self.host, folder.root, folder.state, request, self.log, lasting=False)
        proofs = await verifier.verify([replicas.item_to_verify(folder, each, s3_root) for each in idle])
        await replicas.note_what_is_gone(folder, proofs, s3_root)
        if refusal := await self._refusal(request, folder, idle, proofs):
            await dispatcher.cancel([n for name, n in due.items() if _root_of(catalog, name) == s3_root])
            statuses = {name: _UploadStatus("failed", refusal) for name, proof in proofs.items() if proof.reason}
            proven = {e.name: catalog.prefix_of(e, s3_root) for e in idle if e.name not in statuses}
            statuses |= {name: _UploadStatus("proven", prefix) for name, prefix in proven.items()}
            return {**self._report(folder, statuses), "errors": [refusal]}
        statuses = {each.name: _UploadStatus("pending", "it is being uploaded") for each in targets}
        newly, removals = [], []
        for checkpoint in idle:
            name, proof, copy = checkpoint.name, proofs[checkpoint.name], catalog.copy_of(checkpoint, s3_root)
            standing = statuses[name] = await self._judge(request, folder, checkpoint, proof, is_due=name in due)
            if standing.state == "proven" and (not (copy and copy.proven) or copy.tries or copy.gone):
                newly.append((checkpoint, proof))
                self.log.info("%s is proven in %s", name, standing.text)
            if standing.state == "proven" or (standing.to_send and name not in due):
                removals += dispatcher.forget(catalog.jobs_of(UploadJob, checkpoint.name))
            self.memory.proving |= standing.state == "pending" and not standing.to_send
        sending = [each for each in idle if statuses[each.name].to_send]
        tool = await TransferTool.find(self.host, request) if sending else None
        owner = self.memory.caller.key if request.wait_for_completion else ""
        new = [each for each in sending if each.name not in due]
        added = {
            each.name: catalog.add_job(UploadJob.on(each, owner=owner, on_login=tool.on_login)) for each in new if tool
        }
        await folder.store.commit(*await replicas.record(folder, newly, s3_root))
        if removals:
            await folder.host.call(*removals)
        self._remember(targets)

        async def prepare(number: int, job: CheckpointJob) -> ArrayScript | LoginScript:
            assert tool
            prefix = catalog.prefix_of(folder.require(job.checkpoint), s3_root)
            names = statuses[job.checkpoint].to_send
            return await tool.prepare(folder, dispatcher, number, job, folder.root, prefix, names)

        numbers = [(due | added)[each.name] for each in sending]
        refusals = await dispatcher.dispatch(numbers, request.max_running, prepare)
        await self._drop_rotated(request, folder, statuses)
        report = self._report(folder, statuses)
        if report["pending"] and request.wait_for_completion and not refusals:
            return None
        failures = [f"{name} is not proven in S3: {text}" for name, text in report["failed"].items()]
        return {**report, "errors": refusals + failures}

    async def _refusal(
        self, request: UploadRequest, folder: RunFolder, idle: Sequence[Checkpoint], proofs: Mapping[str, Verification]
    ) -> str:
        """Why nothing may be sent: another run of ours has put its checkpoints under the same ``s3_root``."""
        catalog, s3_root, layout = folder.catalog, request.s3_root, folder.snapshot.layout
        unsent = [each for each in idle if proofs[each.name].having("missing", "differs")]
        if request.share_s3_root or not (unsent and layout):
            return ""
        uris = [
            f"{catalog.prefix_of(each, s3_root)}/{name}"
            for each in unsent
            for name in (*proofs[each.name].having("differs"), *proofs[each.name].extra_objects)[:1]
        ]
        ours = {*catalog.s3_roots, *(c.s3_root for known in catalog.copies.values() for c in known if c.proven)}
        buckets = self.host.buckets(request.aws_conn_id)
        try:
            if s3_root not in ours and all(proof.reason for proof in proofs.values()):  # this run is new there
                uris += await ownership.sample(buckets, s3_root, layout.match)
            theirs = await ownership.of_another_run(buckets, uris, catalog.id)
        except S3Error as error:
            if error.passing:
                raise OutageError(str(error)) from None
            return f"cannot tell whether another run uploads to {s3_root}: {error}"
        if not theirs:
            return ""
        return (
            f"another run uploads to {s3_root}: {theirs} is not from {folder.root}. Nothing was overwritten. Give each "
            "run an s3_root of its own or, if this run continues that one, set share_s3_root"
        )

    async def _drop_rotated(
        self, request: UploadRequest, folder: RunFolder, statuses: dict[str, _UploadStatus]
    ) -> None:
        """A trainer may have removed a checkpoint while we compared it, which is no failure of its upload."""
        if failed := [name for name, each in statuses.items() if each.state == "failed"]:
            again = RunFolder(folder.host, folder.root, request.layout)
            await again.scan()
            for name in set(failed) - {each.name for each in again.snapshot.checkpoints if each.complete}:
                del statuses[name]
                self.memory.unproven.append(name)

    def _report(self, folder: RunFolder, statuses: dict[str, _UploadStatus]) -> dict[str, Any]:
        result = {
            state: {name: each.text for name, each in statuses.items() if each.state == state}
            for state in ("proven", "pending", "failed")
        }
        self.log_once("status", "Uploads: " + ", ".join(f"{len(names)} {state}" for state, names in result.items()))
        for name, text in result["pending"].items():
            self.log_once(f"upload {name}", f"{name}: {text}")
        vanished = sorted(set(self.memory.unproven) - statuses.keys())
        self.memory.unproven = [*vanished, *result["pending"]]
        for name in vanished:
            self.log_once(f"upload {name}", f"{name} was removed or changed before its upload was proven", warn=True)
        return {"path": folder.root, **result, "vanished": vanished}

    async def _judge(
        self, request: UploadRequest, folder: RunFolder, checkpoint: Checkpoint, proof: Verification, *, is_due: bool
    ) -> _UploadStatus:
        catalog, s3_root = folder.catalog, request.s3_root
        if not proof.reason:
            return _UploadStatus("proven", catalog.prefix_of(checkpoint, s3_root))
        wrong, copy = proof.having("missing", "differs"), catalog.copy_of(checkpoint, s3_root)
        if proof.having("refused", "unhashable") or not (wrong or proof.having("unhashed", "unanswered")):
            return _UploadStatus("failed", proof.reason)
        if copy and (damaged := await _damaged(folder, checkpoint, copy, proof)):
            return _UploadStatus(
                "failed", f"{damaged} is damaged on disk; the copy in {copy.prefix} is as it was proven"
            )
        # What is there must be known before we add to it, unless it is our own unfinished work.
        undecided = proof.having("unhashed") and not proof.having("differs") and not (copy and not copy.proven)
        if proof.having("unanswered") or undecided or not wrong:
            return _UploadStatus("pending", proof.reason)
        if checkpoint.being_written:
            return _UploadStatus("pending", "it is still being written")
        others = (await replicas.on_record(folder, [checkpoint.name]))[checkpoint.name]
        prefix = destination(copy, others, checkpoint, s3_root, proof)
        names = wrong if prefix == catalog.prefix_of(checkpoint, s3_root) else proof.compared
        spent = copy.tries if copy and not copy.proven else 0  # a new place brings no new attempts
        copy = catalog.note_copy(checkpoint, s3_root, prefix)
        copy.tries = max(copy.tries, spent)
        if not (is_due or self._spend_attempt(request, copy, folder.host.now)):
            said = (catalog.jobs[number].detail for number in catalog.jobs_of(UploadJob, checkpoint.name))
            last = next((f". The last {detail}" for detail in said if detail), "")
            return _UploadStatus("failed", f"after {copy.tries} uploads, {proof.reason}{last}")
        return _UploadStatus("pending", f"it is being uploaded to {prefix}", names)

    def _spend_attempt(self, request: UploadRequest, copy: Replica, now: float) -> bool:
        asked_again = self.memory.wanted is None and request.wait_for_completion
        if asked_again or (copy.failed and now - copy.failed > _COOLING_OFF_SECONDS):
            copy.tries, copy.failed = 0, None
        if copy.tries >= request.max_attempts:
            copy.failed = copy.failed or now
            return False
        copy.tries += 1
        return True


def _root_of(catalog: Catalog, name: str) -> str | None:
    """The ``s3_root`` of a checkpoint's latest upload."""
    return next((each.s3_root for each in reversed(catalog.copies.get(name, []))), None)


async def _damaged(folder: RunFolder, checkpoint: Checkpoint, copy: Replica, proof: Verification) -> str | None:
    """A file that no longer matches its proven copy, although neither was written since."""
    differing = proof.having("differs")
    (manifest,) = await replicas.manifests(folder, [(checkpoint.name, copy)], strict=True) if differing else (None,)
    if not manifest:
        return None
    unwritten = (name for name in differing if manifest.files.get(name, [])[:2] == proof.files[name][:2])
    return next((name for name in unwritten if manifest.etags.get(name) == proof.etags.get(name, "")), None)
