"""The trigger of ``S3SyncedSensor``."""

from contextlib import AbstractAsyncContextManager

from ckpt_provider._engine.checkpoints.synced import Synced
from ckpt_provider._engine.s3.buckets import Reach
from ckpt_provider.hooks import _s3
from ckpt_provider.triggers._base import WatchTrigger

__all__ = ["S3SyncedTrigger"]


class ReachTrigger(WatchTrigger):
    """For work that needs S3 as well as the cluster."""

    @staticmethod
    def _connect(conn_id: str | None) -> AbstractAsyncContextManager[Reach]:
        return _s3.reach(conn_id)


class S3SyncedTrigger(ReachTrigger):
    """Fire when all is proven, or when files wait for a worker to have them hashed."""

    _work_type = Synced
