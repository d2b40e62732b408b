"""Run tiles, a collection and CI tests through Airflow, SSH, Slurm and S3, all started for the purpose."""

import contextlib
import signal

from rich.console import Console

from ckpt_provider._sandbox import demo_array, demo_ci, demo_collection, demo_tiles
from ckpt_provider._sandbox.airflow import USER, AirflowSandbox, ready_dags
from ckpt_provider._sandbox.demo_session import CONN_ID, session
from ckpt_provider._sandbox.repository import Repository
from ckpt_provider._sandbox.s3 import S3Sandbox
from ckpt_provider._sandbox.slurm import SlurmSandbox
from ckpt_provider._sandbox.sshd import SshSandbox


def main(ui: bool) -> None:
    """:param ui: Leave Airflow running until Ctrl-C."""
    console = Console(highlight=False, markup=False, soft_wrap=True)
    with session("The demo") as (stack, folder):
        console.print("Starting munge, MariaDB, Slurm, sshd and an S3 server on loopback")
        slurm = stack.enter_context(SlurmSandbox(folder / "slurm"))
        login = stack.enter_context(SshSandbox(folder / "ssh", {"SLURM_CONF": str(slurm.conf)}))
        s3 = stack.enter_context(S3Sandbox(folder / "s3"))
        demo_tiles.lay_out(login.home)
        demo_array.lay_out(login.home)
        demo_collection.lay_out(login.home, s3)
        config = folder / "checkpoints.yaml"
        config.write_text(demo_collection.CONFIG)

        console.print("Starting Airflow")
        connections = {CONN_ID: login.connection(), "aws_default": s3.connection()}
        env = {
            "SLURM_CONF": str(slurm.conf),
            "AIRFLOW__CKPT__CHECKPOINTS_CONFIG": str(config),
            "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False",  # only what is triggered runs
        }
        airflow = stack.enter_context(AirflowSandbox(folder / "airflow", ready_dags(), connections, env))
        stack.callback(console.print, "Stopping the sandbox")
        if ui:
            console.print(f"Airflow is at {airflow.url}  user: {USER}  password: {airflow.password}", style="bold")

        console.print("Triggering tiled_array twice, checkpoint_gc and ci_tests")
        tiles = demo_tiles.trigger(airflow)
        array = demo_array.trigger(airflow)
        collection = demo_collection.trigger(airflow)
        tests = demo_ci.trigger(airflow, Repository.create(folder / "repository"))
        demo_tiles.show(tiles, login.home, console)
        demo_array.show(array, login.home, console)
        demo_collection.show(collection, login.home, console)
        demo_ci.show(*tests, console)
        if ui:
            console.print(f"\nTo see a backfill, delete some of {login.home}/work/*.h5 and trigger tiled_array")
            console.print(f"with ssh_conn_id={CONN_ID} and poll_interval=1. Ctrl-C stops everything.")
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()
