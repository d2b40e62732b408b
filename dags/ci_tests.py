"""
Run a repository's tests for a branch, commit or pull request on a GPU cluster, and pass or fail as they do.

Each image and marker set gets a run of its own. The XCom `verdict` has the counts, failed tests and coverage.
"""

from typing import Any

from airflow.sdk import DAG, Context, conf, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from ckpt_provider._engine.ci import backends
from ckpt_provider._engine.ci import verdict as verdicts
from ckpt_provider.forms import ci_tests as ci
from ckpt_provider.hooks._worker import without_useless_retries
from ckpt_provider.operators.mcli import McliRunOperator
from ckpt_provider.operators.slurm import SlurmSubmitOperator


def configure(context: Context) -> None:
    """Airflow renders mapped arguments as templates, so the form's text reaches the operator only after that."""
    cell = ci.cells(context["params"])[context["ti"].map_index or 0]
    for name, value in backends.arguments(cell).items():
        setattr(context["task"], name, value)


SHARED: dict[str, Any] = {"pre_execute": configure, "poll_interval": "{{ params.poll_interval }}", "deferrable": True}

with DAG(
    "ci_tests",
    schedule=conf.get("ckpt", "ci_tests_schedule", fallback=None) or None,
    catchup=False,
    params=ci.form(conf.get("ckpt", "ci_tests_defaults", fallback=None)),
    doc_md=__doc__,
    tags={"ci"},
):

    @task
    def plan(backend: str) -> list[str | None]:
        with without_useless_retries():
            cells = ci.cells(get_current_context()["params"])
        return [cell.supersede_key for cell in cells if cell.backend == backend]

    @task(trigger_rule="all_done", retries=0)
    def verdict() -> None:
        context = get_current_context()
        with without_useless_retries():
            ti, cells = context["ti"], ci.cells(context["params"])
        backend, indexes = cells[0].backend, range(len(cells))
        states = ti.get_task_states(ti.dag_id, task_ids=[backend], run_ids=[ti.run_id])[ti.run_id]
        results = [ti.xcom_pull(backend, key="result", map_indexes=index) for index in indexes]
        outcome = verdicts.verdict(cells, [states.get(f"{backend}_{index}") for index in indexes], results)
        ti.xcom_push("verdict", outcome)
        if not outcome["passed"]:
            raise AirflowFailException(verdicts.describe(outcome))
        print(verdicts.describe(outcome))

    on_mcli = McliRunOperator.partial(task_id="mcli", mcli_conn_id="{{ params.mcli_conn_id }}", **SHARED)
    on_slurm = SlurmSubmitOperator.partial(task_id="slurm", ssh_conn_id="{{ params.ssh_conn_id }}", **SHARED)
    [
        on_mcli.expand(supersede_key=plan.override(task_id="plan_mcli")("mcli")),
        on_slurm.expand(supersede_key=plan.override(task_id="plan_slurm")("slurm")),
    ] >> verdict()
