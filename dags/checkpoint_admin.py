"""
Pin, unpin, release or restore one checkpoint of a training run in `checkpoints.yaml`.

It does not wait for a garbage collection to end. A pin either comes in time to save its checkpoint, or fails and says
so.
"""

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.forms.checkpoints import ConfiguredAdminOperator, Runs

RUNS = Runs(__file__)  # reads checkpoints.yaml

with DAG("checkpoint_admin", schedule=None, params=RUNS.admin_form(), doc_md=__doc__, tags=["checkpoints"]):
    # This is CheckpointAdminOperator, with the training run's settings. An argument that you add here wins over them.
    ConfiguredAdminOperator(
        task_id="admin",
        runs=RUNS,
        training_run="{{ params.run }}",
        match="{{ params.match or '' }}",
        expected_path="{{ params.expected_path or '' }}",
        action="{{ params.action }}",
        checkpoint="{{ params.checkpoint }}",
        note="{{ params.note }}",
        by="{{ dag_run.triggering_user_name | default('') }}",
        save="{{ params.save }}",
        as_is="{{ params.as_is }}",
        poll_interval="{{ params.poll_interval }}",
        deferrable=True,
    )
