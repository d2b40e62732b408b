"""A cluster's login node, reached through one agent that is started when needed and then reused."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal, ParamSpec, TypeVar, overload

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.config.spelling import either
from ckpt_provider._engine.transport.channel import Login
from ckpt_provider._engine.transport.errors import AgentCrashError
from ckpt_provider._engine.transport.session import AgentCall, Session
from ckpt_provider.errors import CkptError, InputError, OutageError, SetupError

_P = ParamSpec("_P")
_A = TypeVar("_A")
_B = TypeVar("_B")
_REQUEST_SECONDS = 600
_LASTING_FAULTS = {
    "EACCES", "EPERM", "EISDIR", "ENOTDIR", "EEXIST", "ENAMETOOLONG", "ELOOP", "ENOTSUP", "E2BIG", "EILSEQ"
}  # fmt: skip
_MOUNT_FAULTS = {"ENOENT", "EROFS"}
_DISK_FULL = {"ENOSPC", "EDQUOT"}


class DiskFullError(OutageError):
    """A disk is full, or a quota is spent."""


def op(function: Callable[_P, _A], /, *args: _P.args, **kwargs: _P.kwargs) -> AgentCall[_A]:
    """Describe a call of a function of ``agent.api``, to be sent by :meth:`Host.call`."""
    return AgentCall(function.__name__, dict(zip(function.__code__.co_varnames, args, strict=False), **kwargs))


class Host:
    """
    :param find_login: Asked before each login, so that a mended connection takes effect in a running task.
    """

    def __init__(self, find_login: Callable[[], Awaitable[Login]]) -> None:
        self._find_login = find_login
        self._session: Session | None = None
        self._lock = asyncio.Lock()
        self._failures = 0
        self._refusal: tuple[float, CkptError] | None = None
        self.where = "the cluster"
        self.now = 0.0
        """The cluster's clock at its latest reply."""

    @overload
    async def call(self, first: AgentCall[_A], second: AgentCall[_B], /, *, poll: str = "") -> tuple[_A, _B]: ...
    @overload
    async def call(self, *operations: AgentCall[_A], poll: str = "") -> Sequence[_A]: ...
    async def call(self, *operations: AgentCall[Any], poll: str = "") -> Sequence[Any]:
        """
        Run the operations in order, in one round trip.

        :param poll: Names a call that is made again and again, so that only the changes in its results travel.
        """
        reply = await (await self._connect()).request(list(operations), _REQUEST_SECONDS, poll)
        self.now = reply["now"]
        if "crash" in reply:
            raise AgentCrashError(f"the agent on {self.where} crashed:\n{reply['crash']}")
        if error := reply.get("error"):
            code = error["code"]
            kind = InputError if code in _LASTING_FAULTS else SetupError if code in _MOUNT_FAULTS else OutageError
            raise (DiskFullError if code in _DISK_FULL else kind)(f"{error['text']}: {error['path']} on {self.where}")
        results: list[Any] = reply["results"]
        return results

    async def one(self, function: Callable[_P, _A], /, *args: _P.args, **kwargs: _P.kwargs) -> _A:
        return (await self.call(op(function, *args, **kwargs)))[0]

    async def resolve(self, what: str, path: str, kind: Literal["file", "folder"] | None, base: str = "~") -> str:
        """The real path of something that a user named, which must be allowed and, given a ``kind``, exist."""
        if "\n" in path or "\0" in path:
            raise InputError(f"{what} {path!r} holds a line break or a NUL")
        allowed = (await self._connect()).login.allowed_paths
        found, *roots = await self.call(
            op(api.locate, path=path, base=base), *(op(api.locate, path=root, base="~") for root in allowed)
        )
        real = found["path"]
        if roots and not any(PurePosixPath(real).is_relative_to(root["path"]) for root in roots):
            setting = either("the connection's allowed_paths", "--allowed-paths")
            raise InputError(f"{what} {real} is outside {setting}: {', '.join(allowed)}")
        if kind and not found["kind"]:
            raise SetupError(f"{what} {real} does not exist on {self.where}; create it or correct the path")
        if kind and found["kind"] != kind:
            raise InputError(f"{what} {real} on {self.where} is a {found['kind']}, not a {kind}")
        return real

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _connect(self) -> Session:
        async with self._lock:
            if self._session and self._session.alive:
                return self._session
            await self.close()
            # However many tasks share this host, failed logins grow rare: sites ban those who repeat them.
            if self._refusal and time.monotonic() < self._refusal[0]:
                raise self._refusal[1].with_traceback(None)
            try:
                login = await self._find_login()
                self.where = login.where
                self._session = await Session.start(login)
            except (SetupError, OutageError) as error:
                self._failures += 1
                longest = 600 if isinstance(error, SetupError) else 60
                self._refusal = (time.monotonic() + min(2 ** min(self._failures, 12) / 4, longest), error)
                raise
            self._failures, self._refusal = 0, None
            return self._session
