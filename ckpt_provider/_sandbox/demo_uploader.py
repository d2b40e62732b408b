"""
The demo's stand-in for s5cmd, so that uploads and restores work with nothing but what pip has installed.

It does the one thing that our jobs ask of s5cmd: ``run`` a file of ``cp`` lines.
"""

import argparse
import shlex
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import boto3

from ckpt_provider._engine.storage.request import split

_ABOUT = "The stand-in for s5cmd in ckpt's demo. It only runs a file of cp lines. On a cluster, install the real one."


def install(folder: Path) -> Path:
    """Returns the folder, for the end of a ``PATH``, where a real s5cmd wins over it."""
    folder.mkdir()
    (folder / "s5cmd").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m {__name__} "$@"\n')
    (folder / "s5cmd").chmod(0o755)
    return folder


def main() -> None:
    command = argparse.ArgumentParser("s5cmd", description=_ABOUT)
    command.add_argument("--endpoint-url", required=True)  # so it never reaches Amazon
    command.add_argument("--log")
    command.add_argument("--numworkers")
    command.add_argument("verb", choices=["run"])
    command.add_argument("file", type=Path)
    given = command.parse_args()
    client = boto3.client("s3", endpoint_url=given.endpoint_url)
    for line in given.file.read_text().split("\n")[:-1]:
        _copy(client, shlex.split(line))


def _copy(client: Any, words: list[str]) -> None:
    *flags, source, target = words
    if source.startswith("s3://"):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        client.download_file(*split(source), target)
        return
    bucket, key = split(target)
    first = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", ())
    if "--no-clobber" not in flags or all(each["Key"] != key for each in first):
        tags = (value.split("=", 1) for flag, value in pairwise(flags) if flag == "--metadata")
        client.upload_file(source, bucket, key, {"Metadata": dict(tags)})


if __name__ == "__main__":
    main()
