"""Build the Slurm commands that the agent runs. No I/O."""

from collections.abc import Iterable, Sequence
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import CommandResult
from ckpt_provider._engine.slurm import exit_status, options, parse
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall

# Variables that a login shell may set and that would filter, reformat or redirect our commands, or that
# a job would mistake for its own.
_UNSET = [
    "SQUEUE_*", "SACCT_*", "SCANCEL_*", "SCONTROL_*", "SINFO_*", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT",
    "SLURM_ARRAY_*", "SLURM_RESTART_COUNT", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS",
]  # fmt: skip
_SECONDS = 90


def _command(
    program: str, cluster: str | None, *arguments: str, unset: Sequence[str] = (), **how: Any
) -> AgentCall[CommandResult]:
    argv = [program, *([f"--clusters={cluster}"] if cluster else []), *arguments]
    # Without SLURM_BITSTR_LEN=0, a sparse list of array tasks is cut short.
    env = {} if program == "sbatch" else {"SLURM_BITSTR_LEN": "0"}
    env |= {"SLURM_TIME_FORMAT": "%s"} if program == "squeue" else {}
    return op(api.run, argv=argv, seconds=_SECONDS, unset=[*_UNSET, *unset], env=env, **how)


def squeue(cluster: str | None, max_age: float = 0) -> AgentCall[CommandResult]:
    """``--me`` is one cheap per-user call, where ``--jobs`` and ``--name`` load the whole cluster's queue."""
    arguments = ("--me", "--all", "--states=all", "--noheader", f"--Format={parse.SQUEUE_FORMAT}")
    return _command("squeue", cluster, *arguments, max_age=max_age)


def end_times(cluster: str | None) -> AgentCall[CommandResult]:
    """Of the jobs that have ended. This field is not in each poll, since it would change running rows."""
    ended = "--states=BF,CA,CD,DL,F,NF,OOM,PR,TO"
    return _command("squeue", cluster, "--me", "--all", ended, "--noheader", f"--format={parse.END_TIMES_FORMAT}")


def show_job(cluster: str | None, job_id: str) -> AgentCall[CommandResult]:
    """One line for each task. squeue has no field for ``SuspendTime``."""
    return _command("scontrol", cluster, "--all", "--oneliner", "show", "job", job_id)


def scripts_in_queue(cluster: str | None) -> AgentCall[CommandResult]:
    return _command("squeue", cluster, "--me", "--all", "--noheader", f"--format={parse.SCRIPTS_FORMAT}")


def _sacct(cluster: str | None, fields: str, *selection: str) -> AgentCall[CommandResult]:
    return _command("sacct", cluster, "--noheader", "--parsable2", f"--format={fields}", *selection)


def sacct(cluster: str | None, job_ids: Iterable[str]) -> AgentCall[CommandResult]:
    """With no ``job_ids``, the agent adds those that squeue has forgotten."""
    jobs = ",".join(sorted(job_ids))
    return _sacct(cluster, parse.SACCT_FORMAT, "--allocations", *([f"--jobs={jobs}"] if jobs else []))


def sacct_recent(cluster: str | None, hours: int) -> AgentCall[CommandResult]:
    """A minute is left out, so that the query is within a ``MaxQueryTimeRange`` of just these hours."""
    return _sacct(cluster, parse.SACCT_FORMAT, "--allocations", f"--starttime=now-{hours * 60 - 1}minutes")


def usage(cluster: str | None, job_id: str) -> AgentCall[CommandResult]:
    return _sacct(cluster, parse.USAGE_FORMAT, f"--jobs={job_id}")


def cost(cluster: str | None, job_ids: Iterable[str]) -> AgentCall[CommandResult]:
    """``--duplicates`` adds what a job used before it was requeued."""
    return _sacct(cluster, parse.COST_FORMAT, "--duplicates", f"--jobs={','.join(sorted(job_ids))}")


def config(cluster: str | None) -> AgentCall[CommandResult]:
    return _command("scontrol", cluster, "show", "config")


def sinfo(cluster: str | None) -> AgentCall[CommandResult]:
    return _command("sinfo", cluster, "--all", "--noheader", f"--format={parse.SINFO_FORMAT}")


def nodes(cluster: str | None) -> AgentCall[CommandResult]:
    return _command("sinfo", cluster, "--all", "--noheader", f"--format={parse.NODES_FORMAT}")


def placements(cluster: str | None) -> AgentCall[CommandResult]:
    arguments = ("--me", "--all", "--states=PENDING", "--noheader", f"--format={parse.PLACEMENT_FORMAT}")
    return _command("squeue", cluster, *arguments)


def exclude(cluster: str | None, job_id: str, names: Iterable[str]) -> AgentCall[CommandResult]:
    return _command("scontrol", cluster, "update", f"JobId={job_id}", f"ExcNodeList={','.join(names)}")


def test_only(given: options.Options, cwd: str, unset: Sequence[str]) -> AgentCall[CommandResult]:
    """Ask whether a job with these options could ever run."""
    return _command("sbatch", None, "--test-only", *options.arguments(given), "--wrap=true", unset=unset, cwd=cwd)


def sbatch(given: options.Options, script: str, cwd: str, unset: Sequence[str]) -> AgentCall[CommandResult]:
    arguments = ("--parsable", *options.arguments(given), script)
    return _command("sbatch", None, *arguments, unset=unset, cwd=cwd, stop_at=exit_status.QUEUE_FULL)


def scancel(cluster: str | None, job_id: str, name: str, *, pending_only: bool = False) -> AgentCall[CommandResult]:
    """Job ids are reused, so the name must match too."""
    return _command("scancel", cluster, f"--name={name}", *(["--state=PENDING"] if pending_only else []), job_id)


def throttle(cluster: str | None, job_id: str, limit: int) -> AgentCall[CommandResult]:
    return _command("scontrol", cluster, "update", f"JobId={job_id}", f"ArrayTaskThrottle={limit}")
