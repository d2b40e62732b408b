"""Check a job's dependencies in accounting, because Slurm counts ``afterok`` as met once it has forgotten a job."""

import re
from collections.abc import Sequence

from ckpt_provider._engine.slurm import commands, exit_status, states
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import JobFailedError, OutageError


async def require_none_failed(host: Host, cluster: str | None, dependency: str, queue: Sequence[Row]) -> None:
    needed = {label for ids in re.findall(r"afterok:([0-9_:]+)", dependency) for label in ids.split(":")}
    known = {row.job_id for row in queue}
    forgotten = {label for label in needed if label and label.partition("_")[0] not in known}
    if not forgotten or "?" in dependency:
        return
    rows = exit_status.accounting((await host.call(commands.sacct(cluster, forgotten)))[0])
    if rows is None:
        raise OutageError("accounting cannot say whether the jobs that this one depends on succeeded")
    for row in rows:
        if row.end and row.end is not TerminalState.COMPLETED:
            raise JobFailedError(f"not submitted: it depends on job {row.job_id}, which {states.PHRASES[row.end]}")
