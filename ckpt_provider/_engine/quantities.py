"""Durations, sizes and lists as people write them in arguments, and as we show them."""

import json
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from ckpt_provider._engine.arguments import Elapsed
from ckpt_provider._engine.slurm import units


def _seconds(value: Any) -> float:
    text = str(value).strip().lower()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    text = re.sub(r"([0-9]+(?:\.[0-9]+)?)\s*(?:weeks?|w)(?![a-z])", lambda match: f"{float(match[1]) * 7}d", text)
    text = re.sub(r"^([0-9]+) days?, ", r"\1-", text)  # a timedelta that a template has rendered
    if (amount := units.seconds(text)) is None:
        raise ValueError(f"cannot read the duration {value!r}; write it like 36h or 7d")
    return amount


def _span(value: Any) -> float:
    """For what lasts hours or days: whoever writes 7 does not mean seconds, nor 6M or 36:00 minutes."""
    text = str(value).strip()
    if not isinstance(value, Elapsed) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) and 0 < float(text) < 60:
        raise ValueError(f"{text} has no unit; write it like {text}d, {text}h or {text}s")
    if re.fullmatch(r"[0-9]+:[0-9]+|[0-9.]+\s*M", text):
        raise ValueError(f"{text} could mean two things; write it like 30min, 36h or 180d")
    return _seconds(value)


def _bytes(value: Any) -> int:
    if isinstance(value, int):
        return value
    text = str(value).strip()
    if (amount := units.megabytes(text)) is None or (amount and text[-1].isdigit()):
        raise ValueError(f"cannot read the size {value!r}; write it with a unit, like 20G")
    return round(amount * 2**20)


def structure(value: Any) -> Any:
    """A list or mapping that a form or a template has turned into JSON."""
    return json.loads(value) if isinstance(value, str) and value[:2] in ('["', '{"', "[]", "{}") else value


def _words(value: Any) -> Any:
    value = structure(value)
    if isinstance(value, str):
        value = re.findall(r"'([^']*)'", value) if value.startswith("['") else value.split(",")
    return [str(word).strip() for word in value if str(word).strip()] if isinstance(value, list | tuple) else value


Seconds = Annotated[float, BeforeValidator(_seconds)]
Span = Annotated[float, BeforeValidator(_span)]
Bytes = Annotated[int, BeforeValidator(_bytes)]
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:,.0f} B" if unit == "B" else f"{size:,.1f} {unit}"


def duration_text(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"
