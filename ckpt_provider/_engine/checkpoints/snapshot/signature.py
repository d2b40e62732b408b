"""A summary of a save's files, by which it is recognised after a copy has rounded its times or files were lost."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from ckpt_provider._engine.operation import digest

_ROUNDING_SECONDS = 1e-5  # the error of a time that is stored as a float


class Signature(NamedTuple):
    digest: str
    """Like the save's id, with the times in whole seconds."""
    files: int
    size: int
    first: float
    last: float
    """When its first and its last file were written."""

    @classmethod
    def of(cls, members: Sequence[Sequence[str | float]]) -> Self:
        digests, files, sizes, firsts, lasts = zip(*members, strict=True)
        return cls(digest(*digests), sum(files), sum(sizes), min(firsts), max(lasts))

    @classmethod
    def read(cls, text: str) -> Self | None:
        try:
            coarse, files, size, first, last = text.split(":")
            return cls(coarse, int(files), int(size), float(first), float(last))
        except ValueError:
            return None

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @property
    def has_whole_seconds(self) -> bool:
        return self.first % 1 == self.last % 1 == 0

    def is_copy_of(self, other: Self) -> bool:
        """A copy rounds times down. Another save within the same second has later ones."""
        return self.digest == other.digest and self.last <= other.last + _ROUNDING_SECONDS

    def is_part_of(self, other: Self) -> bool:
        """It has fewer files, all written while the other was being saved."""
        was_written_with_it = math.floor(other.first) <= self.first and self.last <= other.last + _ROUNDING_SECONDS
        return self.files < other.files and self.size <= other.size and was_written_with_it
