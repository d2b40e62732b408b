"""The demo's sweep: a grid of hyper-parameters, of which one point is done already."""

from pathlib import Path

from rich.console import Console
from rich.table import Table

from ckpt_provider._sandbox.airflow import AirflowSandbox, DagRun
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from ckpt_provider._sandbox.demo_session import CONN_ID

_FORM = {
    "ssh_conn_id": CONN_ID,
    "poll_interval": 1,
    "workdir": "grid",
    "grid": "lr=1e-3,1e-4\nseed=007,42",
    "item_output": "scores/{lr}_{seed}.txt",
    "command": 'echo "trained with --lr $ITEM_LR --seed $ITEM_SEED" > "$ITEM_OUTPUT"',
}


def lay_out(home: Path) -> None:
    (home / "grid/scores").mkdir(parents=True, exist_ok=True)
    (home / "grid/scores/1e-3_42.txt").write_text("trained earlier with --lr 1e-3 --seed 42\n")


def trigger(airflow: AirflowSandbox) -> DagRun:
    return airflow.trigger("slurm_sweep", _FORM)


def show(run: DagRun, home: Path, console: Console) -> None:
    console.print("\nslurm_sweep: one command for each point of a 2 by 2 grid, of which one was done before")
    if wait_until(lambda: run.outcome, "the DAG run to end", seconds=900, every=1) != "success":
        raise SandboxError(run.post_mortem())
    table = Table("Output", "Holds")
    for path in map(Path, run.xcom("sweep")["outputs"]):
        text = path.read_text().strip()
        if not text.endswith("--lr {} --seed {}".format(*path.stem.split("_"))):
            raise SandboxError(f"{path} was not made from its own values: {text}")
        table.add_row(str(path.relative_to(home.resolve())), text)
    console.print(table)
