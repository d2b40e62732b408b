"""What a collection has found that a person should hear of, although nothing has failed."""

from collections.abc import Iterable, Mapping, Sequence

from ckpt_provider._engine.checkpoints.catalog import CheckpointJob
from ckpt_provider._engine.checkpoints.eval_archive import Save
from ckpt_provider._engine.checkpoints.retention import rotation
from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
from ckpt_provider._engine.checkpoints.retention.rules import metrics_of
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.config.spelling import argument, either
from ckpt_provider._engine.config.yaml_files import nearest

_NAMES_SHOWN = 10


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


def about_settings(
    folder: RunFolder, policy: RetentionPolicy, archive: Mapping[Save, list[CheckpointJob]]
) -> dict[str, str]:
    """
    Settings that have no effect, or not the one that was meant.

    :param archive: Errands that have left the catalog with their checkpoint.
    """
    jobs = {**archive, **folder.catalog.jobs_by_save()}
    present = [(each, jobs.get((each.name, each.save), [])) for each in folder.snapshot.checkpoints if each.complete]
    evals = [job for _, own in present for job in own if job.kind == "eval"]
    metrics = {name for each, own in present for name in metrics_of(each, own)}
    found = {
        "metric": _unknown_metric(folder.root, policy, metrics, evals) if present else "",
        "metrics_file": unreadable_metrics(evals),
        "rotation": rotation.warning(folder.root, folder.catalog, folder.host.now),
    }
    return {topic: text for topic, text in found.items() if text}


def _unknown_metric(root: str, policy: RetentionPolicy, known: set[str], evals: Sequence[CheckpointJob]) -> str:
    if not policy.keep_best or (metric := policy.keep_best.metric) in known:
        return ""
    expected = {*policy.require_evals, *(each.name for each in evals if each.state == "due")}
    awaited = expected - {each.name for each in evals if each.state == "done"}
    meant = {name.lower(): name for name in known}.get(nearest(metric, map(str.lower, known)) or "")
    if metric.partition(".")[0] in awaited or (awaited and "." not in metric and not meant):
        return ""  # the eval that may give it has not ended once
    names = ", ".join(sorted(known)[:_NAMES_SHOWN])
    hint = f"Did you mean {meant}?" if meant else f"They have {names}" if known else "They have no metrics at all"
    return f"No checkpoint in {root} has the metric {metric}, so {argument('keep_best')} keeps them all. {hint}"


def unreadable_metrics(evals: Iterable[CheckpointJob]) -> str:
    if not (broken := [each for each in evals if each.has_unreadable_metrics]):
        return ""
    more = f" (evals like it: {len(broken) - 1:,} more)" if broken[1:] else ""
    advice = "Mend the eval, and run it again with retry_failed"
    return f"The {broken[-1].title} has ended, but {broken[-1].detail}{more}. {advice}"
