"""Find the checkpoint to resume from, and never answer "from the start" by mistake."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ckpt_provider._engine.checkpoints.fields import LatestFields
from ckpt_provider._engine.checkpoints.jobs.env import checkpoint_env
from ckpt_provider._engine.checkpoints.resume import fresh_start
from ckpt_provider._engine.checkpoints.resume.resume_path import open_run
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Operation, ResumeState
from ckpt_provider._engine.state.stored_part import StoredPart
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError

_SAME_SAVE_SECONDS = 60
_POINTER_WAIT_SECONDS = 10


class LatestRequest(LatestFields, RunLocation):
    pass


class Named(StoredPart):
    """A checkpoint that ``path`` named, and that training was started from."""

    name: str
    since: float
    """Whatever was saved after this time is that training's own."""


@dataclass(frozen=True)
class Start:
    step: int | None
    path: str
    env: dict[str, str]
    save: str = ""
    """Empty for a fresh start."""
    unit: str = "step"
    named: Named | None = None

    @property
    def value(self) -> dict[str, Any]:
        return {"step": self.step, "path": self.path}


def _usable(snapshot: Snapshot) -> list[Checkpoint]:
    usable = (each for each in snapshot.checkpoints if each.complete and each.resumable)
    return [each for each in usable if each.step is not None or each.may_be_latest]


def _is_numbered(checkpoint: Checkpoint) -> bool:
    return checkpoint.step is not None and checkpoint.unit != "save"


def choose(snapshot: Snapshot, order: str | None) -> Checkpoint | None:
    """The checkpoint to resume from, if any can be."""
    if snapshot.pointer_errors:
        raise InputError(f"cannot tell where to resume from in {snapshot.root}: {'; '.join(snapshot.pointer_errors)}")
    usable = _usable(snapshot)
    numbered = list(filter(_is_numbered, usable))
    led = [
        each
        for each in snapshot.checkpoints
        if each.name in snapshot.resume_targets and each.complete and each.resumable
    ]
    if usable and led and all(each.step is None for each in led):
        return led[-1]
    newest = max((each for each in usable if each.may_be_latest), key=lambda each: each.by_time, default=None)
    if not numbered:
        return newest
    by_time = max(numbered, key=lambda each: each.by_time)
    by_step = max((each for each in numbered if each.unit == by_time.unit), key=lambda each: each.by_step)
    if newest and not led and newest.saved > by_time.saved + _SAME_SAVE_SECONDS:
        return newest  # such as last.ckpt, beside a few best ones
    if order:
        return by_time if order == "time" else by_step
    was_rewound = snapshot.pointer_mtime > by_time.saved + _SAME_SAVE_SECONDS  # by a person, and not left by a crash
    if was_rewound and not led:
        _refuse_to_pass_the_pointer(snapshot, by_time)
    if by_step.step == by_time.step and not (led and was_rewound):
        return by_step
    if led:
        return max(led, key=lambda each: each.by_time)
    raise InputError(
        f"in {snapshot.root}, {by_step.name} has the highest step but {by_time.name} was saved last, and no pointer "
        f"says which run is live. Move the stale ones away, or set {argument('order')} to step or time"
    )


def _refuse_to_pass_the_pointer(snapshot: Snapshot, newest: Checkpoint) -> None:
    """The steps after a rollback's target are those that a person wanted to be rid of."""
    resume_target = max(
        (e for e in snapshot.checkpoints if e.name in snapshot.resume_targets), key=lambda e: e.by_step, default=None
    )
    if resume_target and resume_target.step is not None and resume_target.step < (newest.step or 0):
        raise InputError(
            f"in {snapshot.root}, the trainer would resume from {resume_target.name}, which {_why_not(resume_target)}. "
            f"Point it at another checkpoint, or set {argument('order')} to step or time to resume from {newest.name}"
        )


def _why_not(checkpoint: Checkpoint) -> str:
    return checkpoint.incomplete_reason or ("" if checkpoint.resumable else "holds weights alone")


def _passed_over(snapshot: Snapshot, chosen: Checkpoint) -> Iterator[tuple[str, str]]:
    """What a person may have expected in place of ``chosen``, and why it is not the answer."""
    assert snapshot.layout
    for each in snapshot.checkpoints:
        if each is chosen or (each.step is None and not each.may_be_latest):
            continue
        comparable = _is_numbered(each) and _is_numbered(chosen) and each.unit == chosen.unit
        is_later = each.by_step[0] > chosen.by_step[0] if comparable else each.saved > chosen.saved
        if why := _why_not(each):
            if is_later or each.saved > chosen.saved or each.name in snapshot.resume_targets:
                yield each.name, why
        elif is_later and comparable:
            pointed = chosen.name in snapshot.resume_targets and each.saved > chosen.saved
            yield each.name, "is past the one that the trainer's pointer names" if pointed else "is of an earlier run"
    for name in snapshot.unrecognised:
        matched = None if name in snapshot.pointer_targets else snapshot.layout.match(name)
        step = matched[1].groupdict().get("step") if matched and not matched[0].detect_files else None
        if step and int(step) > chosen.by_step[0]:
            yield name, "is a link, or not the kind of entry that the trainer writes"


class LatestState(ResumeState):
    waiting_since: float | None = None


async def find_start(
    work: Operation[Any, Any], host: Host, request: LatestRequest, *, moved_on: bool = False, named: Named | None = None
) -> Start | None:
    """
    None while a save may be under way whose end would change the answer. ``work.memory`` times that wait.

    :param moved_on: Training has run since ``path`` was given, so a step that it names may be out of date.
    :param named: What that training was started from. It holds until a later save can be resumed from.
    """
    folder, exact = await open_run(host, request)
    await folder.scan()
    snapshot, memory = folder.snapshot, work.memory
    order = request.order
    if moved_on and exact and _is_out_of_date(snapshot, exact, named):
        exact, order = None, order or ("time" if named else None)  # higher steps may be those that were rolled back
    since = memory.waiting_since or snapshot.now
    unsettled = [
        each for each in snapshot.checkpoints if each.too_recent and (each.step is not None or each.name == exact)
    ]
    grace_seconds = (
        snapshot.layout.settle_seconds
        if unsettled and snapshot.layout
        else _POINTER_WAIT_SECONDS
        if snapshot.pointer_errors
        else 0
    )
    if snapshot.now - since < grace_seconds:
        memory.waiting_since = since
        work.log_once(
            "settling",
            f"Waiting, since {unsettled[-1].name} {unsettled[-1].incomplete_reason}"
            if unsettled
            else snapshot.pointer_errors[0],
        )
        return None
    memory.waiting_since = None
    chosen = (
        _named(folder, exact)
        if exact and (snapshot.checkpoints or snapshot.pointer_errors)
        else choose(snapshot, order)
    )
    if not chosen:
        return await _fresh(work, folder, request)
    for name, why in _passed_over(snapshot, chosen):
        if not exact or (named and (other := snapshot.named(name)) and other.saved > named.since):
            work.log.warning("Passing over %s: it %s", name, why)
    for line in unknown_names.advice(snapshot, chosen.step) if chosen.step is not None and not exact else ():
        work.log.warning("Some names in %s are not recognised. %s", snapshot.root, line)
    if reason := chosen.incomplete_reason or chosen.resume_warning:
        work.log.warning("%s may not load: it %s", chosen.name, reason)
    assert snapshot.layout
    if snapshot.layout.loader_takes == "root" and chosen.name not in snapshot.resume_targets:
        if snapshot.resume_targets:
            raise InputError(
                f"the pointer in {snapshot.root} names {snapshot.resume_targets[0]}, and the trainer would follow it; "
                f"make it name {chosen.name}, the newest that can be resumed from"
            )
        work.log.warning("No pointer names %s, so give that to the loader as its tag", chosen.name)
    env = checkpoint_env(snapshot, chosen)
    step = None if chosen.unit == "save" else chosen.step
    work.log.info("The latest checkpoint is %s", chosen.name)
    path = snapshot.root if snapshot.layout.loader_takes == "root" else env["CKPT_PATH"]
    path += f"/{snapshot.layout.load_file}" if snapshot.layout.load_file else ""
    named = (
        Named(name=exact, since=min(snapshot.now, max(each.saved for each in snapshot.checkpoints))) if exact else None
    )
    return Start(step, path, env, chosen.save, chosen.unit, named)


def _is_out_of_date(snapshot: Snapshot, exact: str, named: Named | None) -> bool:
    if (checkpoint := snapshot.named(exact)) and checkpoint.step is None:
        return False  # such as Hulk's newest, which the trainer keeps up to date
    return not (named and named.name == exact) or any(each.saved > named.since for each in _usable(snapshot))


def _named(folder: RunFolder, exact: str) -> Checkpoint:
    """Naming a checkpoint that is in doubt is how a person vouches for it. For a group of files, ``parts`` is."""
    targets = folder.snapshot.pointer_targets.get(exact, [])  # such as last.ckpt, where that is a link
    checkpoint = folder.require(targets[0] if len(targets) == 1 else exact)
    is_vouched_for = checkpoint.in_doubt and not checkpoint.too_recent and checkpoint.name in checkpoint.members
    return folder.require(checkpoint.name, complete=not is_vouched_for)


async def _fresh(work: Operation[Any, Any], folder: RunFolder, request: LatestRequest) -> Start:
    await fresh_start.refuse_if_in_use(folder, request.fallback_path, work.log)
    offered = unknown_names.advice(folder.snapshot)
    if not (request.start_fresh or request.fallback_path):
        none = f"{folder.root} holds no checkpoint; set {argument('start_fresh')} if training may begin from nothing"
        raise InputError(". ".join([none, *offered]))
    catalog = folder.catalog
    if folder.trash or catalog.resumed or catalog.copies or catalog.has_archive or catalog.pointed or catalog.jobs:
        raise InputError(f"{folder.root} has had checkpoints and holds none; restore one, or move its .ckpt away")
    work.log.warning("%s", ". ".join([f"{folder.root} holds no checkpoint, so training starts afresh", *offered]))
    env = {"CKPT_ROOT": folder.root, "CKPT_NAME": "", "CKPT_PATH": "", "CKPT_STEP": "0"}
    return Start(0, request.fallback_path or "", env)


class Latest(Operation[Host, LatestState]):
    state_type = LatestState

    async def step(self, request: LatestRequest) -> Start | None:
        return await find_start(self, self.host, request)

    async def watch(self) -> bool:
        await self.host.call()
        return True

    async def cancel(self) -> None:
        """It only looks."""
