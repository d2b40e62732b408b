"""Upload what is complete and not yet proven, and never over another copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from ckpt_provider._engine.checkpoints import copies
from ckpt_provider._engine.checkpoints.catalog import Catalog, Copy, Errand
from ckpt_provider._engine.checkpoints.errands import Errands, LoginScript
from ckpt_provider._engine.checkpoints.folder import RunFolder
from ckpt_provider._engine.checkpoints.queue import ErrandTemplate
from ckpt_provider._engine.checkpoints.rules import Place
from ckpt_provider._engine.checkpoints.tree import Checkpoint
from ckpt_provider._engine.lifecycle.chore import Chore
from ckpt_provider._engine.lifecycle.transfers import Carrier, TransferRequest
from ckpt_provider._engine.s3.proof import Proof, Prover
from ckpt_provider._engine.s3.request import S3Uri

_COOLING_OFF_SECONDS = 3600
"""After this, an upload that has used its attempts gets them again: S3 may only have been out of reach."""


class UploadRequest(Place, TransferRequest):
    s3_root: S3Uri
    checkpoint: str | None = None
    max_running: int = Field(2, ge=1)
    max_attempts: int = Field(3, ge=1)
    wait_for_completion: bool = True


@dataclass(frozen=True)
class _Standing:
    state: Literal["proven", "pending", "failed"]
    text: str
    to_send: Sequence[str] = ()


def destination(copy: Copy | None, others: Sequence[Copy], checkpoint: Checkpoint, s3_root: str, proof: Proof) -> str:
    """Where to upload to. Only a copy of ours that was never whole may be overwritten."""
    differs = bool(proof.having("differs"))
    if copy and not (copy.proven and differs):
        return copy.prefix
    if not (copy or differs or proof.strangers or any(each.prefix == s3_root for each in others)):
        return s3_root
    repeats = sum(each.save == checkpoint.save for each in others)
    return f"{s3_root}/resaved/{checkpoint.save}" + (f"-{repeats + 1}" if repeats else "")


class Uploads(Chore[UploadRequest]):
    line = "transfers"

    async def _pass(self, request: UploadRequest, folder: RunFolder, errands: Errands) -> dict[str, Any] | None:
        catalog, s3_root = folder.catalog, request.s3_root
        await self._settle(errands)
        targets = self._targets(folder, request.checkpoint)
        due = {each.checkpoint: number for number, each in errands.due().items() if each.kind == "upload"}
        idle = [each for each in reversed(targets) if due.get(each.name) not in errands.running]
        await copies.recall_copies(folder, [(each.name, each.save) for each in idle])
        prover = Prover(self.host, folder.root, folder.state, request, self.log, lasting=False)
        proofs = await prover.prove([copies.subject(folder, each, s3_root) for each in idle])
        standings = {each.name: _Standing("pending", "it is being uploaded") for each in targets}
        manifests, removals = [], []
        for checkpoint in idle:
            name, proof, copy = checkpoint.name, proofs[checkpoint.name], catalog.copy_of(checkpoint, s3_root)
            standing = standings[name] = await self._judge(request, folder, checkpoint, proof, is_due=name in due)
            if standing.state == "proven" and (not (copy and copy.proven) or copy.tries):
                manifests.append(copies.record(folder, checkpoint, s3_root, proof))
                self.log.info("%s is proven in %s", name, standing.text)
            if standing.state == "proven" or (standing.to_send and name not in due):
                removals += errands.forget(_uploads_of(catalog, checkpoint))
            self.memory.proving |= standing.state == "pending" and not standing.to_send
        sending = [each for each in idle if standings[each.name].to_send]
        carrier = await Carrier.find(self.host, request) if sending else None
        owner = self.memory.caller.key if request.wait_for_completion else ""
        new = [each for each in sending if each.name not in due]
        enlisted = {each.name: catalog.enlist(_errand(each, carrier, owner)) for each in new if carrier}
        await folder.store.commit(*manifests, *copies.shelve(folder))
        if removals:
            await folder.host.call(*removals)
        self._remember(targets)

        async def prepare(number: int, errand: Errand) -> ErrandTemplate | LoginScript:
            assert carrier
            prefix = catalog.prefix_of(folder.require(errand.checkpoint), s3_root)
            names = standings[errand.checkpoint].to_send
            return await carrier.prepare(folder, errands, number, errand, folder.root, prefix, names)

        numbers = [(due | enlisted)[each.name] for each in sending]
        return self._outcome(request, folder, standings, await errands.dispatch(numbers, request.max_running, prepare))

    def _outcome(
        self, request: UploadRequest, folder: RunFolder, standings: dict[str, _Standing], refusals: list[str]
    ) -> dict[str, Any] | None:
        result = {
            state: {name: each.text for name, each in standings.items() if each.state == state}
            for state in ("proven", "pending", "failed")
        }
        self.say("status", "Uploads: " + ", ".join(f"{len(names)} {state}" for state, names in result.items()))
        for name, text in result["pending"].items():
            self.say(f"upload {name}", f"{name}: {text}")
        if result["pending"] and request.wait_for_completion and not refusals:
            return None
        failures = [f"{name} is not proven in S3: {text}" for name, text in result["failed"].items()]
        return {"path": folder.root, **result, "errors": refusals + failures}

    async def _judge(
        self, request: UploadRequest, folder: RunFolder, checkpoint: Checkpoint, proof: Proof, *, is_due: bool
    ) -> _Standing:
        catalog, s3_root = folder.catalog, request.s3_root
        if not proof.reason:
            return _Standing("proven", catalog.prefix_of(checkpoint, s3_root))
        wrong, copy = proof.having("missing", "differs"), catalog.copy_of(checkpoint, s3_root)
        if proof.having("refused", "unhashable") or not (wrong or proof.having("unhashed", "unanswered")):
            return _Standing("failed", proof.reason)
        if copy and (damaged := await _damaged(folder, checkpoint, copy, proof)):
            return _Standing("failed", f"{damaged} is damaged on disk; the copy in {copy.prefix} is as it was proven")
        # What is there must be known before we add to it, unless it is our own unfinished work.
        undecided = proof.having("unhashed") and not proof.having("differs") and not (copy and not copy.proven)
        if proof.having("unanswered") or undecided or not wrong:
            return _Standing("pending", proof.reason)
        if "still being written" in checkpoint.protected:
            return _Standing("pending", "it is still being written")
        others = (await copies.on_record(folder, [checkpoint.name]))[checkpoint.name]
        prefix = destination(copy, others, checkpoint, s3_root, proof)
        names = wrong if prefix == catalog.prefix_of(checkpoint, s3_root) else proof.compared
        copy = catalog.note_copy(checkpoint, s3_root, prefix)
        if not (is_due or self._spend_attempt(request, copy, folder.host.now)):
            said = (catalog.errands[number].detail for number in _uploads_of(catalog, checkpoint))
            last = next((f". The last {detail}" for detail in said if detail), "")
            return _Standing("failed", f"after {copy.tries} uploads, {proof.reason}{last}")
        return _Standing("pending", f"it is being uploaded to {prefix}", names)

    def _spend_attempt(self, request: UploadRequest, copy: Copy, now: float) -> bool:
        asked_again = self.memory.wanted is None and request.wait_for_completion
        if asked_again or (copy.failed and now - copy.failed > _COOLING_OFF_SECONDS):
            copy.tries, copy.failed = 0, None
        if copy.tries >= request.max_attempts:
            copy.failed = copy.failed or now
            return False
        copy.tries += 1
        return True


def _errand(checkpoint: Checkpoint, carrier: Carrier, owner: str) -> Errand:
    return Errand(
        kind="upload",
        name="upload",
        checkpoint=checkpoint.name,
        save=checkpoint.save,
        signature=checkpoint.signature,
        step=checkpoint.step,
        owner=owner,
        on_login=carrier.on_login,
    )


def _uploads_of(catalog: Catalog, checkpoint: Checkpoint) -> list[int]:
    return [n for n, each in catalog.errands.items() if (each.kind, each.checkpoint) == ("upload", checkpoint.name)]


async def _damaged(folder: RunFolder, checkpoint: Checkpoint, copy: Copy, proof: Proof) -> str | None:
    """A file that no longer matches its proven copy, although neither was written since."""
    differing = proof.having("differs")
    if not (differing and (manifest := await copies.manifest(folder, checkpoint.name, copy))):
        return None
    unwritten = (name for name in differing if manifest.files.get(name, [])[:2] == proof.files[name][:2])
    return next((name for name in unwritten if manifest.etags.get(name) == proof.etags.get(name, "")), None)
