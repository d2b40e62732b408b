"""An archive that is a folder on the cluster. Nobody vouches for its files' content, so they are hashed as ours are."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import ArchiveStatus
from ckpt_provider._engine.storage import checksums
from ckpt_provider._engine.storage.archive import MAX_FILES, ArchiveError, Listed, ToHash
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache, ObjectFacts
from ckpt_provider._engine.transport.host import Host

_PART_BYTES = 64 << 20
"""Files are hashed in parts, so that threads can share one. Manifests store the digests, so this must not change."""
_LISTINGS_AT_ONCE = 8
_SECOND = 10**9


def why_unmounted(root: str, status: ArchiveStatus) -> str:
    """For a root that has held copies. A purge leaves the folders, so an empty root is a bare mount point."""
    if point := status["missing_mount"]:
        return (
            f"the archive {root} is under {point}, which /etc/fstab lists, but nothing is mounted there. Have it "
            f"mounted or, if that entry is out of date and you mean the disk that is there now, make the folder "
            f"{root}/.ckpt/ignore-fstab"
        )
    if status["fault"]:
        return f"the archive {root} cannot be read: {status['fault']}. Is its file system mounted?"
    if status["is_empty"]:
        return (
            f"the archive {root} is empty or missing, although it has held copies. Is its file system mounted? "
            f"If it was emptied on purpose, make the folder {root}/.ckpt"
        )
    return ""


class FolderArchive:
    def __init__(self, host: Host) -> None:
        self._host, self._slots = host, asyncio.Semaphore(_LISTINGS_AT_ONCE)

    async def listing(self, location: str, original: str, run: str = "") -> dict[str, Listed]:
        async with self._slots:
            found = await self._host.one(api.list_copy, path=location, original=original, run=run, limit=MAX_FILES)
        if found["fault"]:
            raise ArchiveError(found["fault"])
        return {
            name: Listed(size, f"{size}@{mtime // _SECOND}", ctime / _SECOND, stat=(size, mtime, ctime))
            for name, (size, mtime, ctime) in found["files"].items()
        }

    async def files_in(self, location: str) -> list[str]:
        return await self._host.one(api.names_in, folder=location)

    def checksums(self, cache: ChecksumCache, objects: Mapping[str, Listed]) -> "_FileChecksums":
        return _FileChecksums(cache, objects)

    async def of_another_run(
        self, root: str, suspects: Sequence[str], own: str, is_checkpoint: Callable[[str], object] | None
    ) -> str:
        runs = (await self._status(root))["runs"] if suspects or is_checkpoint else []
        return f"{root}/.ckpt/archived-runs/{runs[0]}" if runs and own not in runs else ""

    async def require_mounted(self, root: str) -> None:
        if reason := why_unmounted(root, await self._status(root)):
            raise ArchiveError(reason)

    async def require_readable(self, location: str, storage_class: str) -> None:
        await self._host.resolve("the copy", location, None)  # a catalog must not lead out of allowed_paths

    async def _status(self, root: str) -> ArchiveStatus:
        return await self._host.one(api.archive_status, root=root, run="/")


class _FileChecksums:
    """The hasher puts a copy's digest in the same cache as the original's, under the copy's absolute path."""

    def __init__(self, cache: ChecksumCache, objects: Mapping[str, Listed]) -> None:
        self._cache, self._objects = cache, objects
        self.failures: dict[str, ArchiveError] = {}

    async def learn(self, fast: Collection[str], *, afresh: bool, expiry: bool) -> None:
        """The listing has said all that there is to know."""

    async def describe(self, uris: Sequence[str], *, exactly: bool) -> None:
        """Nothing was guessed."""

    async def expiry(self, uri: str) -> str:
        return ""

    def facts(self, uri: str) -> ObjectFacts:
        return ObjectFacts(signature=self._objects[uri].signature, expected={self._spec(uri): self.digest(uri)})

    def is_due(self, uri: str) -> bool:
        return False

    def to_hash(self, uri: str) -> ToHash | None:
        return None if self.digest(uri) else (uri, self._objects[uri].stat, [self._spec(uri)])

    def digest(self, uri: str) -> str:
        return self._cache.digests.get((uri, self._objects[uri].stat, self._spec(uri)), "")

    def may_be_foreign(self, run_id: str, mtimes: Mapping[str, int]) -> bool:
        return any(self._objects[uri].stat[1] // _SECOND != mtime // _SECOND for uri, mtime in mtimes.items())

    def _spec(self, uri: str) -> str:
        whole, rest = divmod(self._objects[uri].size, _PART_BYTES)
        sizes = [*[_PART_BYTES] * whole, *filter(None, [rest])]
        return checksums.spec(checksums.Claim("sha256", "", len(sizes) if sizes[1:] else 0), sizes)
