"""DAGs as a user might write them, without the params of ``tiled_array``."""

from airflow.providers.common.compat.sdk import DAG
from airflow.providers.standard.operators.empty import EmptyOperator

from ckpt_provider.operators.tiles import SlurmTileOperator


class RenamedOperator(SlurmTileOperator):
    pass


with DAG("own_tiles", params={"ssh_conn_id": "", "workdir": ""}):
    RenamedOperator.partial(
        task_id="sweep",
        ssh_conn_id="{{ params.ssh_conn_id }}",
        workdir="{{ params.workdir }}",
        script_path="scripts/tile.sh",
        tile_output="out/tile{tile}.h5",
        max_attempts=1,
        poll_interval=0.5,
    ).expand(tiles=["1-3", "11-15"])

with DAG("chosen_tiles", params={"ssh_conn_id": "", "workdir": "", "tiles": "1-8", "memory": "", "time": ""}):
    SlurmTileOperator(
        task_id="tiles",
        ssh_conn_id="{{ params.ssh_conn_id }}",
        workdir="{{ params.workdir }}",
        script_path="scripts/tile.sh",
        tile_output="out/tile{tile}.h5",
        tiles="{{ params.tiles }}",
        options={"mem": "{{ params.memory }}", "time": "{{ params.time }}"},
        max_attempts=2,
        poll_interval=0.5,
    )

with DAG("dated", params={"memory": "", "time": ""}, is_paused_upon_creation=True):
    SlurmTileOperator.partial(task_id="days", script_path="tile.sh", tiles="1-4").expand(
        tile_output=["{{ ds_nodash }}/{tile}.h5"]
    )
    SlurmTileOperator(task_id="tiles", script_path="tile.sh", tiles="1-4", tile_output="{{ run_id }}/{tile}.h5")

with DAG("never_run", is_paused_upon_creation=True):
    SlurmTileOperator(task_id="tiles", script_path="tile.sh", tiles="1-4", tile_output="{tile}.h5")

with DAG("no_tiles", is_paused_upon_creation=True):
    EmptyOperator(task_id="nothing")
