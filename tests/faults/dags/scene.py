"""An Airflow DAG of a campaign, a single job and a collection, which take their arguments from the run's conf."""

from datetime import timedelta

from airflow.sdk import DAG

from ckpt_provider.operators.checkpoints import CheckpointRetentionOperator
from ckpt_provider.operators.slurm import SlurmSubmitOperator
from ckpt_provider.operators.tiles import SlurmTileOperator


def configure(context):
    task = context["task"]
    for name, value in context["dag_run"].conf[task.task_id].items():
        if name != "first_timeout":
            setattr(task, name, value)
        elif context["ti"].try_number == 1:
            task.execution_timeout = timedelta(seconds=value)


COMMON = {"pre_execute": configure, "retries": 2, "retry_delay": timedelta(0)}

with DAG("scene", dagrun_timeout=timedelta(hours=1), default_args=COMMON):
    SlurmTileOperator(task_id="tiles", script_path="", tiles="", tile_output="")
    SlurmSubmitOperator(task_id="job")
    CheckpointRetentionOperator(task_id="collect", path="")
