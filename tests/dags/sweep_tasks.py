"""A sweep whose items come from an upstream task."""

from airflow.providers.common.compat.sdk import DAG, task

from ckpt_provider.operators.sweep import SlurmSweepOperator

with DAG("listed_upstream", schedule=None):

    @task
    def samples():
        return [{"sample": "007", "note": "{{ 1 + 1 }}"}, {"sample": "7", "note": None}]

    SlurmSweepOperator(
        task_id="task",
        ssh_conn_id="cluster",
        workdir="{{ dag_run.conf.workdir }}",
        items=samples(),
        item_output="out/{sample}",
        command='echo "$ITEM_SAMPLE:$ITEM_NOTE" > "$ITEM_OUTPUT"',
        poll_interval=0.3,
    )
