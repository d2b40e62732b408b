"""Find two paths that name the same folder, or of which one lies inside the other."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase


def nested_pair(paths: Mapping[str, Sequence[str]], *, globs: bool) -> tuple[str, str] | None:
    """The names of the first two that overlap. Each path is given as the list of its parts."""

    def alike(one: str, other: str) -> bool:
        return one == other or (globs and (fnmatchcase(one, other) or fnmatchcase(other, one)))

    # Two paths can only overlap if one's text before its first wildcard begins the other's. Sorting groups those.
    starts = sorted((re.split(r"[*?[]", "/".join(parts) + "/")[0], name) for name, parts in paths.items())
    for index, (start, name) in enumerate(starts):
        for other_start, other in starts[index + 1 :]:
            if not other_start.startswith(start):
                break
            if all(map(alike, paths[name], paths[other])):
                first, second = (each for each in paths if each in (name, other))
                return first, second
    return None
