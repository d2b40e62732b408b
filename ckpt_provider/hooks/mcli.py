"""The connection type ``mcli``."""

import asyncio

from airflow.providers.common.compat.sdk import BaseHook

from ckpt_provider._runtime import mcli_connection
from ckpt_provider.errors import CkptError

__all__ = ["McliHook"]


class McliHook(BaseHook):
    """
    Test a connection to the MosaicML platform.

    :param mcli_conn_id: A connection whose password is the API key, and whose host, if any, is the endpoint's URL.
    """

    conn_name_attr = "mcli_conn_id"
    default_conn_name = mcli_connection.DEFAULT_CONN_ID
    conn_type = "mcli"
    hook_name = "MosaicML (mcli)"

    def __init__(self, mcli_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.mcli_conn_id = mcli_conn_id

    def test_connection(self) -> tuple[bool, str]:
        """Whether the platform takes the key, and a message that says so."""

        async def ask() -> int:
            async with mcli_connection.platform(self.mcli_conn_id) as platform:
                return len(await platform.runs(active=True))

        try:
            return True, f"Connected; {asyncio.run(ask())} runs from Airflow are active"
        except CkptError as error:
            return False, str(error)
