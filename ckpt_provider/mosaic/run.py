"""One run on the platform, from its creation to its outcome, across any number of tries."""

import contextlib
import secrets
import time
from typing import Protocol

from pydantic import BaseModel

from ckpt_provider.errors import GaveUpError, InputError, JobFailedError, OutageError, SetupError
from ckpt_provider.mosaic.model import ACTIVE, ENDED, NotSentError, Platform, RunRequest, RunView
from ckpt_provider.work import TAIL_LINES, Caller, Memory, Work, last_lines

TASK_KEY, TOKEN_KEY = "ckpt_task", "ckpt_token"

_CLOCK_SKEW_SECONDS = 900
_LONGEST_LINE = 32 << 10
_LOG_TRIES = 5


class Ticket(BaseModel):
    """Written down before ``createRun`` is sent, since the platform has no idempotency key."""

    token: str
    sent: float
    name: str = ""
    complaint: str = ""
    delivered_to: Caller | None = None
    stopped: bool = False


class Tickets(Protocol):
    """Keeps a task's ticket from one try to the next."""

    async def load(self) -> Ticket | None: ...

    async def save(self, ticket: Ticket | None) -> None: ...


class RunMemory(Memory):
    caller: Caller
    ticket: Ticket | None = None
    inherited: bool = False
    """The ticket is an earlier try's, and what it means to this one is not yet decided."""
    queue_timeout: float | None = None
    run_timeout: float | None = None
    create_timeout: float = 0
    log_failures: int = 0


class PlatformRun(Work[Platform, RunMemory]):
    memory_type = RunMemory
    relays_output = True
    _tickets: Tickets | None = None

    async def advance(self, request: RunRequest, tickets: Tickets) -> str | None:
        """Take the next step. Returns the run's name once it has completed, and raises if it ended otherwise."""
        memory, self._tickets = self.memory, tickets
        if not memory.under_way:
            self.host.run_input(request, {})  # a mistake must not wait for an outage to end
            memory.queue_timeout, memory.run_timeout = request.queue_timeout, request.run_timeout
            memory.create_timeout = request.create_timeout
            memory.ticket = await tickets.load()
            memory.inherited = memory.ticket is not None
        run, duplicates = await self._look()
        memory.under_way = True
        if memory.inherited:
            run = self._meet_earlier_run(run)
        if not memory.ticket and duplicates:  # Airflow has lost our ticket, but the platform has not
            run, *duplicates = duplicates
            memory.ticket = Ticket(token=run.metadata[TOKEN_KEY], sent=run.created)
            self.log.info("Reattached to run %s", run.name)
        for duplicate in duplicates:
            await self.host.stop(duplicate.name, "a duplicate")
            self.log.warning("Stopped the duplicate run %s", duplicate.name)
        if not memory.ticket:
            run = await self._create(request)
        assert memory.ticket
        if run is None:
            self._check_search(memory.ticket)
            return None
        if memory.ticket.name != run.name:
            await self._save(memory.ticket.model_copy(update={"name": run.name}))
        if not await self._follow(run):
            return None
        return await self._conclude(run)

    async def watch(self) -> bool:
        run, duplicates = await self._look()
        ticket = self.memory.ticket
        if not ticket or duplicates:
            return True
        if run is None:
            return bool(ticket.name) or self._search_is_over(ticket)
        return self.memory.inherited or not ticket.name or await self._follow(run)

    async def cancel(self) -> None:
        run, duplicates = await self._look()
        for each in (run, *duplicates):
            if each and each.status in ACTIVE:
                await self.host.stop(each.name, "stopped from Airflow")
                self.log.info("Stopped run %s", each.name)
        await self._note_stop()

    async def _look(self) -> tuple[RunView | None, list[RunView]]:
        """The ticket's run, and the task's other active runs, oldest first."""
        ticket = self.memory.ticket
        searching = ticket and not ticket.name
        runs = await self.host.runs(since=ticket.sent - _CLOCK_SKEW_SECONDS) if ticket and searching else []
        runs += await self.host.runs(active=True)
        ours = {run.name: run for run in runs if run.metadata.get(TASK_KEY) == self.memory.caller.key}
        run = None
        if ticket and searching:
            run = min(
                (run for run in ours.values() if run.metadata.get(TOKEN_KEY) == ticket.token),
                key=lambda each: each.created,
                default=None,
            )
        elif ticket:
            run = ours.get(ticket.name) or next(iter(await self.host.runs(name=ticket.name)), None)
        others = [other for other in ours.values() if other.status in ACTIVE and not (run and other.name == run.name)]
        return run, sorted(others, key=lambda each: each.created)

    def _meet_earlier_run(self, run: RunView | None) -> RunView | None:
        """Keep the earlier try's ticket if its run lives, may yet appear, or is a success still to be returned."""
        ticket, caller = self.memory.ticket, self.memory.caller
        assert ticket
        if run is None and not ticket.name and not self._search_is_over(ticket):
            return None
        self.memory.inherited = False
        unclaimed = not ticket.delivered_to or caller.retries(ticket.delivered_to)
        if run and (unclaimed if run.status == "COMPLETED" else run.status not in ENDED and not ticket.stopped):
            self.log.info("Reattached to run %s", run.name)
            return run
        self.memory.ticket = None
        return None

    async def _create(self, request: RunRequest) -> RunView:
        ticket = Ticket(token=secrets.token_hex(8), sent=time.time())
        run_input = self.host.run_input(request, {TASK_KEY: self.memory.caller.key, TOKEN_KEY: ticket.token})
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

    def _search_is_over(self, ticket: Ticket) -> bool:
        return time.time() > ticket.sent + self.memory.create_timeout

    def _check_search(self, ticket: Ticket) -> None:
        if ticket.name:  # one empty answer may be a replica that lags
            if self._search_is_over(ticket):
                raise GaveUpError(f"the platform no longer knows run {ticket.name}, so its outcome is unknown")
        elif self._search_is_over(ticket) and not self.memory.inherited:
            raise GaveUpError(
                f"creating the run went unanswered ({ticket.complaint}), and none with {TOKEN_KEY}={ticket.token} in "
                f"its metadata appeared within {self.memory.create_timeout:g} s. It was not sent again; clear the "
                "task to do that"
            )

    async def _follow(self, run: RunView) -> bool:
        """Report on the run, and say whether it is time to conclude."""
        self.say("status", f"Run {run.name} is {run.status}" + (f": {run.reason}" if run.reason else ""))
        before = dict(self.memory.reading.offsets)
        try:
            await self._stream(run)
        except OutageError as error:  # a lost log must neither hide the verdict nor hold off a time-out
            self.say("log", str(error), warn=True)
            stuck = run.status in ENDED and self.memory.reading.offsets == before
            self.memory.log_failures = self.memory.log_failures + 1 if stuck else 0
            if run.status in ENDED and self.memory.log_failures < _LOG_TRIES:
                return False
        return run.status in ENDED or bool(self._overdue(run))

    async def _stream(self, run: RunView) -> None:
        """Relay whole lines. Offset and rest move together, so an interruption anywhere loses and repeats nothing."""
        reading = self.memory.reading
        if run.started is None:
            return
        for attempt in range(max(map(int, reading.offsets), default=0), run.attempt + 1):
            offset = reading.offsets.setdefault(str(attempt), 0)
            async for chunk, end in self.host.log(run.name, attempt, offset=offset):
                *lines, rest = (reading.rest.encode("latin-1") + chunk).split(b"\n")
                if len(rest) > _LONGEST_LINE:
                    lines, rest = [*lines, rest], b""
                for line in lines:
                    self.relay(run.name, line.decode(errors="replace"))
                reading.offsets[str(attempt)], reading.rest = end, rest.decode("latin-1")
            if reading.rest and (attempt < run.attempt or run.status in ENDED):
                self.relay(run.name, reading.rest.encode("latin-1").decode(errors="replace"))
                reading.rest = ""

    def _overdue(self, run: RunView) -> str:
        memory, now = self.memory, time.time()
        if run.status not in ACTIVE:
            return ""
        if run.started is None or (run.attempt == 0 and run.status != "RUNNING"):
            late = memory.queue_timeout and now > run.created + memory.queue_timeout
            return f"did not start within queue_timeout ({memory.queue_timeout:g} s)" if late else ""
        late = memory.run_timeout and now > run.started + memory.run_timeout
        return f"did not end within run_timeout ({memory.run_timeout:g} s)" if late else ""

    async def _conclude(self, run: RunView) -> str:
        if overdue := self._overdue(run):
            await self.host.stop(run.name, overdue)
            await self._note_stop()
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
