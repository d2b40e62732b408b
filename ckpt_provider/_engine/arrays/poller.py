"""Poll a campaign's jobs, and bring its ledger up to date. Only ``commit`` stores it, so triggers may poll."""

from collections.abc import Iterable
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays import attempts, bad_nodes, campaign_paths, output_checks, reconcile, work_stealing
from ckpt_provider._engine.arrays.attempt_history import AttemptInfo
from ckpt_provider._engine.arrays.ledger import ArraySubmission, Ledger, RunSettings
from ckpt_provider._engine.arrays.reconcile import ReconcileContext
from ckpt_provider._engine.arrays.run_usage import RunUsage
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.poll import Poll, follow_moves
from ckpt_provider._engine.slurm.submission import StatusSummary, live_with_prefix
from ckpt_provider._engine.state.store import Store
from ckpt_provider._engine.threads import run_in_thread
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall

_LEAST_GRACE_SECONDS = 10
_LOGS_PER_POLL = 64
"""A poll reads the logs of this many running tiles, and of as many ended ones."""


class Poller:
    """
    :param key: The run that polls. Each poll touches its heartbeat file, to show other runs that it is alive.
    :param checks_outputs: Whether a tile needs an output to count as done.
    """

    def __init__(
        self,
        host: Host,
        folder: str,
        key: str,
        unconfirmed_since: dict[str, dict[int, float]],
        *,
        token_prefix: str = "",
        checks_outputs: bool = True,
    ) -> None:
        self.host, self.folder, self.key, self.unconfirmed_since = host, folder, key, unconfirmed_since
        self._token_prefix, self.checks_outputs = token_prefix, checks_outputs
        self.store = Store(host, folder, Ledger())
        self.queues: dict[str | None, list[Row]] = {}
        self.user: str | None = None
        self.running: list[AttemptInfo] = []
        self.extras: list[AgentCall[Any]] = []
        """More calls for each poll to make in its round trip."""
        self.extras_answers: list[Any] = []
        self._validated: dict[str, dict[int, str]] = {}
        """By validator: the signatures of the outputs that it has passed since the ledger was stored."""
        self._closed: dict[str, Ranges] = {}
        """By their array's folder: the tasks that were closed since the ledger was stored."""
        self._closed_at = 0

    @property
    def ledger(self) -> Ledger:
        return self.store.value

    @property
    def token_prefix(self) -> str:
        """
        What the tokens of our jobs begin with.

        It follows the outputs' path, so that the copy of a campaign never cancels the original's jobs as orphans.
        """
        output = self.ledger.output
        own = campaign_paths.campaign_id(output, self.folder) if output else self.folder.rpartition("/")[2]
        return self._token_prefix or own

    async def poll(self, cluster: str | None, output_wait: float, max_age: float = 0) -> None:
        if not self.store.revision:
            await self.store.refresh()
        while True:
            if self.checks_outputs:
                campaign_paths.follow_move(self.ledger, self.folder)
            await follow_moves(self.host, self.ledger.arrays, f"{self.folder}/arrays")
            output = self.ledger.template if self.checks_outputs and self.ledger.output else ""
            # The ledger is checked last: if it is unchanged, it describes all that the poll saw.
            extras = [*self.extras, self._heartbeat(), self.store.check()]
            poll = await Poll.take(
                self.host, self.ledger.arrays, [cluster], extras, max_age, output=output, logs=_LOGS_PER_POLL
            )
            if not await self.store.accept(poll.extras[-1]):
                break
        self.queues, self.user, self.extras_answers = poll.queues, poll.user, poll.extras[: len(self.extras)]
        arrays = [array for array in self.ledger.arrays if array.job_id]
        for array in arrays:
            array.unconfirmed_since |= self.unconfirmed_since.get(array.reference, {})
        grace_seconds = max(output_wait, _LEAST_GRACE_SECONDS)
        statuses = await poll.statuses(arrays, grace_seconds)
        await work_stealing.read_claims(self.host, arrays, statuses, poll.now, grace_seconds)
        claimed = await run_in_thread(lambda: reconcile.claimed_successes(arrays, statuses))
        present = claimed
        if self.checks_outputs:
            present = poll.present | await output_checks.on_disk(self.host, self.ledger, claimed - poll.sought)
        context = ReconcileContext(poll.now, present, output_wait, grace_seconds)
        await run_in_thread(lambda: self._enter(poll, arrays, statuses, context))

    def _enter(
        self, poll: Poll, arrays: list[ArraySubmission], statuses: list[StatusSummary], context: ReconcileContext
    ) -> None:
        if self._closed_at != self.store.epoch:
            self._closed, self._validated, self._closed_at = {}, {}, self.store.epoch
        running: list[AttemptInfo] = []
        outcomes: list[bad_nodes.Outcome] = []
        for array, status in zip(arrays, statuses, strict=True):
            queue, records = poll.queues[array.cluster], poll.records(array)
            work_stealing.note_started(array, records)
            running += attempts.running(array, queue, records, poll.tails, poll.now)
            closed = reconcile.settle(self.ledger, array, status, context)
            results = {task: status.ended[task] for task in closed}
            attempts.remember(self.ledger, array, results, poll.tails)
            outcomes += bad_nodes.outcomes(self.ledger, array, results, poll.now)
            if results:
                usage = self.ledger.usage.setdefault(array.run if self.checks_outputs else str(array.tiles), RunUsage())
                usage.add(array, results, self.ledger.done, is_timed=not array.validates_only)
            if array.validator and (valid := reconcile.validated(status, closed)):
                self._validated.setdefault(array.validator, {}).update(valid)
            if closed and array.folder:
                self._closed[array.folder] = self._closed.get(array.folder, Ranges()) | closed
        self.running = running
        bad_nodes.review(self.ledger, outcomes, running, poll.now)
        self.ledger.arrays = [array for array in self.ledger.arrays if array.open]
        self.unconfirmed_since |= {
            array.reference: array.timers(self.unconfirmed_since.get(array.reference, {})) for array in arrays
        }

    def _heartbeat(self) -> AgentCall[Any]:
        return op(api.touch, path=f"{self.folder}/alive/{self.key}")

    async def alive_runs(self) -> set[str]:
        """The other runs that have polled the campaign recently."""
        ages = await self.host.one(api.heartbeat_ages, folder=f"{self.folder}/alive", own=self.key)
        others = {key: run for key, run in self.ledger.runs.items() if key != self.key and not run.finished}
        return {key for key, run in others.items() if key in ages and ages[key] < 120 + 3 * run.settings.poll_interval}

    def jobs_of_others(self) -> dict[str, str]:
        """The ids of the campaign's jobs that other users have submitted, by user."""
        jobs: dict[str, list[str]] = {}
        for array in self.ledger.arrays:
            if array.job_id and array.is_anothers(self.user):
                jobs.setdefault(str(array.user), []).append(array.reference)
        return {user: ", ".join(ids) for user, ids in jobs.items()}

    def orphans(self) -> dict[str | None, list[Row]]:
        """By cluster, our live jobs that are not in the ledger: late duplicates, and those requeued after ending."""
        owners = {array.name: array.job_id for array in self.ledger.arrays}
        live = {cluster: live_with_prefix(queue, self.token_prefix) for cluster, queue in self.queues.items()}
        unowned = {
            cluster: [row for row in rows if owners.get(row.name, "") not in (None, row.job_id)]
            for cluster, rows in live.items()
        }
        return {cluster: rows for cluster, rows in unowned.items() if rows}

    def require_ledger_of_live_jobs(self) -> None:
        if not self.store.revision and (orphans := self.orphans()):
            raise self.store.lost_while_live([row.job_id for rows in orphans.values() for row in rows])

    async def check_outputs(self, settings: RunSettings, tiles: Ranges) -> output_checks.OutputStatus:
        return await output_checks.take(self.host, self.folder, self.ledger, settings, tiles)

    def just_validated(self, validator: str) -> Ranges:
        """The tiles whose validation has been seen, and is not stored yet."""
        return Ranges.of(self._validated.get(validator, ()))

    async def store_validated(self) -> None:
        if self._validated:
            calls = (output_checks.note_validated(self.folder, *each) for each in self._validated.items())
            await self.host.call(*calls)
            self._validated = {}

    async def commit(self, *first: AgentCall[Any]) -> None:
        """Store the ledger, then bar the closed tasks from running again and archive the folders of ended arrays."""
        closed = self._closed if self._closed_at == self.store.epoch else {}
        is_new = not self.store.revision
        await self.store_validated()
        await self.store.commit(*first)
        self._closed = {}
        self.unconfirmed_since.clear()  # the ledger has them now
        if closed or is_new:  # a new campaign had no folder for the first heartbeat
            await self.host.call(self._heartbeat(), *self._tidy(closed))

    def _tidy(self, closed: dict[str, Ranges]) -> Iterable[AgentCall[Any]]:
        unfinished = {array.folder for array in self.ledger.arrays}
        for folder, tasks in closed.items():
            if folder in unfinished:
                yield op(api.append, path=f"{folder}/closed", text="".join(f"{task}\n" for task in tasks))
            else:
                yield op(api.archive, folder=folder, patterns=["owner", "script", "*.rec", "*.log"])
