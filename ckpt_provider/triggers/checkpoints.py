"""The triggers of the checkpoint operators, and the event trigger for an ``AssetWatcher``."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from ckpt_provider._engine.checkpoints.resume.latest import Latest
from ckpt_provider._engine.checkpoints.resume.training import Training
from ckpt_provider._engine.checkpoints.retention.executor import RetentionRun
from ckpt_provider._engine.checkpoints.stages.admin import Admin
from ckpt_provider._engine.checkpoints.stages.evals import Evals
from ckpt_provider._engine.checkpoints.stages.uploads import Uploads
from ckpt_provider._engine.checkpoints.watcher import CheckpointWatcher, WatcherRequest, WatcherState
from ckpt_provider._engine.operation import digest
from ckpt_provider._runtime import worker
from ckpt_provider._runtime.compat import BaseEventTrigger, TriggerEvent, asset_store
from ckpt_provider._runtime.ssh_connection import ClusterHook
from ckpt_provider.errors import InputError
from ckpt_provider.triggers._base import EngineTrigger
from ckpt_provider.triggers.s3 import ClusterAndS3Trigger

__all__ = [
    "AdminTrigger",
    "ArrivalTrigger",
    "EvalTrigger",
    "LatestTrigger",
    "NewCheckpointTrigger",
    "RetentionTrigger",
    "TrainingTrigger",
    "UploadTrigger",
]


class RetentionTrigger(ClusterAndS3Trigger):
    """Fire when the cluster answers again."""

    _operation_type = RetentionRun


class UploadTrigger(ClusterAndS3Trigger):
    """Fire when an upload has ended."""

    _operation_type = Uploads


class EvalTrigger(ClusterAndS3Trigger):
    """Fire when an eval has ended."""

    _operation_type = Evals


class AdminTrigger(ClusterAndS3Trigger):
    """Fire when a download has ended."""

    _operation_type = Admin


class LatestTrigger(EngineTrigger):
    """Fire when it is time to scan the folder again."""

    _operation_type = Latest


class TrainingTrigger(EngineTrigger):
    """Stream the training job's log, and fire when it has ended or stalled."""

    _operation_type = Training


class ArrivalTrigger(EngineTrigger):
    """Fire when there is a new complete checkpoint."""

    _operation_type = CheckpointWatcher


class NewCheckpointTrigger(BaseEventTrigger):
    """
    For an ``AssetWatcher``: one event for each new complete checkpoint, with what ``NewCheckpointSensor`` returns.

    Those that are there when the asset is first watched raise none. How far it has come is kept in the asset's
    state, so what is saved while no triggerer runs is not missed.

    :param path: The training run's folder.
    :param ssh_conn_id: An Airflow SSH connection to the cluster. None means this machine.
    :param layout: A layout's name, or a pattern.
    :param poll_interval: Seconds between scans.
    """

    def __init__(
        self,
        path: str,
        ssh_conn_id: str | None = None,
        layout: str | dict[str, Any] = "auto",
        poll_interval: float = 60,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.path = path
        self.ssh_conn_id = ssh_conn_id
        self.layout = layout
        self.poll_interval = poll_interval
        self._request = WatcherRequest.read(path=path, layout=layout)  # a mistake shows when the DAG is parsed

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("path", "ssh_conn_id", "layout", "poll_interval")
        return f"{type(self).__module__}.{type(self).__qualname__}", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        key, store = f"ckpt_since_{digest(self.ssh_conn_id, self.path)}", asset_store(self)
        fields = {"request": self._request, "poll_interval": worker.interval(self.poll_interval), "under_way": True}
        memory = WatcherState.model_validate(fields | {"since": await store.aget(key) if store else None})
        stored = memory.since
        async with ClusterHook(self.ssh_conn_id).host() as host:
            operation = CheckpointWatcher(host, memory, self.log)
            while True:
                arrivals = []
                try:
                    with operation.suppress_transient_errors():
                        arrivals = await operation.poll()
                except InputError as error:  # Airflow would start a trigger that raises again at once
                    operation.log_once("input", str(error), warn=True)
                for each in arrivals:
                    yield TriggerEvent(each)
                    memory.since = (each["saved"], each["step"])
                if store and memory.since and memory.since != stored:
                    await store.aset(key, list(stored := memory.since))
                await asyncio.sleep(memory.poll_interval)
