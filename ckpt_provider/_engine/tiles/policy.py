"""Fit what a run asks for to the cluster's limits."""

from ckpt_provider._engine.shell.host import Host
from ckpt_provider._engine.slurm import answers, commands, parse
from ckpt_provider._engine.tiles.ledger import Policy
from ckpt_provider._engine.tiles.request import MAX_RUNNING
from ckpt_provider._engine.tiles.template import Template
from ckpt_provider.errors import InputError

_MOST_QUEUED = 5000
_MOST_QUEUED_TILES = 250_000
"""After Airflow has been away, one reply holds the records of all that was queued."""


def most_queued(max_running: int, pack: int, job_count: int) -> int:
    """In jobs. MaxJobCount is the whole cluster's, so we never take more than half of it."""
    wanted = max(min(_MOST_QUEUED, _MOST_QUEUED_TILES // pack), 2 * max_running)
    return max(1, min(job_count // 2, wanted))


async def policy_for(host: Host, template: Template, poll_interval: float) -> Policy:
    request, max_running = template.request, template.request.max_running or MAX_RUNNING
    cluster = template.launch.effective.get("clusters")
    config, sinfo = await host.call(commands.config(cluster), commands.sinfo(cluster))
    limits = parse.limits(answers.stdout("scontrol", config))
    if not limits.array_size:
        raise InputError("this cluster has job arrays turned off (MaxArraySize=0), and campaigns need them")
    template.check_indices(limits.index_limit)
    partition = template.partition(parse.partitions(answers.stdout("sinfo", sinfo)))
    return Policy(
        max_running=max_running,
        max_attempts=request.max_attempts,
        max_resubmits=request.resubmit_budget,
        max_errors=request.max_errors,
        pack=request.tiles_per_job,
        pack_minutes=template.pack_minutes(request.tiles_per_job, partition),
        output_wait=request.output_wait,
        poll_interval=poll_interval,
        adopt_name=request.adopt_name,
        cluster=cluster,
        min_bytes=request.min_size,
        validator=template.validator,
        array_size=limits.array_size,
        index_limit=limits.index_limit,
        max_queued=most_queued(max_running, request.tiles_per_job, limits.job_count),
        max_megabytes=request.max_memory,
        max_minutes=request.max_time,
        node_megabytes=partition.node_megabytes if partition else None,
        partition_minutes=partition.max_minutes if partition else None,
    )
