"""The warnings of a collection: what a person should know, although nothing has failed. Each has a topic."""

from collections.abc import Iterable, Mapping, Sequence

from ckpt_provider._engine.checkpoints.eval_records import Save
from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.metrics import metrics_of
from ckpt_provider._engine.checkpoints.retention import rotation, rules
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.decisions import Decision, Verdict
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from ckpt_provider._engine.config.parsing import duration_text, size_text
from ckpt_provider._engine.config.spelling import argument, either


def by_topic(
    folder: RunFolder,
    decisions: Sequence[Decision],
    request: RetentionRequest,
    jobs: Mapping[Save, list[EvalJob]],
) -> dict[str, str]:
    snapshot = folder.snapshot
    present = [(each, jobs.get((each.name, each.save), [])) for each in snapshot.checkpoints if each.complete]
    evals = [job for _, own in present for job in own]
    metrics = {name for each, own in present for name in metrics_of(each, own)}
    found = {
        **snapshot.warnings(),
        **_about_disk(snapshot, request.warn_free_percent),
        **_about_blocked(snapshot, decisions, request.warn_blocked_after),
        "idle": next(iter(_why_idle(snapshot)), ""),
        "trash": _unreadable_trash(folder.unreadable),
        **about_state(folder),
        "metric": rules.unknown_metric(folder.root, request, metrics, evals) if present else "",
        "archive_every": _missed_spacing(folder, request.archive_every),
        "metrics_file": unreadable_metrics(evals),
        "rotation": rotation.warning(folder.root, folder.catalog, folder.host.now),
    }
    return {topic: text for topic, text in found.items() if text}


def notes(folder: RunFolder) -> list[str]:
    """Why nothing at all may be deleted, if that is so, and which layouts would fit the unrecognised names."""
    paused = ["Keeping everything: the collection is paused by .ckpt/PAUSE"] if folder.paused else []
    return [*_why_idle(folder.snapshot), *unknown_names.advice(folder.snapshot), *paused]


def _why_idle(snapshot: Snapshot) -> list[str]:
    root = snapshot.root
    found = [f"Keeping everything in {root}: {why}" for why in (*snapshot.pointer_errors, *snapshot.delete_blockers)]
    if snapshot.checkpoints:
        return found
    what = "holds no checkpoint that we recognise" if snapshot.unrecognised else "is empty; is its file system mounted?"
    return [*found, f"Nothing to do: {root} {what}"]


def _about_disk(snapshot: Snapshot, least_percent: float) -> dict[str, str]:
    found = {}
    for what, show in (("bytes", size_text), ("inodes", "{:,} inodes".format)):
        free, total = snapshot.disk[f"free_{what}"], snapshot.disk[f"total_{what}"]
        if total and 100 * free < least_percent * total:
            found[what] = f"The disk of {snapshot.root} has {show(free)} left, {free / total:.1%} of its {what}"
    return found


def _about_blocked(snapshot: Snapshot, decisions: Sequence[Decision], after_seconds: float) -> dict[str, str]:
    found, blocked = {}, [each for each in decisions if each.verdict is Verdict.BLOCKED]
    if overdue := [each for each in blocked if snapshot.now - each.checkpoint.saved > after_seconds]:
        oldest = min(overdue, key=lambda each: each.checkpoint.saved)
        found["blocked"] = (
            f"Checkpoints in {snapshot.root} are blocked for too long: {len(overdue):,}, of "
            f"{size_text(sum(each.checkpoint.size for each in overdue))}. The oldest, {oldest.checkpoint.name}, was "
            f"saved {duration_text(snapshot.now - oldest.checkpoint.saved)} ago: {'; '.join(oldest.reasons)}"
        )
    if refused := [each for each in blocked if each.refusal]:
        found["last check"] = (
            f"{refused[-1].checkpoint.name} in {snapshot.root} is not deleted, since {refused[-1].refusal}. Check that "
            "the checkpoints that stay can be loaded; then remove it yourself, or pin it"
        )
    return found


def _missed_spacing(folder: RunFolder, every: int | None) -> str:
    """A trainer that saves at the end of each epoch may never hit a round step."""
    steps = [each.step for each in folder.snapshot.checkpoints if each.step]
    if not every or folder.catalog.s3_roots or max(steps, default=0) < every or any(e % every == 0 for e in steps):
        return ""
    return (
        f"No checkpoint of {folder.root} has a copy, and none is due one, although it has reached step {max(steps)}. "
        f"Check that it saves at multiples of {argument('archive_every')} ({every}), since others are deleted without"
    )


def _unreadable_trash(items: Sequence[str]) -> str:
    if not items:
        return ""
    return (
        f"{items[0]}/entry.json is damaged or of a newer format, so the files beside it can be neither "
        f"purged nor restored (items like it: {len(items):,}); docs/state.md says how to recover"
    )


def about_state(folder: RunFolder) -> dict[str, str]:
    found = {}
    if folder.catalog_lost:
        how = either("run checkpoint_admin with the action accept_loss", "run `ckpt accept-loss` on the folder")
        found["catalog"] = (
            f"The catalog of {folder.root} has gone, perhaps in a purge, and with it the pins and the records of evals "
            f"and copies. .ckpt/PAUSE may have gone too. Nothing is deleted until you pin what must stay, and {how}"
        )
    if folder.stale:
        found["stale"] = (
            f"{folder.stale[0]} is old and cannot be touched, so a purge may take it. Let this login write to it"
        )
    return found


def unreadable_metrics(evals: Iterable[EvalJob]) -> str:
    if not (broken := [each for each in evals if each.has_unreadable_metrics]):
        return ""
    more = f" (evals like it: {len(broken) - 1:,} more)" if broken[1:] else ""
    advice = "Mend the eval, and run it again with retry_failed"
    return f"The {broken[-1].title} has ended, but {broken[-1].detail}{more}. {advice}"
