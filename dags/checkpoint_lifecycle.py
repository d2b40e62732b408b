"""
Every five minutes, record the uploads and evals that have ended, submit those that are due, and return.

The training runs are those of `checkpoints.yaml`. Nothing is deleted here: that is `checkpoint_gc`'s job. Trigger it
with a `checkpoint` to evaluate that one by name. `announce` emits an asset event when a checkpoint is proven, evaluated
or the new best. A folder in which nothing has changed or fallen due gets no tasks.
"""

from datetime import datetime, timedelta

from airflow.providers.common.compat.sdk import DAG, task, task_group

from ckpt_provider.forms.checkpoints import (
    ConfiguredEvalOperator,
    ConfiguredEventsOperator,
    ConfiguredUploadOperator,
    Runs,
)

RUNS = Runs(__file__)  # reads checkpoints.yaml

with DAG(
    "checkpoint_lifecycle",
    schedule="*/5 * * * *",
    start_date=datetime(2025, 1, 1),
    catchup=False,
    max_active_runs=1,
    is_paused_upon_creation=True if RUNS.is_empty else None,
    params=RUNS.lifecycle_form(),
    doc_md=__doc__,
    tags=["checkpoints"],
):
    # DAG runs do not overlap, so no task may wait for ever.
    @task_group(group_id="run", default_args={"execution_timeout": timedelta(minutes=30), "deferrable": False})
    def for_each(training_run: str) -> None:
        # These are CheckpointUploadOperator and CheckpointEvalOperator, with the training run's settings.
        # An argument that you add here wins over those settings.
        ConfiguredUploadOperator(task_id="upload", runs=RUNS, training_run=training_run, wait_for_completion=False)
        ConfiguredEvalOperator(
            task_id="evaluate",
            runs=RUNS,
            training_run=training_run,
            checkpoint="{{ params.checkpoint }}",
            retry_failed="{{ params.retry_failed }}",
            forget_other_evals=True,
            wait_for_completion=False,
        )

    selected = task(task_id="select")(RUNS.select)()
    announce = ConfiguredEventsOperator(
        task_id="announce", runs=RUNS, selected=selected, execution_timeout=timedelta(minutes=30)
    )
    # As a teardown it runs after a failure too, and the DAG run still shows that failure.
    for_each.expand(training_run=selected) >> announce.as_teardown()
