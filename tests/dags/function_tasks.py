"""Airflow DAGs of ``@task.slurm`` tasks."""

from datetime import timedelta
from pathlib import Path

from airflow.providers.common.compat.sdk import DAG, task

SHARED = {"ssh_conn_id": "cluster", "workdir": "{{ dag_run.conf.workdir }}", "poll_interval": 0.3}

with DAG("functions", schedule=None, default_args=SHARED | {"array": "0-3"}, params={"rate": 0.5}):

    @task.slurm(options={"mem": "123M"}, env={"WHO": "me"}, multiple_outputs=True)
    def describe(path: Path, params=None, *, run_id=None):
        import os

        print("hello from the node")
        return {"env": [os.environ[name] for name in ("SLURM_MEM_PER_NODE", "WHO")], "got": [path, params, run_id]}

    @task.slurm(deferrable=False)
    def nothing(values):
        with open("seen", "a") as file:
            print(*values, file=file)

    nothing(describe(Path("/a"))["env"])

with DAG("failing_function", schedule=None, default_args=SHARED):

    @task.slurm(task_id="task", retries=1, retry_delay=timedelta(0))
    def divide(by):
        with open("runs", "a") as file:
            file.write("ran\n")
        return 1 / by

    divide(0)

with DAG("squares", schedule=None, default_args=SHARED):

    @task.slurm(task_id="task")
    def square(n):
        return n * n

    square.expand(n=[3, 4])
