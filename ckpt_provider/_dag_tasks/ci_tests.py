"""The tasks of ``ci_tests``, which turn its form into test runs and a verdict."""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import Context, get_current_context
from airflow.sdk.exceptions import AirflowFailException

from ckpt_provider._engine.ci import backends
from ckpt_provider._engine.ci import verdict as verdicts
from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._runtime.worker import fail_without_retry


def plan(backend: str) -> list[str | None]:
    """A task: one ``supersede_key`` for each run that the form asks of this back end."""
    return [cell.supersede_key for cell in _cells(get_current_context()["params"]) if cell.backend == backend]


def configure(context: Context) -> None:
    """A ``pre_execute`` hook that gives a run its arguments. Set this late, they are never taken for templates."""
    cell = _cells(context["params"])[context["ti"].map_index or 0]
    for name, value in backends.arguments(cell).items():
        setattr(context["task"], name, value)


def verdict() -> None:
    """A task: sum up the mapped task that is named for the back end in the XCom ``verdict``, and fail if a run did."""
    context = get_current_context()
    ti, cells = context["ti"], _cells(context["params"])
    backend, indexes = cells[0].backend, range(len(cells))
    states = ti.get_task_states(ti.dag_id, task_ids=[backend], run_ids=[ti.run_id])[ti.run_id]
    results = [ti.xcom_pull(backend, key="result", map_indexes=index) for index in indexes]
    outcome = verdicts.verdict(cells, [states.get(f"{backend}_{index}") for index in indexes], results)
    ti.xcom_push("verdict", outcome)
    if not outcome["passed"]:
        raise AirflowFailException(verdicts.describe(outcome))
    print(verdicts.describe(outcome))


def _cells(params: Mapping[str, Any]) -> list[CiRun]:
    with fail_without_retry():
        return CiRun.read(**{name: params[name] for name in CiRun.model_fields}).matrix()
