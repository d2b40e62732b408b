"""What a job's task publishes about it: its id and, once it has ended, its state and what it used."""

import asyncio
from typing import TypedDict

from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.slurm import commands, parse, states, units
from ckpt_provider._engine.transport.host import Host

_ACCOUNTING_LAG_SECONDS = (0, 1, 3)


class JobDescription(TypedDict, total=False):
    """A job that has not ended has only the first three keys."""

    job_id: str | None
    cluster: str | None
    name: str
    state: str
    exit_code: int | None
    log: str
    elapsed_seconds: int | None
    peak_memory_bytes: int | None
    cpu_efficiency: float | None


async def describe(host: Host, job: JobSubmission, log: Log) -> JobDescription:
    description: JobDescription = {"job_id": job.job_id, "cluster": job.cluster, "name": job.name}
    if job.open or not job.job_id:
        return description
    description |= {"state": job.state.value, "exit_code": job.exit_code, "log": job.log}
    description |= {"elapsed_seconds": job.elapsed_seconds, "peak_memory_bytes": None, "cpu_efficiency": None}
    facts = []
    if usage := await _usage(host, job.cluster, job.job_id):
        description |= {"elapsed_seconds": usage.elapsed_seconds, "peak_memory_bytes": usage.peak_memory_bytes}
        description["cpu_efficiency"] = usage.cpu_efficiency
        facts = [f"elapsed {units.clock(usage.elapsed_seconds)}"]
        facts += [f"peak memory {usage.peak_memory_bytes / 2**20:,.0f} MiB"] if usage.peak_memory_bytes else []
        facts += [f"CPU efficiency {usage.cpu_efficiency:.0%}"] if usage.cpu_efficiency is not None else []
    log.info("Job %s %s", job.reference, ", ".join([states.PHRASES[job.state], *facts]))
    return description


async def _usage(host: Host, cluster: str | None, job_id: str) -> parse.Usage | None:
    for pause in _ACCOUNTING_LAG_SECONDS:
        await asyncio.sleep(pause)
        (result,) = await host.call(commands.usage(cluster, job_id))
        if result["status"] != 0:
            return None
        if usage := parse.usage(result["stdout"]):
            return usage
    return None
