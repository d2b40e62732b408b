"""What a person asks for: pin, unpin, release or restore a checkpoint, or accept the loss of a catalog."""

from typing import Literal, Self, TypedDict

from pydantic import model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.catalog import Pin
from ckpt_provider._engine.checkpoints.job_kinds import POOLS, CheckpointJob, EvalJob
from ckpt_provider._engine.checkpoints.jobs.dispatcher import JobDispatcher
from ckpt_provider._engine.checkpoints.retention import report
from ckpt_provider._engine.checkpoints.stages.base import Stage
from ckpt_provider._engine.checkpoints.stages.restore import Restore, RestoreReport, full_name
from ckpt_provider._engine.checkpoints.stages.restore_sources import RestoreRequest
from ckpt_provider._engine.transport.host import op

_AUDIT_BYTES = 64 << 20


class AdminRequest(RestoreRequest):
    action: Literal["pin", "unpin", "restore", "release", "accept_loss"]
    """``pin`` keeps the checkpoint until ``unpin``. ``restore`` brings it back from the trash, or else from the
    archive, and pins it. ``release`` forgets its failed and waiting evals and uploads, so that they no longer keep it.
    ``accept_loss`` needs no checkpoint: it lets garbage collection delete again after the catalog was lost."""
    checkpoint: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.checkpoint and self.action != "accept_loss":
            raise ValueError(f"give checkpoint, the name or step to {self.action}")
        return self


class PinReport(TypedDict):
    path: str
    checkpoint: str
    pinned: bool


class LossReport(TypedDict):
    path: str
    was_lost: bool
    pins: list[str]


AdminReport = PinReport | RestoreReport | LossReport


class Admin(Stage[AdminRequest, AdminReport]):
    async def _advance(self) -> AdminReport | None:
        request, folder, catalog, name = self.request, self.folder, self.folder.catalog, self.request.checkpoint
        if request.action == "restore":
            return await Restore(self, request, await full_name(folder, name)).advance()
        if request.action == "accept_loss":
            return await self._accept_loss()
        await folder.wait_for_deletion(name)
        if request.action != "unpin" or name not in catalog.pins:  # a pin may have outlived its checkpoint
            name = folder.require(name).name
        if request.action == "pin":
            catalog.pins[name] = Pin(by=request.by, note=request.note, at=folder.host.now)
        elif request.action == "unpin":
            catalog.pins.pop(name, None)
        else:
            await self._release(name)
        await folder.store.commit()
        audit = folder.audit(request.action, name, by=request.by, note=request.note)
        await folder.host.call(op(api.make_folder, path=folder.state), audit)
        self.log.info("%s is %s", name, {"pin": "pinned", "unpin": "not pinned", "release": "released"}[request.action])
        return PinReport(path=folder.root, checkpoint=name, pinned=name in catalog.pins)

    async def _accept_loss(self) -> LossReport:
        """Let garbage collection delete again. If the audit log has survived, the pins in it are put back first."""
        folder, catalog = self.folder, self.folder.catalog
        if folder.catalog_lost:
            log = await folder.host.one(api.tail, path=f"{folder.state}/audit.jsonl", limit=_AUDIT_BYTES)
            last = {e.get("name"): e for e in report.events(log) if e.get("event") in ("pin", "unpin", "restore")}
            for name in (each.name for each in folder.snapshot.checkpoints):
                if (event := last.get(name)) and event["event"] != "unpin":
                    pin = Pin(by=event.get("by", ""), note=event.get("note", "restored"), at=event.get("at", 0))
                    catalog.pins.setdefault(name, pin)
            await folder.ensure_catalog()
            await folder.store.commit()
            audit = folder.audit("accept loss", "the catalog", by=self.request.by, note=self.request.note)
            await folder.host.call(audit, op(api.accept_loss, state=folder.state))
        self.log.info("The loss is accepted" if folder.catalog_lost else "The catalog was not lost")
        return LossReport(path=folder.root, was_lost=folder.catalog_lost, pins=sorted(catalog.pins))

    async def _release(self, name: str) -> None:
        """Forget the checkpoint's failed and waiting jobs, unproven copies and vanished pointers. Running jobs stay."""
        await self.jobs.tidy()  # or the next scan would load the forgotten evals from records/ again
        catalog = self.folder.catalog
        for pool in POOLS:
            jobs = JobDispatcher(self.folder, pool, self.memory.caller, self.log)
            await jobs.poll()
            for number, job in catalog.jobs_of(CheckpointJob, name).items():
                if job.pool == pool and job.state != "done" and jobs.is_idle(number):
                    if isinstance(job, EvalJob):
                        catalog.give_up_results(job)
                    del catalog.jobs[number]
        if name in catalog.copies:
            catalog.copies[name] = [copy for copy in catalog.copies[name] if copy.proven]
        catalog.pointed = {source: [n for n in names if n != name] for source, names in catalog.pointed.items()}
