"""Cancel jobs of ours, and no others."""

from collections.abc import Iterable

from ckpt_provider._engine.shell.host import Host
from ckpt_provider._engine.slurm import answers, commands, parse
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.submission import Submission
from ckpt_provider._engine.work import Log


async def tasks(host: Host, submission: Submission, target: str = "", *, pending_only: bool = False) -> None:
    """
    Cancel a submission's tasks, also those that have been renamed.

    :param target: Some of them, such as ``12_[3-5]``. All by default.
    """
    cluster, job_id = submission.cluster, str(submission.job_id)
    order = commands.scancel(cluster, target or job_id, submission.name, pending_only=pending_only)
    result, queue = await host.call(order, commands.scripts_in_queue(cluster))
    answers.delivered("scancel", result)
    # A job's script cannot be changed, and its path holds the submission's token.
    token = (submission.folder or "").rpartition("/")[2]
    names = parse.names_by_script(answers.stdout("squeue", queue), job_id, f"/{token}/batch.sh")
    for name in sorted(names - {submission.name}):
        await by_name(host, cluster, target or job_id, name, pending_only=pending_only)


async def by_name(host: Host, cluster: str | None, job_id: str, name: str, *, pending_only: bool = False) -> None:
    (result,) = await host.call(commands.scancel(cluster, job_id, name, pending_only=pending_only))
    answers.delivered("scancel", result)


async def rows(host: Host, cluster: str | None, rows: Iterable[Row], log: Log) -> None:
    """Cancel by the queue alone, when the disk cannot tell or be told whose jobs these are."""
    for job_id, name in sorted({(row.job_id, row.name) for row in rows if not row.end}):
        await by_name(host, cluster, job_id, name)
        log.info("Cancelled job %s", job_id)
