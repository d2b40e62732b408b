"""Slurm's job arrays: the value of ``--array``, and the variables that describe an array to its tasks."""

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider.errors import InputError


def parse(text: str) -> tuple[Ranges, int | None]:
    """The indices of ``0-99%4``, and the most that may run at once. As in Slurm, ``%0`` sets no limit."""
    indices, percent, limit = text.partition("%")
    tasks = Ranges.parse(indices)
    if not tasks or (percent and not limit.strip().isdecimal()):
        raise InputError(f"cannot read the array {text!r}; write it like 0-99 or 1,5,9-20%4")
    return tasks, int(limit or 0) or None


def exports(whole: Ranges) -> str:
    """Shell lines that describe the whole array. A script may take its share of the work from them, on a retry too."""
    count, low, high = len(whole), whole.spans[0][0], whole.spans[-1][1]
    step = (high - low) // max(1, count - 1) or 1
    is_even = len(whole.spans) == count and [start for start, _ in whole.spans] == list(range(low, high + 1, step))
    values = {"COUNT": count, "MIN": low, "MAX": high, "STEP": step if is_even else 1}
    return "".join(f"export SLURM_ARRAY_TASK_{name}={value}\n" for name, value in values.items())
