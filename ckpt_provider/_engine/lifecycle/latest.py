"""Find the checkpoint to resume from, and never answer "from the start" by mistake."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any, Literal

from ckpt_provider._engine.checkpoints.choice import LayoutChoice
from ckpt_provider._engine.checkpoints.folder import RunFolder
from ckpt_provider._engine.checkpoints.layouts import LAYOUTS
from ckpt_provider._engine.checkpoints.rules import Place
from ckpt_provider._engine.checkpoints.tree import Checkpoint, Tree
from ckpt_provider._engine.lifecycle.jobs import checkpoint_env
from ckpt_provider._engine.shell.host import Host
from ckpt_provider._engine.wording import argument
from ckpt_provider._engine.work import Memory, Work
from ckpt_provider.errors import InputError

_HULK_TEMPLATE = re.compile(r"ckpt_task\*?_iter_(N|\*|\{step\}|[0-9]+|newest|final)\.pth\.tar")
_LOOKS_LIKE_ONE = re.compile(
    r"(ckpt|checkpoint|step|iter|epoch)\D{0,3}\d|\.(pt|pth|ckpt|safetensors|tar)$|^(\d+|ckpts?|checkpoints?)$", re.I
)
_SAME_SAVE_SECONDS = 60
_POINTER_WAIT_SECONDS = 10


class LatestRequest(Place):
    start_fresh: bool = False
    fallback_path: str | None = None
    order: Literal["step", "time"] | None = None


@dataclass(frozen=True)
class Start:
    step: int | None
    path: str
    env: dict[str, str]
    save: str = ""
    """Empty for a fresh start."""

    @property
    def value(self) -> dict[str, Any]:
        return {"step": self.step, "path": self.path}


def choose(tree: Tree, order: str | None) -> Checkpoint | None:
    """The checkpoint to resume from. None only if the folder shows no trace of one."""
    if tree.doubts:
        raise InputError(f"cannot tell where to resume from in {tree.root}: {'; '.join(tree.doubts)}")
    usable = [each for each in tree.checkpoints if each.complete and each.resumable]
    numbered = [each for each in usable if each.step is not None and each.unit != "save"]
    unnumbered = [each for each in usable if each.resumes_unnumbered]
    led = [each for each in usable if each.name in tree.leaders]
    if not (numbered or unnumbered):
        _refuse_fresh_start(tree)
        return None
    if led and all(each.step is None for each in led):
        return led[-1]
    newest = max(unnumbered, key=lambda each: each.by_time, default=None)
    if not numbered:
        return newest
    by_step, by_time = max(numbered, key=lambda each: each.by_step), max(numbered, key=lambda each: each.by_time)
    if newest and not led and newest.saved > by_time.saved + _SAME_SAVE_SECONDS:
        return newest  # such as last.ckpt, beside a few best ones
    was_rewound = led and tree.led_at > by_time.saved + _SAME_SAVE_SECONDS  # by a person, and not left by a crash
    if order or (by_step.step == by_time.step and not was_rewound):
        return by_time if order == "time" else by_step
    if led:
        return max(led, key=lambda each: each.by_time)
    raise InputError(
        f"in {tree.root}, {by_step.name} has the highest step but {by_time.name} was saved last, and no pointer says "
        f"which run is live. Move the stale ones away, or set {argument('order')} to step or time"
    )


def _refuse_fresh_start(tree: Tree) -> None:
    broken = [
        f"{each.name} {each.flaw or ('bears no step; name it in path' if each.resumable else 'holds weights alone')}"
        for each in tree.checkpoints
    ]
    if broken:
        raise InputError(f"no checkpoint in {tree.root} can be resumed from: {'; '.join(broken[-5:])}")
    pointers = "|".join(pointer.pattern for layout in LAYOUTS.values() for pointer in layout.pointers)
    if odd := [name for name in tree.unrecognised if _LOOKS_LIKE_ONE.search(name) or re.fullmatch(pointers, name)]:
        raise InputError(
            f"{tree.root} holds {', '.join(odd[:3])}, but no checkpoint that we recognise; "
            f"correct path, or set {argument('layout')}"
        )


class LatestMemory(Memory):
    waiting_since: float | None = None


async def find_start(
    work: Work[Any, Any], host: Host, request: LatestRequest, *, moved_on: bool = False
) -> Start | None:
    """
    None while a save may be under way whose end would change the answer. ``work.memory`` times that wait.

    :param moved_on: Training has run since ``path`` was given, so a step that it names is out of date.
    """
    folder, exact = await open_run(host, request)
    await folder.look()
    tree, memory = folder.tree, work.memory
    if moved_on and exact and not ((named := tree.named(exact)) and named.step is None):
        exact = None
    since = memory.waiting_since or tree.now
    unsettled = [each for each in tree.checkpoints if each.settling and (each.step is not None or each.name == exact)]
    patience = tree.layout.settle_seconds if unsettled and tree.layout else _POINTER_WAIT_SECONDS if tree.doubts else 0
    if tree.now - since < patience:
        memory.waiting_since = since
        work.say(
            "settling", f"Waiting, since {unsettled[-1].name} {unsettled[-1].flaw}" if unsettled else tree.doubts[0]
        )
        return None
    memory.waiting_since = None
    if exact and (tree.checkpoints or tree.doubts):
        chosen: Checkpoint | None = folder.require(exact, complete=True)
    else:
        chosen = choose(tree, request.order)
    if not chosen:
        return _fresh(work, folder, request)
    for each in tree.checkpoints:
        if not exact and each.step is not None and each.by_step > chosen.by_step and each.unit != "save":
            why = each.flaw or ("is of an earlier run" if each.resumable else "holds weights alone")
            work.log.warning("Passing over %s: it %s", each.name, why)
    for name in tree.unrecognised:
        if tree.layout and tree.layout.match(name):
            work.log.warning("Passing over %s: it is a link, or not the kind of entry that the trainer writes", name)
    assert tree.layout
    if tree.layout.loads == "root" and chosen.name not in tree.leaders:
        if tree.leaders:
            raise InputError(
                f"the pointer in {tree.root} names {tree.leaders[0]}, and the trainer would follow it; "
                f"make it name {chosen.name}, the newest that can be resumed from"
            )
        work.log.warning("No pointer names %s, so give that to the loader as its tag", chosen.name)
    env = checkpoint_env(tree, chosen)
    step = None if chosen.unit == "save" else chosen.step
    work.log.info("The latest checkpoint is %s", chosen.name)
    return Start(step, tree.root if tree.layout.loads == "root" else env["CKPT_PATH"], env, chosen.save)


def _fresh(work: Work[Any, Any], folder: RunFolder, request: LatestRequest) -> Start:
    if not (request.start_fresh or request.fallback_path):
        raise InputError(
            f"{folder.root} holds no checkpoint; set {argument('start_fresh')} if training may begin from nothing"
        )
    catalog = folder.catalog
    if folder.trash or catalog.resumed or catalog.copies or catalog.shelved or catalog.pointed or catalog.errands:
        raise InputError(f"{folder.root} has had checkpoints and holds none; restore one, or move its .ckpt away")
    work.log.warning("%s holds no checkpoint, so training starts afresh", folder.root)
    env = {"CKPT_ROOT": folder.root, "CKPT_NAME": "", "CKPT_PATH": "", "CKPT_STEP": "0"}
    return Start(0, request.fallback_path or "", env)


async def open_run(host: Host, request: LatestRequest) -> tuple[RunFolder, str | None]:
    """The run's folder, and the one checkpoint in it that ``path`` names, if it does."""
    parent, name = posixpath.split(request.path.rstrip("/"))
    choice, exact = request.layout, None
    if template := _HULK_TEMPLATE.fullmatch(name):
        choice = choice.model_copy(update={"name": "hulk", "pattern": None})
        exact = None if template[1] in ("N", "*", "{step}") else name.replace("*", "")
    elif "{step" in name or name.count("*") == 1:
        pattern = name if "{step" in name else name.replace("*", "{step}")
        choice = LayoutChoice.read(**choice.model_dump(exclude={"name"}) | {"pattern": pattern})
    elif (await host.one("locate", path=request.path, base="~"))["kind"] == "file":
        exact = name
    else:
        parent = request.path
    return await RunFolder.open(host, parent or ".", choice), exact


class Latest(Work[Host, LatestMemory]):
    memory_type = LatestMemory

    async def advance(self, request: LatestRequest) -> Start | None:
        return await find_start(self, self.host, request)

    async def watch(self) -> bool:
        await self.host.call()
        return True

    async def cancel(self) -> None:
        """It only looks."""
