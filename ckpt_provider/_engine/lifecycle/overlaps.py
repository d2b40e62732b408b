"""Find two paths that are one folder, or lie one in the other, without comparing each with each."""

import bisect
import fnmatch
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence


def nested_pair(paths: Mapping[str, Sequence[str]], *, globs: bool) -> tuple[str, str] | None:
    """:param paths: The parts of each, by its name."""
    names, parts = list(paths), list(paths.values())
    # Sets of paths are the bits of a number. A path's rivals are all others at first, and fewer at each level.
    rivals = [((1 << len(names)) - 1) ^ (1 << index) for index in range(len(names))]
    for level in itertools.zip_longest(*parts):
        having: dict[str | None, int] = defaultdict(int)
        for index, part in enumerate(level):
            having[part] |= 1 << index
        ended = having.pop(None, 0)
        alike = dict(having)
        for one, other in _matches(sorted(map(str, having))) if globs else ():
            alike[one] |= having[other]
            alike[other] |= having[one]
        rivals = [
            each if part is None else each & (alike[part] | ended) for each, part in zip(rivals, level, strict=True)
        ]
    return next(((name, names[each.bit_length() - 1]) for name, each in zip(names, rivals, strict=True) if each), None)


def _matches(parts: list[str]) -> list[tuple[str, str]]:
    """Each glob among these sorted parts, with each part that it matches."""
    found = []
    for part in parts:
        if wildcard := re.search(r"[*?[]", part):
            start = part[: wildcard.start()]
            near = parts[bisect.bisect_left(parts, start) : bisect.bisect_left(parts, start + "\U0010ffff")]
            found += [(part, other) for other in fnmatch.filter(near, part)]
    return found
