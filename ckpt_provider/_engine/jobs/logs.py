"""Copy what a job's logs have gained into the task's log."""

import re
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import NewLines
from ckpt_provider._engine.operation import Operation
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.slurm.job_record import JobRecord
from ckpt_provider._engine.slurm.submission import StatusSummary, Submission
from ckpt_provider._engine.transport.host import Host, op

BYTES_PER_POLL = 256 << 10
STREAMED_FILES = 8
_SAVED_BYTES = 8 << 20


async def stream(
    operation: Operation[Host, Any], job: Submission, records: dict[int, JobRecord], status: StatusSummary
) -> None:
    """Log the new lines of the first few files that the job writes."""
    reading = operation.memory.reading
    offsets = reading.offsets
    sources: dict[str, int] = {}
    for task, record in sorted(records.items()):
        for path in record.last.logs if record.last else ():
            if path and (path in offsets or len(offsets) < STREAMED_FILES):
                offsets.setdefault(path, 0)
                sources[path] = task
    if not sources:
        return
    chunks = await operation.host.call(
        *(
            op(api.read_new_lines, path=path, offset=offsets[path], limit=BYTES_PER_POLL, final=task in status.ended)
            for path, task in sources.items()
        )
    )
    for (path, task), chunk in zip(sources.items(), chunks, strict=True):
        if operation.memory.log_is_temporary and chunk["text"]:
            _, start, _ = reading.unsaved.get(path, ("", offsets[path], 0))
            was_emptied = chunk["offset"] < offsets[path]
            reading.unsaved[path] = (job.label(task), 0 if was_emptied else start, chunk["offset"])
        offsets[path] = chunk["offset"]
        reading.has_gaps |= bool(chunk["skipped"])
        _relay(operation, job.label(task), path, chunk)


async def save(operation: Operation[Host, Any]) -> None:
    """On a worker that is going to defer again: log what the last trigger logged, before that is overwritten."""
    reading = operation.memory.reading
    for path, (label, start, end) in list(reading.unsaved.items()):
        limit, result = _SAVED_BYTES // len(reading.unsaved), reading.result
        chunk = await operation.host.one(api.read_new_lines, path=path, offset=start, limit=limit, final=True, end=end)
        operation.log.info("Job %s wrote this while the task was deferred:", label)
        _relay(operation, label, path, chunk)
        reading.result = result
    reading.unsaved = {}


def _relay(operation: Operation[Host, Any], label: str, path: str, chunk: NewLines) -> None:
    if chunk["skipped"]:
        operation.log.info("[%s] (%s bytes left out; they are in %s)", label, f"{chunk['skipped']:,}", path)
    for line in re.findall(r"[^\n]*\n|[^\n]+", readable(chunk["text"])):
        operation.relay(label, line)
