"""The ``layout`` argument: automatic, a trainer's name, or a user's own pattern."""

import dataclasses
import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.layouts.model import EITHER, FOLDER, STEP, Layout, Name, Pointer
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import Seconds, StringList, structure
from ckpt_provider._engine.config.yaml_files import nearest

AUTO = "auto"
ANY = "any"
"""As ``auto``, but checkpoints of any layout may be deleted."""
_FIELDS = {"{step}": STEP, "{part}": "(?P<part>[0-9]+)", "{series}": "(?P<series>.+?)", "*": ".*?"}


def _expression(pattern: str) -> str:
    pieces = re.split(r"(\{\w+\}|\*)", re.sub(r"\{step:0?[0-9]*d?\}", "{step}", pattern.rstrip("/")))
    fields = [piece for piece in pieces[1::2] if piece != "*"]
    if "{step}" not in fields or len(set(fields)) < len(fields) or set(fields) - set(_FIELDS) or "/" in "".join(pieces):
        raise ValueError(
            f"the pattern {pattern!r} must be one name with {{step}} in it, and may hold {{part}}, {{series}} and *"
        )
    return "".join(_FIELDS[piece] if index % 2 else re.escape(piece) for index, piece in enumerate(pieces))


class LayoutChoice(Arguments):
    name: str = AUTO
    pattern: str | None = None
    complete: StringList = ()
    pointer: str | None = None
    metrics: StringList = ()
    markers: StringList = ()
    parts: int | None = Field(None, ge=1)
    settle: Seconds | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.name = self.name.lower()
        if self.name not in (AUTO, ANY, *LAYOUTS):
            meant = nearest(self.name, LAYOUTS)
            hint = f"did you mean {meant}?" if meant else f"use one of {', '.join(LAYOUTS)}, or a pattern"
            raise ValueError(f"there is no layout {self.name!r}; {hint}")
        if self.pattern and self.name != AUTO:
            raise ValueError("give a layout's name or a pattern, not both")
        if not self.pattern and (self.complete or self.pointer or self.metrics or self.markers):
            raise ValueError("complete, pointer, metrics and markers describe a pattern of your own; give one")
        if self.pattern:
            _expression(self.pattern)
        return self

    def candidates(self) -> list[Layout]:
        known = [self._own(self.pattern)] if self.pattern else [LAYOUTS[self.name]] if self.named else LAYOUTS.values()
        changes: dict[str, Any] = {"parts": self.parts, "settle_seconds": self.settle}
        changes = {name: value for name, value in changes.items() if value is not None}
        return [dataclasses.replace(layout, **changes) for layout in known]

    @property
    def named(self) -> bool:
        return bool(self.pattern) or self.name not in (AUTO, ANY)

    def _own(self, pattern: str) -> Layout:
        kinds = FOLDER if pattern.endswith("/") or self.complete else EITHER
        return Layout(
            pattern,
            (Name(_expression(pattern), kinds, waits_to_settle=not self.complete),),
            pointers=(Pointer(re.escape(self.pointer), holds_step=True),) if self.pointer else (),
            required_files=tuple((glob,) for glob in self.complete),
            completion_marker=self.complete,
            payload_files=self.complete,
            metrics_files=self.metrics,
            sidecar_markers=self.markers,
            part_placeholder="{part}",
        )


def _read(value: Any) -> Any:
    value = structure(value)
    if isinstance(value, str):
        return {"pattern" if "{" in value or "*" in value else "name": value}
    return value


Choice = Annotated[LayoutChoice, BeforeValidator(_read)]
