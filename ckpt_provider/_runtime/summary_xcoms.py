"""Publish a task's summary for the overview page."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException, AirflowTaskTimeout, Context

from ckpt_provider._engine.summaries import FailureSummary, FolderSummary, Origin, Published, Subject, Summary
from ckpt_provider._runtime import compat, failures, summary_keys
from ckpt_provider._runtime.storable import masked, storable

_REFRESH_SECONDS = 60
_CONFIGURED_AS = "ckpt_configured_as"
_log = logging.getLogger(__name__)


def name_folder(context: Any, run: str, match: str) -> None:
    """Before a task executes, say what ``checkpoints.yaml`` calls its folder."""
    context[_CONFIGURED_AS] = {"run": run, "match": match}


def origin(context: Any, conn_id: str | None, asked: str, poll_interval: float) -> Origin:
    names = context.get(_CONFIGURED_AS, {})
    return Origin(conn_id=conn_id or "", asked=asked, began=time.time(), poll_interval=poll_interval, **names)


def is_news(summary: Summary, last: Summary | None) -> bool:
    """One that differs only in its time is written once a minute, which shows that it still holds."""
    if last is None:
        return True
    return summary.model_copy(update={"at": last.at}) != last or summary.at - last.at >= _REFRESH_SECONDS


def xcoms(subject: Subject, whose: Origin, summary: Summary, task: Any) -> dict[str, Any]:
    """The values by their keys."""
    # A folder's map index changes from one DAG run to the next, while mapped tasks may share a campaign.
    part = str(task.map_index) if subject == "campaign" else ""
    path, source = storable(summary.path), (task.dag_id, task.task_id, part, whose.conn_id, summary.kind)
    value = Published(origin=whose, summary=summary).model_dump(exclude_defaults=True)
    value["summary"]["kind"] = summary.kind
    found = {summary_keys.key(subject, path, source, whose.began): storable(masked(value))}
    if isinstance(summary, FolderSummary) and summary.total_bytes:
        key = summary_keys.disk_prefix(whose.began) + summary_keys.disk_suffix(whose.conn_id, path)
        found[key] = summary.free_bytes
    return found


def publish(subject: Subject, whose: Origin, summary: Summary, task: Any) -> None:
    """
    If that fails, it is logged and the work goes on.

    :param task: Anything with a task instance's ``dag_id``, ``run_id``, ``task_id`` and ``map_index``.
    """
    ids = {"dag_id": task.dag_id, "run_id": task.run_id, "task_id": task.task_id}
    try:
        for key, value in xcoms(subject, whose, summary, task).items():
            compat.set_xcom_for_pages(key, value, map_index=-1 if task.map_index is None else task.map_index, **ids)
    except Exception as error:
        _log.warning("Could not put the summary for the overview in XCom: %s", error)


@contextlib.contextmanager
def publishing_failure(subject: Subject, whose: Origin, context: Context) -> Iterator[None]:
    """A task that fails before it has seen anything would otherwise leave no trace on the page."""
    try:
        yield
    except AirflowSkipException:
        raise
    except (Exception, AirflowTaskTimeout) as error:
        message = failures.message_of(error, context).partition("\n")[0] or type(error).__name__
        publish(subject, whose, FailureSummary(path=whose.asked, at=time.time(), message=message), context["ti"])
        raise
