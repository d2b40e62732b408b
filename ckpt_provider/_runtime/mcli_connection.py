"""From an Airflow connection of type ``mcli`` to the MosaicML platform."""

import asyncio
import contextlib
import functools
import importlib
from collections.abc import AsyncIterator
from typing import Any

from pydantic import ConfigDict, Field

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.mcli.model import Credentials, Platform
from ckpt_provider._engine.mcli.run import Ticket
from ckpt_provider._runtime import compat
from ckpt_provider._runtime.connections import find_connection
from ckpt_provider.errors import InputError, SetupError

DEFAULT_CONN_ID = "mcli_default"
_TICKET_KEY = "ckpt_mcli_ticket"


class _Extras(Arguments):
    model_config = ConfigDict(extra="ignore")

    request_timeout: float = Field(60, gt=0)


@contextlib.asynccontextmanager
async def platform(conn_id: str) -> AsyncIterator[Platform]:
    """With this connection's key, whatever other keys the process holds."""
    try:  # in a thread, since the import takes long enough to stall a triggerer
        sdk = await asyncio.to_thread(importlib.import_module, "ckpt_provider._engine.mcli.sdk")
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is missing; run `pip install 'airflow-provider-ckpt[mcli]'` on workers and triggerers"
        ) from None
    api = sdk.Api(functools.partial(_credentials, conn_id), f"connection {conn_id!r}")
    try:
        yield api
    finally:
        await api.close()


async def _credentials(conn_id: str) -> Credentials:
    connection, extras = await find_connection(conn_id, "an mcli", _Extras)
    key = (connection.password or "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise SetupError(f"connection {conn_id!r} needs an API key, on one line, as its password")
    return Credentials((connection.host or "").strip(), key, extras.request_timeout)


class StoredTickets:
    """Tickets in Airflow's task state store."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self.installation = compat.base_url()

    async def load(self) -> Ticket | None:
        stored = await compat.call(self._store.get, _TICKET_KEY)
        return Ticket.model_validate(stored) if stored else None

    async def save(self, ticket: Ticket | None) -> None:
        await compat.call(self._store.set, _TICKET_KEY, ticket.model_dump(mode="json") if ticket else {})
