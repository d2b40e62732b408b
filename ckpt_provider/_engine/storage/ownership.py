"""
Tell which run an object belongs to.

Each object that we upload has the id of its run's catalog in its metadata. No object is added for that, and Airflow
needs no right to write.
"""

import asyncio
from collections.abc import Callable, Iterable

from ckpt_provider._engine.storage.s3_client import S3Client

METADATA_KEY = "ckpt-run"
_SAMPLED = 16


async def sample(buckets: S3Client, s3_root: str, is_checkpoint: Callable[[str], object]) -> list[str]:
    """One object from each of the highest-numbered checkpoints under ``s3_root``."""
    names = [name for name in await buckets.children(s3_root) if is_checkpoint(name.rstrip("/"))]
    names.sort(key=lambda name: (len(name), name))
    found = await asyncio.gather(*(buckets.first(f"{s3_root}/{name}") for name in names[-_SAMPLED:]))
    return [uri for uri in found if uri]


async def of_another_run(buckets: S3Client, uris: Iterable[str], own: str) -> str | None:
    """The first of these objects that another run uploaded. What others put there bears no id, and does not count."""
    for uri in uris:
        metadata = {key.lower(): value for key, value in (await buckets.head(uri)).get("Metadata", {}).items()}
        if metadata.get(METADATA_KEY, own) != own:
            return uri
    return None
