"""What every way to a cluster provides: a bash that reads its standard input."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from ckpt_provider.errors import CkptError

# A login shell has the PATH and the modules that a person has when they submit by hand. The line holds
# nothing to quote, so it survives whichever shell the account has, csh included.
LOGIN_BASH = "bash -l -s"


class Reader(Protocol):
    async def read(self, n: int = ...) -> bytes: ...


class Channel(Protocol):
    @property
    def stdout(self) -> Reader: ...

    @property
    def stderr(self) -> Reader: ...

    def write(self, data: bytes) -> None: ...

    async def diagnose(self, stderr: str) -> CkptError | None:
        """Say why the channel ended before bash was ready, if the cause lies in the connection."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Login:
    """
    How to reach a cluster, and what holds there.

    :param open: Starts the channel.
    :param where: What messages call it.
    :param setup: A shell line to run first, such as ``module load slurm``.
    :param python: The interpreter for the agent. By default ``python3``, or RHEL's platform-python.
    :param allowed_paths: The only folders that scripts, outputs and logs may be in. Empty allows all.
    """

    open: Callable[[], Awaitable[Channel]]
    where: str
    setup: str = ""
    python: str = ""
    allowed_paths: tuple[str, ...] = ()
