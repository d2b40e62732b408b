"""The types that describe a run on the MosaicML platform, and the calls that we make to the platform."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.config.parsing import FreeText
from ckpt_provider.errors import OutageError

TASK_KEY, TOKEN_KEY = "ckpt_task", "ckpt_token"
"""What we put in a run's metadata."""

ENDED = ("COMPLETED", "STOPPED", "FAILED")
ACTIVE = ("PENDING", "QUEUED", "STARTING", "RUNNING")


class NotSentError(OutageError):
    """The platform surely did not act on the request, so it may be sent again."""


class RunRequest(Arguments):
    config_file: str | None = None
    """An mcli YAML file on the Airflow worker. The other arguments win over it, and mappings are merged."""
    name: str | None = None
    """The run's name: at most 56 of a-z, 0-9 and hyphens. The platform adds a suffix."""
    image: str | None = None
    """The Docker image."""
    command: FreeText | None = None
    """The command that the run executes."""
    compute: dict[str, Any] | None = None
    """The hardware to run on, with mcli's keys, such as ``cluster``, ``gpu_type``, ``gpus`` and ``nodes``."""
    integrations: list[dict[str, Any]] | None = None
    """The run's mcli integrations, such as a ``git_repo``."""
    env_variables: dict[str, str] | None = None
    """Environment variables for the run."""
    parameters: dict[str, Any] | None = None
    """What the run finds in its parameters file."""
    scheduling: dict[str, Any] | None = None
    """The scheduling, with mcli's keys, such as ``priority``, ``preemptible`` and ``max_duration`` in hours."""
    metadata: dict[str, Any] | None = None
    """Values to store with the run, beside the token by which we find it again."""
    queue_timeout: float | None = argument(None, gt=0)
    """The seconds that the run may take to start."""
    run_timeout: float | None = argument(None, gt=0)
    """The seconds that the run may take once it has started. By default ``max_duration`` is ten minutes more."""
    create_timeout: float = argument(300, gt=0)
    """The seconds to search for a run when the request to create it got no answer."""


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
