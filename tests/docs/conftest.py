import contextlib
import subprocess

import pytest
from rich.console import Console

from ckpt_provider._sandbox import demo
from ckpt_provider._sandbox.airflow import DagRun
from ckpt_provider._sandbox.daemons import wait_until


class Tutorial:
    """The sandbox of ``ckpt demo --ui``, as the reader of a tutorial uses it."""

    def __init__(self, airflow, home, shell):
        self.airflow, self.home, self._shell = airflow, home, shell

    def type(self, commands):
        """Run commands in a new sandbox shell, which starts in the home folder. Returns their standard output."""
        done = subprocess.run([self._shell, "-ec", commands], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def await_dag(self, dag_id):
        wait_until(lambda: self.airflow.api("GET", f"dags/{dag_id}"), f"Airflow to load {dag_id}", every=0.5)

    def finished_run(self, dag_id):
        """The DAG's newest run, once it has ended."""
        runs = self.airflow.api("GET", f"dags/{dag_id}/dagRuns", params={"order_by": "-id"})["dag_runs"]
        run = DagRun(self.airflow, dag_id, runs[0]["dag_run_id"])
        wait_until(lambda: run.outcome, f"{dag_id} to end", seconds=300, every=0.5)
        return run


@pytest.fixture
def tutorial(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Tutorial(*demo.start(stack, tmp_path, Console(quiet=True)))


@pytest.fixture
def my_bucket(bucket):
    """The bucket that the examples name."""
    bucket.name = "my-bucket"
    bucket.client.create_bucket(Bucket=bucket.name)
    yield bucket
    for each in bucket.client.list_objects_v2(Bucket=bucket.name).get("Contents", []):
        bucket.client.delete_object(Bucket=bucket.name, Key=each["Key"])
    bucket.client.delete_bucket(Bucket=bucket.name)
