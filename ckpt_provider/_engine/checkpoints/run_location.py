"""The arguments that say where a training run's checkpoints are."""

import re

from pydantic import field_validator

from ckpt_provider._engine.checkpoints.fields import RunFields
from ckpt_provider._engine.checkpoints.layouts.spec import Choice
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.spelling import argument


def uri_fault(path: str) -> str:
    """What to tell someone who gave a URI for a folder; empty if it is none."""
    if not re.match(r"[A-Za-z][A-Za-z0-9]*://", path):
        return ""
    return (
        f"{path} is a URI, but this must be a path on the cluster's file system. Checkpoints that are only in S3 "
        "cannot be looked after. Give the folder that the trainer saves in, and the place of its copies as "
        f"{argument('archive_root')}"
    )


class RunLocation(RunFields, Arguments):
    layout: Choice

    @field_validator("path")
    @classmethod
    def _refuse_uri(cls, path: str) -> str:
        if fault := uri_fault(path):
            raise ValueError(fault)
        return path
