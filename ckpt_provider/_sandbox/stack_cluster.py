"""The cluster of the Compose stack: Slurm and a login node, with work laid out for the ready DAGs."""

import json
import os
import time
from pathlib import Path
from typing import Annotated

import typer

from ckpt_provider._sandbox import demo_collection, demo_tiles, stack_secrets
from ckpt_provider._sandbox.demo_session import CONN_ID, session
from ckpt_provider._sandbox.repository import Repository
from ckpt_provider._sandbox.s3 import S3Access
from ckpt_provider._sandbox.slurm import SlurmSandbox
from ckpt_provider._sandbox.sshd import SshSandbox


def main(
    folder: Annotated[Path, typer.Argument(help="What outlives a restart: the login's home and keys.")],
    secrets: Annotated[Path, typer.Argument(help="It has S3's key, and gets what Airflow needs to know.")],
    bind: Annotated[str, typer.Option(help="The address that sshd binds.")],
    address: Annotated[str, typer.Option(help="HOST:PORT of sshd, as Airflow sees it.")],
    s3_url: Annotated[str, typer.Option()],
) -> None:
    host, _, port = address.rpartition(":")
    s3 = S3Access(s3_url, (secrets / "s3_key").read_text(), (secrets / "s3_secret").read_text())
    conf = folder / "slurm.conf"  # for `docker compose exec`; the health check takes it to mean "started"
    conf.unlink(missing_ok=True)
    with session("The cluster") as (stack, scratch):
        slurm = stack.enter_context(SlurmSandbox(scratch))
        env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(slurm.conf), **s3.credentials()}
        login = stack.enter_context(SshSandbox(folder, env, bind, int(port)))
        _lay_out_once(folder, login.home, s3)
        ssh = login.connection(key_file=None, private_key=(folder / "user_key").read_text()) | {"host": host}
        stack_secrets.write(secrets / "connections.json", json.dumps({CONN_ID: ssh, "aws_default": s3.connection()}))
        stack_secrets.write(secrets / "checkpoints.yaml", demo_collection.CONFIG)
        conf.symlink_to(slurm.conf)
        stack.callback(conf.unlink)
        print(f"Slurm is up, and its login is at {address}", flush=True)
        while True:
            for daemon in (slurm.daemons | login.daemons).values():
                daemon.check()
            time.sleep(1)


def _lay_out_once(folder: Path, home: Path, s3: S3Access) -> None:
    """Create the example files at the first start only, so that a restart keeps what the user has done with them."""
    if not (done := folder / "laid-out").exists():
        demo_tiles.lay_out(home)
        demo_collection.lay_out(home, s3)
        if not (home / "repository").exists():
            Repository.create(home / "repository")
        done.touch()


if __name__ == "__main__":
    typer.run(main)
