"""The demo's campaign: a cube of tiles, of which a few fail once."""

from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ckpt_provider._sandbox.airflow import AirflowSandbox, DagRun
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from ckpt_provider._sandbox.demo_session import CONN_ID

_TILES = 64
_FORM = {"ssh_conn_id": CONN_ID, "poll_interval": 1, "max_running": 24, "check_every": 16, "merge_script": "merge.sh"}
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


def lay_out(home: Path) -> None:
    for name in ("slurm_scripts", "work"):
        (home / name).mkdir(exist_ok=True)
    for name, text in _SCRIPTS.items():
        (home / "slurm_scripts" / name).write_text(text)


def trigger(airflow: AirflowSandbox) -> DagRun:
    return airflow.trigger("tiled_array", _FORM)


def show(run: DagRun, home: Path, console: Console) -> None:
    console.print(f"\ntiled_array, over SSH: {_TILES} tiles, {_FORM['max_running']} at a time, of which 3 fail once")
    _follow(run, console)
    _summarise(run, home, console)


def _follow(run: DagRun, console: Console) -> None:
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


def _summarise(run: DagRun, home: Path, console: Console) -> None:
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
