"""
Recognise a save after its id has changed. No I/O.

A save's id is made of its files' sizes and times, so it changes when tar rounds the times, or a file is lost. Each
record of a save holds its signature, by which the checkpoint gets the id of those records back.
"""

from collections import defaultdict
from collections.abc import Sequence

from ckpt_provider._engine.checkpoints.catalog import Catalog, Replica
from ckpt_provider._engine.checkpoints.job_kinds import CheckpointJob
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.checkpoints.snapshot.signature import Signature


def match_records(snapshot: Snapshot, catalog: Catalog) -> None:
    """Give each checkpoint the id of its records. A record that has no signature gets one, in memory."""
    records: dict[str, list[CheckpointJob | Replica]] = defaultdict(list)
    for job in (job for job in catalog.jobs.values() if job.needs_checkpoint):  # a download names no save
        records[job.checkpoint].append(job)
    for name, copies in catalog.copies.items():
        records[name] += copies
    for checkpoint in snapshot.checkpoints:
        if checkpoint.name in records and (now := Signature.read(checkpoint.signature)):
            _match(checkpoint, now, records[checkpoint.name])


def _match(checkpoint: Checkpoint, now: Signature, records: Sequence[CheckpointJob | Replica]) -> None:
    signed = [(each.save, then) for each in records if (then := Signature.read(each.signature))]
    if all(each.save != checkpoint.save for each in records):
        found = [save for save, then in signed if now.is_copy_of(then) or now.is_part_of(then)]
        if not signed and now.has_whole_seconds:
            # A record without a signature is taken to be of these files if it was made after they were written.
            made = [(e.started if isinstance(e, CheckpointJob) else e.proven or 0, e.save) for e in records]
            found = [save for when, save in sorted(made) if when >= now.last]
        checkpoint.save = found[-1] if found else checkpoint.save
    checkpoint.has_lost_files = any(save == checkpoint.save and now.is_part_of(then) for save, then in signed)
    for each in records:
        if each.save == checkpoint.save and not each.signature and checkpoint.complete:
            each.signature = checkpoint.signature
