"""
The types of what the agent's functions return.

Python 3.6 has no TypedDict, so the agent imports these for mypy alone, and this module is not sent to the cluster.
Replies travel as JSON, which turns each tuple into a list and each key into text.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict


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


class View(TypedDict, total=False):
    """An entry of a training run's folder as one layout sees it. It is empty if the entry cannot be read."""

    save: str
    signature: Sequence[str | float]
    """The fields of ``Signature``, in order."""
    saved: float | None
    """When the trainer last wrote one of its files. ``touched`` counts others' files too, except sidecar markers."""
    touched: float | None
    found: dict[str, float]
    """For each glob that matches a file, the newest such file's mtime."""
    facts: dict[str, dict[str, Any] | None]
    """The scalars of each JSON file that the layout reads, or None if the file is cut short."""
    families: dict[str, list[Any]]
    """For each family of files, the fields of ``Family``, in order."""


class Slimming(TypedDict):
    size: int
    """Of the dropped files that the entry lacks."""
    globs: list[str]
    """What it was slimmed by. It is empty if that was cut short."""


class Entry(TypedDict, total=False):
    """One name in a training run's folder. Only one that a layout matches has ``views`` and the keys after it."""

    name: str
    kind: str
    ctime: float
    link_targets: list[str]
    error: str
    views: dict[str, View]
    size: int
    allocated: int
    sound_bytes: int
    files: int
    changed: float
    faults: Sequence[Sequence[Any]]
    """Each holds the fields of ``Fault``, in order."""
    whole: bool
    """It is a single file, and its format shows that it was written to the end."""
    condition: str
    """A hash that changes with any change to any of its files."""
    read_only: bool
    slimming: Slimming
    """Only if it is slimmed. Its views then count the dropped files, and its sizes do not."""


class PointerFile(TypedDict):
    text: str | None
    error: str | None
    written: NotRequired[float]
    facts: NotRequired[dict[str, Any] | None]


class Scan(TypedDict):
    now: float
    entries: list[Entry]
    pointers: dict[str, PointerFile]
    disk: dict[str, int]


class TrashEntry(TypedDict):
    """The ``entry.json`` of a checkpoint in the trash, as far as it is read."""

    name: str
    step: int | None
    save: str
    size: int
    members: list[str]
    allocated: NotRequired[int]
    deleted: float
    undo_seconds: float
    unshared: NotRequired[bool]
    """No file has a second hard link, so purging it frees all of ``size``."""
    slimmed: NotRequired[bool]
    """It holds only the files that were dropped from a checkpoint."""
    folder: str
    """Where it is in the trash. This is not stored."""


class Trash(TypedDict):
    items: list[TrashEntry]
    unreadable: list[str]
    purging: bool
    paused: bool


class MoveResult(TypedDict):
    spared: dict[str, str]
    """Why each checkpoint that was not moved to the trash stayed."""
    errors: list[str]
    no_room: str
    """The error, if one was a full disk."""


class PurgeResult(TypedDict):
    freed: int
    errors: list[str]
    more: bool
    """Time ran out, so call again."""


class StateHealth(TypedDict):
    lost: bool
    """The catalog is missing, and nobody has accepted that."""
    stale: list[str]
    """Files that a scratch purge may take, since they are old and cannot be touched."""


class Inventory(TypedDict):
    files: dict[str, list[int]]
    """By path: size, mtime and ctime in nanoseconds, and mode."""
    inodes: dict[str, int]
    """By path, for the files that have more than one hard link."""
    odd: dict[str, str]
    """By path, why a file cannot be compared with a copy."""


class ProcessStatus(TypedDict):
    state: Literal["none", "running", "ended", "lost"]
    attempt: int
    log: NotRequired[str]
    code: NotRequired[int]
    ended: NotRequired[float]
    tail: NotRequired[str]


class HashSupport(TypedDict):
    algorithms: list[str]
    python: str


class NewLines(TypedDict):
    text: str
    offset: int
    skipped: int


class FoundFiles(TypedDict):
    found: list[str]
    unreadable: list[str]
    cut_short: bool


class ArchiveStatus(TypedDict):
    is_in_run: bool
    is_on_same_device: bool
    is_alone_on_system_disk: bool
    """It is on the file system of ``/``, and the training run is not."""
    is_empty: bool
    """It holds nothing at all, or does not exist."""
    runs: list[str]
    """The ids of the training runs that have copied there."""
    missing_mount: str
    """The mount point that fstab gives for it, if nothing is mounted there and nobody has said that this is right."""
    fault: str
    """Why it cannot be used, if it cannot."""


class CopyListing(TypedDict):
    files: dict[str, list[int]]
    """By the path inside the entry: size, mtime and ctime in nanoseconds."""
    fault: str
    """Why it cannot be read, or is no copy."""


class Stamp(TypedDict):
    """A training run's folder, in brief."""

    digest: str
    revision: int
    """That of its catalog."""
    unfinished: dict[str, str]
    has_arrived: bool
    free_percent: float
