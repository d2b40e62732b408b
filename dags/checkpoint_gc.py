"""
Every five minutes, delete the checkpoints that the training runs in `checkpoints.yaml` no longer need.

`synced` hashes new checkpoints and compares them with their copies, so that they are already verified when they fall
due. It is skipped while any is unproven, which holds up nothing: `collect` deletes what is proven, and logs each
verdict. A folder in which nothing has changed or fallen due gets no tasks.
"""

from datetime import datetime, timedelta

from airflow.providers.common.compat.sdk import DAG, task, task_group

from ckpt_provider.forms.checkpoints import ConfiguredRetentionOperator, ConfiguredSyncedSensor, Runs

RUNS = Runs(__file__)  # reads checkpoints.yaml

with DAG(
    "checkpoint_gc",
    schedule="*/5 * * * *",
    start_date=datetime(2025, 1, 1),
    catchup=False,
    max_active_runs=1,
    is_paused_upon_creation=True if RUNS.is_empty else None,
    params=RUNS.gc_form(),
    doc_md=__doc__,
    tags=["checkpoints"],
):
    # DAG runs do not overlap, so no task may wait for ever.
    @task_group(group_id="run", default_args={"execution_timeout": timedelta(minutes=30), "deferrable": False})
    def for_each(training_run: str) -> None:
        # These are S3SyncedSensor and CheckpointRetentionOperator, with the training run's settings.
        # An argument that you add here wins over those settings.
        synced = ConfiguredSyncedSensor(
            task_id="synced", runs=RUNS, training_run=training_run, each_checkpoint=True, timeout=0, soft_fail=True
        )
        collect = ConfiguredRetentionOperator(
            task_id="collect", runs=RUNS, training_run=training_run, notifiers=RUNS.notifiers, trigger_rule="all_done"
        )
        synced >> collect

    for_each.expand(training_run=task(task_id="select")(RUNS.select)())
