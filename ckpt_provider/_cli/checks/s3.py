"""Whether this machine's AWS credentials may list and head below an S3 prefix."""

import re
from dataclasses import dataclass
from typing import Any, Self

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.checks.finding import Finding, State, failed
from ckpt_provider.errors import InputError

_CREDENTIALS = (
    "Set --profile, AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, to credentials that are valid."
)
_REGION = "Set AWS_DEFAULT_REGION to the bucket's region."
_FIXES = {
    "RequestTimeTooSkewed": "Set this machine's clock, which is over 15 minutes off.",
    "NoSuchBucket": "Correct the bucket's name, or name its server with --endpoint-url.",
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"), _CREDENTIALS),
    **dict.fromkeys(("PermanentRedirect", "AuthorizationHeaderMalformed"), _REGION),
}
_PERMISSIONS = {"ListObjectsV2": "s3:ListBucket on the bucket", "HeadObject": "s3:GetObject below the prefix"}


@dataclass(frozen=True)
class Target:
    bucket: str
    prefix: str
    aws: Aws

    @classmethod
    def parse(cls, uri: str | None, aws: Aws) -> Self | None:
        if uri is None and aws == Aws():
            return None
        if not (match := re.fullmatch(r"s3://([\w.-]+)(?:/(.*))?", uri or "")):
            raise InputError("write --s3-root like s3://bucket/prefix")
        return cls(match[1], match[2] or "", aws)


def check(target: Target | None) -> Finding:
    if target is None:
        return Finding("S3", State.SKIPPED, "--s3-root s3://bucket/prefix checks it")
    from botocore import exceptions

    try:
        return _list_and_head(target.aws.client(retries={"total_max_attempts": 1}), target)
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code", "")
        if code in ("AccessDenied", "403"):
            return failed("S3", error, f"Grant these credentials {_PERMISSIONS[error.operation_name]}.")
        return failed("S3", error, _FIXES.get(code, "Check that the endpoint is an S3 server, or try again later."))
    except (exceptions.ConnectionError, exceptions.HTTPClientError, ValueError) as error:
        return failed("S3", error, "Check --endpoint-url, which begins with http:// or https://, and any proxy.")
    except exceptions.BotoCoreError as error:
        return failed("S3", error, _CREDENTIALS)


def _list_and_head(client: Any, target: Target) -> Finding:
    uri = f"s3://{target.bucket}/{target.prefix}"
    prefix = target.prefix
    if prefix and target.bucket.endswith("--x-s3"):  # a directory bucket lists only prefixes that end in a slash
        prefix = f"{prefix.rstrip('/')}/"
    listed = client.list_objects_v2(Bucket=target.bucket, Prefix=prefix, MaxKeys=1).get("Contents")
    if not listed:
        fix = "Check the prefix. If it is new, run this again after the first upload."
        return Finding("S3", State.WARNING, f"can list {uri}, but it holds no object to head", fix)
    client.head_object(Bucket=target.bucket, Key=listed[0]["Key"])
    return Finding("S3", State.OK, f"can list and head in {uri}")
