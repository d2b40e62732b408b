"""Airflow DAGs of one task each, which takes its arguments from the run's conf."""

from datetime import timedelta

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.operators.mcli import McliRunOperator
from ckpt_provider.operators.slurm import SlurmSubmitOperator
from ckpt_provider.operators.tiles import SlurmTileOperator
from ckpt_provider.sensors.slurm import SqueueSensor


def configure(context):
    for name, value in context["dag_run"].conf.items():
        setattr(context["task"], name, timedelta(seconds=value) if name == "execution_timeout" else value)


COMMON = {"task_id": "task", "ssh_conn_id": "cluster", "pre_execute": configure}
RETRYING = {"retries": 1, "retry_delay": timedelta(0)}

with DAG("job", schedule=None):
    SlurmSubmitOperator(poll_interval=0.3, **COMMON)

with DAG("retried_job", schedule=None):
    SlurmSubmitOperator(poll_interval=0.3, **COMMON, **RETRYING)

with DAG("job_in_a_limited_run", schedule=None, dagrun_timeout=timedelta(hours=1)):
    SlurmSubmitOperator(poll_interval=0.3, **COMMON)

with DAG("job_in_a_short_task", schedule=None):
    SlurmSubmitOperator(poll_interval=0.3, execution_timeout=timedelta(seconds=40), **COMMON)

with DAG("retried_tiles", schedule=None):
    SlurmTileOperator(
        script_path="scripts/tile.sh",
        tiles="1-4",
        tile_output="out/tile{tile}.h5",
        poll_interval=0.3,
        **COMMON,
        **RETRYING,
    )

with DAG("mcli_run", schedule=None):
    McliRunOperator(task_id="task", name="probe", image="python", poll_interval=0.3, pre_execute=configure, **RETRYING)

with DAG("sensor", schedule=None):
    SqueueSensor(poke_interval=0.3, **COMMON, **RETRYING)

with DAG("rescheduled_sensor", schedule=None):
    # Airflow fails a sensor that is due again before its scheduler has heard of the last poke's end.
    SqueueSensor(poke_interval=6, mode="reschedule", **COMMON)

with DAG("chain", schedule=None, default_args={"ssh_conn_id": "cluster", "pre_execute": configure}):
    first = SlurmSubmitOperator(
        task_id="first", command="sleep 1; echo {{ task.task_id }} >> order", wait_for_completion=False
    )
    SlurmSubmitOperator(task_id="second", command="echo second >> order", depends_on=first.output, poll_interval=0.3)
