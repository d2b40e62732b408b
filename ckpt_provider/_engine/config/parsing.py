"""Read numbers, durations, sizes and lists as people write them, and format durations and sizes for messages."""

import ast
import json
import os
import re
from collections import Counter
from decimal import Decimal
from typing import Annotated, Any

from ckpt_provider._engine.config.fields import ReadBy

_DECIMAL = r"([0-9]{1,18}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_NUMBER = re.compile(r"\+?([0-9][0-9_]{0,30}(\.[0-9]{0,20})?|\.[0-9]{1,20})(e[-+]?[0-9]{1,2})?", re.IGNORECASE)
_CLOCK = re.compile(r"(?:([0-9]{1,9})(?:-| days?, ))?([0-9]{1,9})(?::([0-9]{1,9}))?(?::" + _DECIMAL + ")?")
_SPOKEN = re.compile(
    _DECIMAL + r"\s*(w|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)(?![a-z])(?:,\s)?\s*"
)
_SIZE = re.compile(_DECIMAL + r"\s*(?:([kmgt])i?b?|b|bytes?)", re.IGNORECASE)
_QUOTES = "\"'\u2018\u2019\u201c\u201d"


class Elapsed(float):
    """Seconds that came as a timedelta, so that their unit is not in doubt."""


def is_blank(value: object) -> bool:
    """Whether a value stands for one that was left out. A template renders an empty parameter as "None"."""
    return value is None or (isinstance(value, str) and value.strip() in ("", "None"))


def whole_number(value: Any) -> Any:
    """Read ``1000``, ``1_000``, ``1e3`` or ``1000.0``. Anything else is returned for pydantic to refuse."""
    if isinstance(value, bool):  # True would pass for 1
        raise ValueError(f"write a number, not {value}")
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[1-9][0-9]{0,2}([,.'\s][0-9]{3})+", value):
        raise ValueError(f"{value} seems to use a thousands separator; write {re.sub('[^0-9]', '', value)}")
    number = Decimal(value.replace("_", "")) if _NUMBER.fullmatch(value) else None
    return int(number) if number is not None and number == int(number) else value


def has_thousands(text: str) -> bool:
    """Whether the commas in a list of numbers split some of them, as in ``1,000``, ``1-1,500`` or ``1,500, 2,500``."""
    if re.search(r"[0-9],0[0-9]{2}(?![0-9])|(?<![0-9])([0-9]{1,3})-\1,[0-9]{3}(?![0-9])", text):
        return True
    tight = re.findall(r"(?<=[0-9]),([0-9]+)(?![-0-9])", text) if ", " in text else []
    return bool(tight) and all(len(digits) == 3 for digits in tight)


def plain_duration(text: str) -> float | None:
    """The seconds of ``1:00:00``, ``2-12``, ``1h 30m`` or a rendered timedelta. None if it names no unit."""
    text = text.strip().lower()
    if (clock := _CLOCK.fullmatch(text)) and (clock[1] or (clock[3] and clock[4])):
        return sum(float(field or 0) * unit for field, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    if text and not _SPOKEN.sub("", text):
        per = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
        return sum(float(number) * per[unit[0]] for number, unit in _SPOKEN.findall(text))
    return None


def plain_size(text: str) -> float | None:
    """The bytes of ``8G`` or ``1.5 GiB``. As in Slurm, the units are binary. None if the text has no unit."""
    match = _SIZE.fullmatch(text.strip())
    return float(match[1]) * 1024.0 ** "bkmgt".index((match[2] or "b").lower()) if match else None


def seconds(value: Any) -> float:
    text = str(value).strip()
    if _NUMBER.fullmatch(text):
        return float(text.replace("_", ""))
    if re.fullmatch(r"[0-9]+:[0-9]+", text):
        raise ValueError(f"{text} could mean two things; write it like 30min, 36h or 1:30:00")
    if (amount := plain_duration(text)) is None:
        raise ValueError(f"cannot read the duration {value!r}; write it like 90s, 36h or 7d")
    return amount


def _long_duration(value: Any) -> float:
    """Read a duration that is usually hours or days. There, ``7`` hardly means seconds, nor ``6M`` minutes."""
    text, amount = str(value).strip(), seconds(value)
    if not isinstance(value, Elapsed) and _NUMBER.fullmatch(text) and 0 < amount < 60:
        raise ValueError(f"{text} has no unit; write it like {text}d, {text}h or {text}s")
    if re.fullmatch(r"[0-9.]+\s*M", text):
        raise ValueError(f"{text} could mean two things; write it like 30min, 36h or 180d")
    return amount


def size_in_bytes(value: Any) -> int:
    if type(value) is int and value >= 0:
        return value
    text = str(value).strip()
    if (amount := 0 if text == "0" else plain_size(text)) is None:
        raise ValueError(f"cannot read the size {value!r}; write it with a unit, like 20G")
    return round(amount)


def _percent(value: Any) -> Any:
    return str(value).removesuffix("%").strip()


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key} is given twice")
    return dict(pairs)


def structure(value: Any) -> Any:
    """Parse a list or mapping that a form wrote as JSON, or a template as Python. Other text is returned as it is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{", "(")):
        return value
    try:
        return json.loads(text, object_pairs_hook=_without_repeated_keys)
    except (json.JSONDecodeError, RecursionError) as error:
        fault = str(error)
    try:
        if isinstance(result := ast.literal_eval(text), list | tuple | set | dict):
            return result
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    if text[1:].lstrip().startswith(tuple(_QUOTES)):  # so it is no glob or pattern, but broken JSON
        cause = "use straight quotes, not curly ones" if set(text) & set(_QUOTES[2:]) else fault
        raise ValueError(f"cannot read it as JSON: {cause}")  # without the text, which may hold a secret
    return value


def _words(value: Any) -> Any:
    value = structure(value)
    if isinstance(value, str):
        value = re.split(r"[,\r\n]", value)
        if quoted := next((word.strip() for word in value if word.strip().startswith(tuple(_QUOTES))), None):
            raise ValueError(f"{quoted} stands in quotes; remove them, or write a list")
    if not isinstance(value, list | tuple | set):
        return value
    if not all(isinstance(word, str | int | float | os.PathLike) for word in value):
        raise ValueError("each entry must be one word or path")
    words = (str(word).strip() for word in (sorted(value, key=str) if isinstance(value, set) else value))
    return [word for word in words if word]


Seconds = Annotated[float, ReadBy(seconds, "DURATION")]
LongDuration = Annotated[float, ReadBy(_long_duration, "DURATION")]
Bytes = Annotated[int, ReadBy(size_in_bytes, "SIZE")]
Percent = Annotated[float, ReadBy(_percent, "PERCENT")]
StringList = Annotated[tuple[str, ...], ReadBy(_words)]
FreeText = Annotated[str, ReadBy(lambda text: text)]
"""Text that may be anything, such as bash. A plain ``str`` is refused if it looks like a mistyped path."""


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:,.0f} B" if unit == "B" else f"{size:,.1f} {unit}"


def duration_text(duration: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if duration >= 2 * length:
            return f"{duration / length:.0f} {unit}"
    return f"{max(0, duration):.0f} s"
