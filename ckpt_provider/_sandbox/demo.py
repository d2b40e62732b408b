"""Run tiles, a collection and CI tests through Airflow, SSH, Slurm and S3, all started for the purpose."""

import contextlib
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ckpt_provider._engine.ci import verdict
from ckpt_provider._sandbox import demo_collection
from ckpt_provider._sandbox.airflow import USER, AirflowSandbox, DagRun, ready_dags
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from ckpt_provider._sandbox.repository import Repository
from ckpt_provider._sandbox.s3 import S3Sandbox
from ckpt_provider._sandbox.slurm import SlurmSandbox
from ckpt_provider._sandbox.sshd import SshSandbox

_TILES = 64
_FORM = {"ssh_conn_id": "sandbox", "poll_interval": 1, "max_running": 12, "check_every": 16, "merge_script": "merge.sh"}
_SCRIPTS = {
    "scola_sCOLA.sh": """#!/bin/bash
#SBATCH --job-name=sCOLA_BOX
#SBATCH --output=logs/tile_BOX.log
#SBATCH --time=10
sleep 1
if (( BOX % 17 == 0 )) && mkdir logs/failed_once_BOX 2>/dev/null; then
    echo "half a tile" > work/scola_tileBOX.h5
    echo "solver diverged" >&2
    exit 3
fi
echo "tile BOX" > work/scola_tileBOX.h5
""",
    "merge.sh": """#!/bin/bash
#SBATCH --output=logs/merge.log
cat work/scola_tile*.h5 > merged.txt
""",
}

console = Console(highlight=False, markup=False, soft_wrap=True)


def main(ui: Annotated[bool, typer.Option(help="Leave Airflow running until Ctrl-C.")] = False) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the daemons are stopped
    signal.signal(signal.SIGHUP, lambda *_: sys.exit(129))
    try:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ckpt-demo-")))
            console.print("Starting munge, MariaDB, Slurm, sshd and an S3 server on loopback")
            slurm = stack.enter_context(SlurmSandbox(folder / "slurm"))
            login = stack.enter_context(SshSandbox(folder / "ssh", {"SLURM_CONF": str(slurm.conf)}))
            _lay_out_campaign(login.home)
            s3 = stack.enter_context(S3Sandbox(folder / "s3"))
            config = demo_collection.lay_out(login.home, s3)
            console.print("Starting Airflow")
            connections = {"sandbox": login.connection(), "aws_default": s3.connection()}
            env = {"SLURM_CONF": str(slurm.conf), "AIRFLOW__CKPT__CHECKPOINTS_CONFIG": str(config)}
            airflow = stack.enter_context(AirflowSandbox(folder / "airflow", ready_dags(), connections, env))
            stack.callback(console.print, "Stopping the sandbox")
            if ui:
                console.print(f"Airflow is at {airflow.url}  user: {USER}  password: {airflow.password}", style="bold")
            console.print(f"Triggering tiled_array over SSH: {_TILES} tiles, 12 at a time, of which 3 fail once")
            run = airflow.trigger("tiled_array", _FORM)
            _follow(run)
            _summarise(run, login.home)
            demo_collection.show(airflow, login.home, console)
            _test_a_repository(airflow, Repository.create(folder / "repository"))
            if ui:
                console.print(f"\nTo see a backfill, delete some of {login.home}/work/*.h5 and trigger tiled_array")
                console.print("with ssh_conn_id=sandbox and poll_interval=1. Ctrl-C stops everything.")
                with contextlib.suppress(KeyboardInterrupt):
                    signal.pause()
    except SandboxError as error:
        sys.exit(f"The demo failed: {error}")


def _lay_out_campaign(home: Path) -> None:
    for name in ("slurm_scripts", "work"):
        (home / name).mkdir()
    for name, text in _SCRIPTS.items():
        (home / "slurm_scripts" / name).write_text(text)


def _follow(run: DagRun) -> None:
    shown: set[tuple[str, str]] = set()
    columns = TextColumn("tiles"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console) as progress:
        bar = progress.add_task("tiles", total=_TILES)

        def show() -> str | None:
            outcome = run.outcome
            for record in run.log("tiles"):
                key = (record["timestamp"], record["event"])
                if "ckpt_provider" in record.get("logger", "") and key not in shown:
                    shown.add(key)
                    console.print(f"  {record['event']}", style="yellow" if record["level"] == "warning" else "")
            progress.update(bar, completed=(run.xcom("tiles", "progress") or {}).get("done", 0))
            return outcome

        wait_until(show, "the DAG run to end", seconds=900, every=1)


def _summarise(run: DagRun, home: Path) -> None:
    if run.outcome != "success":
        raise SandboxError(run.post_mortem())
    summary: dict[str, Any] = run.xcom("tiles")
    merged = sorted((home / "merged.txt").read_text().splitlines())
    if merged != sorted(f"tile {tile}" for tile in range(1, _TILES + 1)):
        raise SandboxError(f"the merged file does not hold each tile once: {merged}")
    table = Table(show_header=False)
    table.add_row("Tiles done", f"{summary['done']} of {summary['total']}")
    table.add_row("Resubmitted", f"{summary['resubmits']} ({summary['resubmission_rate']:.1%})")
    table.add_row("Partial files moved aside", str(len(list(home.glob("work/.ckpt/tiles/*/aside/*/*")))))
    table.add_row("Tiles in the merged file", str(len(merged)))
    table.add_row("DAG run", run.outcome)
    console.print(table)


def _test_a_repository(airflow: AirflowSandbox, repository: Repository) -> None:
    console.print("\nTriggering ci_tests on Slurm, for a good pull request and for a commit with a bug")
    form = {"backend": "slurm", "ssh_conn_id": "sandbox", "poll_interval": 1, "repository": str(repository.path)}
    form["pytest_command"] = shlex.join([sys.executable, "-m", "pytest"])
    runs = {
        ("pull request 7", "success"): airflow.trigger("ci_tests", form | {"pr_number": 7}),
        ("the commit", "failed"): airflow.trigger("ci_tests", form | {"git_commit": repository.failing_commit}),
    }
    wait_until(lambda: all(run.outcome for run in runs.values()), "the CI runs to end", seconds=900, every=1)
    for (what, expected), run in runs.items():
        outcome = run.xcom("verdict", "verdict")
        if run.outcome != expected or not outcome["cells"][0]["counts"]:
            raise SandboxError(f"the run for {what} ended {run.outcome}: {outcome}\n{run.post_mortem()}")
        console.print(f"  {what}: {verdict.describe(outcome)}")


if __name__ == "__main__":
    typer.run(main)
