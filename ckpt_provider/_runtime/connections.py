"""Fetch an Airflow connection and check its extras."""

from typing import TypeVar

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook, Connection

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import structure
from ckpt_provider._runtime import compat
from ckpt_provider.errors import InputError, OutageError, SetupError

_Extras = TypeVar("_Extras", bound=Arguments)


async def find_connection(conn_id: str, kind: str, extras: type[_Extras]) -> tuple[Connection, _Extras]:
    try:
        # Not aget_connection, which finds nothing in Airflow's database under `airflow dags test`.
        connection = await compat.call(BaseHook.get_connection, conn_id.strip())
    except AirflowNotFoundException:
        raise SetupError(f"Airflow has no connection {conn_id!r}; add {kind} connection of that name") from None
    except Exception as error:
        raise OutageError(f"Airflow cannot supply the connection {conn_id!r} now: {error}") from error
    try:
        if not isinstance(given := structure((connection.extra or "").strip() or "{}"), dict):
            raise InputError('write them as JSON, like {"name": "value"}')
        return connection, extras.read(**given)
    except (InputError, ValueError, TypeError) as error:
        raise SetupError(f"the extras of connection {conn_id!r} cannot be read: {error}") from None
