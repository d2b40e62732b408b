"""Durations and sizes as Slurm, and people, write them."""

import math
import re

_CLOCK = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?(\.\d+)?")
_SPOKEN = re.compile(r"(\d+(?:\.\d+)?)\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)(?![a-z])\s*")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(?:i?b)?)?", re.IGNORECASE)


def seconds(text: str) -> float | None:
    """Read ``90``, ``5:30``, ``1:00:00``, ``2-12`` or ``1h 30m``. None for the rest, such as UNLIMITED."""
    text = text.strip().lower()
    if match := _CLOCK.fullmatch(text):
        fields = [int(field) for field in match.group(2, 3, 4) if field]
        units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
        clock = sum(field * unit for field, unit in zip(fields, units, strict=False))
        return int(match[1] or 0) * 86400 + clock + float(match[5] or 0) * units[len(fields) - 1]
    if text and not _SPOKEN.sub("", text):
        per = {"d": 86400, "h": 3600, "m": 60, "s": 1}
        return sum(float(number) * per[unit[0]] for number, unit in _SPOKEN.findall(text))
    return None


def minutes(text: str) -> int | None:
    """A time limit, rounded up as Slurm does. None if there is no limit."""
    return math.ceil((seconds(text) or 0) / 60) or None


def megabytes(text: str) -> float | None:
    """Read ``500``, ``8G`` or ``1.5 GiB``. As in Slurm, the units are binary and a bare number is megabytes."""
    match = _SIZE.fullmatch(text.strip())
    return float(match[1]) * 1024.0 ** ("kmgt".index((match[2] or "m").lower()) - 1) if match else None


def clock(duration: float) -> str:
    days, rest = divmod(round(duration), 86400)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def size(in_megabytes: int) -> str:
    return f"{in_megabytes}M" if in_megabytes % 1024 else f"{in_megabytes // 1024}G"
