"""
Pin, unpin, release or restore one checkpoint of a run in `checkpoints.yaml`.

It does not queue behind a collection. A pin either comes in time to save its checkpoint, or fails and says so.
"""

from airflow.sdk import DAG

from ckpt_provider.forms.checkpoints import Runs
from ckpt_provider.operators.checkpoints import CheckpointAdminOperator

RUNS = Runs(__file__)

with DAG("checkpoint_admin", params=RUNS.admin_form(), doc_md=__doc__, tags={"checkpoints"}):
    CheckpointAdminOperator(
        task_id="admin", path="", action="", checkpoint="", deferrable=True, pre_execute=RUNS.configure("admin")
    )
