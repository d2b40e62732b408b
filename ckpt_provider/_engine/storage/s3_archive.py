"""An archive in S3. S3 states a checksum for each object, so nothing is downloaded to verify a copy."""

from collections.abc import Callable, Mapping, Sequence

from ckpt_provider._engine.storage import ownership
from ckpt_provider._engine.storage.archive import ArchiveError, Listed
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache
from ckpt_provider._engine.storage.object_metadata import ObjectMetadata
from ckpt_provider._engine.storage.s3_client import S3Client


class S3Archive:
    def __init__(self, s3: S3Client) -> None:
        self._s3 = s3
        s3.try_again()

    async def listing(self, location: str, original: str, run: str = "") -> dict[str, Listed]:
        return await self._s3.listing(location)

    async def files_in(self, location: str) -> list[str]:
        return list(await self._s3.list_prefix(f"{location}/", shallow=True))

    def checksums(self, cache: ChecksumCache, objects: Mapping[str, Listed]) -> ObjectMetadata:
        return ObjectMetadata(self._s3, cache, objects)

    async def of_another_run(
        self, root: str, suspects: Sequence[str], own: str, is_checkpoint: Callable[[str], object] | None
    ) -> str:
        sample = await ownership.sample(self._s3, root, is_checkpoint) if is_checkpoint else []
        return await ownership.of_another_run(self._s3, [*suspects, *sample], own)

    async def require_mounted(self, root: str) -> None:
        """S3 either answers or fails."""

    async def require_readable(self, location: str, storage_class: str) -> None:
        if storage_class and 'ongoing-request="false"' not in (
            state := (await self._s3.head(location)).get("Restore", "")
        ):
            advice = "Have S3 retrieve the checkpoint's objects, as with `aws s3api restore-object`"
            raise ArchiveError(
                f"{location} is in {storage_class}, and cannot be read yet. "
                f"{'S3 is retrieving it' if state else advice}; restore again when that is done"
            )
