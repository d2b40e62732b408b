"""Buttons on a task's page that lead to our tabs on its run's page."""

from typing import ClassVar
from urllib.parse import quote, urlencode

from airflow.sdk import BaseOperator, BaseOperatorLink, Context, conf
from airflow.sdk.types import TaskInstanceKey


class TabLink(BaseOperatorLink):
    """A tab shows the tasks that have its link."""

    name: ClassVar[str]
    """Of the button, and of the tab."""
    page: ClassVar[str]
    """Names the tab's files in the plugin."""

    @classmethod
    def url_route(cls) -> str:
        return f"ckpt-{cls.page}"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        base = conf.get("api", "base_url", fallback="").rstrip("/")
        run = f"dags/{quote(ti_key.dag_id, safe='')}/runs/{quote(ti_key.run_id, safe='')}"
        task = {"task_id": ti_key.task_id, "map_index": -1 if ti_key.map_index is None else ti_key.map_index}
        return f"{base}/{run}/plugin/{self.url_route()}?{urlencode(task)}"

    def save(self, operator: BaseOperator, context: Context) -> None:
        """Show the button now. Airflow saves links only when the worker exits, which may be days away."""
        ti = context["ti"]
        key = TaskInstanceKey(
            ti.dag_id, ti.task_id, ti.run_id, ti.try_number, -1 if ti.map_index is None else ti.map_index
        )
        ti.xcom_push(self.xcom_key, self.get_link(operator, ti_key=key))


class TilesLink(TabLink):
    name = "Tiles"
    page = "tiles"


class CheckpointsLink(TabLink):
    name = "Checkpoints"
    page = "checkpoints"
