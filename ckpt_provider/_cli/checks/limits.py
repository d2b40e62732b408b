"""What Slurm and the login node allow this user."""

from ckpt_provider._cli.checks import programs
from ckpt_provider._cli.checks.finding import Finding, State, failed
from ckpt_provider._cli.checks.programs import Record
from ckpt_provider._engine.agent import api
from ckpt_provider._engine.config.parsing import duration_text
from ckpt_provider._engine.slurm import parse, units
from ckpt_provider._engine.transport.host import Host

_OF_A_JOB = {"MaxTRES": "at most {} for a job", "MaxWall": "at most {} of time for a job"}
_OF_AN_ACCOUNT = {
    "MaxJobs": "at most {} jobs running",
    "MaxSubmit": "at most {} jobs queued",
    "GrpTRES": "at most {} at once",
    **_OF_A_JOB,
}
_OF_A_QOS = {
    "MaxJobsPU": "at most {} jobs running",
    "MaxSubmitPU": "at most {} jobs queued",
    "MaxTRESPU": "at most {} at once",
    "MinTRES": "at least {} for a job",
    **_OF_A_JOB,
}


async def all_qos(host: Host) -> list[Record]:
    return await programs.sacctmgr(host, ["qos"], ["Name", "Preempt", "PreemptMode", "GraceTime", *_OF_A_QOS])


async def check(
    host: Host, cluster: str, limits: parse.ClusterLimits, partitions: list[parse.Partition], qos: list[Record]
) -> Finding:
    if not limits.array_size:
        return failed("Limits", "job arrays are turned off", "Ask the admins to raise MaxArraySize; tiles need arrays.")
    lines = [f"{limits.array_size:,} tasks in an array, {limits.job_count:,} jobs on the cluster"]
    for each in {each.name: each for each in partitions}.values():
        longest = f"up to {units.clock(each.max_minutes * 60)}" if each.max_minutes else "no time limit"
        lines.append(f"partition {each.name}{' (default)' if each.default else ''}: {longest}")
    own = await _own_limits(host, cluster, qos)
    lines += [f"{name}: {', '.join(caps)}" for name, caps in own.items() if caps]
    seconds = (await programs.run(host, "sh", "-c", "ulimit -t"))["stdout"].strip()
    if seconds.isdigit():
        lines.append(f"login node: a process is killed after {duration_text(int(seconds))} of CPU time")
    if barred := [name for name, caps in own.items() if any(cap.startswith("at most 0 jobs") for cap in caps)]:
        fix = f"No job can run under {' or '.join(barred)}. Use another, or ask the admins."
        return Finding("Limits", State.WARNING, "\n".join(lines), fix)
    return Finding("Limits", State.OK, "\n".join(lines))


async def _own_limits(host: Host, cluster: str, qos: list[Record]) -> dict[str, list[str]]:
    """Those of the user's associations, and of each QOS that these or a partition give to a job."""
    query = ["associations", f"user={await host.one(api.user)}", f"cluster={cluster}"]
    associations = await programs.sacctmgr(host, query, ["Account", "Partition", "QOS", *_OF_AN_ACCOUNT])
    names = {name for each in associations for name in each["QOS"].split(",")}
    names |= {each.get("QoS", "") for each in await programs.scontrol(host, "partitions")}
    found = {
        " in partition ".join(filter(None, [f"account {each['Account']}", each["Partition"]])): _caps(
            each, _OF_AN_ACCOUNT
        )
        for each in associations
    }
    return found | {f"QOS {each['Name']}": _caps(each, _OF_A_QOS) for each in qos if each["Name"] in names}


def _caps(record: Record, phrases: dict[str, str]) -> list[str]:
    return [phrase.format(record[field]) for field, phrase in phrases.items() if record[field]]
