"""Find the error in the end of a log, and tell which errors are the same. No I/O."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

MOST_GROUPS = 6
VARIOUS = "(various errors)"
"""Stands for the text of a group whose errors have nothing in common."""

_MOST_WORDS, _MOST_CHARACTERS = 30, 400
_SEPARATOR = re.compile(r"^.*--- (?:tile|item) \S+, job [\d_]+ ---$", re.M)
"""pack.sh writes it where another attempt begins."""
_LAUNCHERS_REPORT = re.compile(
    r"^.*(?:elastic[./]multiprocessing[./]api|Primary job +terminated normally|(?:mpirun|mpiexec|prterun) detected)",
    re.M,
)
_REMARK = re.compile(
    r"slurmstepd|srun: (?:error: .* tasks? [\d,-]+: (?:Exited with|Terminated)|(?:Force )?Terminat|Job step aborted)"
    r"|CUDA kernel errors might be|For debugging consider|Compile with `TORCH_USE_CUDA_DSA`|^[\W_]*$"
)
_ERROR = re.compile(
    r"\w(?:Error|Exception)(?::|$)|\b(?i:error|fatal)\b(?!\W*\d)|Segmentation fault|No such file|not found"
)

_PATH = r"""'[^'/\n]*/[^'\n]*'|"[^"/\n]*/[^"\n]*"|[^\s'"(\[=]*/[^\s'"):,\]]*|\b[\w-]+(?:\.[a-z]\w{0,6})+\b(?![\w.(])"""
_NUMBER = r"(?<![\w-])[\w-]*\d[\w-]*(?:(?:[+.:]|, ?)[\w-]*\d[\w-]*)*(?: (?:[KMGT]i?B|bytes)\b)?"
_DAY = r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2} +\d+"
_SET_ASIDE = [
    re.compile(f"({parts})", re.S)
    for parts in (
        f"{_PATH}|{_DAY}|{_NUMBER}",
        rf"""\B'[^'\n]*'|"[^"\n]*"|{_PATH}|{_DAY}|{_NUMBER}""",
        rf"(?<=[a-z]{{4}}: ).*|{_PATH}|{_DAY}|{_NUMBER}",
        r"(?<=[A-Za-z] ).*",
    )
]
"""What does not count when errors are compared. Each sets more aside: then quoted words, then all but the start."""


class Group(NamedTuple):
    text: str
    """What its errors have in common, with an ellipsis wherever they differ."""
    members: list[int]


def find(log_tail: str) -> str:
    """
    The last line of the latest attempt that names an error, and on a second line its last words, if those are others.

    Either may be the one that tells two failures apart. What launchers add after any failure counts only if it is all.
    """
    own = _SEPARATOR.split(log_tail)[-1]
    report = _LAUNCHERS_REPORT.search(own)
    lines = _said(own[: report.start()] if report else "") or _said(own)
    errors = [line for line in lines if _ERROR.search(line) and not line.startswith(("raise ", "File "))]
    chosen = dict.fromkeys([*errors[-1:], *lines[-1:]])
    return "\n".join(" ".join(line.split()[:_MOST_WORDS])[:_MOST_CHARACTERS] for line in chosen)


def _said(text: str) -> list[str]:
    lines = (line.rstrip("\r").rpartition("\r")[2].strip() for line in text.split("\n"))
    return [line for line in lines if not _REMARK.search(line)]


def groups(errors: Mapping[int, str]) -> dict[tuple[str, ...], Group]:
    """
    Group errors that differ only in numbers and paths, by what is left of them.

    Where that gives more than ``MOST_GROUPS``, the largest groups stay, and the others are compared more loosely.
    """
    found: dict[tuple[str, ...], Group] = {}
    rest = list(errors)
    for level in range(len(_SET_ASIDE)):
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for member in rest:
            alike[_parts(errors[member], level)[::2]].append(member)
        room = MOST_GROUPS - len(found)
        ranked = sorted(alike, key=lambda key: -len(alike[key]))
        # Of errors that are each one of a kind, none has a better claim to a group than the others.
        kept = ranked if len(ranked) <= room else [key for key in ranked[: room - 1] if len(alike[key]) > 1]
        for key in kept:
            members = alike.pop(key)
            found[str(level), *key] = Group(_shared([_parts(errors[each], level) for each in members]), members)
        rest = sorted(member for members in alike.values() for member in members)
    return found | ({(): Group(VARIOUS, rest)} if rest else {})


@lru_cache(maxsize=50_000)  # each poll groups the same errors again
def _parts(error: str, level: int) -> tuple[str, ...]:
    """What counts and what is set aside, in turns."""
    return tuple(_SET_ASIDE[level].split(error))


def _shared(errors: Sequence[tuple[str, ...]]) -> str:
    return "".join(parts[0] if len(set(parts)) == 1 else "…" for parts in zip(*errors, strict=True))
