"""
Every five minutes, record the uploads and evals that have ended, submit those that are due, and return.

The runs are those of `checkpoints.yaml`. Nothing is deleted here: that is `checkpoint_gc`'s job. Trigger it with a
`checkpoint` to evaluate that one by name.
"""

from airflow.sdk import DAG, task, task_group

from ckpt_provider.forms.checkpoints import PER_TARGET, Runs
from ckpt_provider.operators.checkpoints import CheckpointEvalOperator, CheckpointUploadOperator

RUNS = Runs(__file__)

with DAG("checkpoint_lifecycle", params=RUNS.lifecycle_form(), doc_md=__doc__, **RUNS.dag_arguments):

    @task_group
    def run(label: str) -> None:
        CheckpointUploadOperator(
            task_id="upload", s3_root="", wait_for_completion=False, pre_execute=RUNS.configure("upload"), **PER_TARGET
        )
        CheckpointEvalOperator(
            task_id="evaluate", evals={}, wait_for_completion=False, pre_execute=RUNS.configure("eval"), **PER_TARGET
        )

    run.expand(label=task(task_id="select")(RUNS.select)())
