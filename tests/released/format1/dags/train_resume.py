"""
Train from the latest checkpoint, and again from the new latest after each time-out, preemption or node failure.

It never starts from step 0 unless the form allows that and the folder holds no trace of a checkpoint. A second run
for the same folder follows the first one's job.
"""

from typing import Any

from airflow.sdk import DAG

from ckpt_provider.forms.train_resume import FORM
from ckpt_provider.operators.checkpoints import TrainResumeOperator

AS_NAMED: dict[str, Any] = {name: "{{ params." + name + " }}" for name in FORM if name not in ("time", "partition")}

with DAG("train_resume", params=FORM, doc_md=__doc__, tags={"slurm", "checkpoints"}):
    TrainResumeOperator(
        task_id="train",
        options="{{ {'time': params.time, 'partition': params.partition} | tojson }}",
        deferrable=True,
        **AS_NAMED,
    )
