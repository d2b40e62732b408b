"""The demo's CI runs: a pull request that passes, and a commit that does not."""

import shlex
import sys

from rich.console import Console

from ckpt_provider._engine.ci import verdict
from ckpt_provider._sandbox.airflow import AirflowSandbox, DagRun
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from ckpt_provider._sandbox.demo_session import CONN_ID
from ckpt_provider._sandbox.repository import Repository


def trigger(airflow: AirflowSandbox, repository: Repository) -> tuple[DagRun, DagRun]:
    form = {"backend": "slurm", "ssh_conn_id": CONN_ID, "poll_interval": 1, "repository": str(repository.path)}
    form["pytest_command"] = shlex.join([sys.executable, "-m", "pytest"])
    good = airflow.trigger("ci_tests", form | {"pr_number": 7})
    return good, airflow.trigger("ci_tests", form | {"git_commit": repository.failing_commit})


def show(good: DagRun, bad: DagRun, console: Console) -> None:
    console.print("\nci_tests, on Slurm, for a good pull request and for a commit with a bug")
    wait_until(lambda: good.outcome and bad.outcome, "the CI runs to end", seconds=900, every=1)
    for what, run, expected in (("pull request 7", good, "success"), ("the commit", bad, "failed")):
        outcome = run.xcom("verdict", "verdict")
        if run.outcome != expected or not (outcome and outcome["cells"][0]["counts"]):
            raise SandboxError(f"the run for {what} ended {run.outcome}: {outcome}\n{run.post_mortem()}")
        console.print(f"  {what}: {verdict.describe(outcome)}")
