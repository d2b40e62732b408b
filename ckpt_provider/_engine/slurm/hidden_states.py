"""Correct the rows of squeue whose state or reason does not tell what has happened. These rows are rare."""

from collections.abc import Sequence
from dataclasses import replace

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import commands, exit_status, parse, states
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import Submission
from ckpt_provider._engine.transport.host import Host

SCHEDULER_LAG_SECONDS = 30
"""For this long after a job has ended, the reasons of pending jobs may still be those of before."""


async def corrected(host: Host, cluster: str | None, queue: list[Row], ours: Sequence[Submission]) -> list[Row]:
    """
    The user's queue, with two corrections to the open tasks of these submissions. Either costs more commands.

    Until Slurm 24.05, a job that exits in its ``GraceTime`` has the state of its exit code, and only its
    ``PreemptTime`` shows that it was preempted. But a job that was merely suspended for another has one too.

    A job that waits for a limit on each user can never start if the user has nothing running.
    """

    def is_ours(row: Row) -> bool:
        return any(each.owns(row) and (row.tasks is None or row.tasks & each.open) for each in ours)

    changed: dict[Row, Row] = {}
    ended = (row for row in queue if row.has_preempt_time and row.end not in (None, TerminalState.PREEMPTED))
    if doubtful := list(filter(is_ours, ended)):
        suspended = await _suspended_tasks(host, cluster, sorted({row.job_id for row in doubtful}))
        preempted = (row for row in doubtful if row.tasks not in suspended[row.job_id])
        changed |= {row: replace(row, state=TerminalState.PREEMPTED) for row in preempted}
    if all(row.end or row.state in states.WAITING for row in queue):
        waiting = (row for row in queue if row.state in states.WAITING and states.is_limit_per_user(row.reason))
        if (limited := list(filter(is_ours, waiting))) and await _are_reasons_current(host, cluster):
            changed |= {row: replace(row, reason=row.reason + states.EVEN_ALONE) for row in limited}
    return [changed.get(row, row) for row in queue] if changed else queue


async def _suspended_tasks(host: Host, cluster: str | None, job_ids: Sequence[str]) -> dict[str, set[Ranges | None]]:
    results = await host.call(*(commands.show_job(cluster, job_id) for job_id in job_ids))
    for result in results:
        exit_status.delivered("scontrol", result)  # Slurm may have forgotten a job just now
    return {job_id: parse.suspended_tasks(each["stdout"]) for job_id, each in zip(job_ids, results, strict=True)}


async def _are_reasons_current(host: Host, cluster: str | None) -> bool:
    ends = parse.end_times(exit_status.stdout("squeue", *await host.call(commands.end_times(cluster))))
    return all(end < host.now - SCHEDULER_LAG_SECONDS for end in ends)
