"""What an object's headers can prove about its content. No I/O."""

import base64
import binascii
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# The cheapest first. Each was computed or verified by S3, unlike what an uploader puts in the metadata.
_HEADERS = {
    "crc64nvme": "ChecksumCRC64NVME",
    "crc32c": "ChecksumCRC32C",
    "crc32": "ChecksumCRC32",
    "sha1": "ChecksumSHA1",
    "sha256": "ChecksumSHA256",
}
_MIB = 1 << 20
# The defaults of boto3 and the AWS CLI, s5cmd, rclone, MinIO's client, s3cmd, and Hadoop.
_USUAL_PART_MIB = (8, 50, 5, 16, 15, 64)
_PART_MIB = range(5, 5121)  # what S3 allows
MAX_GUESSES = 4


@dataclass(frozen=True)
class Claim:
    """A checksum that S3 holds for an object."""

    algorithm: str
    digest: str
    parts: int = 0
    """If it is a digest of the digests of the object's parts, their number; otherwise 0."""


def claims(head: Mapping[str, Any]) -> list[Claim]:
    etag = re.fullmatch(r'"?([0-9a-fA-F]{32})(?:-([0-9]+))?"?', head.get("ETag", ""))
    parts = int(etag[2] or 0) if etag else 0
    found = [claim for name in _HEADERS if (claim := _checksum(name, head, parts))]
    if etag and not why_etag_is_opaque(head):
        found.append(Claim("md5", etag[1].lower(), parts))
    return found


def why_etag_is_opaque(head: Mapping[str, Any]) -> str:
    if head.get("ServerSideEncryption", "").startswith("aws:kms") or head.get("SSECustomerAlgorithm"):
        return "it is encrypted with KMS or a customer's key"
    if head.get("StorageClass") == "EXPRESS_ONEZONE":
        return "it is in a directory bucket"
    return ""


def _checksum(algorithm: str, head: Mapping[str, Any], parts: int) -> Claim | None:
    value, _, count = head.get(_HEADERS[algorithm], "").partition("-")
    try:
        digest = base64.b64decode(value, validate=True).hex()
    except binascii.Error:
        return None
    kind = head.get("ChecksumType")
    if not digest or (count and not count.isdigit()):
        return None
    if count:
        return Claim(algorithm, digest, int(count))
    if not parts or kind == "FULL_OBJECT" or algorithm == "crc64nvme":
        return Claim(algorithm, digest)
    # With neither a count nor a type, a CRC32 of an object in parts could be of either kind.
    return Claim(algorithm, digest, parts) if kind == "COMPOSITE" or algorithm.startswith("sha") else None


def even_parts(size: int, first: int, count: int) -> list[int] | None:
    """The parts' sizes if all but the last are as big as the first, as most uploaders make them."""
    last = size - first * (count - 1)
    return [*[first] * (count - 1), last] if 0 < last <= first or (count == 1 and size == last) else None


def likely_parts(size: int, count: int) -> list[list[int]]:
    """Guesses at the sizes of an object's parts: the uploaders' defaults that fit, then the roundest numbers of MiB."""
    fitting = [mib for mib in _PART_MIB if (count - 1) * mib * _MIB < size <= count * mib * _MIB]
    fitting.sort(key=lambda mib: -max(mib & -mib, *(each for each in (1, 10, 100, 1000) if mib % each == 0)))
    likely = dict.fromkeys([*(mib for mib in _USUAL_PART_MIB if mib in fitting), *fitting])
    return [even_parts(size, mib * _MIB, count) or [] for mib in itertools.islice(likely, MAX_GUESSES)]


def expiry(head: Mapping[str, Any]) -> str:
    """When a lifecycle rule will remove the object, if one will. A directory bucket says "NotImplemented" here."""
    text: str = head.get("Expiration", "")
    return "" if text == "NotImplemented" else text


def spec(claim: Claim, sizes: Sequence[int]) -> str:
    """A checksum spec tells the hasher how to compute a digest: ``md5``, or ``md5:100*2,7*1`` for 3 parts."""
    if not claim.parts:
        return claim.algorithm
    return f"{claim.algorithm}:" + ",".join(f"{size}*{len(list(run))}" for size, run in itertools.groupby(sizes))


def algorithm_of(spec: str) -> str:
    return spec.partition(":")[0]


def first_part(spec: str) -> int:
    """The size of the first part; 0 if the checksum is not computed in parts."""
    return int(spec.partition(":")[2].partition("*")[0] or 0)
