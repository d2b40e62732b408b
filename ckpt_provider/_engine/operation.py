"""The base class of a job, a campaign or a wait: work that a worker steps through and a trigger polls."""

import contextlib
import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from ckpt_provider._engine.state.stored_part import StoredPart
from ckpt_provider._engine.summaries import FailureSummary, Origin, Subject, Summary
from ckpt_provider.errors import OutageError, SetupError

TAIL_LINES = 20
RESULT_MARK = "::ckpt-result::"
"""A line of a job's output that starts with this, and goes on in JSON, is the job's result."""


class Log(Protocol):
    def info(self, message: str, /, *arguments: Any) -> Any: ...

    def warning(self, message: str, /, *arguments: Any) -> Any: ...


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def last_lines(output: str) -> list[str]:
    """The end of a job's output, for an error message."""
    return [line for line in output.splitlines() if not line.startswith(RESULT_MARK)][-TAIL_LINES:]


class TaskAttempt(StoredPart):
    """One try of one Airflow task in one DAG run."""

    name: str
    """The same for every try."""
    try_number: int = 1
    clear_number: int = 0

    @property
    def key(self) -> str:
        return digest(self.name)

    def retries(self, earlier: "TaskAttempt") -> bool:
        """Whether this is an automatic retry of ``earlier``, and not a person asking for the work again."""
        same_request = (self.name, self.clear_number) == (earlier.name, earlier.clear_number)
        return same_request and self.try_number >= earlier.try_number


class SupersedeOrder(BaseModel):
    """Where a DAG run stands among those with one ``supersede_key``. A higher ``order`` is newer."""

    key: str
    order: float
    run: str


class LogCursor(BaseModel):
    """How far the output has been copied into the task's log."""

    offsets: dict[str, int] = {}
    rest: str = ""
    """The start of an unfinished line, kept if the source cannot send it again."""
    result: Any = None
    has_gaps: bool = False
    """Some of the output was left out, and a result may have been in it."""
    unsaved: dict[str, tuple[str, int, int]] = {}
    """By file: the label, start and end of what is only in a trigger's log that the next deferral overwrites."""


class ResumeState(BaseModel):
    """
    What passes between worker and trigger. Airflow logs it, so it holds nothing secret.

    Losing it costs at most a repeated wait or log line: what matters is in the ledger.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)  # an alias is the key that Airflow stored

    poll_interval: float
    under_way: bool = False
    """The cluster has answered, and the input has been checked against it."""
    last_logged: dict[str, str] = Field({}, alias="said")
    reading: LogCursor = LogCursor()
    log_is_temporary: bool = Field(False, exclude=True)
    """This process's log is overwritten if the task is deferred again. It is not passed on."""
    rank: SupersedeOrder | None = None
    origin: Origin | None = None
    """Only in a task that publishes a summary."""

    @property
    def shareable_age(self) -> float:
        """The maximum age, in seconds, of another task's squeue result that this trigger may reuse."""
        return self.poll_interval * 0.9


_H = TypeVar("_H")
_M = TypeVar("_M", bound=ResumeState)


class Operation(ABC, Generic[_H, _M]):
    """Work that is followed to its end on a ``host``: a login node, or a platform's API."""

    state_type: ClassVar[type[ResumeState]]
    relays_output: ClassVar[bool] = False
    subject: ClassVar[Subject | None] = None
    """What its ``summary`` is of, if it has one."""

    def __init__(self, host: _H, memory: _M, log: Log) -> None:
        self.host, self.memory, self.log = host, memory, log
        self.published: dict[str, Any] = {}
        """Values to show to the user, by name. In Airflow they become XComs."""
        self.summary: Summary | None = None
        """For the overview page. Once the work is under way, an outage leaves it as it is, so it ages."""

    @abstractmethod
    async def step(self, *request: Any, **more: Any) -> Any:
        """On a worker: do what can be done now. The result is None, or False, until the operation is over."""

    @abstractmethod
    async def watch(self) -> bool:
        """In a trigger: poll once, change nothing, and say whether a worker has something to do."""

    @abstractmethod
    async def cancel(self) -> None:
        """Cancel whatever this operation has running."""

    async def look_after_cancel(self) -> bool:
        """Poll once, so that ``published`` shows how the cancelled jobs ended. Says whether that is all known now."""
        return True

    def relay(self, label: str, line: str) -> None:
        """Copy one line of a job's output to the log."""
        if line.startswith(RESULT_MARK):
            with contextlib.suppress(ValueError):
                self.memory.reading.result = json.loads(line.removeprefix(RESULT_MARK))
                return
        # A progress bar redraws its line; only the last drawing is worth keeping.
        self.log.info("[%s] %s", label, line.rstrip("\r\n").rpartition("\r")[2])

    def log_once(self, topic: str, message: str, *, warn: bool = False) -> None:
        """Log a message unless it is still the latest on its topic."""
        if message and self.memory.last_logged.get(topic) != digest(message):
            (self.log.warning if warn else self.log.info)("%s", message)
        self.memory.last_logged[topic] = digest(message)

    @contextlib.contextmanager
    def suppress_transient_errors(self) -> Iterator[None]:
        try:
            yield
        except (OutageError, SetupError) as error:
            if isinstance(error, SetupError) and not self.memory.under_way:
                raise
            self.log_once("outage", f"Waiting, and changing nothing: {error}", warn=True)
            if (origin := self.memory.origin) and origin.asked and not self.memory.under_way:
                self.summary = FailureSummary(path=origin.asked, at=time.time(), message=str(error), is_outage=True)
        else:
            if self.memory.last_logged.pop("outage", None):
                self.log.info("The outage is over")
