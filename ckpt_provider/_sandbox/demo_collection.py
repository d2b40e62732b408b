"""The demo's collection: a run with the faults that cost people their checkpoints, and what becomes of it."""

import os
import time
from pathlib import Path
from typing import Any

import yaml
from rich.console import Console

from ckpt_provider._engine.checkpoints import report
from ckpt_provider._engine.checkpoints.layouts import LAYOUTS
from ckpt_provider._sandbox.airflow import AirflowSandbox, DagRun
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from ckpt_provider._sandbox.s3 import S3Sandbox

_BUCKET = "demo"
_STEPS = range(100, 900, 100)
_DAMAGED, _UNEVALUATED, _CRASHED = 300, 400, (700, 800)


def lay_out(home: Path, s3: S3Sandbox) -> Path:
    """Write an m4 run, upload it as its own scripts would, and return the config that looks after it."""
    s3.client.create_bucket(Bucket=_BUCKET)
    for step in _STEPS:
        folder, files = home / f"m4/opt_step-{step}", {"accelerator_state/states.pt": os.urandom(2 << 20)}
        if step not in _CRASHED:
            files["finished-saving"] = b""
            for name, content in files.items():
                body = content[::-1] if step == _DAMAGED else content
                s3.client.put_object(Bucket=_BUCKET, Key=f"m4/{folder.name}/{name}", Body=body)
            evals = LAYOUTS["m4"].eval_markers[step == _UNEVALUATED :]
            files |= dict.fromkeys(("finished-upload-checkpoint", *evals), b"")
        saved = time.time() - 36 * (_STEPS.stop - step)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            os.utime(folder / name, (saved, saved))
    run = {"ssh_conn_id": "sandbox", "path": "m4", "s3_root": f"s3://{_BUCKET}/m4", "undo_window": "1h", "delete": True}
    config = home.parent / "checkpoints.yaml"
    config.write_text(yaml.safe_dump({"runs": {"m4": run}}))
    return config


def show(airflow: AirflowSandbox, home: Path, console: Console) -> None:
    console.print("\nTriggering checkpoint_gc on an m4 run. Its last two saves crashed, one upload is marked as")
    console.print("finished but differs in S3, and one checkpoint lacks an eval")
    triggered = airflow.trigger("checkpoint_gc", {})
    wait_until(lambda: triggered.outcome, "the collection to end", seconds=900, every=1)
    # Its schedule may have come first.
    listed = airflow.api("GET", "dags/checkpoint_gc/dagRuns")["dag_runs"]
    runs = [DagRun(airflow, "checkpoint_gc", each["dag_run_id"]) for each in listed]
    plans: list[dict[str, Any]] = [run.xcom("run.collect", map_index=0) or {} for run in runs]
    plan = max(plans, key=lambda each: len(each.get("deleted", ())))
    left = sorted(int(path.name.partition("-")[2]) for path in home.glob("m4/opt_step-*"))
    if triggered.outcome != "success" or left != list(_STEPS[2:]):
        raise SandboxError(f"the collection left the steps {left}: {plan}\n{triggered.post_mortem()}")
    for line in report.lines(plan):
        console.print(f"  {line}")
