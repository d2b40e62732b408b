"""The trigger of ``McliRunOperator``."""

from contextlib import AbstractAsyncContextManager

from ckpt_provider._engine.mosaic.model import Platform
from ckpt_provider._engine.mosaic.run import PlatformRun
from ckpt_provider.hooks.mcli import McliHook
from ckpt_provider.triggers._base import WatchTrigger


class McliRunTrigger(WatchTrigger):
    """Stream a run's log, and fire when it has ended, is overdue, or has a duplicate."""

    work_type = PlatformRun

    @staticmethod
    def connect(conn_id: str | None) -> AbstractAsyncContextManager[Platform]:
        return McliHook(conn_id or McliHook.default_conn_name).platform()
