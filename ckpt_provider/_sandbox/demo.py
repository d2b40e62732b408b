"""Run tiles, a sweep, a collection and CI tests through Airflow, SSH, Slurm and S3, all started for the purpose."""

import contextlib
import shlex
import shutil
import signal
from pathlib import Path

from rich.console import Console

from ckpt_provider._sandbox import (
    demo_array,
    demo_ci,
    demo_collection,
    demo_shell,
    demo_sweep,
    demo_tiles,
    demo_uploader,
)
from ckpt_provider._sandbox.airflow import USER, AirflowSandbox, ready_dags
from ckpt_provider._sandbox.demo_session import CONN_ID, session
from ckpt_provider._sandbox.repository import Repository
from ckpt_provider._sandbox.s3 import S3Sandbox
from ckpt_provider._sandbox.slurm import SlurmSandbox
from ckpt_provider._sandbox.sshd import SshSandbox


def start(stack: contextlib.ExitStack, folder: Path, console: Console) -> tuple[AirflowSandbox, Path, Path]:
    """Start every service. Returns Airflow, the home folder of the cluster's login, and the script for a shell."""
    console.print("Starting munge, MariaDB, Slurm, sshd and an S3 server on loopback")
    slurm = stack.enter_context(SlurmSandbox(folder / "slurm"))
    s3 = stack.enter_context(S3Sandbox(folder / "s3"))
    cluster_env = {"SLURM_CONF": str(slurm.conf), "AWS_ENDPOINT_URL": s3.url, **s3.credentials()}
    login = stack.enter_context(SshSandbox(folder / "ssh", cluster_env))
    demo_tiles.lay_out(login.home)
    demo_array.lay_out(login.home)
    demo_sweep.lay_out(login.home)
    demo_collection.lay_out(login.home, s3)
    dags = shutil.copytree(ready_dags(), folder / "dags")
    (dags / "checkpoints.yaml").write_text(demo_collection.CONFIG)

    console.print("Starting Airflow")
    path = demo_shell.search_path(last=demo_uploader.install(folder / "bin"))
    ssh = login.connection(setup=f'export PATH="$PATH":{shlex.quote(path)}')
    env = {
        "SLURM_CONF": str(slurm.conf),
        "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "5",  # a DAG file that the user adds shows in seconds
        "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",  # or a second edit within 30 s is dropped
        "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False",  # only what is triggered runs
    }
    connections = {CONN_ID: ssh, "aws_default": s3.connection()}
    airflow = stack.enter_context(AirflowSandbox(folder / "airflow", dags, connections, env))
    stack.callback(console.print, "Stopping the sandbox")
    shell = demo_shell.write(folder / "shell", login.home, dags, cluster_env | {"PATH": path}, airflow.env)
    return airflow, login.home, shell


def main(ui: bool) -> None:
    """:param ui: Leave Airflow running until Ctrl-C."""
    console = Console(highlight=False, markup=False, soft_wrap=True)
    with session("The demo") as (stack, folder):
        airflow, home, shell = start(stack, folder, console)
        address = f"Airflow is at {airflow.url}  user: {USER}  password: {airflow.password}"
        if ui:
            console.print(address, style="bold")

        console.print("Triggering tiled_array twice, slurm_sweep, checkpoint_gc and ci_tests")
        tiles = demo_tiles.trigger(airflow)
        array = demo_array.trigger(airflow)
        sweep = demo_sweep.trigger(airflow)
        collection = demo_collection.trigger(airflow)
        tests = demo_ci.trigger(airflow, Repository.create(folder / "repository"))
        demo_tiles.show(tiles, home, console)
        demo_array.show(array, home, console)
        demo_sweep.show(sweep, home, console)
        demo_collection.show(collection, home, console)
        demo_ci.show(*tests, console)
        if ui:
            console.print(f"\n{address}", style="bold")
            console.print(f"For a shell on the sandbox's cluster, run this in another terminal: {shell}", style="bold")
            console.print(f"The SSH connection is '{CONN_ID}'. In that shell, $DAGS is Airflow's DAGs folder.")
            console.print("The manual's tutorials start here. Ctrl-C stops everything and removes its files.")
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()
