"""The trigger of ``McliRunOperator``."""

from contextlib import AbstractAsyncContextManager

from ckpt_provider._engine.mcli.model import Platform
from ckpt_provider._engine.mcli.run import PlatformRun
from ckpt_provider._runtime import mcli_connection
from ckpt_provider.triggers._base import EngineTrigger

__all__ = ["McliRunTrigger"]


class McliRunTrigger(EngineTrigger):
    """Stream a run's log, and fire when it has ended, is overdue, or has a duplicate."""

    _operation_type = PlatformRun

    @staticmethod
    def _connect(conn_id: str | None) -> AbstractAsyncContextManager[Platform]:
        return mcli_connection.platform(conn_id or mcli_connection.DEFAULT_CONN_ID)
