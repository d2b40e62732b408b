"""
Run a script once for each item of a list, grid, table or folder on the cluster, and retry the items that fail.

An item is known by its output. Trigger the DAG again to backfill, also with more or other items: those that have their
output are skipped.
"""

from typing import Any

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.assets import CAMPAIGNS, campaign_asset
from ckpt_provider.forms.slurm_sweep import FORM
from ckpt_provider.operators.sweep import SlurmSweepOperator


def publish(context: Any, report: Any) -> None:
    """Update the sweep's own asset, once every item is done."""
    if report["complete"]:
        asset = campaign_asset(report["item_output"], context["task"].ssh_conn_id)
        context["outlet_events"][CAMPAIGNS].add(asset, extra={"item_output": report["item_output"]})


with DAG("slurm_sweep", schedule=None, params=FORM, doc_md=__doc__, tags=["slurm"]) as dag:
    SlurmSweepOperator(
        task_id="sweep",
        item_output="{{ params.item_output }}",
        options={"mem": "{{ params.memory }}", "time": "{{ params.time }}", "partition": "{{ params.partition }}"},
        deferrable=True,
        outlets=[CAMPAIGNS],
        post_execute=publish,
        # Any argument that is not written here, such as grid, comes from the form's field of the same name.
        default_args={name: dag.param(name, dag.params[name]) for name in FORM},
    )
