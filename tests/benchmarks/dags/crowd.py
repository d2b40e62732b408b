"""An Airflow DAG of 200 deferred tasks on one connection. Their jobs are held, so they wait for ever."""

from airflow.sdk import DAG

from ckpt_provider.operators.slurm import SlurmSubmitOperator
from ckpt_provider.operators.tiles import SlurmTileOperator
from ckpt_provider.sensors.slurm import SqueueSensor

EVERY = {"ssh_conn_id": "cluster", "deferrable": True}
HELD = {"workdir": "{{ dag_run.conf.workdir }}", "options": {"hold": True}, "poll_interval": 10, **EVERY}

with DAG("crowd", max_active_tasks=200):
    for number in range(160):
        SlurmSubmitOperator(task_id=f"job{number}", command="true", **HELD)
    for number in range(20):
        output = f"out/{number}-{{tile}}"
        SlurmTileOperator(task_id=f"tiles{number}", script_path="tile.sh", tiles="1-200", tile_output=output, **HELD)
        SqueueSensor(task_id=f"sensor{number}", job_name="never", poke_interval=10, **EVERY)
