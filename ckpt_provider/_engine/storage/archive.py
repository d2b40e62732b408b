"""
What the engine needs of an archive: the place, in S3 or in a folder on the cluster, that holds checkpoints' copies.

A *location* in one is an ``s3://`` URI or an absolute path. An *object* is the copy of one file, in either kind.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ckpt_provider._engine.storage.checksum_cache import ChecksumCache, ObjectFacts
from ckpt_provider.errors import CkptError

MAX_FILES = 250_000  # in one entry of the folder, since the hasher gets its files in one request

ToHash = tuple[str, Sequence[int], list[str]]
"""A file's path; its size, mtime and ctime; and the checksum specs of which any one will do."""


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def place(location: str) -> str:
    """What a message calls the archive, as in "proven in S3"."""
    return "S3" if is_s3(location) else "the archive"


class ArchiveError(CkptError):
    """The archive did not answer, or refused to. Nothing is proven by that."""

    def __init__(self, message: str, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient
        """Waiting may help."""


@dataclass(frozen=True)
class Listed:
    size: int
    etag: str
    """Changes when the object is written again. For a file, it is made of the size and the mtime."""
    modified: float
    """When it was put in the archive."""
    cold_class: str = ""
    """Its storage class, if that is one from which S3 must retrieve it before it can be read."""
    stat: tuple[int, ...] = ()
    """If it is a file: its size, mtime and ctime."""

    @property
    def signature(self) -> tuple[int, str, float]:
        return self.size, self.etag, self.modified


class Checksums(Protocol):
    """What the objects of one entry must hash to. Each method takes their locations."""

    failures: dict[str, ArchiveError]

    async def learn(self, fast: Collection[str], *, afresh: bool, expiry: bool) -> None:
        """Call this first."""

    async def describe(self, uris: Sequence[str], *, exactly: bool) -> None:
        """Ask about these objects again, and with ``exactly`` guess nothing."""

    async def expiry(self, uri: str) -> str:
        """When a lifecycle rule will remove the object, if one will. It takes one request at most, and may raise."""

    def facts(self, uri: str) -> ObjectFacts: ...

    def is_due(self, uri: str) -> bool:
        """Whether it is time to ask again about an object that could not be compared."""

    def to_hash(self, uri: str) -> ToHash | None:
        """The object, if the cluster has yet to hash it."""

    def digest(self, uri: str) -> str:
        """The object's digest, if we computed it. Unlike an ETag, it stays the same when the archive is moved."""

    def may_be_foreign(self, run_id: str, mtimes: Mapping[str, int]) -> bool:
        """Whether the objects may be another training run's. ``mtimes`` has those of the files that they stand for."""


class Archive(Protocol):
    """Its methods raise :class:`ArchiveError`. None of them writes: jobs do that, with ``stages/transfer_tools.py``."""

    async def listing(self, location: str, original: str, run: str = "") -> dict[str, Listed]:
        """
        The object at ``location``, under the empty name, or else those below it, by their paths from there.

        :param original: The path of what it is a copy of. A copy that shares files with that is refused.
        :param run: The training run's folder, if the original is a checkpoint. A copy in there is refused too.
        """

    async def files_in(self, location: str) -> list[str]:
        """The names of the objects directly under it."""

    def checksums(self, cache: ChecksumCache, objects: Mapping[str, Listed]) -> Checksums: ...

    async def of_another_run(
        self, root: str, suspects: Sequence[str], own: str, is_checkpoint: Callable[[str], object] | None
    ) -> str:
        """
        Something under ``root`` that a training run with another id than ``own`` has put there; empty if nothing.

        :param suspects: Objects that are in the way of ours.
        :param is_checkpoint: If given, the copies whose names it accepts are looked at too.
        """

    async def require_mounted(self, root: str) -> None:
        """Raise if a root that is known to have held copies cannot tell whether it still does."""

    async def require_readable(self, location: str, storage_class: str) -> None:
        """Raise if the object cannot be downloaded now."""
