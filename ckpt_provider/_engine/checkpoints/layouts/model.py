"""The description of how one trainer names and writes its checkpoints. ``builtin`` and ``added`` hold the data."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

Globs = tuple[str, ...]
"""Paths inside a checkpoint's folder. ``*`` also matches ``/``."""

FOLDER, FILE, EITHER = ("folder",), ("file",), ("folder", "file")
STEP = r"(?P<step>[0-9]{1,18})"
DCP: dict[str, Globs] = {"*.distcp": ("*.metadata",)}
"""For ``required_if``: PyTorch's distributed checkpoints end with a list of their files."""


@dataclass(frozen=True)
class Name:
    """
    A regular expression for whole names in a training run's folder.

    It may have these groups. ``step`` is the number. ``series`` names checkpoints that are counted apart from others.
    ``part`` is what differs among the files of one checkpoint, and ``stem`` is what they share, if more than the part
    differs. ``keep`` marks a name that always stays, such as ``last``. ``unfinished`` marks a save that is under way.
    """

    pattern: str
    kinds: tuple[str, ...] = FOLDER
    unit: Literal["step", "epoch", "save"] = "step"
    """What the number counts."""
    detect_files: Globs = ()
    """For a name too common to rely on: the folder is a checkpoint only if one of these lies directly in it."""
    skips_detection_if_named: bool = False
    """``detect_files`` are not needed if the user has named the layout."""
    is_staging: bool = False
    waits_for_pointer: bool = False
    """It is complete only once the trainer's pointer has reached it."""
    waits_to_settle: bool = False
    """Nothing marks the end of its save. Without a pointer, it is complete after ``settle_seconds`` with no writes."""
    may_be_latest: bool = False
    """The name has no step, but it may be the newest state that the trainer saved."""


@dataclass(frozen=True)
class Pointer:
    """A file or link in the run's folder that names a checkpoint."""

    pattern: str
    key: str | None = None
    """The key that holds the value, if the file is JSON."""
    holds_step: bool = False
    """A number in it is a step, and not a name."""
    is_resume_pointer: bool = True
    """The trainer resumes from its target, as opposed to merely noting, say, the best checkpoint."""


@dataclass(frozen=True)
class Layout:
    name: str
    names: tuple[Name, ...]
    pointers: tuple[Pointer, ...] = ()
    needs_pointer: bool = False
    """If the pointer is missing, no name with ``waits_for_pointer`` is complete."""
    detect_files: Globs = ()
    """Files that tell this layout from another that has the same names."""
    required_files: tuple[Globs, ...] = ()
    """A complete folder holds a file of each of these groups."""
    required_if: dict[str, Globs] = field(default_factory=dict)
    """A folder that holds a match of the key also needs one of these."""
    optional_files: Globs = ()
    """Only some versions of the trainer write one of these. Once a save has one, each later save needs one."""
    completion_marker: Globs = ()
    """The file that a save ends with."""
    incomplete_marker: Globs = ()
    """Files that only an unfinished folder holds."""
    commit_record: tuple[str, str, str] | None = None
    """A JSON file, the key that a save begins with, and the key that it ends with."""
    payload_files: Globs = ()
    """Files that every save writes, and nothing else does. Their sizes and times identify the save."""
    weight_files: Globs = ()
    optimizer_files: Globs = ()
    """A save that has ``weight_files`` and none of these holds weights alone, and cannot be resumed from."""
    weights_only_by_size: bool = False
    """A save of weights alone differs from a full one only by its size."""
    metrics_files: tuple[str, ...] = ()
    """JSON files in the folder whose numbers are the checkpoint's metrics."""
    best_checkpoint_key: str | None = None
    """The key in those that names the best checkpoint so far."""
    sidecar_markers: Globs = ()
    """Markers that other tools write into a checkpoint afterwards."""
    lease_markers: dict[str, float] = field(default_factory=dict)
    """Markers that protect a checkpoint from deletion, each for this many seconds after it was written."""
    eval_markers: tuple[str, ...] = ()
    upload_marker: str | None = None
    loader_takes: Literal["checkpoint", "root"] = "checkpoint"
    load_file: str = ""
    """If the trainer's loader takes a file inside the checkpoint's folder, its name."""
    part_placeholder: str = ""
    """What stands for the part in the path that the loader expands."""
    parts: int | None = None
    """How many files make a checkpoint. By default, as many as any step has."""
    settle_seconds: float = 60

    @property
    def is_pattern(self) -> bool:
        """Whether a user described it by a pattern, so that we know nothing of its files."""
        return "{" in self.name

    def match(self, name: str, kind: str | None = None) -> tuple[Name, re.Match[str]] | None:
        for each in self.names:
            if (kind is None or kind in each.kinds) and (found := re.fullmatch(each.pattern, name)):
                return each, found
        return None

    def numbered(self, name: str) -> tuple[Name, int] | None:
        """If this is the name of a checkpoint with a step: the rule that it matches, and the step."""
        matched = self.match(name)
        return (matched[0], int(matched[1]["step"])) if matched and matched[1].groupdict().get("step") else None

    def search(self, markers: tuple[str, ...], *, named: bool) -> dict[str, Any]:
        """What the agent's scan must look for."""
        json = [*self.metrics_files, *(self.commit_record[:1] if self.commit_record else ())]
        required = (*self.required_files, self.required_if, *self.required_if.values(), self.optional_files)
        signals = (self.detect_files, self.completion_marker, self.incomplete_marker, self.lease_markers)
        groups = (*required, *signals, self.weight_files, self.optimizer_files, json)
        extra = [*map(literal, (*markers, *self.eval_markers)), *filter(None, [self.upload_marker])]
        return {
            "names": [
                (n.pattern, n.kinds, () if n.skips_detection_if_named and named else n.detect_files) for n in self.names
            ],
            "late": [*self.sidecar_markers, *map(literal, markers)],
            "payload": [*self.payload_files, *self.completion_marker] if self.payload_files else [],
            "seal": self.completion_marker,
            "detect_files": self.detect_files,
            "sought": sorted({*(glob for group in groups for glob in group), *extra}),
            "json": json,
        }


def with_part(match: re.Match[str], text: str) -> str:
    """The matched name with ``text`` in place of its part, if it has one. Empty text gives the checkpoint's name."""
    name = match.string
    return name[: match.start("part")] + text + name[match.end("part") :] if match.groupdict().get("part") else name


def literal(name: str) -> str:
    """The glob that matches this name alone."""
    return re.sub(r"([*?[])", r"[\1]", name)
