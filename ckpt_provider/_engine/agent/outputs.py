"""Find and check the tiles' output files."""

import collections
import contextlib
import itertools
import json
import os
import re
import stat
import string
from typing import Callable, Dict, Iterable, Iterator, List, Optional, Pattern, Sequence, Set, Tuple, Union

from ckpt_provider._engine.agent import items, nfs

Template = Union[str, Dict[str, str]]
"""A path with ``{tile}`` fields, for ``str.format``. For a sweep, the outputs' ``folder`` and the ``item_list``."""

_FEW = 64
_NAMES_AT_ONCE = 20000
_PAGE = 256


def _paths(template: Template) -> Callable[[int], str]:
    if isinstance(template, str):
        text = template
        return lambda tile: text.format(tile=tile)
    start, names = os.path.join(template["folder"], ""), items.names_of(template["item_list"])
    return lambda tile: start + names[tile]


def existing_outputs(template: Template, spans: Sequence[Sequence[int]], expected: bool = False) -> List[List[int]]:
    """
    The tiles among ``spans`` whose output exists, as spans.

    Only a listing of the folder can show that an output is missing, because NFS caches a failed ``stat``. If the tiles
    are few, ``expected`` to exist, or each in its own folder, ``stat`` is tried first, to avoid listing a huge folder.
    """
    path_of, is_few = _paths(template), sum(high - low + 1 for low, high in spans) <= _FEW
    if not isinstance(template, str):
        by_folder = sorted(_tiles(spans), key=lambda tile: path_of(tile).rpartition("/")[0])
        return as_spans(_one_by_one(path_of, by_folder, expected or is_few))
    folder, _, name = template.rpartition("/")
    shared = folder.format(tile=0) == folder.format(tile=1)
    try_stat = expected or not shared or is_few
    pattern = _pattern(name) if shared else None
    tiles = _tiles(spans)
    if not pattern:
        return as_spans(_one_by_one(path_of, tiles, try_stat))
    nfs.revalidate(path_of(0))
    if try_stat and all(os.path.lexists(path_of(tile)) for tile in tiles):
        return [list(span) for span in spans]
    return list(_within(spans, _listed(folder.format() or "/", pattern)))


def _tiles(spans: Sequence[Sequence[int]]) -> Iterator[int]:
    return (tile for low, high in spans for tile in range(low, high + 1))


def _revalidated(path_of: Callable[[int], str], tiles: Iterable[int]) -> Iterator[Tuple[int, str]]:
    numbers, again = itertools.tee(tiles)
    return zip(numbers, nfs.revalidated(map(path_of, again)))


def as_spans(tiles: Iterable[int]) -> List[List[int]]:
    found: List[List[int]] = []
    for tile in sorted(tiles):
        if found and found[-1][1] >= tile - 1:
            found[-1][1] = tile
        else:
            found.append([tile, tile])
    return found


def _one_by_one(path_of: Callable[[int], str], tiles: Iterable[int], try_stat: bool) -> Iterator[int]:
    listed = None
    names: Set[str] = set()
    for tile, path in _revalidated(path_of, tiles):
        folder, _, name = path.rpartition("/")
        if folder != listed:
            if try_stat and os.path.lexists(path):
                yield tile
                continue
            listed, names = folder, set(_names(folder or "/"))
        if name in names:
            yield tile


def _pattern(name: str) -> Optional[Pattern[str]]:
    """A pattern that finds tile numbers in file names joined by slashes. None if a name holds the number twice."""
    parts = []
    for text, field, width, _ in string.Formatter().parse(name):
        parts.append(re.escape(text))
        if field:
            parts.append("([1-9][0-9]{{{0},}}|[0-9]{{{0}}})".format(int((width or "1d")[:-1])))
    pattern = re.compile("/{}(?=/)".format("".join(parts)))
    return pattern if pattern.groups == 1 else None


def _listed(folder: str, pattern: Pattern[str]) -> Dict[int, bytearray]:
    """Mark the tiles that have an output, one byte each, in pages. A million names would take 100 times the memory."""
    pages: Dict[int, bytearray] = collections.defaultdict(lambda: bytearray(_PAGE))
    names = _names(folder)
    for some in iter(lambda: "/".join(itertools.islice(names, _NAMES_AT_ONCE)), ""):
        for tile in map(int, pattern.findall("/{}/".format(some))):
            pages[tile // _PAGE][tile % _PAGE] = 1
    return pages


def _within(spans: Sequence[Sequence[int]], pages: Dict[int, bytearray]) -> Iterator[List[int]]:
    for low, high in spans:
        first = low // _PAGE
        marks = b"".join(pages.get(page) or bytes(_PAGE) for page in range(first, high // _PAGE + 1))
        for run in re.finditer(b"\1+", marks[low - first * _PAGE : high + 1 - first * _PAGE]):
            yield [low + run.start(), low + run.end() - 1]


def _names(folder: str) -> Iterator[str]:
    try:
        entries = os.scandir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return iter(())
    return (entry.name for entry in entries)


def output_mtimes(template: Template, tiles: List[int]) -> Dict[str, float]:
    times = {}
    for tile, path in _revalidated(_paths(template), tiles):
        with contextlib.suppress(FileNotFoundError):
            times[str(tile)] = nfs.stat(path).st_mtime
    return times


def check_outputs(
    template: Template, spans: Sequence[Sequence[int]], min_bytes: int, receipts: Optional[str]
) -> Dict[str, List[List[int]]]:
    """The tiles whose output is too small, and those whose present output has no line in the file ``receipts``."""
    passed: Dict[str, str] = {}
    nfs.revalidate(receipts or "")
    with contextlib.suppress(FileNotFoundError), open(receipts or "", errors="replace") as lines:
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                passed.update(json.loads(line)["outputs"])
    small, unvalidated = [], []
    for tile, path in _revalidated(_paths(template), _tiles(spans)):
        size, signature = _measure(path)
        if size < min_bytes:
            small.append(tile)
        elif receipts and passed.get(str(tile)) != signature:
            unvalidated.append(tile)
    return {"small": as_spans(small), "unvalidated": as_spans(unvalidated)}


def empty_outputs(template: Template, spans: Sequence[Sequence[int]]) -> List[List[int]]:
    """The tiles whose output is a file of no bytes, a folder with nothing in it, or a link to nothing."""
    found = []
    for tile, path in _revalidated(_paths(template), _tiles(spans)):
        with contextlib.suppress(OSError):
            if not (any(_names(path)) if os.path.isdir(path) else os.path.exists(path) and nfs.stat(path).st_size):
                found.append(tile)
    return as_spans(found)


def _measure(path: str) -> Tuple[int, str]:
    """The bytes in an output's files, and their signature. validate.sh computes the same on the nodes."""
    found = []
    with contextlib.suppress(FileNotFoundError):
        found.append(nfs.stat(path))
        if stat.S_ISDIR(found[0].st_mode):
            found += (nfs.lstat(os.path.join(folder, name)) for folder, _, names in os.walk(path) for name in names)
    regular = [facts for facts in found if stat.S_ISREG(facts.st_mode)]
    size = sum(facts.st_size for facts in regular)
    return size, "{}:{}:{}".format(len(regular), size, max([0] + [facts.st_mtime_ns for facts in regular]))
