"""
Read a sweep's stored list of items, and find the files of a glob.

A list is two lines of JSON: the fields and every item's name, then the items' values. Both are in the order of the
items' numbers. The file is named after its checksum and never changes, so what was read of it may be kept.
"""

import collections
import contextlib
import errno
import functools
import glob
import hashlib
import itertools
import json
import os
import time
from typing import Any, Dict, Iterator, List, Optional, Sequence
from urllib.parse import quote

from ckpt_provider._engine.agent import files

PAGE = 1000
"""items.sh has the same number."""
_UNUSED_SECONDS = 24 * 3600
_LONGEST_SHOWN = 300


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _line(item_list: str, index: int) -> Any:
    with open(item_list, "rb") as file:
        data = file.read()
    if os.path.basename(item_list) != checksum(data) + ".jsonl":
        raise OSError(errno.EILSEQ, "The list of items is damaged; docs/state.md says how to recover", item_list)
    return json.loads(os.fsdecode(data.split(b"\n")[index]))


@functools.lru_cache(maxsize=16)
def _head(item_list: str) -> Any:
    return _line(item_list, 0)


@functools.lru_cache(maxsize=1)
def _values(item_list: str) -> Any:
    return _line(item_list, 1)


def names_of(item_list: str) -> List[str]:
    names: List[str] = _head(item_list)["names"]
    return names


def _numbers(spans: Sequence[Sequence[int]]) -> Iterator[int]:
    return (number for low, high in spans for number in range(low, high + 1))


def item_names(item_list: str, spans: Sequence[Sequence[int]]) -> List[str]:
    names = names_of(item_list)
    return [names[number] for number in _numbers(spans)]


def shortened(value: str) -> str:
    return value if len(value) <= _LONGEST_SHOWN else value[:_LONGEST_SHOWN] + "..."


def item_rows(item_list: str, numbers: Sequence[int], most_characters: int) -> List[List[str]]:
    """For display: the fields, and then the name and the values of as many of these items as fit."""
    names, values = names_of(item_list), _values(item_list)
    rows = [_head(item_list)["fields"]]
    for number in numbers:
        row = [shortened(each) for each in [names[number], *values[number]]]
        most_characters -= sum(len(each) + 4 for each in row)
        if most_characters < 0:
            break
        rows.append(row)
    return rows


def write_item_pages(item_list: str, spans: Sequence[Sequence[int]], folder: str) -> None:
    """Write these items for the jobs of one array, in the form that items.sh describes."""
    names, values = names_of(item_list), _values(item_list)
    prefixes = ["ITEM_{}=".format(key.upper()) for key in _head(item_list)["fields"]]
    pages: Dict[int, List[str]] = collections.defaultdict(lambda: [""] * PAGE)
    for number in _numbers(spans):
        words = [names[number], *(prefix + value for prefix, value in zip(prefixes, values[number]))]
        quoted = " ".join(quote(os.fsencode(word), safe="/=") for word in words)
        pages[number // PAGE][number % PAGE] = "{} {} ;".format(number, quoted)
    for page, lines in pages.items():
        files.write(os.path.join(folder, str(page)), "\n".join(lines).rstrip("\n") + "\n")


def write_done_items(item_list: str, spans: Sequence[Sequence[int]], outputs: str, path: str) -> None:
    """Write these items as JSON Lines, each with the path of its output in the folder ``outputs``."""
    names, values, keys = names_of(item_list), _values(item_list), _head(item_list)["fields"]

    def line(number: int) -> str:
        fields = dict(zip(keys, values[number]), previous_output=os.path.join(outputs, names[number]))
        fields.pop("output", None)
        # Whatever the locale, UTF-8 is read as such, and other bytes become JSON's escapes for surrogates.
        text = os.fsencode(json.dumps(fields, ensure_ascii=False)).decode(errors="surrogateescape")
        return os.fsdecode(text.encode(errors="backslashreplace")) + "\n"

    files.write(path, "".join(map(line, _numbers(spans))))


def prune_item_lists(folder: str, wanted: List[str]) -> None:
    """Remove the other lists, unless one is so new that a run may be about to enter it in the ledger."""
    for name in set(files.names_in(folder)) - set(wanted):
        with contextlib.suppress(OSError):
            if time.time() - os.path.getmtime(os.path.join(folder, name)) > _UNUSED_SECONDS:
                os.unlink(os.path.join(folder, name))


def matching_paths(folder: str, pattern: str, limit: int) -> List[str]:
    """Up to ``limit`` paths in the folder that match, each from there on."""
    start = os.path.join(folder, "")
    found = itertools.islice(glob.iglob(glob.escape(start) + pattern, recursive=True), limit)
    return sorted({path[len(start) :].rstrip("/") for path in found} - {""})


def first_link(folder: str, names: List[str]) -> Optional[str]:
    return next((name for name in names if os.path.islink(os.path.join(folder, name))), None)
