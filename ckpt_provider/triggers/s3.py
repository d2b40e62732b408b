"""The trigger of ``S3SyncedSensor``."""

from contextlib import AbstractAsyncContextManager

from ckpt_provider._engine.checkpoints.sync_check import SyncCheck
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._runtime import s3_connection
from ckpt_provider.triggers._base import EngineTrigger

__all__ = ["S3SyncedTrigger"]


class ClusterAndS3Trigger(EngineTrigger):
    """For an operation that needs S3 as well as the cluster."""

    @staticmethod
    def _connect(conn_id: str | None) -> AbstractAsyncContextManager[Clients]:
        return s3_connection.reach(conn_id)


class S3SyncedTrigger(ClusterAndS3Trigger):
    """Fire when all is proven, or when files wait for a worker to have them hashed."""

    _operation_type = SyncCheck
