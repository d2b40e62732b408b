"""Collections as a user might write them, without ``checkpoints.yaml``."""

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.operators.checkpoints import CheckpointRetentionOperator

with DAG("own_gc", params={"ssh_conn_id": "", "path": ""}):
    CheckpointRetentionOperator(
        task_id="collect",
        ssh_conn_id="{{ params.ssh_conn_id }}",
        path="{{ params.path }}",
        warn_free_percent=100,
        notifiers=[lambda context: 1 / 0],
    )

with DAG("never_collected", is_paused_upon_creation=True):
    CheckpointRetentionOperator(task_id="collect", path="run")
