"""Durations and sizes as Slurm, and people, write them."""

import math
import re

from ckpt_provider._engine.config.parsing import plain_duration, plain_size


def seconds(text: str) -> float | None:
    """Read ``90``, ``5:30``, ``1:00:00``, ``2-12`` or ``1h 30m``. None for the rest, such as UNLIMITED."""
    if match := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?)(?::([0-9]{1,18}(?:\.[0-9]+)?))?", text.strip()):
        return float(match[1]) * 60 + float(match[2] or 0)
    return plain_duration(text)


def minutes(text: str) -> int | None:
    """A time limit, rounded up as Slurm does. None if there is no limit."""
    return math.ceil((seconds(text) or 0) / 60) or None


def megabytes(text: str) -> float | None:
    """Read ``500``, ``8G`` or ``1.5 GiB``. As in Slurm, the units are binary and a bare number is megabytes."""
    amount = plain_size(f"{text}M" if text.strip()[-1:].isdigit() else text)
    return None if amount is None else amount / 2**20


def clock(duration: float) -> str:
    days, rest = divmod(round(duration), 86400)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def size(in_megabytes: int) -> str:
    return f"{in_megabytes}M" if in_megabytes % 1024 else f"{in_megabytes // 1024}G"
