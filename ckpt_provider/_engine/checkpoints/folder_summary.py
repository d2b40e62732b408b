"""Sum up a training run's folder for the overview page, from what a task has already read. No I/O."""

from typing import Literal

from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.summaries import FailedEval, FolderSummary, Save


def summarize(
    kind: Literal["collection", "uploads", "evals"],
    snapshot: Snapshot,
    catalog: Catalog,
    *,
    deleted: frozenset[str] = frozenset(),
    proofs: dict[str, bool] | None = None,
) -> FolderSummary:
    """
    :param deleted: The checkpoints that have gone since the scan.
    :param proofs: For the checkpoints of which the task knows better than the catalog, whether their copy is proven.
    """
    present = [each for each in snapshot.checkpoints if each.name not in deleted]
    complete = sorted((each for each in snapshot.checkpoints if each.complete), key=lambda each: each.by_step)
    series = [each for each in complete if each.series == complete[-1].series and each.step is not None]
    saves = {(each.name, each.save) for each in present}
    evals = (job for job in catalog.jobs_of(EvalJob).values() if (job.checkpoint, job.save) in saves)
    failed = sorted((job for job in evals if job.state == "failed" and not job.held_by), key=lambda job: job.step or 0)
    archived = _archived(snapshot, catalog, proofs or {})
    return FolderSummary(
        kind=kind,
        path=snapshot.root,
        at=snapshot.now,
        latest=_save(complete[-1]) if complete else None,
        save_interval=max(0, series[-1].saved - series[-2].saved) if series[1:] else None,
        checkpoints=len(present),
        size=sum(each.size for each in present),
        free_bytes=snapshot.disk.get("free_bytes", 0),
        total_bytes=snapshot.disk.get("total_bytes", 0),
        has_archive=kind == "uploads" or bool(archived),
        archived=archived,
        failed_evals=len(failed),
        failed_eval=FailedEval(name=failed[-1].name, checkpoint=failed[-1].checkpoint) if failed else None,
    )


def _save(checkpoint: Checkpoint) -> Save:
    return Save(name=checkpoint.name, step=checkpoint.step, saved=checkpoint.saved)


def _archived(snapshot: Snapshot, catalog: Catalog, proofs: dict[str, bool]) -> Save | None:
    proven = ((each, catalog.copy_of(each)) for each in snapshot.checkpoints if proofs.get(each.name))
    found = [_save(each) for each, copy in proven if not (copy.partial if copy else each.has_lost_files)]
    found += [
        Save(name=name, step=copy.step, saved=copy.saved or 0)
        for name, copies in catalog.copies.items()
        for copy in copies
        if copy.is_safe and name not in proofs
    ]
    if (last := catalog.newest_departed) and last.name not in catalog.copies:
        found.append(Save(name=last.name, step=last.step, saved=last.saved))
    return max(found, key=lambda each: (-1 if each.step is None else each.step, each.saved), default=None)
