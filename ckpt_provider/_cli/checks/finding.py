"""The result of one check."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    name: str
    state: State
    found: str
    fix: str = ""


def failed(name: str, found: object, fix: str) -> Finding:
    return Finding(name, State.FAILED, str(found), fix)
