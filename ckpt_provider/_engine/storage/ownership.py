"""
Tell which training run an object belongs to.

Each object that we upload has the id of its run's catalog in its metadata. No object is added for that, and Airflow
needs no right to write.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ckpt_provider._engine.storage.s3_client import S3Client

METADATA_KEY = "ckpt-run"
_SAMPLED = 16


def run_id_in(head: Mapping[str, Any]) -> str:
    """The id in an object's headers; empty if we did not upload it."""
    return next((value for key, value in head.get("Metadata", {}).items() if key.lower() == METADATA_KEY), "")


async def sample(s3: S3Client, s3_root: str, is_checkpoint: Callable[[str], object]) -> list[str]:
    """One object from each of the highest-numbered checkpoints under ``s3_root``."""
    names = [name for name in await s3.children(s3_root) if is_checkpoint(name.rstrip("/"))]
    names.sort(key=lambda name: (len(name), name))
    uris = [f"{s3_root}/{name}" for name in names[-_SAMPLED:]]
    found = await asyncio.gather(*(s3.first(uri) for uri in uris if uri.endswith("/")))
    return [*filter(None, found), *(uri for uri in uris if not uri.endswith("/"))]


async def of_another_run(s3: S3Client, uris: Iterable[str], own: str) -> str:
    """The first of these objects that another training run uploaded, if any. An object without an id does not count."""
    for uri in uris:
        if run_id_in(await s3.head(uri)) not in ("", own):
            return uri
    return ""
