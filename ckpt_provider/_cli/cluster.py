"""The options that say how to reach the cluster. For an operator, an Airflow SSH connection says that."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ckpt_provider._cli.options import refuse_blanks
from ckpt_provider.errors import InputError

if TYPE_CHECKING:
    from ckpt_provider._engine.transport.channel import Login
    from ckpt_provider._engine.transport.host import Host


def _option(name: str, metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, envvar=f"CKPT_{name.upper()}", help=text)


@dataclasses.dataclass(frozen=True)
class Cluster:
    ssh: Annotated[
        str | None, _option("ssh", "HOST", "Work on this login node, through the system's ssh. By default, here.")
    ] = None
    ssh_config_file: Annotated[
        str | None, _option("ssh_config_file", "FILE", "A file to read in place of ~/.ssh/config.")
    ] = None
    setup: Annotated[
        str | None, _option("setup", "LINE", "A line of bash to run first, such as 'module load slurm'.")
    ] = None
    python: Annotated[
        str | None, _option("python", "PROGRAM", "The login node's interpreter, 3.6 or newer. By default python3.")
    ] = None
    allowed_paths: Annotated[
        str | None, _option("allowed_paths", "DIR,DIR", "Refuse scripts, outputs and logs outside these folders.")
    ] = None

    def __post_init__(self) -> None:
        if self.ssh is not None and not self.ssh.strip():  # an unset shell variable must not mean this machine
            raise InputError("--ssh is empty; name a host, or leave the option out to work on this machine")
        refuse_blanks("allowed_paths", self.allowed_paths)

    def path(self, given: str) -> str:
        """Resolve a path as a shell would: from the current folder, or with ``--ssh`` from the home folder."""
        from ckpt_provider._engine.arrays.scola import path
        from ckpt_provider._engine.checkpoints.run_location import uri_fault

        if fault := uri_fault(given):
            raise InputError(fault)
        if given != given.strip():  # requests drop such spaces, and would name another folder
            raise InputError(f"{given!r} begins or ends with a space; remove that, or rename the folder")
        return path(given) if self.ssh else path(str(Path.cwd()), given)

    def login(self) -> "Login":
        from ckpt_provider._engine.transport.channel import Login
        from ckpt_provider._engine.transport.local import local_login
        from ckpt_provider._engine.transport.openssh import OpenSsh

        base = Login(OpenSsh(self.ssh, config_file=self.ssh_config_file).open, self.ssh) if self.ssh else local_login()
        allowed = tuple(self.path(each.strip()) for each in (self.allowed_paths or "").split(",") if each.strip())
        return dataclasses.replace(
            base, setup=self.setup or "", python=self.python or base.python, allowed_paths=allowed
        )

    @contextlib.asynccontextmanager
    async def host(self) -> AsyncIterator["Host"]:
        from ckpt_provider._engine.transport.host import Host

        login = self.login()

        async def find_login() -> "Login":
            return login

        host = Host(find_login)
        try:
            yield host
        finally:
            await host.close()
