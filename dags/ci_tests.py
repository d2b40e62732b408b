"""
Run a repository's tests for a branch, commit or pull request on a GPU cluster, and pass or fail as they do.

Each image and marker set gets a test run of its own. The XCom `verdict` has the counts, failed tests and coverage.
"""

from datetime import datetime

from airflow.providers.common.compat.sdk import DAG, conf, task

from ckpt_provider.forms.ci_tests import McliTestsOperator, SlurmTestsOperator, form, plan, verdict

with DAG(
    "ci_tests",
    schedule=conf.get("ckpt", "ci_tests_schedule", fallback=None) or None,
    start_date=datetime(2025, 1, 1),
    catchup=False,
    params=form(conf.get("ckpt", "ci_tests_defaults", fallback=None)),
    default_args={"poll_interval": "{{ params.poll_interval }}", "deferrable": True},
    doc_md=__doc__,
    tags=["ci"],
):
    # These are McliRunOperator and SlurmSubmitOperator, with the command and the resources that the form describes.
    # An argument that you add here wins over the form.
    on_mcli = McliTestsOperator.partial(task_id="mcli", mcli_conn_id="{{ params.mcli_conn_id }}")
    on_slurm = SlurmTestsOperator.partial(task_id="slurm", ssh_conn_id="{{ params.ssh_conn_id }}")

    # The back end that the form does not choose gets an empty plan, and is skipped.
    test_runs = [
        on_mcli.expand(supersede_key=task(task_id="plan_mcli")(plan)("mcli")),
        on_slurm.expand(supersede_key=task(task_id="plan_slurm")(plan)("slurm")),
    ]
    test_runs >> task(task_id="verdict", trigger_rule="all_done", retries=0)(verdict)()
