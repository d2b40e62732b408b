"""
Log each new best checkpoint to MLflow: its metrics, its step, and where it and its copy are.

It starts when `checkpoint_lifecycle` finds a checkpoint that beats all before it, by its run's `keep_best`.
Airflow's workers need the package `mlflow-skinny` or `mlflow`, and `MLFLOW_TRACKING_URI` in their environment.
"""

import re
from datetime import datetime
from typing import Any

from airflow.providers.common.compat.sdk import DAG, get_current_context, task

from ckpt_provider.assets import CHECKPOINT_BEST


def log(best: dict[str, Any]) -> None:
    """One MLflow experiment for each training run, and in it one MLflow run for each best."""
    import mlflow

    mlflow.set_experiment(best["run"])
    # If this task is retried, it goes on with the MLflow run that it began.
    begun = mlflow.search_runs(filter_string=f"tags.event_id = '{best['id']}'", output_format="list")
    with mlflow.start_run(run_id=begun[0].info.run_id if begun else None, run_name=best["checkpoint"]):
        mlflow.set_tags({"event_id": best["id"], "best_by": best["metric"], "path": best["path"], "copy": best["copy"]})
        numbers = {name: value for name, value in best["metrics"].items() if value is not None}
        # MLflow refuses names such as pass@1.
        mlflow.log_metrics({re.sub(r"[^\w./ -]", "_", name): numbers[name] for name in numbers}, step=best["step"])


with DAG(
    "example_mlflow",
    schedule=[CHECKPOINT_BEST],
    start_date=datetime(2025, 1, 1),
    max_active_runs=1,
    is_paused_upon_creation=True,
    doc_md=__doc__,
    tags=["example"],
):

    @task
    def log_to_mlflow() -> None:
        context = get_current_context()
        by_asset = context.get("triggering_asset_events") or context.get("triggering_dataset_events") or {}
        for events in by_asset.values():  # Airflow hands one DAG run all the events that have come since the last
            for event in events:
                log(event.extra)

    log_to_mlflow()
