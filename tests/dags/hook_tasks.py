"""An Airflow DAG whose task submits jobs with SlurmHook, and fails on its first try."""

import json
import time
from datetime import timedelta
from pathlib import Path

from airflow.providers.common.compat.sdk import DAG, task

from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.hooks.slurm import SlurmHook

with DAG("hook_retried", schedule=None):

    @task(task_id="task", retries=1, retry_delay=timedelta(0))
    def submit(ti, dag_run):
        workdir = dag_run.conf["workdir"]
        calls = {
            "live": {"command": "true", "options": {"hold": True}},
            "its twin": {"command": "true", "options": {"hold": True}},
            "succeeds": {"command": "true"},
            "fails": {"command": "false"},
            "has a key": {"command": f"echo {time.time()}", "job_key": dag_run.run_id},
        }
        ids = {name: SlurmHook("cluster").submit(workdir=workdir, **call) for name, call in calls.items()}
        with Path(workdir, "tries").open("a") as file:
            print(json.dumps(ids), file=file)
        if ti.try_number == 1:
            hook = SlurmHook("cluster")
            wait_until(
                lambda: [hook.status(ids[name]) for name in ("succeeds", "fails")] == ["COMPLETED", "FAILED"],
                "two jobs to end",
            )
            raise RuntimeError("the first try fails")

    submit()
