"""Correct the rows of squeue whose state or reason does not tell what has happened. These rows are rare."""

from collections.abc import Sequence
from dataclasses import replace

from ckpt_provider._engine.slurm import commands, exit_status, parse, states
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import Submission
from ckpt_provider._engine.transport.host import Host

SCHEDULER_LAG_SECONDS = 30
"""For this long after a job has ended, the reasons of pending jobs may still be those of before."""


async def corrected(host: Host, cluster: str | None, queue: list[Row], ours: Sequence[Submission]) -> list[Row]:
    """
    The user's queue, with two corrections to the open tasks of these submissions. Either costs one more squeue.

    Until Slurm 24.05, a job that exits in its ``GraceTime`` has the state of its exit code, and only its
    ``PreemptTime`` shows that it was preempted. But a job that was merely suspended for another has one too.

    A job that waits for a limit on each user can never start if the user has nothing running.
    """
    is_idle = all(row.end or row.state in states.WAITING for row in queue)
    doubtful = {
        row
        for row in queue
        if (row.has_preempt_time and row.end not in (None, TerminalState.PREEMPTED))
        or (is_idle and row.state in states.WAITING and states.is_limit_per_user(row.reason))
        if any(each.owns(row) and (row.tasks is None or row.tasks & each.open) for each in ours)
    }
    if not doubtful:
        return queue
    times = parse.job_times(exit_status.stdout("squeue", *await host.call(commands.job_times(cluster))))
    suspended = {(each.job_id, each.tasks) for each in times if each.was_suspended}
    is_settled = all(each.end < host.now - SCHEDULER_LAG_SECONDS for each in times)

    def correct(row: Row) -> Row:
        if row.end:
            return row if (row.job_id, row.tasks) in suspended else replace(row, state=TerminalState.PREEMPTED)
        return replace(row, reason=row.reason + states.EVEN_ALONE) if is_settled else row

    return [correct(row) if row in doubtful else row for row in queue]
