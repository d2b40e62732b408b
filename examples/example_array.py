"""
Run an array script until each of its tasks has written its output, and then add the outputs up.

To try it, make the folder `~/squares/out` on the cluster, and copy `example_array.sh` to `~/squares`. If you delete an
output and trigger the DAG again, only that array task runs again.
"""

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.operators.slurm import SlurmSubmitOperator
from ckpt_provider.operators.tiles import SlurmTileOperator

with DAG(
    "example_array",
    schedule=None,
    default_args={"ssh_conn_id": "cluster", "workdir": "~/squares", "deferrable": True},
    doc_md=__doc__,
    tags=["example"],
):
    squares = SlurmTileOperator(
        task_id="squares",
        script_path="example_array.sh",  # its --array line says which tiles there are
        tile_output="out/{tile}.txt",  # a tile is done when this file exists
        max_attempts=3,
    )
    total = SlurmSubmitOperator(task_id="total", command="awk '{ sum += $1 } END { print sum }' out/*.txt > total.txt")
    squares >> total
