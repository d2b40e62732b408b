"""Airflow DAGs of the checkpoint operators, which take their arguments from the run's conf."""

from datetime import timedelta
from pathlib import Path

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.operators.checkpoints import (
    CheckpointEvalOperator,
    CheckpointRetentionOperator,
    CheckpointUploadOperator,
    LatestCheckpointOperator,
    TrainResumeOperator,
)
from ckpt_provider.sensors.checkpoints import NewCheckpointSensor
from ckpt_provider.sensors.s3 import S3SyncedSensor


def configure(context):
    for name, value in context["dag_run"].conf.items():
        setattr(context["task"], name, value)


COMMON = {"ssh_conn_id": "cluster", "pre_execute": configure, "path": "", "poll_interval": 0.3}

with DAG("retention", schedule=None):
    CheckpointRetentionOperator(task_id="task", retries=1, retry_delay=timedelta(0), **COMMON)

with DAG("synced", schedule=None):
    S3SyncedSensor(task_id="task", s3_uri="", **COMMON)

with DAG("evals", schedule=None):
    CheckpointEvalOperator(task_id="task", evals={}, **COMMON)


def tell(context):
    with Path(context["task"].workdir, "told").open("a") as file:
        print(context["ckpt_warning"], file=file)


with DAG("training", schedule=None):
    TrainResumeOperator(task_id="task", start_fresh=True, notifiers=[lambda context: 1 / 0, tell], **COMMON)

with DAG("by_hand", schedule=None):
    saved = NewCheckpointSensor(task_id="saved", after_step=0, **COMMON)
    latest = LatestCheckpointOperator(task_id="latest", **COMMON)
    saved >> latest >> CheckpointUploadOperator(task_id="upload", s3_root="", **COMMON)
    latest >> CheckpointEvalOperator(
        task_id="evaluate",
        checkpoint="{{ ti.xcom_pull('latest').step }}",
        evals={"qa": {"command": 'echo "{\\"f1\\": $CKPT_STEP}" > "$CKPT_METRICS"'}},
        **COMMON,
    )
