"""What a user asks of retention."""

import posixpath
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from ckpt_provider._engine.checkpoints.archive_root import ArchiveChoice
from ckpt_provider._engine.checkpoints.retention.fields import PolicyFields, RetentionFields
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import StringList, structure, whole_number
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


class RetentionPolicy(PolicyFields, ProofRequest, ArchiveChoice):
    keep_best: Annotated[Best, BeforeValidator(_best)] | None
    require_markers: Annotated[StringList, AfterValidator(_inside)]
    require_evals: dict[str, Annotated[PositiveInt, BeforeValidator(whole_number)]]


class RetentionRequest(RetentionPolicy, RunLocation, RetentionFields):
    pass
