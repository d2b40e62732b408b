"""
Run a repository's tests for a branch, commit or pull request on a GPU cluster, and pass or fail as they do.

Each image and marker set gets a run of its own. The XCom `verdict` has the counts, failed tests and coverage.
"""

from typing import Any

from airflow.sdk import DAG, conf, task

from ckpt_provider.forms.ci_tests import configure, form, plan, verdict
from ckpt_provider.operators.mcli import McliRunOperator
from ckpt_provider.operators.slurm import SlurmSubmitOperator

SHARED: dict[str, Any] = {"pre_execute": configure, "poll_interval": "{{ params.poll_interval }}", "deferrable": True}

with DAG(
    "ci_tests",
    schedule=conf.get("ckpt", "ci_tests_schedule", fallback=None) or None,
    catchup=False,
    params=form(conf.get("ckpt", "ci_tests_defaults", fallback=None)),
    doc_md=__doc__,
    tags={"ci"},
):
    on_mcli = McliRunOperator.partial(task_id="mcli", mcli_conn_id="{{ params.mcli_conn_id }}", **SHARED)
    on_slurm = SlurmSubmitOperator.partial(task_id="slurm", ssh_conn_id="{{ params.ssh_conn_id }}", **SHARED)
    [
        on_mcli.expand(supersede_key=task(task_id="plan_mcli")(plan)("mcli")),
        on_slurm.expand(supersede_key=task(task_id="plan_slurm")(plan)("slurm")),
    ] >> task(trigger_rule="all_done", retries=0)(verdict)()
