"""Read arguments as forms and templates deliver them: as text, with blanks for what was left out."""

import os
from datetime import timedelta
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ckpt_provider.errors import InputError


class Elapsed(float):
    """Seconds that came as a timedelta, so that their unit is not in doubt."""


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return Elapsed(value.total_seconds())
    return str(value).strip() if isinstance(value, str | os.PathLike) else value


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @classmethod
    def read_from(cls, holder: object, **others: object) -> Self:
        """From the attributes of the same names, such as an operator's."""
        return cls.read(**{name: getattr(holder, name) for name in cls.model_fields if name not in others}, **others)

    @classmethod
    def read(cls, **given: object) -> Self:
        tidy = {name: _plain(value) for name, value in given.items()}
        try:
            # A template renders a parameter that was left empty as "None".
            return cls.model_validate({name: value for name, value in tidy.items() if value not in (None, "", "None")})
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                place = ".".join(map(str, fault["loc"]))
                message = fault["msg"].removeprefix("Value error, ")
                may_be_secret = place.startswith("env") or isinstance(fault["input"], dict | list)
                if fault["type"] != "value_error" and not may_be_secret:
                    message += f", not {fault['input']!r}"
                faults.append(f"{place}: {message}" if place else message)
            raise InputError("; ".join(faults)) from None
