"""
Find out what digests an entry's objects have, with as few requests as will do.

Asking about an object costs as much as hashing a few megabytes. But one uploader has usually made them all, so the
biggest is asked about first, and the others are guessed to be like it. A guess proves nothing by itself: the file
must still give the digest that S3 holds, and if it does not, the object is asked about in full.
"""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ckpt_provider._engine.storage import checksums, ownership
from ckpt_provider._engine.storage.archive import ArchiveError, Listed
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache, ObjectFacts
from ckpt_provider._engine.storage.s3_client import S3Client, S3Error

_SMALL_BYTES = 2 << 20
_AT_ONCE = 8
_ASK_AGAIN_SECONDS = 3600


class ObjectMetadata:
    """:param objects: By URI, as they were listed."""

    def __init__(self, s3: S3Client, cache: ChecksumCache, objects: Mapping[str, Listed]) -> None:
        self._s3, self._cache, self._objects = s3, cache, objects
        self._presumed: dict[str, ObjectFacts] = {}
        self._described: set[str] = set()
        self._usual_part = 0
        self.failures: dict[str, ArchiveError] = {}

    def facts(self, uri: str) -> ObjectFacts:
        return self._presumed.get(uri) or self._cache.objects[uri]

    def to_hash(self, uri: str) -> None:
        """S3 has done that."""

    def digest(self, uri: str) -> str:
        return ""

    def may_be_foreign(self, run_id: str, mtimes: Mapping[str, int]) -> bool:
        """This goes by the ids in the objects' metadata, as far as S3 has been asked."""
        return any(self.facts(uri).run_id not in ("", run_id) for uri in self._objects if uri not in self.failures)

    def is_due(self, uri: str) -> bool:
        """Whether to ask again about an object that could not be proven: the server or our rights may have changed."""
        return abs(time.time() - self.facts(uri).asked) > _ASK_AGAIN_SECONDS

    async def learn(self, fast: Collection[str], *, afresh: bool, expiry: bool) -> None:
        """
        :param fast: The algorithms that run at full speed on the cluster.
        :param expiry: Whether each object's expiry must be known, which no listing shows.
        """

        def is_stale(uri: str) -> bool:
            facts = self._cache.objects.get(uri)
            return afresh or not facts or facts.signature != self._objects[uri].signature

        stale = [uri for uri in self._objects if is_stale(uri)]
        if expiry:
            await self._check_expiry([uri for uri in self._objects if not is_stale(uri) and self.facts(uri).expires])
        if not stale:
            return
        biggest = max(self._objects, key=lambda uri: self._objects[uri].size)
        if is_stale(biggest):
            await self._describe(biggest, exactly=False)
        specs = [] if biggest in self.failures else list(self.facts(biggest).expected)
        self._usual_part = max(map(checksums.first_part, specs), default=0)
        usable = [algorithm for spec in specs if (algorithm := checksums.algorithm_of(spec)) in fast]
        others = [uri for uri in stale if uri != biggest]
        if "md5" in usable and not (afresh or expiry):
            for uri in others:
                if usable[0] == "md5" or self._objects[uri].size <= _SMALL_BYTES:
                    self._presume(uri)
        await self.describe([uri for uri in others if uri not in self._presumed], exactly=False)

    async def describe(self, uris: Sequence[str], *, exactly: bool) -> None:
        waiting = iter(uris)

        async def work() -> None:
            for uri in waiting:
                await self._describe(uri, exactly=exactly)

        await asyncio.gather(*(work() for _ in uris[:_AT_ONCE]))

    async def expiry(self, uri: str) -> str:
        if uri not in self._described:
            await self._describe(uri, exactly=False)
        if error := self.failures.get(uri):
            raise error
        return self.facts(uri).expires

    async def _check_expiry(self, expiring: Sequence[str]) -> None:
        """See whether a lifecycle rule has been lifted. While one object still expires, the others do not matter."""
        await self.describe(expiring[:1], exactly=False)
        if expiring and not self.facts(expiring[0]).expires:
            await self.describe(expiring[1:], exactly=False)

    def _presume(self, uri: str) -> None:
        """Take the listed ETag for an MD5. That is not stored, since it says nothing of the object's expiry."""
        listed = self._objects[uri]
        for claim in checksums.claims({"ETag": listed.etag}):
            if sizes := checksums.even_parts(listed.size, self._usual_part, claim.parts or 1):
                expected = {checksums.spec(claim, sizes): claim.digest}
                self._presumed[uri] = ObjectFacts(signature=listed.signature, expected=expected, guessed=True)

    async def _describe(self, uri: str, *, exactly: bool) -> None:
        listed, earlier = self._objects[uri], self._cache.objects.get(uri)
        try:
            head = await self._s3.head(uri)
            if (head["ContentLength"], head.get("ETag", "").strip('"')) != (listed.size, listed.etag):
                raise S3Error(f"{uri} changed just now", affects_all=False, is_transient=True)
            if earlier and earlier.signature == listed.signature and not exactly:
                facts = earlier.model_copy()
            else:
                facts = await self._expectations(uri, head, exactly=exactly)
        except S3Error as error:
            self.failures[uri] = error.with_traceback(None)
            return
        facts.expires, facts.run_id = checksums.expiry(head), ownership.run_id_in(head)
        self._cache.changed |= facts != earlier
        self._cache.objects[uri] = facts
        self._presumed.pop(uri, None)
        self._described.add(uri)

    async def _expectations(self, uri: str, head: Mapping[str, Any], *, exactly: bool) -> ObjectFacts:
        listed, claims = self._objects[uri], checksums.claims(head)
        facts = ObjectFacts(signature=listed.signature)
        sizes: list[int] = []
        if count := max((claim.parts for claim in claims), default=0):
            sizes, facts.guessed = await self._part_sizes(uri, count, exactly=exactly)
        whole = sum(sizes) == listed.size
        facts.expected = {checksums.spec(each, sizes): each.digest for each in claims if whole or not each.parts}
        if facts.expected:
            return facts
        facts.asked, facts.guessed = time.time(), False
        if claims:
            guesses = checksums.likely_parts(listed.size, count)
            facts.candidates = [{checksums.spec(each, sizes): each.digest for each in claims} for sizes in guesses]
            facts.fault = "S3 does not tell the sizes of its parts, and no usual size gives its checksum"
        else:
            facts.fault = f"it has no checksum, and {checksums.why_etag_is_opaque(head) or 'its ETag is no MD5'}"
        return facts

    async def _part_sizes(self, uri: str, count: int, *, exactly: bool) -> tuple[list[int], bool]:
        """Also returns whether they are a guess."""
        size = self._objects[uri].size
        if count == 1:
            return [size], False
        if not exactly and (sizes := checksums.even_parts(size, self._usual_part, count)):
            return sizes, True
        first = await self._s3.part_size(uri, 1)
        if first in (0, size):  # SeaweedFS and older Ceph ignore the part's number
            sizes = await self._s3.listed_part_sizes(uri)
            return sizes if len(sizes) == count else [], False
        if not exactly and (sizes := checksums.even_parts(size, first, count)):
            return sizes, count > 2
        return [first, *await asyncio.gather(*(self._s3.part_size(uri, n + 1) for n in range(1, count)))], False
