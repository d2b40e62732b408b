"""Fit what a run asks for to the cluster's limits."""

import math

from ckpt_provider._engine.agent.replies import CommandResult
from ckpt_provider._engine.arrays.array_script import validator_of
from ckpt_provider._engine.arrays.campaign_spec import CampaignSpec
from ckpt_provider._engine.arrays.ledger import Ceilings, RunSettings
from ckpt_provider._engine.arrays.request import MAX_RUNNING
from ckpt_provider._engine.slurm import commands, exit_status, parse, units
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.slurm.parse import Partition
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError

_MOST_QUEUED = 5000
_MOST_QUEUED_TILES = 250_000
"""This bounds the size of the first poll's reply after Airflow has been down, which has the records of all of them."""


def most_queued(max_running: int, pack: int, job_count: int) -> int:
    """In jobs. MaxJobCount is the whole cluster's, so we never take more than half of it."""
    wanted = max(min(_MOST_QUEUED, _MOST_QUEUED_TILES // pack), 2 * max_running)
    return max(1, min(job_count // 2, wanted))


async def settings_for(host: Host, spec: CampaignSpec, poll_interval: float) -> RunSettings:
    request, job_spec = spec.request, spec.job_spec
    cluster, max_running = job_spec.effective.get("clusters"), request.max_running or MAX_RUNNING
    config, sinfo = await host.call(commands.config(cluster), commands.sinfo(cluster))
    limits = parse.limits(exit_status.stdout("scontrol", config))
    if not limits.array_size:
        raise InputError("this cluster has job arrays turned off (MaxArraySize=0), and campaigns need them")
    spec.check_indices(limits.index_limit)
    partition = _roomiest(job_spec, sinfo)
    return RunSettings(
        max_running=max_running,
        max_attempts=request.max_attempts,
        max_resubmits=request.resubmit_budget,
        max_errors=request.max_errors,
        pack=request.tiles_per_job,
        pack_minutes=_pack_minutes(job_spec, request.tiles_per_job, partition, request.noun),
        output_wait=request.output_wait,
        poll_interval=poll_interval,
        adopt_name=request.adopt_name,
        cluster=cluster,
        min_bytes=request.min_size,
        validator=validator_of(request.validate_command),
        array_size=limits.array_size,
        index_limit=limits.index_limit,
        max_queued=most_queued(max_running, request.tiles_per_job, limits.job_count),
        max_megabytes=request.max_memory,
        max_minutes=request.max_time,
        node_megabytes=partition.node_megabytes if partition else None,
        partition_minutes=partition.max_minutes if partition else None,
    )


async def partition_ceilings(host: Host, job_spec: JobSpec) -> Ceilings:
    (sinfo,) = await host.call(commands.sinfo(job_spec.effective.get("clusters")))
    partition = _roomiest(job_spec, sinfo)
    return Ceilings(None, None, partition.node_megabytes, partition.max_minutes) if partition else Ceilings()


def _roomiest(job_spec: JobSpec, sinfo: CommandResult) -> Partition | None:
    """The largest of the partitions that the job may run in."""
    names = job_spec.option("partition").split(",")
    partitions = parse.partitions(exit_status.stdout("sinfo", sinfo))
    usable = [each for each in partitions if each.name in names or (each.default and names == [""])]
    return max(usable, key=lambda each: (each.max_minutes or math.inf, each.node_megabytes), default=None)


def _pack_minutes(job_spec: JobSpec, pack: int, partition: Partition | None, noun: str) -> int | None:
    """The time limit of a job that runs ``pack`` tiles, or None to leave it as it is."""
    if pack == 1:
        return None
    longest = partition.max_minutes if partition else None
    if not (own := units.minutes(job_spec.option("time"))):
        usual = partition.default_minutes if partition and not job_spec.effective.get("time") else None
        return min(usual * pack, longest or usual * pack) if usual else None
    if longest and own * pack > longest:
        raise InputError(
            f"{pack} {noun}s of {units.clock(own * 60)} each exceed the partition's {units.clock(longest * 60)}; "
            f"set {noun}s_per_job to {max(1, longest // own)} or less, or ask for less time"
        )
    return own * pack
