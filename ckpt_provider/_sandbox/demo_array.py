"""The demo's ordinary array script, which picks its input by ``$SLURM_ARRAY_TASK_ID`` and names its own tiles."""

from pathlib import Path

from rich.console import Console
from rich.table import Table

from ckpt_provider._sandbox.airflow import AirflowSandbox, DagRun
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from ckpt_provider._sandbox.demo_session import CONN_ID

_SAMPLES = ("oak", "elm", "ash", "fir", "yew", "larch")
_DONE_BEFORE = (1, 2, 4)
_ARRAY = f"--array=1-{len(_SAMPLES)}%2"
_SCRIPT = f"""#!/bin/bash
#SBATCH {_ARRAY}
#SBATCH --output=logs/%A_%a.log
sample=$(sed -n "${{SLURM_ARRAY_TASK_ID}}p" samples.txt)
echo "$sample" > "results/row$SLURM_ARRAY_TASK_ID.txt"
"""
_FORM = {"ssh_conn_id": CONN_ID, "poll_interval": 1, "directory": "samples", "slurmdir": ".", "slurmfile": "rows.sh"}
_FORM |= {"output_dir": "results", "tilefile": "row", "extension": ".txt"}


def _output(home: Path, row: int) -> Path:
    return home / f"samples/results/row{row}.txt"


def lay_out(home: Path) -> None:
    (home / "samples/results").mkdir(parents=True, exist_ok=True)
    (home / "samples/rows.sh").write_text(_SCRIPT)
    (home / "samples/samples.txt").write_text("".join(f"{sample}\n" for sample in _SAMPLES))
    for row in _DONE_BEFORE:
        _output(home, row).write_text(f"{_SAMPLES[row - 1]}\n")


def trigger(airflow: AirflowSandbox) -> DagRun:
    return airflow.trigger("tiled_array", _FORM)


def show(run: DagRun, home: Path, console: Console) -> None:
    console.print(f"\ntiled_array, with a plain script: it has {_ARRAY}, and reads its row by $SLURM_ARRAY_TASK_ID")
    if wait_until(lambda: run.outcome, "the DAG run to end", seconds=900, every=1) != "success":
        raise SandboxError(run.post_mortem())
    outputs = tuple(_output(home, row).read_text().strip() for row in range(1, len(_SAMPLES) + 1))
    if outputs != _SAMPLES:
        raise SandboxError(f"the outputs do not hold their own rows: {outputs}")
    table = Table(show_header=False)
    table.add_row("Rows done before", str(run.xcom("tiles")["skipped"]))
    table.add_row("Array tasks that ran", ", ".join(sorted(log.stem for log in home.glob("samples/logs/*.log"))))
    table.add_row("Outputs, in order", ", ".join(outputs))
    console.print(table)
