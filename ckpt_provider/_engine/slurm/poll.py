"""Poll the cluster, with one round trip and a fixed number of commands, however many jobs are followed."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Self

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.outputs import Template
from ckpt_provider._engine.agent.poll import TAIL_BYTES
from ckpt_provider._engine.agent.replies import ClusterPoll
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import commands, exit_status, hidden_states, parse, states
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.slurm.job_record import JobRecord
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import (
    StatusSources,
    StatusSummary,
    Submission,
    judge,
    needs_accounting,
)
from ckpt_provider._engine.state.store import require_known_heading
from ckpt_provider._engine.threads import run_in_thread
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall

_VAGUE = (TerminalState.FAILED, TerminalState.CANCELLED, TerminalState.LOST)
_MOST_EARLIER_LOGS = 1000
"""How many logs one poll reads of tiles that failed before the last of their pack."""


def slurm_log(folder: str, task: int | str) -> str:
    """Where Slurm's own messages go for a task whose script's output the wrapper sends elsewhere."""
    return f"{folder}/{task}.log"


def _parse_records(folder: str | None, texts: dict[str, str]) -> dict[int, JobRecord]:
    for task, text in texts.items():
        require_known_heading(f"{folder}/{task}.rec", text)
    return {int(task): JobRecord.parse(readable(text)) for task, text in texts.items()}


class Poll:
    def __init__(self, host: Host, extras: list[Any]) -> None:
        self.host, self.now, self.extras = host, host.now, extras
        self.queues: dict[str | None, list[Row]] = {}
        """By cluster: the user's live and recently ended jobs, and other users' jobs that we follow."""
        self.user: str | None = None
        """Who we are on the cluster."""
        self.tails: dict[str, str] = {}
        """The ends of logs, by path."""
        self.sought = self.present = Ranges()
        """The tiles whose output was looked for, and those that had one."""
        self._records: dict[str | None, dict[int, JobRecord]] = {}
        self._accounts: dict[str | None, tuple[set[str], list[Row] | None]] = {}

    @classmethod
    async def take(
        cls,
        host: Host,
        submissions: Sequence[Submission],
        clusters: Iterable[str | None] = (),
        extras: Sequence[AgentCall[Any]] = (),
        max_age: float = 0,
        *,
        output: Template = "",
        logs: int = 0,
    ) -> Self:
        """
        Read the queue, then what the submissions have written, then run ``extras``.

        :param max_age: The maximum age, in seconds, of another task's squeue result that may be reused.
        :param output: A template of the tiles' outputs, to look for those of the tiles that have just ended.
        :param logs: Read the log tails of up to this many running tiles, and as many ended ones.
        """
        by_cluster: dict[str | None, list[Submission]] = {name: [] for name in clusters}
        for each in submissions:
            by_cluster.setdefault(each.cluster, []).append(each)
        queries = [
            op(
                api.poll_cluster,
                squeue=commands.squeue(name, max_age)[1],
                sacct=commands.sacct(name, [])[1],
                ends=list(TerminalState),
                jobs=[
                    {"id": each.job_id, "spans": each.open.spans}
                    | each.model_dump(include={"folder", "is_array", "user"})
                    for each in jobs
                ],
                output=output,
                logs=logs,
            )
            for name, jobs in by_cluster.items()
        ]
        # The submissions of one job or campaign share a folder, which thus names its poll.
        label = next((posixpath.dirname(each.folder or "") or each.reference for each in submissions), "the queue")
        results = await host.call(*queries, *extras, poll=label)
        poll = cls(host, results[len(queries) :])
        await run_in_thread(lambda: poll._read(by_cluster, results))
        return poll

    def _read(self, by_cluster: dict[str | None, list[Submission]], results: Sequence[ClusterPoll]) -> None:
        for (name, jobs), found in zip(by_cluster.items(), results, strict=False):
            self.queues[name] = list(parse.squeue(exit_status.stdout("squeue", found["queue"])))
            self._add_other_users(name, jobs, found)
            self._records |= {
                job.folder: _parse_records(job.folder, r) for job, r in zip(jobs, found["records"], strict=True)
            }
            if found["accounts"]:
                self._accounts[name] = (set(found["forgotten"]), exit_status.accounting(found["accounts"]))
            self.tails |= {readable(path): readable(text) for path, text in found["tails"].items()}
            self.sought |= Ranges.merged(found["sought"])
            self.present |= Ranges.merged(found["present"])

    def _add_other_users(self, cluster: str | None, jobs: list[Submission], found: ClusterPoll) -> None:
        self.user, queue = found["me"], self.queues[cluster]
        for user, result in found["queues_of_others"].items():
            rows, mine = parse.squeue(exit_status.stdout("squeue", result)), {row.job_id for row in queue}
            for job, owner in zip(jobs, found["users"], strict=True):
                if owner == user and (job.user or job.job_id not in mine):
                    job.user = user
                    queue += (row for row in rows if job.owns(row) or (not job.job_id and row.name == job.name))

    async def add_records(self, submission: Submission) -> None:
        """Read the records of a submission that was not known when the poll was taken."""
        if submission.folder:
            texts = await self.host.one(api.records, folder=submission.folder, spans=submission.open.spans)
            self._records[submission.folder] = _parse_records(submission.folder, texts)

    def records(self, submission: Submission) -> dict[int, JobRecord]:
        return self._records.get(submission.folder, {})

    async def statuses(self, submissions: Sequence[Submission], grace_seconds: float) -> list[StatusSummary]:
        """The status of each submission. sacct is asked only about what the queue has forgotten."""
        rows: dict[tuple[str | None, str | None], list[Row]] = {(s.cluster, s.job_id): [] for s in submissions}
        for cluster, queue in self.queues.items():
            ours = [each for each in submissions if each.cluster == cluster and not each.is_anothers(self.user)]
            for row in await hidden_states.corrected(self.host, cluster, queue, ours):
                rows.get((cluster, row.job_id), []).append(row)
        known = [each for each in submissions if each.job_id]
        forgotten = await run_in_thread(lambda: [s for s in known if needs_accounting(s, rows[s.cluster, s.job_id])])
        accounts = await self._account_for(forgotten)
        private = await self._private_clusters({each.cluster for each in forgotten if each.is_anothers(self.user)})

        def judged(each: Submission) -> StatusSummary:
            is_hidden = each.cluster in private and each.is_anothers(self.user)
            accounted = None if is_hidden else accounts.get(each.cluster, ())
            sources = StatusSources(rows[each.cluster, each.job_id], self.records(each), accounted)
            return judge(each, sources, self.now, grace_seconds) if each.job_id else StatusSummary()

        statuses = await run_in_thread(lambda: list(map(judged, submissions)))
        await self._read_failed_logs(submissions, statuses)
        return statuses

    async def _private_clusters(self, clusters: set[str | None]) -> set[str | None]:
        """The clusters that hide other users' jobs, so that such a job may be live though we cannot see it."""
        results = await self.host.call(*map(commands.config, clusters)) if clusters else []
        configs = (exit_status.stdout("scontrol", result) for result in results)
        return {cluster for cluster, config in zip(clusters, configs, strict=True) if parse.hides_jobs(config)}

    async def _account_for(self, submissions: Sequence[Submission]) -> dict[str | None, list[Row] | None]:
        wanted: dict[str | None, set[str]] = defaultdict(set)
        for each in submissions:
            wanted[each.cluster].add(str(each.job_id))
        for cluster, ids in wanted.items():
            if cluster not in self._accounts or ids - self._accounts[cluster][0]:
                (result,) = await self.host.call(commands.sacct(cluster, ids))
                self._accounts[cluster] = (ids, exit_status.accounting(result))
        return {cluster: self._accounts[cluster][1] for cluster in wanted}

    async def _read_failed_logs(self, submissions: Sequence[Submission], statuses: Sequence[StatusSummary]) -> None:
        """Read how the logs end, for tasks that Slurm does not show as completed. They may name a more exact cause."""
        doubtful = [
            (result, [slurm_log(submission.folder, task), *(result.last.logs if result.last else ())])
            for submission, status in zip(submissions, statuses, strict=True)
            for task, result in status.ended.items()
            if submission.folder and result.node and (result.state is not TerminalState.COMPLETED or not result.row)
        ]
        earlier = [each for result, _ in doubtful if result.record for each in result.record.failed_earlier]
        del earlier[_MOST_EARLIER_LOGS:]
        wanted = {path for _, paths in doubtful for path in paths} | {path for each in earlier for path in each.logs}
        if unread := wanted - self.tails.keys():
            texts = await self.host.call(*(op(api.tail, path=path, limit=TAIL_BYTES) for path in unread))
            self.tails |= zip(unread, map(readable, texts), strict=True)
        for each in earlier:
            each.log_tail = "\n".join(filter(None, (self.tails[path].strip() for path in each.logs)))
        for result, paths in doubtful:
            slurms, *scripts = (self.tails[path].strip() for path in paths)
            result.log_tail = "\n".join(filter(None, scripts)) or slurms
            said = result.record and states.end_in_log(f"{slurms}\n{result.log_tail}", result.record.job_id)
            if said and (result.state in _VAGUE or not result.row):
                result.state = said
            if (
                result.state is TerminalState.FAILED
                and result.last
                and result.last.oom_killed
                and result.last.exit_code
            ):
                result.state = TerminalState.OUT_OF_MEMORY  # Slurm keeps that state for the step that was killed


async def follow_moves(host: Host, submissions: Iterable[Submission], parent: str) -> None:
    """Point each submission at its folder in ``parent``, which may have been moved, linked or mounted elsewhere."""
    moved = [each for each in submissions if each.folder and posixpath.dirname(each.folder) != parent]
    found = await host.call(*(op(api.exists, path=each.folder or "") for each in moved)) if moved else []
    for submission, is_still_there in zip(moved, found, strict=True):
        submission.may_be_a_copy |= is_still_there
        submission.folder = posixpath.join(parent, submission.token)
