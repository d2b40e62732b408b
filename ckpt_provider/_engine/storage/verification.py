"""What is to be verified, and what verifying it has found. No I/O."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ckpt_provider._engine.storage.archive import Listed

Kind = Literal["missing", "differs", "lost", "expires", "unprovable", "refused", "unanswered", "unhashed", "unhashable"]


@dataclass(frozen=True)
class Item:
    """What is verified as a whole: a checkpoint, a folder or a file."""

    name: str
    uris: Mapping[str, str]
    """For each of its entries in the folder, where its copy should be."""
    markers: Sequence[str] = ()
    """Globs for small files that need no copy."""
    marker_bytes: int = 1024
    run_id: str | None = None
    """The id of its training run's catalog, if it is a checkpoint."""
    slim_state: str = ""
    """If it is slimmed, the state folder that says which files were dropped. Their copies are verified too."""
    for_display: bool = False
    """Nothing rests on the result, so no file is hashed for it, and only its biggest object's expiry counts."""

    def is_marker(self, inner: str, size: int) -> bool:
        globs = (glob for glob in self.markers if glob.count("/") == inner.count("/"))
        return size <= self.marker_bytes and any(fnmatch.fnmatchcase(inner, glob) for glob in globs)


@dataclass
class Verification:
    files: dict[str, list[int]] = field(default_factory=dict)
    """Every local file's size, mtime, ctime and mode."""
    dropped: dict[str, list[int]] = field(default_factory=dict)
    """The same, as far as it is known, for the files that slimming has dropped."""
    compared: list[str] = field(default_factory=list)
    """The files that must have a copy."""
    etags: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    """Of the copies that the cluster has hashed."""
    objects: dict[str, Listed] = field(default_factory=dict)
    """All that the archive has in its place, by the path that each would have here."""
    extra_objects: list[str] = field(default_factory=list)
    """The objects that stand for no local file."""
    faults: dict[str, tuple[Kind, str]] = field(default_factory=dict)

    def having(self, *kinds: Kind) -> list[str]:
        return [name for name, (kind, _) in self.faults.items() if kind in kinds]

    @property
    def is_hashing(self) -> bool:
        """Whether all that is missing is the checksums of local files, which are on their way."""
        return bool(self.faults) and all(kind == "unhashed" for kind, _ in self.faults.values())

    @property
    def remark(self) -> str:
        """What a person should know of the copy, even if it is proven."""
        classes = " and ".join(sorted({self.objects[name].cold_class for name in self.etags} - {""}))
        return classes and f"the copy is in {classes}, so S3 takes hours to retrieve it for a restore"

    @property
    def reason(self) -> str:
        """Why it is not proven; empty if it is."""
        if not self.faults:
            return "" if self.compared else "it holds no files"
        name = min(self.faults, key=lambda each: (self.faults[each][0] == "unhashed", each))
        kind, text = self.faults[name]
        others = len(self.having(kind)) - 1
        if kind in ("unhashed", "unhashable", "unanswered", "refused"):
            return text
        return f"{name} {text}" + (f" (and {others:,} more)" if others else "")


def matches(path: str, globs: Sequence[str]) -> bool:
    """A glob may also name a folder on the path, or start below the top."""
    ways = ("{}", "{}/*", "*/{}", "*/{}/*")
    return any(fnmatch.fnmatchcase(path, way.format(glob.rstrip("/"))) for glob in globs for way in ways)
