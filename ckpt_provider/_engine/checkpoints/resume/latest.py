"""Find the checkpoint to resume from, and never answer "from the start" by mistake."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

from ckpt_provider._engine.checkpoints import lease
from ckpt_provider._engine.checkpoints.fields import LatestFields
from ckpt_provider._engine.checkpoints.jobs.env import checkpoint_env
from ckpt_provider._engine.checkpoints.resume import fresh_start
from ckpt_provider._engine.checkpoints.resume.resume_path import open_run
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Log, Operation, ResumeState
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


class StartValue(TypedDict):
    step: int | None
    path: str


@dataclass(frozen=True)
class Start:
    """Where training starts. ``path`` is what the trainer's loader takes."""

    step: int | None
    path: str
    env: dict[str, str]
    save: str = ""
    """Empty for a fresh start."""
    unit: str = "step"
    named: Named | None = None

    @property
    def value(self) -> StartValue:
        return {"step": self.step, "path": self.path}


def _usable(snapshot: Snapshot) -> list[Checkpoint]:
    return [e for e in snapshot.checkpoints if not e.unusable_reason and (e.step is not None or e.may_be_latest)]


def _is_numbered(checkpoint: Checkpoint) -> bool:
    return checkpoint.step is not None and checkpoint.unit != "save"


def _can_do_without_pointers(snapshot: Snapshot) -> bool:
    """A trainer that is killed as it rewrites its pointer leaves that empty for good."""
    layout = snapshot.layout
    if not (layout and snapshot.empty_pointers and _usable(snapshot)):
        return False
    return layout.loader_takes == "checkpoint" and not any(name.waits_for_pointer for name in layout.names)


def choose(snapshot: Snapshot, order: str | None) -> Checkpoint | None:
    """The checkpoint to resume from, if any can be."""
    if snapshot.pointer_errors and not _can_do_without_pointers(snapshot):
        raise InputError(f"cannot tell where to resume from in {snapshot.root}: {'; '.join(snapshot.pointer_errors)}")
    usable = _usable(snapshot)
    numbered = list(filter(_is_numbered, usable))
    targets = [each for each in snapshot.checkpoints if each.name in snapshot.resume_targets]
    pointed = [each for each in targets if not each.unusable_reason]
    if usable and pointed and all(each.step is None for each in pointed):
        return pointed[-1]
    newest = max((each for each in usable if each.may_be_latest), key=lambda each: each.by_time, default=None)
    if not numbered:
        return newest
    by_time = max(numbered, key=lambda each: each.by_time)
    by_step = max((each for each in numbered if each.unit == by_time.unit), key=lambda each: each.by_step)
    if newest and not pointed and newest.saved > by_time.saved + _SAME_SAVE_SECONDS:
        return newest  # such as last.ckpt, beside a few best ones
    if order:
        return by_time if order == "time" else by_step
    # A pointer that was written long after the last save was moved by a person, who wants to be rid of later steps.
    if snapshot.pointer_mtime > by_time.saved + _SAME_SAVE_SECONDS:
        if pointed:
            return max(pointed, key=lambda each: each.by_time)
        if targets and (target := targets[-1]).step is not None and target.step < (by_time.step or 0):
            raise InputError(
                f"in {snapshot.root}, the trainer would resume from {target.name}, which {target.unusable_reason}. "
                f"Point it at another checkpoint, or set {argument('order')} to step or time to resume from "
                f"{by_time.name}"
            )
    if by_step.step == by_time.step:
        return by_step
    if pointed:
        return max(pointed, key=lambda each: each.by_time)
    raise InputError(
        f"in {snapshot.root}, {by_step.name} has the highest step but {by_time.name} was saved last, and no pointer "
        f"says which run is live. Move the stale ones away, or set {argument('order')} to step or time"
    )


def _passed_over(snapshot: Snapshot, chosen: Checkpoint) -> Iterator[tuple[str, str]]:
    """The names that a person may have expected in place of ``chosen``, each with why it was not chosen."""
    assert snapshot.layout
    for each in snapshot.checkpoints:
        if each is chosen or (each.step is None and not each.may_be_latest):
            continue
        comparable = _is_numbered(each) and _is_numbered(chosen) and each.unit == chosen.unit
        is_later = each.by_step[0] > chosen.by_step[0] if comparable else each.saved > chosen.saved
        if why := each.unusable_reason:
            if is_later or each.saved > chosen.saved or each.name in snapshot.resume_targets:
                yield each.name, why
        elif is_later and comparable:
            pointed = chosen.name in snapshot.resume_targets and each.saved > chosen.saved
            yield each.name, "is past the one that the trainer's pointer names" if pointed else "is of an earlier run"
    for name in snapshot.unrecognised:
        numbered = None if name in snapshot.pointer_targets else snapshot.layout.numbered(name)
        if numbered and not numbered[0].detect_files and numbered[1] > chosen.by_step[0]:
            yield name, "is a link, or not the kind of entry that the trainer writes"


class LatestState(ResumeState):
    waiting_since: float | None = None


async def find_start(
    operation: Operation[Host, Any],
    request: LatestRequest,
    *,
    gets_a_job: Callable[[Start], bool] = lambda _: False,
    has_trained: bool = False,
    named: Named | None = None,
) -> Start | None:
    """
    Where training starts, or None while a save may be under way whose end would change the answer.

    :param gets_a_job: If so, keep the checkpoint from garbage collection. If that came first, this raises a conflict.
    :param has_trained: Training has run since ``path`` was given, so a step that it names may be out of date.
    :param named: What that training was started from. It stays the start until a later save can be resumed from.
    """
    folder, exact = await open_run(operation.host, request)
    await folder.scan()
    snapshot, order, log = folder.snapshot, request.order, operation.log
    if has_trained and exact and _is_out_of_date(snapshot, exact, named):
        exact, order = None, order or ("time" if named else None)  # higher steps may be those that were rolled back
    if _must_wait(operation, snapshot, exact):
        return None
    is_empty = not (snapshot.checkpoints or snapshot.pointer_errors)
    chosen = _named(folder, exact) if exact and not is_empty else choose(snapshot, order)
    if not chosen:
        await fresh_start.require_allowed(folder, request.start_fresh, request.fallback_path, log)
        env = {"CKPT_ROOT": folder.root, "CKPT_NAME": "", "CKPT_PATH": "", "CKPT_STEP": "0"}
        return Start(0, request.fallback_path or "", env)
    for warning in _warnings(snapshot, chosen, exact, named):
        log.warning("%s", warning)
    path, env = _load_path(snapshot, chosen, log), checkpoint_env(snapshot, chosen)
    log.info("The latest checkpoint is %s", chosen.name)
    named = Named(name=exact, since=min(snapshot.now, max(e.saved for e in snapshot.checkpoints))) if exact else None
    start = Start(None if chosen.unit == "save" else chosen.step, path, env, chosen.save, chosen.unit, named)
    if gets_a_job(start):  # the catalog is that of the scan, so no lease can come between the choice and this note
        await lease.wait_out(folder, [chosen.name])
        folder.catalog.note_resume(chosen.name, snapshot.now, snapshot.checkpoints)
        await folder.store.commit()
    return start


def _must_wait(operation: Operation[Host, Any], snapshot: Snapshot, exact: str | None) -> bool:
    """Wait, for a limited time, for a save that is too recent to judge or a pointer that is being rewritten."""
    recent = [e for e in snapshot.checkpoints if e.too_recent and (e.step is not None or e.name == exact)]
    if recent and snapshot.layout:
        seconds = snapshot.layout.settle_seconds
        why = f"Waiting, since {recent[-1].name} {recent[-1].incomplete_reason}"
    else:
        seconds, why = _POINTER_WAIT_SECONDS, next(iter(snapshot.pointer_errors), "")
    since = operation.memory.waiting_since or snapshot.now
    if must_wait := bool(why) and snapshot.now - since < seconds:
        operation.log_once("settling", why)
    operation.memory.waiting_since = since if must_wait else None
    return must_wait


def _warnings(snapshot: Snapshot, chosen: Checkpoint, exact: str | None, named: Named | None) -> Iterator[str]:
    for name in snapshot.empty_pointers:
        yield f"{name} is empty, so the trainer cannot find {chosen.name} by it. Give its loader the path"
    for name, why in _passed_over(snapshot, chosen):
        # Whoever names a checkpoint means to pass over the others, except those that training has saved since.
        if not exact or (named and (other := snapshot.named(name)) and other.saved > named.since):
            yield f"Passing over {name}: it {why}"
    if chosen.step is not None and not exact:
        for line in unknown_names.advice(snapshot, chosen.step):
            yield f"Some names in {snapshot.root} are not recognised. {line}"
    if reason := chosen.incomplete_reason or chosen.resume_warning:
        yield f"{chosen.name} may not load: it {reason}"


def _load_path(snapshot: Snapshot, chosen: Checkpoint, log: Log) -> str:
    """A loader that takes the run's folder follows the pointer there, so the pointer must name ``chosen``."""
    assert snapshot.layout
    if snapshot.layout.loader_takes == "checkpoint":
        return "/".join(filter(None, (snapshot.path_of(chosen), snapshot.layout.load_file)))
    if not snapshot.resume_targets:
        log.warning("No pointer names %s, so give that to the loader as its tag", chosen.name)
    elif chosen.name not in snapshot.resume_targets:
        raise InputError(
            f"the pointer in {snapshot.root} names {snapshot.resume_targets[0]}, and the trainer would follow it; "
            f"make it name {chosen.name}, the newest that can be resumed from"
        )
    return snapshot.root


def _is_out_of_date(snapshot: Snapshot, exact: str, named: Named | None) -> bool:
    if (checkpoint := snapshot.named(exact)) and checkpoint.step is None:
        return False  # such as Hulk's newest, which the trainer keeps up to date
    return not (named and named.name == exact) or any(each.saved > named.since for each in _usable(snapshot))


def _named(folder: RunFolder, exact: str) -> Checkpoint:
    """A person may vouch for a checkpoint in doubt by naming it, unless it is a group of files: ``parts`` does that."""
    targets = folder.snapshot.pointer_targets.get(exact, [])  # such as last.ckpt, where that is a link
    checkpoint = folder.require(targets[0] if len(targets) == 1 else exact)
    if checkpoint.slimmed:
        raise InputError(f"{checkpoint.name} in {folder.root} is slimmed; restore it to resume from it")
    is_vouched_for = checkpoint.in_doubt and not checkpoint.too_recent and checkpoint.name in checkpoint.members
    return folder.require(checkpoint.name, complete=not is_vouched_for)


class Latest(Operation[Host, LatestState]):
    state_type = LatestState

    async def step(self, request: LatestRequest) -> Start | None:
        return await find_start(self, request)

    async def watch(self) -> bool:
        await self.host.call()
        return True

    async def cancel(self) -> None:
        """It starts nothing, so there is nothing to cancel."""
