"""The few requests that we make to S3. None of them reads an object's content, or writes anything."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from ckpt_provider._engine.storage.request import split
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError

_T = TypeVar("_T")
_REQUESTS_AT_ONCE = 8  # boto3 keeps ten connections
_BUSY_STATUSES = (408, 429)
_BUSY_CODES = ("RequestTimeout", "RequestLimitExceeded", "SlowDown", "Throttling", "ThrottlingException")


class S3Error(CkptError):
    """S3 did not answer, or refused to. Nothing is proven by that."""

    def __init__(self, message: str, *, affects_all: bool, is_transient: bool) -> None:
        super().__init__(message)
        self.affects_all = affects_all
        """It is no use asking about another object now."""
        self.is_transient = is_transient
        """Waiting may help."""


@dataclass(frozen=True)
class Listed:
    size: int
    etag: str
    modified: float

    @property
    def signature(self) -> tuple[int, str, float]:
        return self.size, self.etag, self.modified


class _NotAnAnswerError(Exception):
    pass


def _having(field: str, reply: dict[str, Any]) -> dict[str, Any]:
    """boto3 reads any 200 as an answer, and so a gateway's empty page as an empty bucket."""
    if field not in reply:
        raise _NotAnAnswerError
    return reply


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    from botocore import exceptions, parsers  # slow to import, and DAG files import this module

    garbled = S3Error(f"cannot {what}: the reply is cut off, or is not S3's", affects_all=True, is_transient=True)
    try:
        yield
    except exceptions.ClientError as error:
        details, status = error.response.get("Error", {}), error.response["ResponseMetadata"].get("HTTPStatusCode", 500)
        if details.get("Code") == "500" and error.operation_name != "HeadObject":  # boto3's name for broken XML
            raise garbled from None
        text = f"S3 refused to {what}: {details.get('Message') or status} ({details.get('Code')})"
        overloaded = status >= 500 or status in _BUSY_STATUSES or details.get("Code") in _BUSY_CODES
        raise S3Error(text, affects_all=overloaded, is_transient=overloaded) from None
    except (parsers.ResponseParserError, _NotAnAnswerError):
        raise garbled from None
    except (exceptions.BotoCoreError, ValueError) as error:
        unreachable = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
        affects_all = not isinstance(error, UnicodeError)
        raise S3Error(f"cannot {what}: {error}", affects_all=affects_all, is_transient=unreachable) from None


class S3Client:
    """:param connect: Makes a boto3 client. It is called when the first question comes."""

    def __init__(self, connect: Callable[[], Awaitable[Any]]) -> None:
        self._connect, self._client = connect, None
        self._lock, self._slots = asyncio.Lock(), asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._outage: S3Error | None = None

    def try_again(self) -> None:
        """After an error that affects all objects, every request fails at once until this is called."""
        self._outage = None

    async def _ask(self, what: str, question: Callable[[Any], _T]) -> _T:
        async with self._slots:
            try:
                with _explained(what):
                    async with self._lock:
                        if self._outage:
                            raise self._outage.with_traceback(None)
                        self._client = self._client or await self._connect()
                    return await asyncio.to_thread(question, self._client)
            except S3Error as error:
                self._outage = error if error.affects_all else self._outage
                raise

    async def endpoint(self) -> str | None:
        """Its URL, unless it is Amazon's."""
        url: str = await self._ask("connect to S3", lambda client: client.meta.endpoint_url)
        return None if ".amazonaws.com" in url else url

    async def listing(self, uri: str) -> dict[str, Listed]:
        """The object at ``uri``, under the empty name, or else those below it, by their paths from there."""
        key = split(uri)[1]
        below = await self.list_prefix(f"{uri}/")
        if below or not key:
            return below
        # The key itself sorts before all others that begin with it.
        first = next(iter((await self._page(uri, MaxKeys=1)).get("Contents", ())), None)
        return {"": _listed(first)} if first and first["Key"] == key else {}

    async def first(self, uri: str) -> str | None:
        """The first object whose URI begins with ``uri``."""
        items = (await self._page(uri, MaxKeys=1)).get("Contents", ())
        return next((f"s3://{split(uri)[0]}/{item['Key']}" for item in items), None)

    async def children(self, uri: str) -> list[str]:
        """Up to 1,000 of the names directly under ``uri``. Those of folders end in a slash."""
        page = await self._page(f"{uri}/", Delimiter="/")
        keys = [item["Key"] for item in page.get("Contents", ())]
        keys += [item["Prefix"] for item in page.get("CommonPrefixes", ())]
        return [key.removeprefix(split(f"{uri}/")[1]) for key in keys]

    async def _page(self, uri: str, **how: Any) -> dict[str, Any]:
        bucket, prefix = split(uri)
        return await self._ask(
            f"list {uri}", lambda s3: _having("IsTruncated", s3.list_objects_v2(Bucket=bucket, Prefix=prefix, **how))
        )

    async def list_prefix(self, uri: str, *, shallow: bool = False) -> dict[str, Listed]:
        bucket, prefix = split(uri)

        def pages(client: Any) -> dict[str, Listed]:
            how = {"Delimiter": "/"} if shallow else {}
            found = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, **how)
            items = (item for page in found for item in _having("IsTruncated", page).get("Contents", ()))
            return {item["Key"].removeprefix(prefix): _listed(item) for item in items if not item["Key"].endswith("/")}

        return await self._ask(f"list {uri}", pages)

    async def head(self, uri: str) -> dict[str, Any]:
        bucket, key = split(uri)
        return await self._ask(
            f"describe {uri}",
            lambda s3: _having("ETag", s3.head_object(Bucket=bucket, Key=key, ChecksumMode="ENABLED")),
        )

    async def part_size(self, uri: str, number: int) -> int:
        bucket, key = split(uri)
        what = f"describe part {number} of {uri}"
        head = await self._ask(
            what, lambda s3: _having("ETag", s3.head_object(Bucket=bucket, Key=key, PartNumber=number))
        )
        return int(head["ContentLength"])


def _listed(item: dict[str, Any]) -> Listed:
    return Listed(item["Size"], item.get("ETag", "").strip('"'), item["LastModified"].timestamp())


class Clients:
    """
    The connection to a cluster, and an S3 client for each AWS connection.

    :param connect: Makes a boto3 client for a connection's id.
    :param in_thread: Calls ``connect``, which blocks.
    """

    def __init__(
        self,
        cluster: Host,
        connect: Callable[[str | None], Any],
        in_thread: Callable[..., Awaitable[Any]] = asyncio.to_thread,
    ) -> None:
        self.cluster, self._connect, self._in_thread = cluster, connect, in_thread
        self._s3: dict[str | None, S3Client] = {}

    def s3(self, conn_id: str | None) -> S3Client:
        return self._s3.setdefault(conn_id, S3Client(lambda: self._in_thread(self._connect, conn_id)))
