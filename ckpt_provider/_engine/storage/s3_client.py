"""The few requests that we make to S3. None of them reads an object's content, or writes anything."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Any, TypeVar

from ckpt_provider._engine.storage.archive import ArchiveError, Listed
from ckpt_provider._engine.storage.request import split
from ckpt_provider._engine.transport.host import Host

_T = TypeVar("_T")
_REQUESTS_AT_ONCE = 8  # boto3 keeps ten connections
_BUSY_STATUSES = (408, 429)
_BUSY_CODES = ("RequestTimeout", "RequestLimitExceeded", "SlowDown", "Throttling", "ThrottlingException")
_UNSUPPORTED_STATUSES = (400, 405, 416, 501)
_COLD_CLASSES = ("GLACIER", "DEEP_ARCHIVE")


class S3Error(ArchiveError):
    def __init__(self, message: str, *, affects_all: bool, is_transient: bool) -> None:
        super().__init__(message, is_transient=is_transient)
        self.affects_all = affects_all
        """It is no use asking about another object now."""


class _NotAnAnswerError(Exception):
    pass


def _having(field: str, reply: dict[str, Any]) -> dict[str, Any]:
    """boto3 reads any 200 as an answer, and so a gateway's empty page as an empty bucket."""
    if field not in reply:
        raise _NotAnAnswerError
    return reply


def _unless_refused(request: Callable[[], _T], statuses: Collection[int]) -> _T | None:
    from botocore.exceptions import ClientError

    try:
        return request()
    except ClientError as error:
        if error.response["ResponseMetadata"].get("HTTPStatusCode") not in statuses:
            raise
        return None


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
        self._connect = connect
        self._client = self._earlier_client = None
        self._lock, self._slots = asyncio.Lock(), asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._outage: S3Error | None = None

    def try_again(self) -> None:
        """
        After an error that affects all objects, every request fails at once until this is called.

        The next refusal also makes us connect anew, once: the credentials may have expired, and been renewed.
        """
        self._outage, self._earlier_client = None, self._client

    async def _ask(self, what: str, question: Callable[[Any], _T]) -> _T:
        async with self._slots:
            client = None
            try:
                with _explained(what):
                    async with self._lock:
                        if self._outage:
                            raise self._outage.with_traceback(None)
                        client = self._client = self._client or await self._connect()
                    return await asyncio.to_thread(question, client)
            except S3Error as error:
                is_old = client is not None and client is self._earlier_client
                if is_old and client is self._client:
                    self._client = None
                if error.is_transient or not is_old:
                    self._outage = error if error.affects_all else self._outage
                    raise
        return await self._ask(what, question)

    async def endpoint(self) -> str | None:
        """Its URL, unless it is Amazon's."""
        url: str = await self._ask("connect to S3", lambda client: client.meta.endpoint_url)
        return None if ".amazonaws.com" in url else url

    async def listing(self, uri: str) -> dict[str, Listed]:
        """The object at ``uri``, under the empty name, or else those below it, by their paths from there."""
        bucket, key = split(uri)
        below = await self.list_prefix(f"{uri}/")
        if below or not key:
            return below
        return await self._ask(f"list {uri}", lambda s3: _one_object(s3, bucket, key))

    async def first(self, uri: str) -> str | None:
        """An object below ``uri``, which ends in a slash."""
        items = (await self._page(uri, MaxKeys=1)).get("Contents", ())
        return next((f"s3://{split(uri)[0]}/{item['Key']}" for item in items), None)

    async def first_page(self, uri: str) -> dict[str, Listed]:
        """Up to 1,000 of the objects below ``uri``, which ends in a slash, by their URIs."""
        items = (await self._page(uri)).get("Contents", ())
        return {f"s3://{split(uri)[0]}/{item['Key']}": _listed(item) for item in items}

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
        """0 if the server refuses such a question. One that ignores the number gives the whole object's size."""
        bucket, key = split(uri)

        def size(s3: Any) -> int:
            return int(_having("ETag", s3.head_object(Bucket=bucket, Key=key, PartNumber=number))["ContentLength"])

        what = f"describe part {number} of {uri}"
        return await self._ask(what, lambda s3: _unless_refused(lambda: size(s3), _UNSUPPORTED_STATUSES)) or 0

    async def listed_part_sizes(self, uri: str) -> list[int]:
        """The sizes of an object's parts by GetObjectAttributes. Empty if the server cannot, or may not, tell."""
        statuses = (403, *_UNSUPPORTED_STATUSES)
        what = f"list the parts of {uri}"
        return await self._ask(what, lambda s3: _unless_refused(lambda: _part_sizes(s3, uri), statuses)) or []


def _listed(item: dict[str, Any]) -> Listed:
    cold_class = item["StorageClass"] if item.get("StorageClass") in _COLD_CLASSES else ""
    return Listed(item["Size"], item.get("ETag", "").strip('"'), item["LastModified"].timestamp(), cold_class)


def _one_object(s3: Any, bucket: str, key: str) -> dict[str, Listed]:
    """Listing comes first, because a server that keeps its objects as files may answer a HEAD of an empty folder."""
    if page := _unless_refused(lambda: s3.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1), [400]):
        # The key itself sorts before all others that begin with it.
        first = next(iter(_having("IsTruncated", page).get("Contents", ())), None)
        return {"": _listed(first)} if first and first["Key"] == key else {}
    # A directory bucket lists only prefixes that end in a slash.
    head = _unless_refused(lambda: _having("ETag", s3.head_object(Bucket=bucket, Key=key)), [404])
    return {"": _listed(head | {"Size": head["ContentLength"]})} if head else {}


def _part_sizes(s3: Any, uri: str) -> list[int]:
    from botocore.parsers import ResponseParserError

    def first_byte_only(request: Any, **_: Any) -> None:
        """A server that does not know this request takes it for a plain GET, and would send the whole object."""
        del request.headers["Range"]
        request.headers["Range"] = "bytes=0-0"

    s3.meta.events.register("before-sign.s3.GetObjectAttributes", first_byte_only, unique_id="ckpt-first-byte")
    bucket, key = split(uri)
    sizes: list[int] = []
    with contextlib.suppress(ResponseParserError):
        while True:
            reply = s3.get_object_attributes(
                Bucket=bucket, Key=key, ObjectAttributes=["ObjectParts"], PartNumberMarker=len(sizes)
            )
            page = reply.get("ObjectParts", {})
            new = [part["Size"] for part in page.get("Parts", ()) if part["PartNumber"] > len(sizes)]
            sizes += new
            if not (new and page.get("IsTruncated")):
                break
    return sizes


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
