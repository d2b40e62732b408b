"""Resolve the ``path`` to resume from: a training run's folder, a pattern in it, or one of its checkpoints."""

import contextlib
import posixpath
import re

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider.errors import InputError

_HULK_TEMPLATE = re.compile(r"ckpt_task\*?_iter_(N|\*|\{step\}|[0-9]+|newest|final)\.pth\.tar")


async def open_run(host: Host, request: RunLocation) -> tuple[RunFolder, str | None]:
    """The run's folder, and the one checkpoint in it that ``path`` names, if it does."""
    parent, name = posixpath.split(request.path.rstrip("/"))
    choice, exact = request.layout, None
    if template := _HULK_TEMPLATE.fullmatch(name):
        choice = choice.model_copy(update={"name": "hulk", "pattern": None})
        exact = None if template[1] in ("N", "*", "{step}") else name.replace("*", "")
    elif "{step" in name or name.count("*") == 1:
        pattern = name if "{step" in name else name.replace("*", "{step}")
        choice = LayoutChoice.read(**choice.model_dump(exclude={"name"}) | {"pattern": pattern})
    elif (located := await host.one(api.locate, path=request.path, base="~"))["kind"] == "file":
        exact = name
    elif await _is_one_checkpoint(host, located["path"], choice, exists=bool(located["kind"])):
        parent, exact = posixpath.split(located["path"])
    else:
        parent = request.path
    return await RunFolder.open(host, parent or ".", choice), exact


async def _is_one_checkpoint(host: Host, path: str, choice: LayoutChoice, *, exists: bool) -> bool:
    """Whether the path is a checkpoint, even an emptied or deleted one, and not a training run that is named so."""
    parent, name = posixpath.split(path)
    rules = [numbered[0] for layout in choice.candidates() if (numbered := layout.numbered(name))]
    if not rules:
        return False
    # Any name that ends in a digit fits some layout, which is too little reason to scan all of its neighbours.
    scan_all = not exists or any(rule.skips_detection_if_named or not rule.detect_files for rule in rules)
    # Runs are often numbered by their seed, so a bare number counts only with a trainer's files in it.
    around = LayoutChoice() if name.isdigit() else choice
    with contextlib.suppress(InputError):  # the parent may be missing or out of bounds, or fit several layouts
        outer, inner = await RunFolder.open(host, parent, around), RunFolder(host, path, choice)
        (state,) = await outer.scan(op(api.locate, path=STATE_FOLDER, base=path), only=None if scan_all else name)
        snapshot = outer.snapshot
        is_a_run = any(each.complete or each.in_doubt for each in snapshot.checkpoints)
        if is_a_run and snapshot.layout and snapshot.layout.numbered(name) and not state["kind"]:
            if exists:
                await inner.scan()
            return not inner.snapshot.checkpoints
    return False
