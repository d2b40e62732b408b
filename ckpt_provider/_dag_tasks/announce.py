"""The task of ``checkpoint_lifecycle`` that emits asset events."""

import asyncio
import time
from typing import Any

from airflow.providers.common.compat.sdk import AssetAlias, BaseOperator, Context

from ckpt_provider._dag_tasks.configured_runs import ConfiguredRuns
from ckpt_provider._dag_tasks.idle_folders import ReportsLooks
from ckpt_provider._engine.checkpoints.configured_folders import Folder
from ckpt_provider._engine.checkpoints.idle import Look
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.outbox import Event, Sender
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.stages import announce
from ckpt_provider._runtime import compat, failures
from ckpt_provider._runtime.ssh_connection import shared_hosts
from ckpt_provider.assets import CHECKPOINT_BEST, CHECKPOINT_EVALUATED, CHECKPOINT_PROVEN
from ckpt_provider.errors import CkptError

_ASSETS = {"proven": CHECKPOINT_PROVEN, "evaluated": CHECKPOINT_EVALUATED, "best": CHECKPOINT_BEST}
_OUTLET = AssetAlias("checkpoint_events")  # a plain outlet would get one event at every success, news or not
_MAX_EVENTS = 200  # Airflow stores them all in one request, which has a time limit
_CLOCK_SLACK_SECONDS = 3600


class ConfiguredEventsOperator(BaseOperator, ReportsLooks):
    """
    Emit an asset event for each checkpoint that has been proven or evaluated, or has become the best.

    A task that fails emits nothing, so a folder that cannot be read is only logged. Its events wait for the next run.

    :param runs: The config.
    :param selected: The result of the task ``runs.select``.
    """

    ui_color = "#e3f3e0"

    def __init__(self, *, runs: ConfiguredRuns, selected: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.runs, self._selected_by = runs, selected.operator.task_id
        self._looks: list[Look] = []
        self.set_upstream(selected)
        self.inlets, self.outlets = [*self.inlets, *_ASSETS.values()], [*self.outlets, _OUTLET]

    @failures.reported()
    def execute(self, context: Context) -> list[dict[str, Any]]:
        emitted = asyncio.run(self._take(self.runs.selected_folders(self._selected_by, context), context))
        for each in emitted:
            self.log.info("%s of %s: %s", each["checkpoint"], each["run"], each["event"])
            compat.add_asset_event(context, _OUTLET, _ASSETS[each["event"]], each)
        self._report_looks(context, self._looks)
        return emitted

    async def _take(self, folders: list[Folder], context: Context) -> list[dict[str, Any]]:
        ti, deliveries = context["ti"], _Deliveries(context)
        sender = Sender(dag_id=ti.dag_id, run_id=ti.run_id, task_id=ti.task_id, at=time.time())
        found: list[dict[str, Any]] = []
        async with shared_hosts() as host_of:
            for folder in (each for each in folders if not each.error):
                run = self.runs.run(folder.run)
                request = RetentionRequest.read(**run.arguments("retention", folder.path, folder.match) or {})
                managed = ManagedFolder(await host_of(run.ssh_conn_id), folder.path, request.layout)
                try:
                    taken = await announce.take(managed, request, sender, deliveries.find, _MAX_EVENTS - len(found))
                except CkptError as error:
                    self.log.warning("The events of %s wait for the next DAG run: %s", folder.label, error)
                    continue
                is_waiting = bool(managed.catalog.outbox and managed.catalog.outbox.waiting)
                self._looks.append(Look.of(managed, is_busy=is_waiting))
                source = {"run": folder.label, "ssh_conn_id": run.ssh_conn_id}
                found += [{"event": each.kind, **source, **announce.describe(each, folder.path)} for each in taken]
        return found


class _Deliveries:
    """Asks Airflow what became of the events that earlier tasks took."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ids: dict[tuple[str, float], set[str] | None] = {}

    async def find(self, event: Event, sender: Sender) -> announce.Delivery:
        if (key := (event.kind, sender.at)) not in self._ids:
            self._ids[key] = await compat.call(self._stored_ids, event.kind, sender)
        ids = self._ids[key]
        return "under way" if ids is None else "delivered" if event.id in ids else "lost"

    def _stored_ids(self, kind: str, sender: Sender) -> set[str] | None:
        """None while the sender runs. That is asked first, since its events are stored at the moment that it ends."""
        ti, task = self._context["ti"], (sender.dag_id, sender.run_id, sender.task_id)
        if task != (ti.dag_id, ti.run_id, ti.task_id) and "running" in compat.task_states(*task).values():
            return None
        extras = compat.asset_event_extras(self._context, _ASSETS[kind], sender.at - _CLOCK_SLACK_SECONDS)
        return {extra["id"] for extra in extras if "id" in extra}
