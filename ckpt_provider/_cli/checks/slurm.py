"""Whether Slurm answers and takes a job, and whether it keeps accounts."""

import re

from ckpt_provider._cli.checks import limits, programs, scheduling
from ckpt_provider._cli.checks.finding import Finding, State, failed
from ckpt_provider._engine.agent import api
from ckpt_provider._engine.slurm import commands, exit_status, parse
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider.errors import CkptError

_PROGRAMS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo")
_OLDEST_TESTED = "22.05"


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
        cluster, qos = _setting(config, "ClusterName"), await limits.all_qos(host)
        return [
            _version(_setting(config, "SLURM_VERSION"), cluster),
            *await scheduling.check(host, _setting(config, "PreemptType"), _setting(config, "PreemptMode"), qos),
            await limits.check(host, cluster, parse.limits(config), partitions, qos),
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


def _version(version: str, cluster: str) -> Finding:
    found = f"version {version}, cluster {cluster}"
    if (release := re.match(r"\d\d\.\d\d", version)) and release[0] < _OLDEST_TESTED:
        fix = f"Try a small job first: nothing older than Slurm {_OLDEST_TESTED} has been tested."
        return Finding("Slurm", State.WARNING, found, fix)
    return Finding("Slurm", State.OK, found)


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
