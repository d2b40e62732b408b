"""What the engine knows of a run, and asks of the platform."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import Field

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider.errors import OutageError

TASK_KEY, TOKEN_KEY = "ckpt_task", "ckpt_token"
"""What we put in a run's metadata."""

ENDED = ("COMPLETED", "STOPPED", "FAILED")
ACTIVE = ("PENDING", "QUEUED", "STARTING", "RUNNING")


class NotSentError(OutageError):
    """The platform surely did not act on the request, so it may be sent again."""


class RunRequest(Arguments):
    config_file: str | None = None
    name: str | None = None
    image: str | None = None
    command: str | None = None
    compute: dict[str, Any] | None = None
    integrations: list[dict[str, Any]] | None = None
    env_variables: dict[str, str] | None = None
    parameters: dict[str, Any] | None = None
    scheduling: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    queue_timeout: float | None = Field(None, gt=0)
    run_timeout: float | None = Field(None, gt=0)
    create_timeout: float = Field(300, gt=0)


@dataclass(frozen=True)
class RunView:
    name: str
    status: str
    reason: str
    created: float
    started: float | None
    attempt: int
    """Rises when the platform resumes the run, which starts a new log."""
    metadata: Mapping[str, Any]

    @property
    def needs_stopping(self) -> bool:
        """A status that we do not know is no proof of an end."""
        return self.status not in (*ENDED, "TERMINATING")


@dataclass(frozen=True)
class Credentials:
    endpoint: str
    key: str = field(repr=False)
    seconds: float


class Platform(Protocol):
    def run_input(self, request: RunRequest, metadata: Mapping[str, str]) -> dict[str, Any]:
        """Check the request, and turn it into what :meth:`create` sends."""

    async def create(self, run_input: dict[str, Any]) -> RunView:
        """Send exactly one request."""

    async def runs(self, *, name: str = "", since: float | None = None, active: bool = False) -> list[RunView]:
        """Only runs that have our metadata."""

    async def stop(self, name: str, reason: str) -> None: ...

    def log(self, name: str, attempt: int, *, offset: int = 0, tail: int = 0) -> AsyncIterator[tuple[bytes, int]]:
        """What the log holds now, as chunks, each with the offset after it."""
