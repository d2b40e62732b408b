"""An sshd that lets the current user in, with keys and a home folder of its own."""

import getpass
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ckpt_provider._sandbox.daemons import LOOPBACK, Daemon, Service, free_port, listening, program, run


class SshSandbox(Service):
    """
    A login node.

    :param folder: Where its keys, configuration, log and home folder go. Keys that are there already are kept.
    :param env: Variables that every login gets.
    :param host: The address that it binds.
    :param port: By default a free one.
    """

    def __init__(self, folder: Path, env: Mapping[str, str], host: str = LOOPBACK, port: int | None = None) -> None:
        super().__init__(folder)
        self.home = self.folder / "home"
        self._host, self.port = host, port or free_port()
        self._env = {**env, "HOME": str(self.home)}

    def _start(self) -> None:
        self.home.mkdir(exist_ok=True)
        for key in ("host_key", "user_key"):
            if not (self.folder / key).exists():
                run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self.folder / key])
        variables = " ".join(f'"{name}={value}"' for name, value in self._env.items())
        (self.folder / "sshd_config").write_text(
            f"ListenAddress {self._host}:{self.port}\n"
            f'HostKey "{self.folder}/host_key"\n'
            f'AuthorizedKeysFile "{self.folder}/user_key.pub"\n'
            f"SetEnv {variables}\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
            "KbdInteractiveAuthentication no\nPermitUserRC no\n"
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # compiled in, for privilege separation
        # sshd runs itself again for each connection, which takes an absolute path.
        argv = [program("sshd"), "-De", "-f", str(self.folder / "sshd_config")]
        self._launch("sshd", Daemon(argv, self.folder / "sshd.log", lambda: listening(self.port), {}))

    def connection(self, **extra: object) -> dict[str, Any]:
        """The Airflow connection that reaches this sshd, in Airflow's JSON form."""
        keys = {
            "key_file": str(self.folder / "user_key"),
            "host_key": (self.folder / "host_key.pub").read_text().strip(),
        }
        return {
            "conn_type": "ssh",
            "host": LOOPBACK,
            "port": self.port,
            "login": getpass.getuser(),
            "extra": {name: value for name, value in {**keys, **extra}.items() if value is not None},
        }
