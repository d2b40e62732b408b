"""From an Airflow connection of type ``mcli`` to the MosaicML platform."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator
from typing import Any

from airflow.sdk import BaseHook, conf
from pydantic import ConfigDict, Field

from ckpt_provider._engine.arguments import Arguments
from ckpt_provider._engine.mosaic.model import Credentials, Platform
from ckpt_provider._engine.mosaic.run import Ticket
from ckpt_provider.errors import CkptError, InputError, SetupError
from ckpt_provider.hooks._connections import find_connection

_TICKET_KEY = "ckpt_mcli_ticket"


class _Extras(Arguments):
    model_config = ConfigDict(extra="ignore")

    request_timeout: float = Field(60, gt=0)


class McliHook(BaseHook):
    """
    Reach the platform with one connection's key, whatever other keys this process holds.

    :param mcli_conn_id: A connection whose password is the API key, and whose host, if any, is the endpoint's URL.
    """

    conn_name_attr = "mcli_conn_id"
    default_conn_name = "mcli_default"
    conn_type = "mcli"
    hook_name = "MosaicML (mcli)"

    def __init__(self, mcli_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.mcli_conn_id = mcli_conn_id

    @contextlib.asynccontextmanager
    async def platform(self) -> AsyncIterator[Platform]:
        try:  # in a thread, since the import takes long enough to stall a triggerer
            sdk = await asyncio.to_thread(importlib.import_module, "ckpt_provider._engine.mosaic.sdk")
        except ModuleNotFoundError as error:
            raise InputError(
                f"{error.name} is missing; run `pip install 'airflow-provider-ckpt[mcli]'` on workers and triggerers"
            ) from None
        api = sdk.Api(self._credentials, f"connection {self.mcli_conn_id!r}")
        try:
            yield api
        finally:
            await api.close()

    async def _credentials(self) -> Credentials:
        connection, extras = await find_connection(self.mcli_conn_id, "an mcli", _Extras)
        key = (connection.password or "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise SetupError(f"connection {self.mcli_conn_id!r} needs an API key, on one line, as its password")
        return Credentials((connection.host or "").strip(), key, extras.request_timeout)

    def test_connection(self) -> tuple[bool, str]:
        async def ask() -> int:
            async with self.platform() as platform:
                return len(await platform.runs(active=True))

        try:
            return True, f"Connected; {asyncio.run(ask())} runs from Airflow are active"
        except CkptError as error:
            return False, str(error)


class StoredTickets:
    """Tickets in Airflow's task state store."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self.installation = conf.get("api", "base_url", fallback="")

    async def load(self) -> Ticket | None:
        stored = await asyncio.to_thread(self._store.get, _TICKET_KEY)
        return Ticket.model_validate(stored) if stored else None

    async def save(self, ticket: Ticket | None) -> None:
        await asyncio.to_thread(self._store.set, _TICKET_KEY, ticket.model_dump(mode="json") if ticket else {})
