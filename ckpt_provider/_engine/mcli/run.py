"""One run on the platform, from its creation to its outcome, across any number of tries."""

import contextlib
import secrets
import time
from typing import Protocol

from pydantic import BaseModel

from ckpt_provider._engine.mcli.model import ENDED, TASK_KEY, TOKEN_KEY, NotSentError, Platform, RunRequest, RunView
from ckpt_provider._engine.operation import TAIL_LINES, Operation, ResumeState, TaskAttempt, digest, last_lines
from ckpt_provider.errors import GaveUpError, InputError, JobFailedError, OutageError, SetupError

_CLOCK_SKEW_SECONDS = 900
_LONGEST_LINE = 32 << 10
_LOG_TRIES = 5


class Ticket(BaseModel):
    """Our record of a ``createRun`` request, stored before it is sent: the platform has no idempotency key."""

    token: str
    sent: float
    sent_by: TaskAttempt
    name: str = ""
    complaint: str = ""
    """The error that came in place of an answer."""
    delivered_to: TaskAttempt | None = None
    stopped: bool = False


class Tickets(Protocol):
    """Keeps a task's ticket from one try to the next."""

    installation: str
    """Tells this Airflow from another that has the same DAGs and API key."""

    async def load(self) -> Ticket | None: ...

    async def save(self, ticket: Ticket | None) -> None: ...


class PlatformRunState(ResumeState):
    caller: TaskAttempt
    label: str = ""
    """Marks the runs that are this task's, with or without a ticket."""
    began: float = 0
    missing_since: float | None = None
    ticket: Ticket | None = None
    inherited: bool = False
    """The ticket comes from an earlier try, and we have not yet decided whether to keep it."""
    queue_timeout: float | None = None
    run_timeout: float | None = None
    create_timeout: float = 0
    log_failures: int = 0


class PlatformRun(Operation[Platform, PlatformRunState]):
    state_type = PlatformRunState
    relays_output = True
    _tickets: Tickets | None = None

    async def step(self, request: RunRequest, tickets: Tickets) -> str | None:
        """Take the next step. Returns the run's name once it has completed, and raises if it ended otherwise."""
        memory, self._tickets = self.memory, tickets
        if not memory.label:
            memory.label = digest(tickets.installation, memory.caller.key, self.host.run_input(request, {}))
            memory.began = time.time()
            memory.queue_timeout, memory.run_timeout = request.queue_timeout, request.run_timeout
            memory.create_timeout = request.create_timeout
            memory.ticket = await tickets.load()
            memory.inherited = memory.ticket is not None
        elif self._creation_is_overdue():
            raise JobFailedError(f"no run could be created within queue_timeout ({memory.queue_timeout:g} s)")
        run, duplicates = await self._find_runs()
        memory.under_way = True
        if memory.inherited:
            run = self._adopt_earlier_run(run)
        if not memory.ticket and duplicates:  # Airflow has lost our ticket, but the platform has not
            run, *duplicates = duplicates
            memory.ticket = Ticket(token=run.metadata[TOKEN_KEY], sent=run.created, sent_by=memory.caller)
            self.log.info("Reattached to run %s", run.name)
        for duplicate in duplicates:
            await self.host.stop(duplicate.name, "a duplicate")
            self.log.warning("Stopped the duplicate run %s", duplicate.name)
        if not memory.ticket:
            run = await self._create(request)
        assert memory.ticket
        if run is None:
            self._give_up_if_missing(memory.ticket)
            return None
        if memory.ticket.name != run.name:
            await self._save(memory.ticket.model_copy(update={"name": run.name}))
        if not await self._follow(run):
            return None
        return await self._conclude(run)

    async def watch(self) -> bool:
        if self._creation_is_overdue():
            return True
        run, duplicates = await self._find_runs()
        ticket = self.memory.ticket
        if not ticket or duplicates:
            return True
        if run is None:
            return self._waited_enough(ticket)
        return self.memory.inherited or not ticket.name or await self._follow(run)

    async def cancel(self) -> None:
        run, duplicates = await self._find_runs()
        for each in (run, *duplicates):
            if each and each.needs_stopping:
                await self.host.stop(each.name, "stopped from Airflow")
                self.log.info("Stopped run %s", each.name)
        await self._note_stop()
        if run is None and (ticket := self.memory.ticket) and not self._waited_enough(ticket):
            raise OutageError("the run that we asked for has not appeared yet")

    async def _find_runs(self) -> tuple[RunView | None, list[RunView]]:
        """The ticket's run, and the task's other active runs, oldest first."""
        ticket = self.memory.ticket
        active = await self.host.runs(active=True)
        run = None
        if ticket:
            run = next((each for each in active if each.name == ticket.name), None)
            since = None if ticket.name else ticket.sent - _CLOCK_SKEW_SECONDS
            found = [run] if run else await self.host.runs(name=ticket.name, since=since)
            ours = [each for each in found if each.metadata.get(TOKEN_KEY) == ticket.token]
            run = min(ours, key=lambda each: each.created, default=None)
            self.memory.missing_since = None if run else self.memory.missing_since or time.time()
        others = [each for each in active if each.metadata[TASK_KEY] == self.memory.label]
        return run, sorted((each for each in others if not run or each.name != run.name), key=lambda each: each.created)

    def _adopt_earlier_run(self, run: RunView | None) -> RunView | None:
        """Keep the earlier try's ticket if its run lives, may yet appear, or is a success still to be returned."""
        ticket, caller = self.memory.ticket, self.memory.caller
        assert ticket
        if run is None and not ticket.name and (caller.retries(ticket.sent_by) or not self._waited_enough(ticket)):
            self.memory.inherited = not caller.retries(ticket.sent_by)  # only a person may have it sent again
            return None
        self.memory.inherited = False
        unclaimed = not ticket.delivered_to or caller.retries(ticket.delivered_to)
        if run and (unclaimed if run.status == "COMPLETED" else run.status not in ENDED and not ticket.stopped):
            self.log.info("Reattached to run %s", run.name)
            return run
        self.memory.ticket = None
        return None

    async def _create(self, request: RunRequest) -> RunView:
        ticket = Ticket(token=secrets.token_hex(8), sent=time.time(), sent_by=self.memory.caller)
        run_input = self.host.run_input(request, {TASK_KEY: self.memory.label, TOKEN_KEY: ticket.token})
        await self._save(ticket)
        try:
            run = await self.host.create(run_input)
        except NotSentError:
            await self._save(None)
            raise
        except SetupError as error:
            await self._save(None)
            raise InputError(str(error)) from None
        except OutageError as error:
            ticket.complaint = str(error)
            raise OutageError(f"{error}. The run may exist all the same, and will be looked for") from None
        self.log.info("Created run %s", run.name)
        return run

    def _waited_enough(self, ticket: Ticket) -> bool:
        """A missing run gets ``create_timeout`` to appear, because an empty answer may come from a lagging replica."""
        since = (self.memory.missing_since or time.time()) if ticket.name else ticket.sent
        return time.time() > since + self.memory.create_timeout

    def _creation_is_overdue(self) -> bool:
        limit = self.memory.queue_timeout
        return bool(limit and not self.memory.ticket and time.time() > self.memory.began + limit)

    def _give_up_if_missing(self, ticket: Ticket) -> None:
        if ticket.name and self._waited_enough(ticket):
            raise GaveUpError(f"the platform no longer knows run {ticket.name}, so its outcome is unknown")
        if self._waited_enough(ticket) and not self.memory.inherited:
            raise GaveUpError(
                f"creating the run went unanswered ({ticket.complaint}), and none with {TOKEN_KEY}={ticket.token} in "
                f"its metadata appeared within {self.memory.create_timeout:g} s. It was not sent again; clear the "
                "task to do that"
            )

    async def _follow(self, run: RunView) -> bool:
        """Report on the run, and say whether it is time to conclude."""
        self.log_once("status", f"Run {run.name} is {run.status}" + (f": {run.reason}" if run.reason else ""))
        caught_up = await self._stream(run, final=run.status in ENDED)
        return (run.status in ENDED and caught_up) or bool(self._overdue(run))

    async def _stream(self, run: RunView, *, final: bool) -> bool:
        """Copy new lines to the task's log, and say whether that was all. An unreadable log is given up in the end."""
        memory, offsets = self.memory, self.memory.reading.offsets
        for attempt in range(max(map(int, offsets), default=0), run.attempt + 1 if run.started else 0):
            before, is_over = offsets.setdefault(str(attempt), 0), final or attempt < run.attempt
            try:
                await self._relay_lines(run.name, attempt)
            except OutageError as error:
                self.log_once("log", str(error), warn=True)
                memory.log_failures = memory.log_failures + 1 if is_over and offsets[str(attempt)] == before else 0
                if memory.log_failures < _LOG_TRIES:
                    return False
            if is_over and memory.reading.rest:
                self.relay(run.name, memory.reading.rest.encode("latin-1").decode(errors="replace"))
                memory.reading.rest = ""
        return True

    async def _relay_lines(self, name: str, attempt: int) -> None:
        """The offset and the unfinished line are updated together, so an interruption loses and repeats nothing."""
        reading = self.memory.reading
        async for chunk, end in self.host.log(name, attempt, offset=reading.offsets[str(attempt)]):
            *lines, rest = (reading.rest.encode("latin-1") + chunk).split(b"\n")
            if len(rest) > _LONGEST_LINE:
                lines, rest = [*lines, rest], b""
            for line in lines:
                self.relay(name, line.decode(errors="replace"))
            reading.offsets[str(attempt)], reading.rest = end, rest.decode("latin-1")

    def _overdue(self, run: RunView) -> str:
        memory, now = self.memory, time.time()
        if not run.needs_stopping:
            return ""
        if run.started is None or (run.attempt == 0 and run.status in ("PENDING", "QUEUED", "STARTING")):
            late = memory.queue_timeout and now > run.created + memory.queue_timeout
            return f"did not start within queue_timeout ({memory.queue_timeout:g} s)" if late else ""
        late = memory.run_timeout and now > run.started + memory.run_timeout
        return f"did not end within run_timeout ({memory.run_timeout:g} s)" if late else ""

    async def _conclude(self, run: RunView) -> str:
        if overdue := self._overdue(run):
            await self.host.stop(run.name, overdue)
            await self._note_stop()
            await self._stream(run, final=True)  # the line that was never finished names what hung
        self.published["run"] = {"name": run.name, "status": "STOPPED" if overdue else run.status}
        if run.status == "COMPLETED":
            assert self.memory.ticket
            await self._save(self.memory.ticket.model_copy(update={"delivered_to": self.memory.caller}))
            return run.name
        tail = b""
        with contextlib.suppress(OutageError):
            if run.started is not None:
                tail = b"".join([chunk async for chunk, _ in self.host.log(run.name, run.attempt, tail=TAIL_LINES + 1)])
        outcome = f"{overdue}, and was stopped" if overdue else f"ended {run.status}: {run.reason or 'no reason given'}"
        raise JobFailedError("\n".join([f"run {run.name} {outcome}", *last_lines(tail.decode(errors="replace"))]))

    async def _note_stop(self) -> None:
        if self._tickets and self.memory.ticket:  # a trigger cannot reach the tickets
            await self._save(self.memory.ticket.model_copy(update={"stopped": True}))

    async def _save(self, ticket: Ticket | None) -> None:
        assert self._tickets
        await self._tickets.save(ticket)
        self.memory.ticket = ticket
