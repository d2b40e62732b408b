"""Whether Slurm answers, what it allows, and whether it keeps accounts."""

import re

from ckpt_provider._cli.checks import programs
from ckpt_provider._cli.checks.finding import Finding, State, failed
from ckpt_provider._engine.agent import api
from ckpt_provider._engine.slurm import commands, exit_status, parse, units
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider.errors import CkptError

_PROGRAMS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo")
_OWN_LIMITS = 'exec sacctmgr --noheader --parsable2 show associations user="$(id -un)" format=Account,MaxJobs,MaxSubmit'


async def check(host: Host) -> list[Finding]:
    try:
        found = await host.call(*(op(api.which, program=name) for name in _PROGRAMS))
        if missing := [name for name, path in zip(_PROGRAMS, found, strict=True) if not path]:
            fix = "Load Slurm with --setup 'module load slurm', or name a login node with --ssh HOST."
            return _without_slurm(f"not on the PATH of {host.where}: {', '.join(missing)}", fix)
        config = exit_status.stdout("scontrol", *await host.call(commands.config(None)))
        queue, sinfo = await host.call(commands.squeue(None), commands.sinfo(None))
        exit_status.stdout("squeue", queue)
        partitions = parse.partitions(exit_status.stdout("sinfo", sinfo))
        about = f"version {_setting(config, 'SLURM_VERSION')}, cluster {_setting(config, 'ClusterName')}"
        return [
            Finding("Slurm", State.OK, about),
            await _limits(host, parse.limits(config), partitions),
            await _submission(host),
            await _accounting(host, _setting(config, "MinJobAge")),
        ]
    except CkptError as error:
        fix = "Try `squeue --me` there, which takes Slurm 20.02. Check SLURM_CONF; if the controller is down, wait."
        return _without_slurm(error, fix)


def _without_slurm(found: object, fix: str) -> list[Finding]:
    return [failed("Slurm", found, fix), Finding("Accounting", State.SKIPPED, "needs Slurm")]


def _setting(config: str, name: str) -> str:
    match = re.search(rf"^{name}\s*=\s*(.*\S)", config, re.M)
    return match[1] if match else "unknown"


async def _limits(host: Host, limits: parse.ClusterLimits, partitions: list[parse.Partition]) -> Finding:
    if not limits.array_size:
        return failed("Limits", "job arrays are turned off", "Ask the admins to raise MaxArraySize; tiles need arrays.")
    lines = [f"{limits.array_size:,} tasks in an array, {limits.job_count:,} jobs on the cluster"]
    for each in {each.name: each for each in partitions}.values():
        longest = f"up to {units.clock(each.max_minutes * 60)}" if each.max_minutes else "no time limit"
        lines.append(f"partition {each.name}{' (default)' if each.default else ''}: {longest}")
    own = await programs.run(host, "sh", "-c", _OWN_LIMITS)
    for account, running, queued in sorted(set(re.findall(r"^(.+)\|(\d*)\|(\d*)$", own["stdout"], re.M))):
        caps = [f"{count} jobs {what}" for count, what in ((running, "running"), (queued, "queued")) if count]
        lines += [f"account {account}: at most {' and '.join(caps)}"] if caps else []
    return Finding("Limits", State.OK, "\n".join(lines))


async def _submission(host: Host) -> Finding:
    result = await programs.run(host, "sbatch", "--test-only", "--time=1", "--wrap=true")
    if result["status"] == 0:
        return Finding("Submitting", State.OK, "sbatch would accept a job with no options")
    fix = "Give what the site demands, such as --account or --partition, in your script's #SBATCH lines."
    return Finding(
        "Submitting", State.WARNING, f"a job with no options is refused: {exit_status.error_text(result)}", fix
    )


async def _accounting(host: Host, min_job_age: str) -> Finding:
    (result,) = await host.call(commands.sacct(None, ["1"]))
    if exit_status.accounting(result) is None:
        fix = "Ask the admins about slurmdbd. Until it answers, a job that left the queue unseen may be waited for."
        return failed("Accounting", f"sacct does not answer: {exit_status.error_text(result)}", fix)
    if exit_status.lacks_accounting(result):
        fix = f"Keep the poll interval below MinJobAge ({min_job_age}), so that Slurm still knows why a job ended."
        return Finding("Accounting", State.WARNING, "sacct cannot be used here; the jobs' own records serve", fix)
    return Finding("Accounting", State.OK, "sacct answers")
