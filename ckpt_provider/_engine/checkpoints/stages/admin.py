"""What a person does: pin or unpin a checkpoint, release what holds it, or accept the loss of a catalog."""

from typing import Any, Literal, Self

from pydantic import model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.catalog import Pin
from ckpt_provider._engine.checkpoints.jobs.dispatcher import JobDispatcher
from ckpt_provider._engine.checkpoints.jobs.kinds import POOLS
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.retention import report
from ckpt_provider._engine.checkpoints.stages.restore import Restore
from ckpt_provider._engine.checkpoints.stages.restore_sources import RestoreRequest
from ckpt_provider._engine.transport.host import op

_AUDIT_BYTES = 64 << 20


class AdminRequest(RestoreRequest):
    action: Literal["pin", "unpin", "restore", "release", "accept_loss"]
    """``pin`` keeps the checkpoint until ``unpin``. ``restore`` brings it back from the trash, or else from S3, and
    pins it. ``release`` forgets its failed and waiting evals and uploads, so that they no longer keep it.
    ``accept_loss`` needs no checkpoint: it lets garbage collection delete again after the catalog was lost."""
    checkpoint: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.checkpoint and self.action != "accept_loss":
            raise ValueError(f"give checkpoint, the name or step to {self.action}")
        return self


class Admin(Restore):
    async def _pass(
        self, request: RestoreRequest, folder: ManagedFolder, dispatcher: JobDispatcher
    ) -> dict[str, Any] | None:
        assert isinstance(request, AdminRequest)
        if request.action == "restore":
            return await super()._pass(request, folder, dispatcher)
        if request.action == "accept_loss":
            return await self._accept_loss(request, folder)
        catalog, name = folder.catalog, request.checkpoint
        await self.wait_for_collector(folder, name)
        if request.action != "unpin" or name not in catalog.pins:  # a pin may have outlived its checkpoint
            name = folder.require(name).name
        if request.action == "pin":
            catalog.pins[name] = Pin(by=request.by, note=request.note, at=folder.host.now)
        elif request.action == "unpin":
            catalog.pins.pop(name, None)
        else:
            await self._release(folder, name)
        await folder.store.commit()
        await folder.host.call(
            op(api.make_folder, path=folder.state), folder.audit(request.action, name, by=request.by, note=request.note)
        )
        self.log.info("%s is %s", name, {"pin": "pinned", "unpin": "not pinned", "release": "released"}[request.action])
        return {"path": folder.root, "checkpoint": name, "pinned": name in catalog.pins}

    async def _accept_loss(self, request: AdminRequest, folder: ManagedFolder) -> dict[str, Any]:
        """Let collections delete again. If the audit log has outlasted the catalog, its pins are put back first."""
        catalog = folder.catalog
        if folder.catalog_lost:
            log = await folder.host.one(api.tail, path=f"{folder.state}/audit.jsonl", limit=_AUDIT_BYTES)
            last = {e.get("name"): e for e in report.events(log) if e.get("event") in ("pin", "unpin", "restore")}
            for name in (each.name for each in folder.snapshot.checkpoints):
                if (event := last.get(name)) and event["event"] != "unpin":
                    pin = Pin(by=event.get("by", ""), note=event.get("note", "restored"), at=event.get("at", 0))
                    catalog.pins.setdefault(name, pin)
            await folder.ensure_catalog()
            await folder.store.commit()
            audit = folder.audit("accept loss", "the catalog", by=request.by, note=request.note)
            await folder.host.call(audit, op(api.accept_loss, state=folder.state))
        self.log.info("The loss is accepted" if folder.catalog_lost else "The catalog was not lost")
        return {"path": folder.root, "was_lost": folder.catalog_lost, "pins": sorted(catalog.pins)}

    async def _release(self, folder: ManagedFolder, name: str) -> None:
        """Forget failed and waiting errands, unproven uploads and vanished pointers. What runs keeps its lease."""
        await folder.tidy()  # or what is forgotten here would be recalled from records/
        catalog, busy = folder.catalog, set[int]()
        for line in POOLS:
            dispatcher = JobDispatcher(folder, line, self.memory.caller, self.log)
            await dispatcher.poll()
            busy |= {number for number in dispatcher.due() if not dispatcher.is_idle(number)}
        for number, job in list(catalog.jobs.items()):
            if job.checkpoint == name and job.state != "done" and number not in busy:
                del catalog.jobs[number]
        if name in catalog.copies:
            catalog.copies[name] = [copy for copy in catalog.copies[name] if copy.proven]
        catalog.pointed = {
            source: [each for each in names if each != name] for source, names in catalog.pointed.items()
        }
