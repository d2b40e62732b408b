"""From an Airflow AWS connection to S3. Its credentials never leave this process."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._runtime import compat
from ckpt_provider._runtime.ssh_connection import ClusterHook


def _client(aws_conn_id: str | None) -> Any:
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook  # too slow to import with every DAG file

    return S3Hook(aws_conn_id=aws_conn_id).get_conn()


@contextlib.asynccontextmanager
async def reach(ssh_conn_id: str | None) -> AsyncIterator[Clients]:
    async with ClusterHook(ssh_conn_id).host() as host:
        yield Clients(host, _client, compat.call)
