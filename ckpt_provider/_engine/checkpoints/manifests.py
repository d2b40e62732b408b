"""The manifest, which lists the files of one copy, and how it compares with the disk or the archive. No I/O."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence

from ckpt_provider._engine.checkpoints.layouts.model import Layout
from ckpt_provider._engine.state.store import Stored
from ckpt_provider._engine.storage.archive import Listed

Files = Mapping[str, Sequence[int]]
"""The size, mtime, ctime and mode of each file, by its path from the training run's folder."""

_SECOND = 10**9


class Manifest(Stored):
    files: dict[str, list[int]]
    """The files that are in the archive, and the empty marker files, which need not be."""
    etags: dict[str, str]
    digests: dict[str, str] = {}
    """For a copy in a folder, what each file hashed to when it was proven."""
    folders: list[str] = []
    """The empty folders, which S3 cannot hold."""

    @property
    def size(self) -> int:
        return sum(facts[0] for facts in self.files.values())

    @property
    def saved(self) -> float:
        """When its largest file was written. Markers and results come later than the save."""
        return max(self.files.values(), default=[0, 0])[1] / _SECOND

    def is_intact(self, name: str, objects: Mapping[str, Listed], digests: Mapping[str, str]) -> bool:
        """Whether a file's copy is the one that was proven. ``digests`` has those of the objects that were hashed."""
        if name in objects and name in digests and name in self.digests:
            return (objects[name].size, digests[name]) == (self.files[name][0], self.digests[name])
        return name in objects and objects[name].etag == self.etags.get(name)

    def fault(self, objects: Mapping[str, Listed], members: Collection[str], digests: Mapping[str, str]) -> str:
        """How the archive's ``objects`` of these members differ from those that were proven; empty if they do not."""
        for name in self.etags:
            if name.partition("/")[0] in members and not self.is_intact(name, objects, digests):
                return f"{name} has {'changed' if name in objects else 'vanished'} since it was proven"
        return ""

    def adopt(self, objects: Mapping[str, Listed], proven: float) -> None:
        """
        Add the objects that belong to this save, although the disk had lost their files before it was verified.

        An object that is older than the save, or newer than the time ``proven``, belongs to another save.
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
