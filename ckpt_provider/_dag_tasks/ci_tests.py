"""The tasks of ``ci_tests``, which turn its form into test runs and a verdict."""

from collections.abc import Mapping
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException, Context, get_current_context

from ckpt_provider._dag_tasks.late_arguments import LateArguments
from ckpt_provider._engine.ci import backends
from ckpt_provider._engine.ci import verdict as verdicts
from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._runtime import compat, failures
from ckpt_provider._runtime.worker import fail_without_retry
from ckpt_provider.operators.mcli import McliRunOperator
from ckpt_provider.operators.slurm import SlurmSubmitOperator


def plan(backend: str) -> list[str | None]:
    """A task: one ``supersede_key`` for each test run that the form asks of this back end."""
    return [cell.supersede_key for cell in _cells(get_current_context()["params"]) if cell.backend == backend]


def arguments(context: Context) -> dict[str, Any]:
    """The operator's arguments for the test run of a task that is mapped over ``plan``."""
    return backends.arguments(_cells(context["params"])[context["ti"].map_index or 0])


class _TestsOperator(LateArguments):
    def _look_up(self, context: Context, written: dict[str, Any]) -> dict[str, Any]:
        return arguments(context)


class McliTestsOperator(_TestsOperator, McliRunOperator):
    """Run the tests that the form describes on the MosaicML platform."""


class SlurmTestsOperator(_TestsOperator, SlurmSubmitOperator):
    """Run the tests that the form describes as a Slurm job."""


@failures.reported()
def verdict() -> None:
    """A task: sum up the test runs in the XCom ``verdict``, and fail if one did. Their task id is the back end."""
    context = get_current_context()
    ti, cells = context["ti"], _cells(context["params"])
    backend, indexes = cells[0].backend, range(len(cells))
    states = compat.task_states(ti.dag_id, ti.run_id, backend)
    results = [ti.xcom_pull(backend, key="result", map_indexes=index) for index in indexes]
    outcome = verdicts.verdict(cells, [states.get(index) for index in indexes], results)
    ti.xcom_push("verdict", outcome)
    if not outcome["passed"]:
        raise AirflowFailException(verdicts.describe(outcome))
    print(verdicts.describe(outcome))


def _cells(params: Mapping[str, Any]) -> list[CiRun]:
    """One test run for each image and marker set."""
    with fail_without_retry():
        return CiRun.read(**{name: params[name] for name in CiRun.model_fields}).matrix()
