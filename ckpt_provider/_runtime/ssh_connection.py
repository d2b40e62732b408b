"""From an Airflow SSH connection, or none, to a cluster."""

import asyncio
import contextlib
import functools
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import asyncssh
from airflow.providers.common.compat.sdk import BaseHook, Connection
from pydantic import ConfigDict

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import FreeText, StringList, is_blank, structure
from ckpt_provider._engine.transport.channel import Login
from ckpt_provider._engine.transport.host import Host
from ckpt_provider._engine.transport.local import local_login
from ckpt_provider._engine.transport.openssh import OpenSsh
from ckpt_provider._engine.transport.ssh import SshChannel
from ckpt_provider._runtime.connections import find_connection
from ckpt_provider.errors import SetupError

_Key = tuple[asyncio.AbstractEventLoop, str | None]
_hosts: dict[_Key, Host] = {}
_users = Counter[_Key]()


class _Extras(Arguments):
    model_config = ConfigDict(extra="ignore")  # the rest are the ssh provider's

    setup: FreeText = ""
    python: str = ""
    use_openssh: bool = False
    allowed_paths: StringList = ()
    ssh_config_file: str | None = None
    key_file: str | None = None
    host_key: str | None = None
    known_hosts: str | None = None
    no_host_key_check: bool = False


async def _dial(connection: Connection, extras: _Extras) -> asyncssh.SSHClientConnection:
    """Log in with the settings of Airflow's ssh provider. Its own hook differs from one version to the next."""
    given = structure((connection.extra or "").strip() or "{}")
    passphrase = given.get("passphrase") or given.get("private_key_passphrase") or None
    keys = [asyncssh.import_private_key(key, passphrase)] if (key := given.get("private_key")) else extras.key_file
    return await asyncssh.connect(
        connection.host or "",
        connection.port or 22,
        username=connection.login or (),
        password=connection.password,
        client_keys=keys or (),
        passphrase=passphrase,
        known_hosts=_known_hosts(extras),
        keepalive_interval=30,  # or a firewall may drop the connection between two polls
    )


def _known_hosts(extras: _Extras) -> bytes | str | tuple[()] | None:
    """The host keys to trust, for asyncssh. None trusts any key, and the empty tuple follows the user's ssh config."""
    if key := (extras.host_key or "").strip():
        if extras.no_host_key_check:
            raise ValueError("no_host_key_check is set, but host_key is given")
        return f"* {key if ' ' in key else f'ssh-rsa {key}'}".encode()
    if extras.no_host_key_check or (extras.known_hosts or "").lower() == "none":
        return None
    usual = Path("~/.ssh/known_hosts").expanduser()
    return extras.known_hosts or (str(usual) if usual.is_file() else ())


class ClusterHook(BaseHook):
    """
    Reach a cluster's login node.

    :param ssh_conn_id: An Airflow SSH connection. None or empty means this machine.
    """

    def __init__(self, ssh_conn_id: str | None = None) -> None:
        super().__init__()
        self.ssh_conn_id = None if is_blank(ssh_conn_id) else str(ssh_conn_id).strip()

    @contextlib.asynccontextmanager
    async def host(self) -> AsyncIterator[Host]:
        """The host, which all users of this connection in one event loop share until the last has left."""
        key = (asyncio.get_running_loop(), self.ssh_conn_id)
        host = _hosts.setdefault(key, Host(self._login))
        _users[key] += 1
        try:
            yield host
        finally:
            _users[key] -= 1
            if not _users[key]:
                del _users[key], _hosts[key]
                await host.close()

    async def _login(self) -> Login:
        conn_id = self.ssh_conn_id
        if conn_id is None:
            return local_login()
        connection, extras = await find_connection(conn_id, "an SSH", _Extras)
        if not connection.host:
            raise SetupError(f"connection {conn_id!r} has no host; leave ssh_conn_id empty for this machine")
        where = f"{connection.host} (connection {conn_id})"
        system_ssh = OpenSsh(
            host=connection.host,
            port=connection.port,
            user=connection.login,
            key_file=extras.key_file,
            host_key=extras.host_key,
            known_hosts=extras.known_hosts,
            config_file=extras.ssh_config_file,
            check_host_key=not extras.no_host_key_check,
        )
        dial = functools.partial(_dial, connection, extras)
        return Login(
            system_ssh.open if extras.use_openssh else lambda: SshChannel.start(dial, where),
            where,
            setup=extras.setup,
            python=extras.python,
            allowed_paths=extras.allowed_paths,
        )


@contextlib.asynccontextmanager
async def shared_hosts() -> AsyncIterator[Callable[[str | None], Awaitable[Host]]]:
    """Gives the host of each connection that is asked for, and keeps it open, so that each is logged in to once."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda ssh_conn_id: stack.enter_async_context(ClusterHook(ssh_conn_id).host())
