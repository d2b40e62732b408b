"""Lists of nodes as Slurm writes them, such as ``gpu[01-03,7],login``."""

import functools
import itertools
import re


@functools.lru_cache(maxsize=4096)
def expand(text: str) -> tuple[str, ...]:
    names: list[str] = []
    for term in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", text.replace("(null)", "")):
        parts = re.split(r"\[([^\]]*)\]", term)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, itertools.product(*choices))
    return tuple(names)


def _numbers(ranges: str) -> list[str]:
    return [
        str(number).zfill(len(low))
        for low, high in re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges)
        for number in range(int(low), int(high or low) + 1)
    ]
