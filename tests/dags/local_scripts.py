"""An Airflow DAG in which each kind of task runs a script from a folder beside this file."""

from airflow.providers.common.compat.sdk import DAG, task

from ckpt_provider.hooks.slurm import SlurmHook
from ckpt_provider.operators.checkpoints import CheckpointEvalOperator, TrainResumeOperator
from ckpt_provider.operators.slurm import SlurmSubmitOperator
from ckpt_provider.operators.tiles import SlurmTileOperator

SCRIPT = {"local_script": "scripts/note.sh", "workdir": "{{ dag_run.conf.workdir }}"}
SHARED = {"ssh_conn_id": "cluster", "poll_interval": 0.3, "path": "{{ dag_run.conf.path }}"}

with DAG("local_scripts", schedule=None, default_args=SHARED):
    SlurmSubmitOperator(task_id="job", script_args=["job"], deferrable=True, **SCRIPT)
    SlurmTileOperator(task_id="tiles", script_args=["tile"], tiles="7", tile_output="out/tile{tile}", **SCRIPT)
    TrainResumeOperator(task_id="train", script_args=["train"], **SCRIPT)
    CheckpointEvalOperator(task_id="evals", evals={"qa": SCRIPT | {"script_args": ["eval"]}})

    @task
    def hook(dag_run):
        SlurmHook("cluster").submit(script_args=["hook"], **SCRIPT | {"workdir": dag_run.conf["workdir"]})

    hook()
