"""Check the files of one entry of a training run's folder, and sum them up by family to compare saves."""

import functools
import heapq
import os
import re
import stat
from typing import Any, Dict, List, Optional, Set, Tuple

from ckpt_provider._engine.agent import file_formats, inspection_cache, shards, slim_records, walk

_MOST_OPENED = 20000
_MOST_OTHERS_OPENED = 32
_MOST_FAMILIES = 200
_MOST_FAULTS = 200
_HASH = re.compile(r"[0-9a-f]{16,}")
_TEXT = re.compile(r"\.(txt|md|ya?ml|py|log|out|csv|jsonl|jinja)$").search


@functools.lru_cache(maxsize=4096)
def family_of(name: str) -> str:
    """Files that differ only in their numbers, such as a save's shards, are one family."""
    stem, extension = os.path.splitext(name)
    if not extension[1:2].isalpha() or "-" in extension:
        stem, extension = name, ""
    return re.sub(r"[-_.]?(of-)?[0-9]+", "", _HASH.sub("*", stem)) + extension


def state_of(path: str) -> str:
    """What a scan finds a file to be."""
    return file_formats.UNKNOWN if _TEXT(path) else file_formats.inspect(path)[0]


class Contents:
    """The state of each file of an entry, whatever its layout. A link is followed only if it leads to a file."""

    def __init__(
        self,
        path: str,
        listing: walk.Listing,
        reader: inspection_cache.Reader,
        slimming: Optional[slim_records.Record] = None,
    ) -> None:
        self.states: Dict[str, str] = {}
        self.files: Dict[str, os.stat_result] = {}
        self._validly_empty: Set[str] = set()
        for name, facts in listing:
            self._admit(path, name, facts)
        indexes = {}
        refused: List[str] = []
        for name in self._worth_opening():
            whole_path = os.path.join(path, name) if name else path
            try:
                self.states[name], called = reader.read(file_formats.inspect, whole_path, self.files[name], _is_fault)
            except FileNotFoundError:  # a trainer may be removing it
                del self.files[name]
                continue
            except PermissionError:
                if not name:
                    raise
                refused += [name] if file_formats.TENSORS(name) else []
                continue
            if called:
                indexes[name] = called
        self.on_disk = set(self.files)
        if slimming:
            self.files.update(slimming.listing())
            self.states.update({name: each.state for name, each in slimming.missing.items()})
        self._gaps, self._stated = shards.missing(set(self.files), self._validly_empty, indexes)
        self._gaps += [(name, "has {}, which this account may not read".format(name), False) for name in refused]

    def _admit(self, path: str, name: str, facts: os.stat_result) -> None:
        is_data = not name or file_formats.TENSORS(name) or file_formats.INDEX(name)
        if stat.S_ISLNK(facts.st_mode):
            try:
                target = os.stat(os.path.join(path, name))
            except OSError:
                self.states.update({name: file_formats.DANGLING} if is_data else {})
                return
            facts = target if stat.S_ISREG(target.st_mode) else facts
        if facts.st_size:
            self.files[name] = facts
        elif is_data and not name.endswith(".distcp"):  # a rank with nothing to save writes an empty one
            self.states[name] = file_formats.EMPTY
        elif is_data:
            self._validly_empty.add(name)

    def _worth_opening(self) -> List[str]:
        known, others = [], []
        for name, facts in self.files.items():
            if stat.S_ISREG(facts.st_mode):
                if file_formats.TENSORS(name) or file_formats.INDEX(name) or file_formats.JSON(name):
                    known.append(name)
                elif not _TEXT(name):
                    others.append(name)

        def largest(count: int, names: List[str]) -> List[str]:
            return heapq.nlargest(count, names, key=lambda name: self.files[name].st_size)

        return largest(_MOST_OPENED, known) + largest(_MOST_OTHERS_OPENED, others)

    def faults(self) -> List[shards.Gap]:
        """The first fault in each family of files."""
        found = [
            (name, "has {} {}".format(name, state) if name else "is " + state, True)
            for name, state in sorted(self.states.items())
            if state in file_formats.FAULTS
        ]
        first: Dict[str, shards.Gap] = {}
        for name, text, is_certain in found + self._gaps:
            first.setdefault(family_of(name), (family_of(name), text, is_certain))
        return list(first.values())[:_MOST_FAULTS]

    def sound_bytes(self) -> int:
        bad = (*file_formats.FAULTS, file_formats.BLANK)
        return sum(self.files[name].st_size for name in self.on_disk if self.states.get(name) not in bad)

    def families(self, own: walk.Listing, of_the_save: Set[str]) -> Dict[str, List[Any]]:
        """
        By family: the fields of ``families.Family``, in its order. A file with a fault is as good as missing.

        :param of_the_save: The files that were written with the save, and not added later.
        """
        grouped: Dict[str, List[str]] = {}
        for name, _ in own:
            if name in self.files or name in self.states:
                grouped.setdefault(family_of(name), []).append(name)
        rows = {family: self._sum_up(names, of_the_save) for family, names in grouped.items()}
        if len(rows) > _MOST_FAMILIES:  # a folder for each tensor: only the sum of those can be compared
            merged: Dict[str, List[str]] = {}
            for family, names in grouped.items():
                top, slash, _ = family.partition("/")
                merged.setdefault(top + "/*" if slash else "*" + os.path.splitext(top)[1], []).extend(names)
            rows = {family: self._sum_up(names, of_the_save) for family, names in merged.items()}
        return dict(heapq.nlargest(_MOST_FAMILIES, rows.items(), key=lambda item: item[1][2]))

    def _sum_up(self, names: List[str], of_the_save: Set[str]) -> List[Any]:
        sound = [name for name in names if self.states.get(name) not in file_formats.FAULTS]
        sizes = [self.files[name].st_size for name in sound if name in self.files]
        states = [self.states.get(name) for name in sound]
        return [
            names[-1],
            len(sizes),
            sum(sizes),
            min(sizes, default=0),
            states.count(file_formats.WHOLE) + states.count(file_formats.PLAUSIBLE),
            states.count(file_formats.PADDED) + states.count(file_formats.BLANK),
            not of_the_save.isdisjoint(names),
            self._stated.issuperset(names),
        ]


def _is_fault(result: Tuple[str, List[str]]) -> bool:
    return result[0] not in (file_formats.WHOLE, file_formats.PLAUSIBLE, file_formats.UNKNOWN)
