"""The arguments that say how copies are verified."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from ckpt_provider._engine.config.fields import Fields, ReadBy, argument
from ckpt_provider._engine.config.parsing import Bytes, Seconds, StringList


def _uri(text: object) -> str:
    if not (match := re.fullmatch(r"s3://([A-Za-z0-9][\w.-]*)(/[^\n]*)?", str(text).strip(), re.IGNORECASE)):
        raise ValueError(f"cannot read {text!r}; write it like s3://bucket/folder")
    return f"s3://{match[1]}{(match[2] or '').rstrip('/')}"


def _location(text: object) -> str:
    if (written := str(text).strip()).lower().startswith("s3:"):
        return _uri(text)
    if not re.fullmatch(r"[/~][^\n\0]*", written):
        raise ValueError(f"cannot read {text!r}; write it like /project/folder, ~/folder or s3://bucket/folder")
    return str(PurePosixPath(re.sub("^/+", "/", written)))


S3Uri = Annotated[str, ReadBy(_uri, "URI")]
Location = Annotated[str, ReadBy(_location, "DIR|URI")]
"""A place in S3, or a path on the cluster."""


class ProofFields(Fields):
    aws_conn_id: str | None = None
    """The Airflow connection to S3. It must be allowed to list and get objects. Its credentials stay in Airflow."""
    proof: Literal["content", "size"] = "content"
    """What must match for a copy to count as proven: each file's ``content``, or only its ``size``."""
    exclude: StringList = argument((), metavar="GLOB")
    """Globs for the files or folders that need no copy."""
    hash_threads: int = argument(4, ge=1, le=256)
    """The most threads that compute checksums at once."""
    hash_on_login: Bytes = argument("16G")
    """The most bytes to hash on the login node. More than this are hashed in a Slurm job, if there is Slurm."""
    hash_options: dict[str, Any] = argument({}, metavar="NAME[=VALUE]")
    """Options of sbatch for the job that hashes."""
    hash_wait: Seconds = 30
    """The seconds that one poll waits for hashing on the login node. The hashing goes on by itself after that."""
