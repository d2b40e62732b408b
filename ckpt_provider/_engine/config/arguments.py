"""
Read arguments as people, forms and templates deliver them: as text, with blanks for what was left out.

A field's type says how it is read, so a new field needs no code here. A plain ``float`` is a number of seconds.
"""

import functools
import os
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ckpt_provider._engine.config import parsing
from ckpt_provider._engine.config.yaml_files import nearest
from ckpt_provider.errors import InputError

_FREE_TEXT = {"command", "setup", "note", "by", "placeholder", "job_key", "validate_command"}
_MISTAKES = {
    r"""(?s)["'\u2018\u201c\u201e][^"'\u2019\u201d]*["'\u2019\u201c\u201d]$""": "stands in quotes; remove them",
    r"[A-Za-z]:\\|\\\\\w|~\\": "is a Windows path; write it as Linux sees it, like /scratch/run",
    r"\$(\w+|\{\w+\})(/|$)": "begins with a variable, which no shell will expand; write the path out, or use ~",
}


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return parsing.Elapsed(value.total_seconds())
    if isinstance(value, str | os.PathLike):
        return str(value).strip().strip("\ufeff\u200b").strip().replace("\r\n", "\n")
    return value


def is_blank(value: object) -> bool:
    """Whether a value stands for one that was left out. A template renders an empty parameter as "None"."""
    return value is None or (isinstance(value, str) and value.strip() in ("", "None"))


def _filled(given: Mapping[str, object]) -> dict[str, object]:
    tidy = {name: _plain(value) for name, value in given.items()}
    return {name: value for name, value in tidy.items() if not is_blank(value)}


def _text(value: Any) -> Any:
    for sign, cause in _MISTAKES.items() if isinstance(value, str) else ():
        if re.match(sign, value):
            raise ValueError(f"{value} {cause}")
    return value


def _choice(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _collection(value: Any) -> Any:
    def inner(item: object) -> object:
        return str(item) if isinstance(item, os.PathLike) else item

    value = parsing.structure(value)
    if isinstance(value, Mapping):
        return {key: inner(item) for key, item in value.items()}
    return [inner(item) for item in value] if isinstance(value, list | tuple) else value


_READERS: dict[Any, Callable[[Any], Any]] = {
    str: _text,
    int: parsing.whole_number,
    float: parsing.seconds,
    Literal: _choice,
    **dict.fromkeys((dict, list, tuple), _collection),
}


def _kind(annotation: Any, metadata: Any) -> Any:
    """The type that a field holds, or None if it reads its own numbers and words."""
    origin, inner = get_origin(annotation), [each for each in get_args(annotation) if each is not NoneType]
    if origin is Annotated:
        return _kind(inner[0], inner[1:])
    if origin in (Union, UnionType):
        return _kind(inner[0], metadata) if len(inner) == 1 else None
    reads_itself = any(isinstance(each, BeforeValidator) for each in metadata)
    return None if reads_itself and origin in (None, list) else origin or annotation


@functools.cache
def _reader(model: type[BaseModel], name: str) -> Callable[[Any], Any] | None:
    field = model.model_fields[name]
    return None if name in _FREE_TEXT else _READERS.get(_kind(field.annotation, field.metadata))


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = _filled(given)
        known = cls.names()
        for name in (str(name) for name in fields if name not in known):
            # Where other programs' keys are welcome, only a slip of one of ours is refused.
            is_closed = cls.model_config["extra"] == "forbid"
            if meant := nearest(name, known, 0.6 if is_closed else 0.8):
                raise ValueError(f"unknown key {name!r}; did you mean {meant}?")
            if is_closed:
                raise ValueError(f"unknown key {name!r}; it takes {', '.join(sorted(known))}")
        return fields

    @field_validator("*", mode="before")
    @classmethod
    def _by_type(cls, value: Any, info: ValidationInfo) -> Any:
        reader = _reader(cls, info.field_name)
        return reader(value) if reader else value

    @classmethod
    def names(cls) -> list[str]:
        """What users call the arguments. A field has an alias where pydantic has a use of its own for the name."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def read_from(cls, holder: object, **others: object) -> Self:
        """From the attributes of the same names, such as an operator's."""
        return cls.read(**{name: getattr(holder, name) for name in cls.names() if name not in others}, **others)

    @classmethod
    def read(cls, /, **given: object) -> Self:
        try:
            return cls.model_validate(_filled(given))
        except ValidationError as error:
            faults = []
            for fault in error.errors()[:20]:
                place = ".".join(map(str, fault["loc"]))
                message = fault["msg"].removeprefix("Value error, ")
                may_be_secret = re.search(r"(^|\.)(env|integrations)", place) or isinstance(fault["input"], dict | list)
                if fault["type"] != "value_error" and not may_be_secret:
                    message += f", not {fault['input']!r}"
                faults.append(f"{place}: {message}" if place else message)
            raise InputError("; ".join(faults)) from None
