"""Upload what is complete and not yet proven, and never over another copy."""

from typing import Any

from pydantic import Field

from ckpt_provider.checkpoints import copies
from ckpt_provider.checkpoints.catalog import Catalog, Errand
from ckpt_provider.checkpoints.errands import Errands, LoginScript
from ckpt_provider.checkpoints.folder import RunFolder
from ckpt_provider.checkpoints.queue import ErrandTemplate
from ckpt_provider.checkpoints.rules import Place
from ckpt_provider.checkpoints.tree import Checkpoint
from ckpt_provider.lifecycle.chore import Chore
from ckpt_provider.lifecycle.transfers import Carrier, TransferRequest
from ckpt_provider.s3.proof import Proof, Prover
from ckpt_provider.s3.request import S3Uri

_COOLING_OFF_SECONDS = 3600
"""After this, an upload that has used its attempts gets them again: S3 may only have been out of reach."""


class UploadRequest(Place, TransferRequest):
    s3_root: S3Uri
    checkpoint: str | None = None
    max_running: int = Field(2, ge=1)
    max_attempts: int = Field(3, ge=1)
    wait_for_completion: bool = True


def destination(catalog: Catalog, checkpoint: Checkpoint, s3_root: str, proof: Proof) -> str:
    """Where to upload to. Only a copy of ours that was never whole may be overwritten."""
    copy, others = catalog.copy_of(checkpoint, s3_root), catalog.copies.get(checkpoint.name, [])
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
        is_first, targets = self.memory.wanted is None, self._targets(folder, request.checkpoint)
        due = {each.checkpoint: number for number, each in errands.due().items() if each.kind == "upload"}
        idle = [each for each in targets if due.get(each.name) not in errands.running]
        prover = Prover(self.host, folder.root, folder.state, request, self.log, lasting=False)
        proofs = await prover.prove([copies.subject(folder, each, s3_root) for each in idle])
        standing = {each.name: ("pending", "it is being uploaded") for each in targets}
        manifests = []
        to_send: dict[str, list[str]] = {}
        for checkpoint in reversed(idle):
            proof, copy = proofs[checkpoint.name], catalog.copy_of(checkpoint, s3_root)
            if proof.reason:
                standing[checkpoint.name], names = self._judge(
                    request, folder, checkpoint, proof, checkpoint.name in due
                )
                to_send |= {checkpoint.name: names} if names else {}
            else:
                standing[checkpoint.name] = ("proven", catalog.prefix_of(checkpoint, s3_root))
                if not (copy and copy.proven) or copy.tries:
                    manifests.append(copies.record(folder, checkpoint, s3_root, proof))
                    self.log.info("%s is proven in %s", checkpoint.name, standing[checkpoint.name][1])
                _forget_uploads(catalog, checkpoint)
        carrier = await Carrier.find(self.host, request) if to_send else None
        enlisted = []
        for checkpoint in (each for each in reversed(idle) if each.name in to_send and each.name not in due):
            assert carrier
            _forget_uploads(catalog, checkpoint)
            about = {"checkpoint": checkpoint.name, "save": checkpoint.save, "step": checkpoint.step}
            errand = Errand.model_validate({"kind": "upload", "name": "upload", "on_login": carrier.on_login, **about})
            enlisted.append(due.setdefault(checkpoint.name, catalog.enlist(errand)))
        await folder.store.commit(*manifests)
        self.memory.wanted = {each.name: each.save for each in targets} if is_first else self.memory.wanted
        self.memory.owned += enlisted if request.wait_for_completion else []

        async def prepare(number: int, errand: Errand) -> ErrandTemplate | LoginScript:
            assert carrier
            prefix = catalog.prefix_of(folder.require(errand.checkpoint), s3_root)
            return await carrier.prepare(folder, number, errand, folder.root, prefix, to_send[errand.checkpoint])

        errors = await errands.dispatch([due[name] for name in to_send], request.max_running, prepare)
        result = {
            state: {name: text for name, (its, text) in standing.items() if its == state}
            for state in ("proven", "pending", "failed")
        }
        self.say("status", "Uploads: " + ", ".join(f"{len(names)} {state}" for state, names in result.items()))
        for name, text in result["pending"].items():
            self.say(f"upload {name}", f"{name}: {text}")
        if result["pending"] and request.wait_for_completion and not errors:
            return None
        errors += [f"{name} is not proven in S3: {text}" for name, text in result["failed"].items()]
        return {"path": folder.root, **result, "errors": errors}

    def _judge(
        self, request: UploadRequest, folder: RunFolder, checkpoint: Checkpoint, proof: Proof, is_due: bool
    ) -> tuple[tuple[str, str], list[str]]:
        """How a checkpoint that is not proven stands, and which of its files to upload."""
        catalog, now = folder.catalog, folder.host.now
        wrong = proof.having("missing", "differs")
        if proof.having("refused") or not (wrong or proof.having("unhashed", "unanswered")):
            return ("failed", proof.reason), []
        if proof.reason.startswith("hashing failed"):
            return ("failed", proof.reason), []
        copy = catalog.copy_of(checkpoint, request.s3_root)
        # What is there must be known before we add to it, unless it is our own unfinished work.
        undecided = proof.having("unhashed") and not proof.having("differs") and not (copy and not copy.proven)
        if proof.having("unanswered") or undecided or not wrong:
            return ("pending", proof.reason), []
        if "still being written" in checkpoint.protected:
            return ("pending", "it is still being written"), []
        prefix = destination(catalog, checkpoint, request.s3_root, proof)
        names = wrong if prefix == catalog.prefix_of(checkpoint, request.s3_root) else proof.compared
        copy = catalog.note_copy(checkpoint, request.s3_root, prefix)
        if not is_due:
            asked_again = self.memory.wanted is None and request.wait_for_completion
            if copy.tries >= request.max_attempts and not (asked_again or now - copy.tried > _COOLING_OFF_SECONDS):
                said = (each.detail for each in catalog.errands.values() if _is_upload_of(each, checkpoint))
                last = next((f". The last {detail}" for detail in said if detail), "")
                return ("failed", f"after {copy.tries} uploads, {proof.reason}{last}"), []
            copy.tries, copy.tried = (0 if asked_again else copy.tries % request.max_attempts) + 1, now
        return ("pending", f"it is being uploaded to {prefix}"), names


def _is_upload_of(errand: Errand, checkpoint: Checkpoint) -> bool:
    return errand.kind == "upload" and errand.checkpoint == checkpoint.name


def _forget_uploads(catalog: Catalog, checkpoint: Checkpoint) -> None:
    for number in [number for number, each in catalog.errands.items() if _is_upload_of(each, checkpoint)]:
        del catalog.errands[number]
