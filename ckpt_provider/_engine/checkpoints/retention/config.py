"""What a user asks of retention."""

import posixpath
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from ckpt_provider._engine.checkpoints.archive_root import ArchiveChoice
from ckpt_provider._engine.checkpoints.retention.fields import PolicyFields, RetentionFields
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import StringList, structure, whole_number
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.storage.request import ProofRequest


class Best(Arguments):
    metric: str = Field(min_length=1)
    mode: Literal["min", "max"]
    count: int = Field(1, ge=1)


def _best(value: Any) -> Any:
    value = structure(value)
    if isinstance(value, str | int):
        if not (match := re.fullmatch(r"(.+?)\s*:\s*(min|max)\s*(?::\s*([0-9]+))?", str(value), re.IGNORECASE)):
            raise ValueError(f"cannot read {value!r}; write a metric, min or max, and a count, like eval_loss:min:3")
        return {"metric": match[1], "mode": match[2], "count": match[3] or 1}
    return value


def _inside(markers: tuple[str, ...]) -> tuple[str, ...]:
    for marker in markers:
        if marker.startswith(("/", "~/")) or ".." in marker.split("/"):
            raise ValueError(f"{marker!r} must be a path inside a checkpoint")
    return tuple(posixpath.normpath(marker) for marker in markers)


def _globs(globs: tuple[str, ...]) -> tuple[str, ...]:
    if not globs:
        raise ValueError("name the files to drop, like optimizer*")
    return _inside(globs)


class Slim(Arguments):
    drop: Annotated[StringList, AfterValidator(_globs)]
    keep_full: int = Field(2, ge=1)


def _slim(value: Any) -> Any:
    value = structure(value)
    if isinstance(value, int) or re.fullmatch(r"true|false|yes|no|on|off|[0-9]+", str(value), re.IGNORECASE):
        raise ValueError(f"cannot read {value!r}; write the files to drop and how many stay full, like optimizer*:2")
    if isinstance(value, str) and (match := re.fullmatch(r"(.*?)\s*:\s*([0-9]+)", value)):
        return {"drop": match[1], "keep_full": match[2]}
    if isinstance(value, str) and ":" in value:
        raise ValueError(f"cannot read {value!r}; write it like optimizer*:2, or as JSON")
    return {"drop": value} if isinstance(value, str | list | tuple) else value


class RetentionPolicy(PolicyFields, ProofRequest, ArchiveChoice):
    keep_best: Annotated[Best, BeforeValidator(_best)] | None
    require_markers: Annotated[StringList, AfterValidator(_inside)]
    require_evals: dict[str, Annotated[PositiveInt, BeforeValidator(whole_number)]]
    slim: Annotated[Slim, BeforeValidator(_slim)] | None

    @model_validator(mode="after")
    def _require_archive(self) -> Self:
        if self.slim and not (self.archive_root or self.s3_root):
            raise ValueError(f"{argument('slim')} needs {argument('archive_root')}, to hold the files that it drops")
        return self


class RetentionRequest(RetentionPolicy, RunLocation, RetentionFields):
    pass
