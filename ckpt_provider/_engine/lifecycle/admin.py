"""What a person does to one checkpoint: pin it, unpin it, or release what holds it."""

from typing import Any, Literal

from ckpt_provider._engine.checkpoints.catalog import Pin
from ckpt_provider._engine.checkpoints.errands import LINES, Errands
from ckpt_provider._engine.checkpoints.folder import RunFolder
from ckpt_provider._engine.lifecycle.restore import Restore, RestoreRequest
from ckpt_provider._engine.shell.host import op


class AdminRequest(RestoreRequest):
    action: Literal["pin", "unpin", "restore", "release"]


class Admin(Restore):
    async def _pass(self, request: RestoreRequest, folder: RunFolder, errands: Errands) -> dict[str, Any] | None:
        assert isinstance(request, AdminRequest)
        if request.action == "restore":
            return await super()._pass(request, folder, errands)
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
            op("make_folder", path=folder.state), folder.audit(request.action, name, by=request.by, note=request.note)
        )
        self.log.info("%s is %s", name, {"pin": "pinned", "unpin": "not pinned", "release": "released"}[request.action])
        return {"path": folder.root, "checkpoint": name, "pinned": name in catalog.pins}

    async def _release(self, folder: RunFolder, name: str) -> None:
        """Forget failed and waiting errands, unproven uploads and vanished pointers. What runs keeps its lease."""
        catalog, busy = folder.catalog, set[int]()
        for line in LINES:
            errands = Errands(folder, line, self.memory.caller, self.log)
            await errands.settle()
            busy |= {number for number in errands.due() if not errands.is_idle(number)}
        for number, errand in list(catalog.errands.items()):
            if errand.checkpoint == name and errand.state != "done" and number not in busy:
                del catalog.errands[number]
        if name in catalog.copies:
            catalog.copies[name] = [copy for copy in catalog.copies[name] if copy.proven]
        catalog.pointed = {
            source: [each for each in names if each != name] for source, names in catalog.pointed.items()
        }
