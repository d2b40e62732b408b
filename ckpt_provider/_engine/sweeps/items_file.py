"""Read the text of an items file: a table, JSON, JSON Lines, or one item a line. No I/O."""

import csv
import io
import itertools
import json
import posixpath
import re
from collections.abc import Collection, Iterator

from ckpt_provider._engine.config.encodings import as_saved
from ckpt_provider._engine.sweeps import items
from ckpt_provider._engine.sweeps.items import PLAIN_FIELD, Items, field_key
from ckpt_provider.errors import InputError

MAX_BYTES = 64 << 20
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_TABLES = (".csv", ".tsv", ".tab", ".psv")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_ROWS_SEARCHED = 20
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean|count):?", re.IGNORECASE)

_Row = tuple[int, list[str]]
"""The number of the line that a row begins on, and its cells."""


def read(text: str, path: str, needed: Collection[str]) -> Items:
    """:param needed: The keys of the fields in ``item_output``. A table's header is known by them."""
    try:
        return _by_kind(_decoded(text, path), posixpath.splitext(path)[1].lower(), set(needed))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _decoded(text: str, path: str) -> str:
    if path.lower().endswith(_SPREADSHEETS):
        raise InputError("it is a spreadsheet; save it as CSV, in UTF-8")
    if len(text.encode(errors="surrogateescape")) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES >> 20} MiB; split the sweep")
    try:
        text = re.sub(r"\r+\n|\r", "\n", as_saved(text))
    except UnicodeDecodeError:
        raise InputError("it is damaged, or is not a text file; save it as UTF-8") from None
    # In another encoding, a name would make another path than it does in UTF-8.
    if odd := re.search("[\0\x1a\ufeff\ud800-\udfff]", text):
        line = text.count("\n", 0, odd.start()) + 1
        raise InputError(f"line {line} is not plain UTF-8 text; save the file as UTF-8")
    return text


def _by_kind(text: str, extension: str, needed: set[str]) -> Items:
    if extension in _TABLES:
        return _table(text, needed, "\t" if extension in (".tsv", ".tab") else ",")
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    items.check_count(min(1, len(lines)))
    first = lines[0][1]
    if extension in (".json", ".jsonl", ".ndjson") or re.match(r'\[?\s*\{\s*"|\[\s*"', text.lstrip()):
        if first.startswith("["):
            return items.from_list(_json(text, 1))
        return items.from_entries((f"line {number}", _json(line, number)) for number, line in lines)
    if needed != {PLAIN_FIELD} or PLAIN_FIELD in map(field_key, re.split("[,;\t|]", first.replace('"', ""))):
        return _table(text, needed, "\t")
    for number, line in lines:
        if line.startswith("#"):
            raise InputError(f"line {number} may be a comment or an item; remove it, or list the items as JSON Lines")
    return Items((PLAIN_FIELD,), [(line,) for _, line in lines])


def _json(text: str, first_line: int) -> object:
    try:
        return items.from_json(text)
    except json.JSONDecodeError as error:
        raise InputError(f"line {first_line + error.lineno - 1} is not JSON: {error.msg}") from None
    except (InputError, RecursionError) as error:
        raise InputError(f"line {first_line}: {error}") from None


def _table(text: str, needed: set[str], usual: str) -> Items:
    delimiters = list(dict.fromkeys([usual, *_DELIMITERS]))
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name it
        text, delimiters = text[declared.end() - 1 :], [declared[1]]
    lines = io.StringIO(text).readlines()
    delimiter = _find_delimiter(lines, needed, delimiters)
    (_, header), *rows = itertools.islice(_rows(lines, delimiter, strict=True), items.MAX_ITEMS + 2)
    named = [index for index, name in enumerate(header) if name]
    unnamed = [index for index, name in enumerate(header) if not name]
    naming = [index for index in named if field_key(header[index]) in needed]
    for number, cells in rows:
        if len(cells) <= named[-1] or any(cells[len(header) :]):
            raise InputError(
                f"line {number} has {len(cells)} of the header's {len(header)} columns. Give every row all of them, "
                f"and put a value in double quotes if it holds {_DELIMITERS.get(delimiter, delimiter)}"
            )
        for index in (index for index in unnamed if any(cells[index : index + 1])):
            raise InputError(f"column {index + 1} has a value on line {number}, but no name in the header")
        if cells == header:
            raise InputError(f"line {number} repeats the header; remove it")
        if not any(cells[index] for index in naming):
            raise InputError(f"line {number} has no {header[naming[0]]} to name its output; give it one, or remove it")
    for number, cells in rows[-1:]:
        values = [cells[index] for index in named]
        if not all(values) and _SUMMARY.fullmatch(next(filter(None, values))):
            raise InputError(f"line {number} seems to be a row of totals, and not an item; remove it")
    fields = tuple(header[index] for index in named)
    return Items(fields, [tuple(cells[index] for index in named) for _, cells in rows])


def _find_delimiter(lines: list[str], needed: set[str], delimiters: list[str]) -> str:
    """The one with which the first row names the needed fields."""
    tops = {each: list(itertools.islice(_rows(lines, each, strict=False), _ROWS_SEARCHED)) for each in delimiters}
    items.check_count(max(map(len, tops.values())))
    headers = {
        delimiter: found
        for delimiter, rows in tops.items()
        if (found := next((row for row in rows if needed <= set(map(field_key, row[1]))), None))
    }
    if not headers:
        number, cells = max((rows[0] for rows in tops.values() if rows), key=lambda row: len(row[1]))
        lacking = ", ".join(sorted(needed - set(map(field_key, cells))))
        raise InputError(
            f"its header, line {number}, has no column {lacking}, which item_output needs. It has {cells!r:.200}. "
            f"For a file with no header and one item a line, end its name in .txt and write {{{PLAIN_FIELD}}}"
        )
    fitting = [delimiter for delimiter, header in headers.items() if header == tops[delimiter][0]]
    if not fitting:
        number = min(number for number, _ in headers.values())
        raise InputError(f"the header seems to be on line {number}; remove the title or comments above it")
    if len(splitting := [each for each in fitting if len(headers[each][1]) > 1]) > 1:
        raise InputError(f"its columns may be split by {' or by '.join(map(_DELIMITERS.__getitem__, splitting))}")
    return (splitting or fitting)[0]


def _rows(lines: list[str], delimiter: str, *, strict: bool) -> Iterator[_Row]:
    """The rows that are not blank. Spaces around a value belong to it only inside quotes."""
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 0
    try:
        for cells in reader:
            source = "".join(lines[start : reader.line_num])
            if any(map(str.strip, cells)):
                yield start + 1, [cell if _is_quoted(cell, source) else cell.strip() for cell in cells]
            start = reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(f"check the quotes in the row that begins on line {start + 1}: {error}") from None


def _is_quoted(cell: str, source: str) -> bool:
    return '"' in source and '"{}"'.format(cell.replace('"', '""')) in source
