"""The demo's collection: a run with the faults that cost people their checkpoints, and what becomes of it."""

import contextlib
import io
import os
import time
import zipfile
from pathlib import Path

from rich.console import Console

from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.retention import report
from ckpt_provider._sandbox.airflow import AirflowSandbox, DagRun
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from ckpt_provider._sandbox.demo_session import CONN_ID
from ckpt_provider._sandbox.s3 import S3Access

_BUCKET = "demo"
_STEPS = range(100, 900, 100)
_DAMAGED, _UNEVALUATED, _CRASHED = 300, 400, (700, 800)

CONFIG = f"""# The demo's training run saves as m4 does, which is Hugging Face's code for vision-language models.
runs:
  m4:
    ssh_conn_id: {CONN_ID}
    path: m4
    s3_root: s3://{_BUCKET}/m4
    undo_window: 1h
    delete: true
"""


def _weights() -> bytes:
    """A zip file, as torch.save writes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("states/data.pkl", os.urandom(2 << 20))
    return buffer.getvalue()


def lay_out(home: Path, s3: S3Access) -> None:
    """Write an m4 run, and upload it as its own scripts would."""
    with contextlib.suppress(s3.client.exceptions.BucketAlreadyOwnedByYou):
        s3.client.create_bucket(Bucket=_BUCKET)
    for step in _STEPS:
        folder, files = home / f"m4/opt_step-{step}", {"accelerator_state/states.pt": _weights()}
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


def trigger(airflow: AirflowSandbox) -> DagRun:
    return airflow.trigger("checkpoint_gc", {})


def show(run: DagRun, home: Path, console: Console) -> None:
    console.print("\ncheckpoint_gc, on a run of m4, which is Hugging Face's code for training vision-language models.")
    console.print("Its last two saves crashed, one upload is marked as finished but differs in S3, and one checkpoint")
    console.print("lacks an eval")
    wait_until(lambda: run.outcome, "the collection to end", seconds=900, every=1)
    plan = run.xcom("run.collect", map_index=0)
    left = sorted(int(path.name.partition("-")[2]) for path in home.glob("m4/opt_step-*"))
    if run.outcome != "success" or left != list(_STEPS[2:]):
        raise SandboxError(f"the collection left the steps {left}: {plan}\n{run.post_mortem()}")
    for line in report.lines(plan):
        console.print(f"  {line}")
