"""The list of the files of one copy, and what two such lists say about each other. No I/O."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence

from ckpt_provider._engine.checkpoints.layouts.model import Layout
from ckpt_provider._engine.state.store import Stored
from ckpt_provider._engine.storage.s3_client import Listed

Files = Mapping[str, Sequence[int]]
"""Size, mtime and more of each file, by its path from the run's folder."""

_SECOND = 10**9


class Manifest(Stored):
    files: dict[str, list[int]]
    """Size, mtime, ctime and mode, of what is in S3 and of empty markers."""
    etags: dict[str, str]
    folders: list[str] = []
    """Those that are empty."""

    @property
    def size(self) -> int:
        return sum(facts[0] for facts in self.files.values())

    @property
    def saved(self) -> float:
        """When its largest file was written. Markers and results come later than the save."""
        return max(self.files.values(), default=[0, 0])[1] / _SECOND

    def fault(self, objects: Mapping[str, Listed], members: Collection[str]) -> str:
        """How the ``objects`` that S3 has of these members differ from those that were proven; empty if they do not."""
        for name, etag in self.etags.items():
            if name.partition("/")[0] in members and (name not in objects or objects[name].etag != etag):
                return f"{name} has {'changed' if name in objects else 'vanished'} since it was proven"
        return ""

    def adopt(self, objects: Mapping[str, Listed], proven: float) -> None:
        """
        Add what S3 holds of this save, although the disk had lost it by the time of the proof.

        An object from before the save is left from an earlier one, and one from after the proof is another's.
        """
        saved = self.saved
        began = min((facts[1] for facts in self.files.values()), default=0) // _SECOND
        for name, listed in objects.items():
            if listed.size and name not in self.files and began <= listed.modified <= proven:
                self.files[name], self.etags[name] = [listed.size, round(saved * _SECOND), 0, 0], listed.etag


def payload(files: Files, layout: Layout | None) -> list[str]:
    """The files that the trainer writes at each save, if the layout knows them."""
    globs = (*layout.payload_files, *layout.completion_marker) if layout and layout.payload_files else ()
    return [name for name in files if any(fnmatch.fnmatchcase(name.partition("/")[2], glob) for glob in globs)]


def is_same_save(files: Files, earlier: Files, layout: Layout | None) -> bool:
    """Whether ``files`` are what is left of the save that had the ``earlier`` ones, or all of it."""
    if not (judged := payload(files, layout)) and files:
        largest = max(files, key=lambda name: files[name][0])
        judged = [largest, *(name for name in files if name in earlier and files[name][0])]
    return bool(judged) and all(name in earlier and _is_unchanged(files[name], earlier[name]) for name in judged)


def _is_unchanged(one: Sequence[int], other: Sequence[int]) -> bool:
    """tar, and some other ways to copy, keep only whole seconds."""
    unit = 1 if one[1] % _SECOND and other[1] % _SECOND else _SECOND
    return (one[0], one[1] // unit) == (other[0], other[1] // unit)
