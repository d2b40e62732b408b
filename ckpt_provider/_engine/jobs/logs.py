"""Copy what a job's logs have gained into the task's log."""

import re
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.operation import Operation
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.slurm.job_record import JobRecord
from ckpt_provider._engine.slurm.submission import StatusSummary, Submission
from ckpt_provider._engine.transport.host import Host, op

BYTES_PER_POLL = 256 << 10
STREAMED_FILES = 8


async def stream(
    operation: Operation[Host, Any], job: Submission, records: dict[int, JobRecord], status: StatusSummary
) -> None:
    """Log the new lines of the first few files that the job writes."""
    offsets = operation.memory.reading.offsets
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
        offsets[path] = chunk["offset"]
        if chunk["skipped"]:
            operation.memory.reading.has_gaps = True
            operation.log.info(
                "[%s] (%s bytes left out; they are in %s)", job.label(task), f"{chunk['skipped']:,}", path
            )
        for line in re.findall(r"[^\n]*\n|[^\n]+", readable(chunk["text"])):
            operation.relay(job.label(task), line)
