"""Where a tab is, for the plugin that serves it and the button that leads to it."""

from typing import ClassVar
from urllib.parse import quote, urlencode

from airflow.providers.common.compat.sdk import BaseOperator, BaseOperatorLink, Context, TaskInstanceKey

from ckpt_provider._runtime import compat


class TabLink(BaseOperatorLink):
    """A button on a task's page. The tab that it leads to shows the tasks that have this button."""

    name: ClassVar[str]
    """The label of both the button and the tab."""

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        if not compat.HAS_TABS:
            return ""  # Airflow disables the button
        base = compat.base_url().rstrip("/")
        run = f"dags/{quote(ti_key.dag_id, safe='')}/runs/{quote(ti_key.run_id, safe='')}"
        task = {"task_id": ti_key.task_id, "map_index": -1 if ti_key.map_index is None else ti_key.map_index}
        return f"{base}/{run}/plugin/{url_route(type(self))}?{urlencode(task)}"


def page(link: type[TabLink]) -> str:
    """Names the tab's files in the plugin."""
    return link.name.lower()


def url_route(link: type[TabLink]) -> str:
    return f"ckpt-{page(link)}"


def show_now(link: TabLink, operator: BaseOperator, context: Context) -> None:
    """Save the link at once. Airflow itself saves links only when the worker exits, which may be days away."""
    ti = context["ti"]
    key = TaskInstanceKey(ti.dag_id, ti.task_id, ti.run_id, ti.try_number, -1 if ti.map_index is None else ti.map_index)
    ids = {name: getattr(key, name) for name in ("dag_id", "run_id", "task_id", "map_index")}
    compat.save_link(link, link.get_link(operator, ti_key=key), **ids)
