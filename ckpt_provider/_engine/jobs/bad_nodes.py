"""Tell a bad node from a broken script, by how the jobs that follow each other in one ledger end."""

import re
from collections.abc import Sequence

from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.slurm import exclusions, hostlist, node_health
from ckpt_provider._engine.slurm.node_health import NodeRecord
from ckpt_provider._engine.slurm.states import LOST_ITS_NODE, TerminalState
from ckpt_provider._engine.state.stored_part import StoredPart
from ckpt_provider._engine.transport.host import Host

_MOST_IN_A_ROW = 3
"""A job that fails on more nodes than this, one after another, is itself the cause."""
_START_UP_SECONDS = 600
_KEPT_SECONDS = 7 * 86400


class NodeHistory(StoredPart):
    records: dict[str, NodeRecord] = {}
    last_entered: str = ""
    """The token of the last job whose end was entered."""
    caller: TaskAttempt | None = None
    worked_on: str = ""
    """The nodes of that caller's last job that ran well, and in ``worked_seconds`` for how long."""
    worked_seconds: int = 0
    blamed_in_a_row: int = 0

    async def enter(self, host: Host, job: JobSubmission, submitter: TaskAttempt | None) -> None:
        """Enter the end of a job, and set its ``node_at_fault``."""
        if job.open or job.is_array or not job.node or job.token == self.last_entered:
            return
        nodes, seconds, now = hostlist.expand(job.node), job.elapsed_seconds or 0, host.now
        if job.state in LOST_ITS_NODE and len(nodes) > 1:  # squeue does not say which one it was, though srun may
            named = hostlist.expand(",".join(re.findall(r"Node failure on (\S+)", job.first_failure)))
            nodes = tuple({*named, *await exclusions.down_among(host, job.cluster, nodes)} & set(nodes))
        if not (submitter and self.caller and submitter.retries(self.caller)):  # the script may be another now
            self.worked_on, self.worked_seconds, self.blamed_in_a_row = "", 0, 0
        self.last_entered, self.caller = job.token, submitter
        self.records = {
            name: each
            for name, each in self.records.items()
            if max(each.failed_at, each.bad_until) > now - _KEPT_SECONDS
        }
        if job.state in LOST_ITS_NODE:
            self._blame(job, nodes, f"job {job.reference} ended as {job.state}", now)
        elif job.state is TerminalState.FAILED:
            self._enter_failure(job, [name for name in nodes if name not in hostlist.expand(self.worked_on)], now)
        elif not job.failed or (node_health.outlasts(seconds, 0) and not job.on_stall):
            self.worked_on, self.worked_seconds, self.blamed_in_a_row = job.node, seconds, 0
            for name, record in self.records.items():
                record.strikes, record.by_failures = 0 if name in nodes else record.strikes, False

    def _enter_failure(self, job: JobSubmission, untried: list[str], now: float) -> None:
        """:param untried: Those of its nodes on which the script has not been seen to work."""
        for name in untried:
            record = self.records.setdefault(name, NodeRecord())
            record.strikes, record.failed_at = record.strikes + 1, now
        seconds = job.elapsed_seconds or 0
        is_early = seconds < _START_UP_SECONDS and node_health.outlasts(self.worked_seconds, seconds)
        if untried and is_early and self.blamed_in_a_row < _MOST_IN_A_ROW:
            self._blame(
                job, untried, f"job {job.reference} failed at its start, having worked on {self.worked_on}", now
            )
        else:
            for record in (record for record in self.records.values() if record.by_failures):
                record.acquit()

    def _blame(self, job: JobSubmission, nodes: Sequence[str], reason: str, now: float) -> None:
        for name in nodes:
            record = self.records.setdefault(name, NodeRecord())
            record.mark_bad(reason, now)
            record.by_failures = job.state is TerminalState.FAILED
        job.node_at_fault = self.blamed_in_a_row < _MOST_IN_A_ROW
        self.blamed_in_a_row += 1
