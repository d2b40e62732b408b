"""
The types of what the agent's functions return.

Python 3.6 has no TypedDict, so the agent imports these for mypy alone, and this module is not sent to the cluster.
Replies travel as JSON, which turns each tuple into a list and each key into text.
"""

from typing import Literal, TypedDict


class Location(TypedDict):
    path: str
    kind: Literal["file", "folder"] | None


class CommandResult(TypedDict):
    status: int | Literal["missing", "stopped"]
    """The exit code; or the program is not on the PATH; or we gave up waiting for it."""
    stdout: str
    stderr: str


class LoadedLedger(TypedDict):
    revision: int
    """0 if there is no ledger."""
    text: str | None
    """None if there is no ledger, or if the caller has this revision already."""


class ClusterPoll(TypedDict, total=False):
    """If squeue fails, there is only ``queue``. ``users`` and ``records`` have one item for each job asked about."""

    queue: CommandResult
    me: str | None
    users: list[str | None]
    queues_of_others: dict[str, CommandResult]
    records: list[dict[str, str]]
    forgotten: list[str]
    """The ids of the jobs that squeue has forgotten. ``accounts`` is what sacct says of them, if there are any."""
    accounts: CommandResult | None
    tails: dict[str, str]
    sought: list[list[int]]
    """The tiles whose output was looked for, as spans. ``present`` holds those that have one."""
    present: list[list[int]]
