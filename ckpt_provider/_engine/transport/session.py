"""One running agent: start it on a channel, then match its replies to requests."""

import asyncio
import contextlib
import itertools
import json
import re
import secrets
import shlex
from typing import Any, Generic, NamedTuple, Self, TypeVar

import asyncssh

from ckpt_provider._engine.agent import deltas
from ckpt_provider._engine.config.spelling import either
from ckpt_provider._engine.transport.bundle import bundle
from ckpt_provider._engine.transport.channel import Channel, Login
from ckpt_provider._engine.transport.errors import PythonStartError, SetupLineError
from ckpt_provider.errors import OutageError

_R = TypeVar("_R", covariant=True)


class AgentCall(NamedTuple, Generic[_R]):
    """A call of a function of the agent that returns ``_R``."""

    name: str
    arguments: dict[str, Any]


_LOGIN_SECONDS = 120
_STDERR_KEPT = 2000
_SETUP_FAILED = "ckpt: the setup line failed"
_DROPPED = (OSError, asyncssh.Error)

# Runs on the cluster. It keeps the login folder off sys.path, where a user's json.py would shadow
# Python's, and runs the agent, which arrives as one line.
_LOADER = """
import sys
sys.path[:] = [folder for folder in sys.path if folder]
if sys.version_info < (3, 6):
    sys.exit("ckpt: this is Python %d.%d, and 3.6 or newer is needed" % sys.version_info[:2])
import json
sys.stdout.write("\\n{0}{{}}{0}\\n".format(sys.argv[1]))
sys.stdout.flush()
exec(json.loads(sys.stdin.buffer.readline().decode()))
"""


def _start_script(login: Login, frame: str) -> bytes:
    python = shlex.quote(login.python).replace("'~/", "~/'", 1) if login.python else '"$ckpt_python"'
    return _for_any_shell(
        f"eval {shlex.quote(login.setup)} </dev/null >&2 || {{ echo '{_SETUP_FAILED}' >&2; exit 1; }}\n"
        "ckpt_python=$(command -v python3 || command -v /usr/libexec/platform-python || echo python3)\n"
        f"exec {python} -c {shlex.quote(_LOADER)} {frame}\n"
    )


def _for_any_shell(script: str) -> bytes:
    """
    A bash script as one line, so that the shell has read all of it before Python takes over standard input.

    A profile may have replaced bash, as by ``exec tcsh``. Only bash has ``shopt``; it runs the script itself, with the
    profile's functions. Any other shell starts a bash. The script is escaped, since each shell quotes in its own way.
    """
    escaped = re.sub(rb"[^\w ]", lambda match: b"\\x%02x" % ord(match[0]), script.encode())
    quoted = b"""'eval "$(printf "%s")"'""" % escaped
    return b"shopt -q && eval %s; exec bash --norc -c %s\n" % (quoted, quoted)


class Session:
    """Any number of requests may be under way at once. If the channel ends, each of them is an outage."""

    def __init__(self, login: Login, channel: Channel) -> None:
        self.login, self._channel = login, channel
        # Replies carry this at both ends, so neither a banner nor half a reply can pass for one.
        self._frame = f"ckpt{secrets.token_hex(6)}"
        self._ids = itertools.count(1)
        self._ready: asyncio.Future[dict[str, Any] | None] = asyncio.get_running_loop().create_future()
        self._waiting = {0: self._ready}
        self._stderr = b""
        self._polls: dict[str, tuple[int, bytes]] = {}
        """The latest reply to each poll, and its request's id; the oldest first."""
        self._reply_reader = asyncio.create_task(self._read_replies())
        self._stderr_reader = asyncio.create_task(self._read_stderr())

    @classmethod
    async def start(cls, login: Login) -> Self:
        try:
            async with asyncio.timeout(_LOGIN_SECONDS):
                session = cls(login, await login.open())
                try:
                    await session._start_agent()
                except BaseException:
                    await session.close()
                    raise
        except TimeoutError:
            raise OutageError(f"logging in to {login.where} took over {_LOGIN_SECONDS} s") from None
        return session

    @property
    def alive(self) -> bool:
        return not self._reply_reader.done()

    async def request(self, operations: list[AgentCall[Any]], seconds: float, poll: str = "") -> dict[str, Any]:
        """Given the name of a ``poll``, only what has changed since its last reply is sent."""
        number = next(self._ids)
        base, earlier = self._polls.pop(poll, (None, b""))
        reply = await self._exchange(number, {"operations": operations, "poll": poll, "base": base}, seconds)
        if "patch" in reply:
            if (whole := deltas.apply(reply.pop("patch"), earlier)) is None:
                raise OutageError(f"a reply from {self.login.where} was garbled")
            reply["results"] = json.loads(whole.decode(errors="surrogateescape"))
            self._polls[poll] = (number, whole)
            if len(self._polls) > deltas.KEPT_POLLS:
                del self._polls[next(iter(self._polls))]
        return reply

    async def _exchange(self, number: int, message: dict[str, Any], seconds: float) -> dict[str, Any]:
        line = json.dumps({"id": number, **message}, ensure_ascii=False, separators=(",", ":")) + "\n"
        future = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self._write(line.encode(errors="surrogateescape"))
            async with asyncio.timeout(seconds):  # not wait_for, which can swallow a cancellation on Python 3.11
                reply: dict[str, Any] | None = await future if self.alive else None
        except TimeoutError:
            await self.close()
            raise OutageError(f"{self.login.where} did not answer within {seconds:g} s") from None
        finally:
            del self._waiting[number]
        if reply is None:
            raise OutageError(f"the connection to {self.login.where} dropped before it answered")
        return reply

    async def close(self) -> None:
        await self._channel.close()
        self._reply_reader.cancel()
        self._stderr_reader.cancel()
        await asyncio.wait([self._reply_reader, self._stderr_reader])

    async def _start_agent(self) -> None:
        self._write(_start_script(self.login, self._frame))
        if await self._ready is not None:
            return
        await asyncio.wait([self._stderr_reader], timeout=2)
        stderr = self._stderr.decode(errors="replace").strip()
        settings = either("the connection's setup and python extras", "--setup and --python")
        kind = SetupLineError if _SETUP_FAILED in stderr else PythonStartError
        raise await self._channel.diagnose(stderr) or kind(
            f"cannot start Python on {self.login.where}; check {settings}. The shell said: {stderr or 'nothing'}"
        )

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(*_DROPPED):  # the reader sees the same end, and reports it
            self._channel.write(data)

    async def _read_replies(self) -> None:
        frame, buffer = self._frame.encode(), bytearray()
        try:
            with contextlib.suppress(*_DROPPED):
                while chunk := await self._channel.stdout.read(1 << 18):
                    buffer += chunk
                    if b"\n" in chunk:
                        *lines, buffer = buffer.split(b"\n")
                        for line in lines:
                            if len(parts := line.split(frame)) == 3:
                                self._deliver(parts[1])
        finally:
            for future in self._waiting.values():
                if not future.done():
                    future.set_result(None)

    def _deliver(self, body: bytearray) -> None:
        reply = json.loads(body.decode(errors="surrogateescape"))
        if not reply:  # the loader is up
            self._write(json.dumps(bundle("server.serve(sys.argv[1])")).encode() + b"\n")
        elif (future := self._waiting.get(reply["id"])) and not future.done():
            future.set_result(reply)

    async def _read_stderr(self) -> None:
        with contextlib.suppress(*_DROPPED):
            while chunk := await self._channel.stderr.read(1 << 16):
                self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]
