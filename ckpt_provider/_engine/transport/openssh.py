"""A channel through the system's ssh, so that its config, ControlMaster and ProxyJump all apply."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ckpt_provider._engine.config.spelling import either
from ckpt_provider._engine.transport.channel import LOGIN_BASH
from ckpt_provider._engine.transport.local import ProcessChannel
from ckpt_provider.errors import CkptError, OutageError, SetupError

_SSH_FAILED = 255
_HOST_KEY_ALIAS = "ckpt-cluster"


def _refusals() -> dict[str, str]:
    """Our advice, by the pattern of what ssh says."""
    key_places = either("the connection's host_key extra or in ~/.ssh/known_hosts", "~/.ssh/known_hosts")
    return {
        r"Host key verification failed": "its host key is unknown or has changed. Check the key, then put it in "
        + key_places,
        r"Permission denied \(|Too many authentication failures": "the login was refused. Check the user and "
        f"{either('key_file', 'the key in your ssh config')}; with MFA, open the ControlMaster session again",
        r"Name or service not known|nodename nor servname": "no such host. Check "
        + either("the connection's host", "--ssh"),
        r"Bad configuration option|Can't open user config|Bad owner or permissions|invalid characters": "ssh "
        "rejects its settings",
    }


@dataclass(frozen=True)
class OpenSsh:
    """Where the system's ssh should go. Whatever is left empty comes from its own config."""

    host: str
    port: int | None = None
    user: str | None = None
    key_file: str | None = None
    host_key: str | None = None
    known_hosts: str | None = None
    config_file: str | None = None
    check_host_key: bool = True

    def argv(self, pinned_key: Path) -> list[str]:
        """The command line; ``pinned_key`` is a known_hosts file that holds ``host_key``."""
        known_hosts = pinned_key if self.host_key else self.known_hosts if self.check_host_key else "/dev/null"
        options = {
            "BatchMode": "yes",
            "StrictHostKeyChecking": "yes" if self.check_host_key else "no",
            "UserKnownHostsFile": known_hosts and f'"{known_hosts}"'.replace("%", "%%"),
            "HostKeyAlias": self.host_key and _HOST_KEY_ALIAS,
            "ServerAliveInterval": 30,
            "ConnectTimeout": 30,
            "ClearAllForwardings": "yes",
            "RemoteCommand": "none",
        }
        flags = {"-F": self.config_file, "-p": self.port, "-l": self.user, "-i": self.key_file}
        argv = ["ssh", "-T", *(f"-o{name}={value}" for name, value in options.items() if value)]
        argv += [word for flag, value in flags.items() if value for word in (flag, str(value))]
        return [*argv, "--", self.host, LOGIN_BASH]

    async def open(self) -> "OpenSshChannel":
        scratch = tempfile.TemporaryDirectory(prefix="ckpt-ssh-")
        pinned_key = Path(scratch.name, "known_hosts")
        if self.host_key:
            key = self.host_key.strip()  # as in Airflow's ssh provider, a key with no type is RSA
            pinned_key.write_text(f"{_HOST_KEY_ALIAS} {key if ' ' in key else f'ssh-rsa {key}'}\n")  # noqa: ASYNC240
        channel = await OpenSshChannel.start(self.argv(pinned_key))
        channel.host, channel.scratch = self.host, scratch
        return channel


class OpenSshChannel(ProcessChannel):
    host: str
    scratch: tempfile.TemporaryDirectory[str]

    async def diagnose(self, stderr: str) -> CkptError | None:
        if await self.process.wait() != _SSH_FAILED:
            return None
        for pattern, advice in _refusals().items():
            if re.search(pattern, stderr):
                return SetupError(f"cannot log in to {self.host}: {advice}. ssh said: {stderr}")
        return OutageError(f"cannot reach {self.host}: {stderr}")

    async def close(self) -> None:
        await super().close()
        self.scratch.cleanup()
