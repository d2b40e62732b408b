"""Collections that ``auth_manager`` keeps from the viewer: the whole DAG, or only its XComs."""

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.operators.checkpoints import CheckpointRetentionOperator

for dag_id in ("private_gc", "private_xcoms"):
    with DAG(dag_id, params={"ssh_conn_id": "", "path": ""}):
        CheckpointRetentionOperator(task_id="collect", ssh_conn_id="{{ params.ssh_conn_id }}", path="{{ params.path }}")
