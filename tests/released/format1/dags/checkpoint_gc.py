"""
Every five minutes, delete the checkpoints that the runs in `checkpoints.yaml` no longer need.

`synced` has new checkpoints hashed and compared with S3, so that their proof is ready when their time comes. It is
skipped while any is unproven, which holds up nothing: `collect` deletes what is proven, and logs each verdict.
"""

from airflow.sdk import DAG, task, task_group

from ckpt_provider.forms.checkpoints import PER_TARGET, Runs
from ckpt_provider.operators.checkpoints import CheckpointRetentionOperator
from ckpt_provider.sensors.s3 import S3SyncedSensor

RUNS = Runs(__file__)

with DAG("checkpoint_gc", params=RUNS.gc_form(), doc_md=__doc__, **RUNS.dag_arguments):

    @task_group
    def run(label: str) -> None:
        synced = S3SyncedSensor(
            task_id="synced",
            s3_uri="",
            each_checkpoint=True,
            timeout=0,
            soft_fail=True,
            pre_execute=RUNS.configure("sensor"),
            **PER_TARGET,
        )
        synced >> CheckpointRetentionOperator(
            task_id="collect",
            notifiers=RUNS.notifiers,
            trigger_rule="all_done",
            pre_execute=RUNS.configure("retention"),
            **PER_TARGET,
        )

    run.expand(label=task(task_id="select")(RUNS.select)())
