"""A channel over an asyncssh connection."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import Self

import asyncssh

from ckpt_provider._engine.transport.channel import LOGIN_BASH
from ckpt_provider.errors import CkptError, OutageError, SetupError

# asyncssh logs each login in fifteen lines, which would bury a task's own log.
if not logging.getLogger("asyncssh").level:
    asyncssh.set_log_level(logging.WARNING)


class SshChannel:
    def __init__(self, connection: asyncssh.SSHClientConnection, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._connection, self._process = connection, process
        self.stdout, self.stderr = process.stdout, process.stderr

    @classmethod
    async def start(cls, connect: Callable[[], Awaitable[asyncssh.SSHClientConnection]], where: str) -> Self:
        try:
            connection = await connect()
            try:
                return cls(connection, await connection.create_process(LOGIN_BASH, encoding=None, request_pty=False))
            except BaseException:
                connection.abort()
                raise
        except (asyncssh.Error, OSError, ValueError) as error:
            raise _explain(error, where) from error

    def write(self, data: bytes) -> None:
        self._process.stdin.write(data)

    async def diagnose(self, stderr: str) -> CkptError | None:
        await self._process.wait_closed()
        return OutageError("the SSH connection dropped during login") if self._process.returncode is None else None

    async def close(self) -> None:
        self._connection.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._connection.wait_closed(), 1)


def _explain(error: Exception, where: str) -> CkptError:
    if isinstance(error, asyncssh.HostKeyNotVerifiable):
        advice = (
            "its host key is unknown or has changed. Check the key, then put it in the connection's "
            "host_key extra or in ~/.ssh/known_hosts"
        )
    elif isinstance(error, asyncssh.PermissionDenied):
        advice = "the login was refused. Check the user and the key or password; with MFA, set use_openssh"
    elif isinstance(error, socket.gaierror) and error.errno == socket.EAI_NONAME:
        advice = "no such host. Check the connection's host"
    elif isinstance(error, ValueError | asyncssh.KeyExchangeFailed) or getattr(error, "filename", None):
        advice = "its settings cannot be used. Check key_file, private_key and host_key"
    else:
        return OutageError(f"cannot reach {where}: {error}")
    return SetupError(f"cannot log in to {where}: {advice} ({error})")
