"""Find the shards that a checkpoint lacks, from what its indexes and its files' own names call for. No I/O."""

import collections
import posixpath
import re
from typing import Dict, Iterator, List, Set, Tuple

Gap = Tuple[str, str, bool]
"""A file of the set that is not whole, what is missing, and whether that is certain."""

_COUNTED = re.compile(
    r"(?<![0-9])(?P<number>[0-9]{1,9})-of-(?P<total>[0-9]{1,9})"
    r"|world_size_(?P<world>[0-9]{1,9})_rank_(?P<rank>[0-9]{1,9})"
)
_RANK = re.compile(r"(rank[-_]?|rng_state_|random_states_|^__|/__)([0-9]{1,9})")
_TEXT = re.compile(r"\.(txt|md|ya?ml|log|out|err|csv|jsonl?|png|jpg)$")
_NUMBER = re.compile(r"[0-9]+")


def missing(present: Set[str], validly_empty: Set[str], indexes: Dict[str, List[str]]) -> Tuple[List[Gap], Set[str]]:
    """
    Returns the gaps, and the files whose number is stated, by an index or by their names.

    :param present: The files that are not empty.
    :param validly_empty: The files that are empty and are allowed to be.
    :param indexes: The files that each index calls for, by their path from its folder.
    """
    gaps: List[Gap] = []
    stated: Set[str] = set()
    for index, names in sorted(indexes.items()):
        called = {posixpath.normpath(posixpath.join(posixpath.dirname(index), name)) for name in names}
        inside = {name for name in called if not name.startswith(("/", "../"))}
        stated |= inside
        # Loaders prefer a single file to an index that an earlier save left beside it.
        if inside - present and index.rpartition(".index")[0] not in present:
            name = min(inside - present)
            gaps.append((name, "lacks {}, which {} lists".format(name, index), True))
    data = {name for name in present if not _TEXT.search(name)}
    # With several counts in a name, as for pipeline stages, not every pairing exists.
    counted = {name for name in data if name.count("-of-") <= 1 and _COUNTED.search(name)}
    gaps += _short_sets(counted)
    stated |= counted
    # Where an index lists the files, a rank that it leaves out had nothing to save.
    indexed = {posixpath.dirname(index) for index in indexes if index.endswith(".metadata")}
    rest = {name for name in (data | validly_empty) - stated if "-of-" not in name}
    rest = {name for name in rest if not (name.endswith(".distcp") and posixpath.dirname(name) in indexed)}
    return gaps + list(_skipped_ranks(rest)), stated


def _short_sets(names: Set[str]) -> Iterator[Gap]:
    """Find sets like ``1-of-4`` that lack shards. Saving over a set of another size leaves two; one whole is enough."""
    sets: Dict[Tuple[str, str], Dict[int, Dict[int, str]]] = collections.defaultdict(dict)
    for found in filter(None, map(_COUNTED.search, sorted(names))):
        name = found.string
        folder, base = posixpath.split(name[: found.start()] + name[found.end() :])
        number, total = found.group("number", "total") if found.group("total") else found.group("rank", "world")
        sets[folder, _NUMBER.sub("", base)].setdefault(int(total), {})[int(number)] = name
    for sizes in sets.values():
        if all(len(shards) < total for total, shards in sizes.items()):
            total, shards = max(sizes.items())
            name = shards[min(shards)]
            yield name, "has {} of the {} shards like {}".format(len(shards), total, name), True


def _skipped_ranks(names: Set[str]) -> Iterator[Gap]:
    """Ranks count from 0. Where a name has several, as for data and model parallelism, every pairing is there."""
    sets: Dict[str, Dict[Tuple[int, ...], str]] = collections.defaultdict(dict)
    for name in names:
        ranks = tuple(int(number) for _, number in _RANK.findall(name))
        if ranks:
            # Ranks differ in how many .distcp files they write.
            sets[re.sub(r"_[0-9]+\.distcp$", "", _RANK.sub(r"\1", name))][ranks] = name
    for _, shards in sorted(sets.items()):
        expected = 1
        for column in zip(*shards):
            expected *= max(column) + 1
        if len(shards) < expected and (len(shards) > 1 or expected == 2):  # one alone may name a LoRA's rank
            name = shards[max(shards)]
            yield name, "has {} of the {} ranks up to {}".format(len(shards), expected, name), False
