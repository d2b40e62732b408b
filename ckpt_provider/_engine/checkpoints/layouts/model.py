"""What there is to know about how a trainer writes checkpoints. ``layouts`` has one of these for each trainer."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

Globs = tuple[str, ...]
"""Paths inside a checkpoint's folder. ``*`` also matches ``/``."""

FOLDER, FILE, EITHER = ("folder",), ("file",), ("folder", "file")


@dataclass(frozen=True)
class Name:
    """
    A regular expression for whole names in the run's folder.

    Its groups may be ``step``; ``series``, for checkpoints that are counted apart; ``part``, in which the files of
    one checkpoint differ; ``stem``, which they share if more than the part differs; ``keep``, for a name that the
    trainer resumes from; and ``unfinished``, for a marker beside a save that is under way.
    """

    pattern: str
    kinds: tuple[str, ...] = FOLDER
    unit: Literal["step", "epoch", "save"] = "step"
    """What the number counts."""
    detect_files: Globs = ()
    """For a name that anything might have: it counts only with one of these directly inside."""
    skips_detection_if_named: bool = False
    """The signs are not needed once a person has named the layout."""
    is_staging: bool = False
    waits_for_pointer: bool = False
    """It is complete only once the trainer's pointer has reached it."""
    waits_to_settle: bool = False
    """Failing a pointer, nothing marks the end of its save but time."""
    may_be_latest: bool = False
    """It bears no step, yet may be the newest state that the trainer saved."""


@dataclass(frozen=True)
class Pointer:
    """A file or link in the run's folder that names a checkpoint."""

    pattern: str
    key: str | None = None
    """Where in it, if it is JSON."""
    holds_step: bool = False
    """A number in it is a step, and not a name."""
    is_resume_pointer: bool = True
    """The trainer resumes from it."""


@dataclass(frozen=True)
class Layout:
    name: str
    names: tuple[Name, ...]
    pointers: tuple[Pointer, ...] = ()
    needs_pointer: bool = False
    """Without a pointer, nothing that is tracked is complete."""
    detect_files: Globs = ()
    """Tell it from another layout with the same names."""
    required_files: tuple[Globs, ...] = ()
    """A complete folder holds a file of each of these groups."""
    required_if: dict[str, Globs] = field(default_factory=dict)
    """A folder that holds a match of the key also needs one of these."""
    optional_files: Globs = ()
    """Not every version writes one of these. Once an earlier save has one, a folder needs one."""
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
    """With weights and none of these, training cannot resume from it."""
    weights_only_by_size: bool = False
    """A save of weights alone differs from a full one only by its size."""
    metrics_files: tuple[str, ...] = ()
    """JSON files in the folder."""
    best_checkpoint_key: str | None = None
    """The key in those that names the best checkpoint so far."""
    sidecar_markers: Globs = ()
    """Markers that other tools write into a checkpoint afterwards."""
    lease_markers: dict[str, float] = field(default_factory=dict)
    """Markers that hold a checkpoint, and for how many seconds."""
    eval_markers: tuple[str, ...] = ()
    upload_marker: str | None = None
    loader_takes: Literal["checkpoint", "root"] = "checkpoint"
    """What the trainer's loader is given."""
    load_file: str = ""
    """The file inside the checkpoint's folder, if the loader is given that."""
    part_placeholder: str = ""
    """What stands for the part in the path that the loader expands."""
    parts: int | None = None
    """How many files make a checkpoint. By default, as many as any step has."""
    settle_seconds: float = 60

    @property
    def is_pattern(self) -> bool:
        """It is a user's own, which goes by its pattern, and may be of files of any kind."""
        return "{" in self.name

    def match(self, name: str, kind: str | None = None) -> tuple[Name, re.Match[str]] | None:
        for each in self.names:
            if (kind is None or kind in each.kinds) and (found := re.fullmatch(each.pattern, name)):
                return each, found
        return None

    def search(self, markers: tuple[str, ...], *, named: bool) -> dict[str, Any]:
        """What the helper's scan is to look for."""
        json = [*self.metrics_files, *(self.commit_record[:1] if self.commit_record else ())]
        groups = (
            *self.required_files,
            self.required_if,
            *self.required_if.values(),
            self.optional_files,
            self.detect_files,
            self.completion_marker,
            self.incomplete_marker,
            self.weight_files,
            self.optimizer_files,
            self.lease_markers,
            json,
        )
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
    """A matched name with ``text`` in place of its part, if it has one. With no text, that is its group's name."""
    name = match.string
    return name[: match.start("part")] + text + name[match.end("part") :] if match.groupdict().get("part") else name


def literal(name: str) -> str:
    """The glob that matches this name alone."""
    return re.sub(r"([*?[])", r"[\1]", name)
