"""Exclude nodes from a job, in addition to the user's own ``--exclude``, and never so many that it cannot run."""

import posixpath
import re
from collections.abc import Collection, Sequence

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.slurm import commands, exit_status, hostlist, parse
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.slurm.options import Options, overlaid
from ckpt_provider._engine.slurm.parse import Placement
from ckpt_provider._engine.slurm.submission import Exclusion, Submission
from ckpt_provider._engine.transport.host import Host

_NOT_TESTED = ("array", "dependency", "begin", "hold", "chdir", "input", "output", "error", "export")


async def choose(host: Host, job_spec: JobSpec, wanted: Sequence[str], added: Options) -> Exclusion:
    """
    As many of the ``wanted`` nodes as a new job can do without.

    :param added: The options that we add to the user's.
    """
    exclusion = Exclusion(wanted=list(wanted), checked=host.now if wanted else 0)
    if not wanted or {"hetjob", "packjob"} & job_spec.effective.keys() or "," in job_spec.option("clusters"):
        return exclusion
    count = re.match(r"[0-9]+", job_spec.option("nodes"))
    placement = Placement(
        partitions=job_spec.option("partition"),
        size=int(count[0]) if count else 1,
        required=await _listed(host, job_spec, "nodelist"),
        excluded=await _listed(host, job_spec, "exclude"),
    )
    nodes = await _spare(host, added.get("clusters") or job_spec.effective.get("clusters"), placement, wanted)
    # Only Slurm knows which nodes have the features, GPUs and memory that the job needs.
    while nodes and not await _could_run(host, job_spec, added | await option(host, job_spec, nodes)):
        nodes = nodes[: len(nodes) // 2]
    exclusion.nodes = nodes
    return exclusion


async def option(host: Host, job_spec: JobSpec, nodes: Sequence[str]) -> Options:
    return {"exclude": ",".join([*await _listed(host, job_spec, "exclude"), *nodes])} if nodes else {}


async def update(host: Host, submission: Submission, wanted: Sequence[str]) -> bool:
    """Change what a submission's pending tasks exclude. Returns False if the site does not allow that."""
    cluster, job_id, exclusion = submission.cluster, str(submission.job_id), submission.exclusion
    if before := await _placement(host, submission):
        own = tuple(name for name in before.excluded if name not in exclusion.nodes)
        nodes = await _spare(host, cluster, before._replace(excluded=own), wanted)
        if {*own, *nodes} != set(before.excluded):
            (result,) = await host.call(commands.exclude(cluster, job_id, [*own, *nodes]))
            if not exit_status.is_denied(result):
                exit_status.delivered("scontrol", result)
            # scontrol reports an error for each task that has started, which can hide a refusal.
            if (after := await _placement(host, submission)) and set(after.excluded) != {*own, *nodes}:
                exclusion.is_fixed = True
                return False
            exclusion.is_untested |= bool(set(nodes) - set(exclusion.nodes))
        exclusion.nodes = nodes
    else:
        exclusion.nodes = [name for name in exclusion.nodes if name in wanted]
    exclusion.wanted, exclusion.checked = list(wanted), host.now
    return True


async def down_among(host: Host, cluster: str | None, nodes: Collection[str]) -> list[str]:
    return sorted({node.name for node in await _nodes(host, cluster) if node.name in nodes and not node.is_up})


async def _nodes(host: Host, cluster: str | None) -> list[parse.Node]:
    return parse.nodes(exit_status.stdout("sinfo", *await host.call(commands.nodes(cluster))))


async def _placement(host: Host, submission: Submission) -> Placement | None:
    (result,) = await host.call(commands.placements(submission.cluster))
    return parse.placement(exit_status.stdout("squeue", result), str(submission.job_id), submission.name)


async def _spare(host: Host, cluster: str | None, placement: Placement, wanted: Sequence[str]) -> list[str]:
    """The first of the ``wanted`` nodes, for as long as enough of the job's other nodes are up."""
    partitions = placement.partitions.split(",")
    is_up = {
        node.name: node.is_up
        for node in (await _nodes(host, cluster) if wanted else ())
        if (node.partition in partitions or (node.in_default and partitions == [""]))
        and node.name not in placement.excluded
    }
    room, nodes = sum(is_up.values()) - placement.size, []
    for name in wanted:
        if name in is_up and name not in placement.required and room >= is_up[name]:
            room -= is_up[name]
            nodes.append(name)
    return nodes


async def _could_run(host: Host, job_spec: JobSpec, added: Options) -> bool:
    options = overlaid(job_spec.script.options, job_spec.given, added)
    tested = {name: value for name, value in options.items() if name not in _NOT_TESTED}
    (result,) = await host.call(commands.test_only(tested, job_spec.workdir, job_spec.overruled))
    kind = exit_status.refusal(result["status"], result["stderr"])
    # A refusal that passes says nothing about the nodes.
    is_no_verdict = kind in (SubmitError.UNANSWERED, SubmitError.SUBMIT_LIMIT, SubmitError.UNAVAILABLE)
    return result["status"] == 0 or is_no_verdict


async def _listed(host: Host, job_spec: JobSpec, name: str) -> tuple[str, ...]:
    """The nodes of one of the user's options. sbatch takes a value with a slash for a file that lists them."""
    text = job_spec.option(name)
    if "/" in text:
        listing = await host.one(api.read, path=posixpath.join(job_spec.workdir, text))
        text = re.sub(r"#.*", "", listing or "")
    return hostlist.expand(text)
