"""What a user says about S3, and about proofs."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import Bytes, Seconds, StringList


def _uri(text: str) -> str:
    if not (match := re.fullmatch(r"s3://([A-Za-z0-9][\w.-]*)(/[^\n]*)?", text.strip(), re.IGNORECASE)):
        raise ValueError(f"cannot read {text!r}; write it like s3://bucket/folder")
    return f"s3://{match[1]}{(match[2] or '').rstrip('/')}"


S3Uri = Annotated[str, AfterValidator(_uri)]


def split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


class ProofRequest(Arguments):
    aws_conn_id: str | None = None
    proof: Literal["content", "size"] = "content"
    exclude: StringList = ()
    hash_threads: int = Field(4, ge=1, le=256)
    hash_on_login: Bytes = 16 << 30
    hash_options: dict[str, Any] = {}
    hash_wait: Seconds = 30
