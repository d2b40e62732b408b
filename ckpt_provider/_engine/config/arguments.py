"""
Validate arguments as people, forms and templates give them: often as text, and blank where they were left out.

A field's type says how it is read, so a new field needs no code here. A plain ``float`` is a number of seconds.
"""

import functools
import os
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Literal, Self, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from ckpt_provider._engine.config import parsing
from ckpt_provider._engine.config.fields import REQUIRED, Fields, ReadBy, declared, unwrapped
from ckpt_provider._engine.config.yaml_files import Keys, nearest
from ckpt_provider.errors import InputError

_MISTAKES = {
    r"""(?s)["'\u2018\u201c\u201e][^"'\u2019\u201d]*["'\u2019\u201c\u201d]$""": "stands in quotes; remove them",
    r"[A-Za-z]:\\|\\\\\w|~\\": "is a Windows path; write it as Linux sees it, like /scratch/run",
    r"\$(\w+|\{\w+\})(/|$)": "begins with a variable, which no shell will expand; write the path out, or use ~",
}


Fault = tuple[Keys, str]
"""The keys that lead to a value, such as ``("evals", "qa", "command")``, and what is wrong with the value."""


class ArgumentError(InputError):
    """Some arguments were refused."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__(*faults)
        self.faults = faults

    def describe(self, spell: Callable[[Keys], str] = ".".join) -> str:
        """:param spell: Turns the keys into the name that the user knows, such as an option."""
        return "; ".join(f"{spell(keys)}: {problem}" if keys else problem for keys, problem in self.faults)

    __str__ = describe


def _fault(details: ErrorDetails) -> Fault:
    keys = tuple(map(str, details["loc"]))
    if details["type"] == "value_error":  # raised by one of our own readers
        return keys, str(details["ctx"]["error"])
    may_be_secret = any(key.startswith(("env", "integrations")) for key in keys)
    is_shown = not (may_be_secret or isinstance(details["input"], dict | list))
    return keys, details["msg"] + (f", not {details['input']!r}" if is_shown else "")


def _tidied(value: object) -> object:
    if isinstance(value, timedelta):
        return parsing.Elapsed(value.total_seconds())
    if isinstance(value, str | os.PathLike):
        return str(value).strip().strip("\ufeff\u200b").strip().replace("\r\n", "\n")
    return value


def _without_blanks(given: Mapping[str, object]) -> dict[str, object]:
    tidy = {name: _tidied(value) for name, value in given.items()}
    return {name: value for name, value in tidy.items() if not parsing.is_blank(value)}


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


@functools.cache
def _reader(model: type[BaseModel], name: str) -> Callable[[Any], Any] | None:
    """The reader for a field's type. A number, text or list that names a reader of its own gets no other."""
    field = model.model_fields[name]
    kind, metadata = unwrapped(field.annotation)
    has_its_own = any(isinstance(each, ReadBy | BeforeValidator) for each in (*metadata, *field.metadata))
    return None if has_its_own and get_origin(kind) in (None, list) else _READERS.get(get_origin(kind) or kind)


class Arguments(BaseModel, Fields):
    """The base of every request model. It validates the fields that it declares or inherits."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    def __init_subclass__(cls) -> None:
        """Put each declaration where pydantic, which runs next, looks for a field's type, default and bounds."""
        super().__init_subclass__()
        arguments = declared(cls).values()
        cls.__annotations__ = {each.attribute: each.annotation for each in arguments}
        for each in arguments:
            default = ... if each.default is REQUIRED else each.default
            setattr(cls, each.attribute, Field(default, **each.rules) if each.rules else default)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = _without_blanks(given)
        known = cls.names()
        for name in (str(name) for name in fields if name not in known):
            # Where other programs' keys are welcome, only a near miss of one of ours is refused.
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
    def read_from(cls, operator: object, **others: object) -> Self:
        """Read the operator's attributes of the same names. An argument that it does not take keeps its default."""
        return cls.read(**{name: getattr(operator, name, None) for name in cls.names()} | others)

    @classmethod
    def read(cls, /, **given: object) -> Self:
        """:raises ArgumentError: With each value that is refused."""
        try:
            return cls.model_validate(_without_blanks(given))
        except ValidationError as error:
            raise ArgumentError(*map(_fault, error.errors()[:20])) from None
