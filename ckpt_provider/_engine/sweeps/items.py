"""Items as tables of text, from a list or a grid. No I/O."""

import ast
import contextlib
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ckpt_provider.errors import InputError

MAX_ITEMS = 250_000
PLAIN_FIELD = "item"
_LONGEST_VALUE = 100_000  # Linux starts no program with a variable of more than 128 KiB


def field_key(name: str) -> str:
    """What identifies a field: ``Sample ID`` and ``sample_id`` are one, and a job gets it as ``$ITEM_SAMPLE_ID``."""
    return re.sub(r"[^a-z0-9_]+", "_", name.strip().lower())


def variable(name: str) -> str:
    return f"ITEM_{field_key(name).upper()}"


@dataclass(frozen=True)
class Items:
    fields: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def __post_init__(self) -> None:
        check_count(len(self.rows))
        seen: dict[str, str] = {}
        for name in self.fields:
            if not field_key(name).strip("_"):
                raise InputError(f"the field {name!r} cannot name a variable; use the letters a to z, or digits")
            if field_key(name) in seen:
                raise InputError(f"the fields {seen[field_key(name)]!r} and {name!r} are both ${variable(name)}")
            seen[field_key(name)] = name
        for row in self.rows:
            text = "".join(row)
            if not (text.isprintable() and len(text) < _LONGEST_VALUE // 4):
                self._check_values(row)

    def _check_values(self, row: tuple[str, ...]) -> None:
        for name, value in zip(self.fields, row, strict=True):
            if re.search("[\0\ud800-\udc7f\udd00-\udfff]", value):
                raise InputError(f"the {name} of {self.describe(row)} holds a NUL, or is not valid Unicode")
            if len(value.encode(errors="surrogateescape")) > _LONGEST_VALUE:
                raise InputError(f"the {name} of {self.describe(row)} is over {_LONGEST_VALUE:,} bytes; give a path")

    def describe(self, row: tuple[str, ...]) -> str:
        return f"({', '.join(f'{name}={value[:60]!r}' for name, value in zip(self.fields, row, strict=True))})"


def check_count(count: int) -> None:
    if not count:
        raise InputError("there are no items")
    if count > MAX_ITEMS:
        raise InputError(f"there are more than {MAX_ITEMS:,} items; split the sweep")


def from_list(given: Any) -> Items:
    """From mappings or plain values. A text is a list in JSON or Python, or has one plain item on each line."""
    if isinstance(given, str):
        lines = given.split("\n")
        given = _literal(given) if given.startswith(("[", "{", "(")) else [*filter(None, map(str.strip, lines))]
    if not _is_list(given):
        raise InputError('write a list, such as ["a", "b"] or [{"lr": "1e-3"}, {"lr": "1e-4"}]')
    return from_entries((f"item {number}", each) for number, each in enumerate(given, 1))


def from_entries(entries: Iterable[tuple[str, Any]]) -> Items:
    """:param entries: Each is what to call it in a message, and a mapping or a plain value."""
    fields: dict[Any, Any] = {}
    rows: list[tuple[str, ...]] = []
    for place, entry in itertools.islice(entries, MAX_ITEMS + 1):
        values = entry if isinstance(entry, Mapping) else {PLAIN_FIELD: entry}
        fields = fields if rows else dict(values)
        if values.keys() != fields.keys():
            own, first = (", ".join(map(str, each)) or "none" for each in (values, fields))
            raise InputError(f"{place} has the fields {own}, but the first has {first}; give all items the same")
        rows.append(tuple(_text(values[name], f"the {name} of {place}") for name in fields))
    return Items(tuple(map(str, fields)), rows)


def from_grid(given: Any) -> Items:
    """From each field's values. A text is a mapping in JSON or Python, or has lines like ``lr=1e-3,1e-4``."""
    if isinstance(given, str):
        given = _literal(given) if given.startswith("{") else _grid_lines(given)
    if not (isinstance(given, Mapping) and given):
        raise InputError('write the values of each field, such as {"lr": ["1e-3", "1e-4"], "seed": [1, 2]}')
    axes = []
    for name, values in given.items():
        some = itertools.islice(values, MAX_ITEMS + 1) if _is_list(values) else [values]
        axes.append([_text(value, f"a value of {name}") for value in some])
        if not axes[-1]:
            raise InputError(f"{name} has no values")
    check_count(math.prod(map(len, axes)))
    return Items(tuple(map(str, given)), list(itertools.product(*axes)))


def _grid_lines(text: str) -> dict[str, Any]:
    pairs = []
    for line in filter(str.strip, text.split("\n")):
        name, equals, listed = map(str.strip, line.partition("="))
        values = [value.strip() for value in listed.split(",")]
        if not (equals and all(values)) or re.search(r"""[][{}"']|=""", listed):
            raise InputError(f"cannot read {line!r}; write a line like lr=1e-3,1e-4 for each field, or write JSON")
        pairs.append((name, values))
    return _once_each(pairs)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _text(value: object, what: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Iterable):
        raise InputError(f"{what} is a {type(value).__name__}, which no variable can hold; write it as text")
    return "" if value is None else str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise InputError(f"{name} is given twice")
        found[name] = _as_written(value)
    return found


def _as_written(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_written, value))
    return json.dumps(value) if isinstance(value, bool) else value


_JSON = json.JSONDecoder(object_pairs_hook=_once_each, parse_float=str, parse_int=str, parse_constant=str)


def from_json(text: str) -> Any:
    """Numbers, ``true`` and ``false`` stay the text that they were written as."""
    return _as_written(_JSON.decode(text))


def _literal(text: str) -> Any:
    """Read what a form wrote as JSON, or a template as Python."""
    try:
        return from_json(text)
    except (json.JSONDecodeError, RecursionError) as error:
        fault = error
    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(_NumbersAsText(text).visit(ast.parse(text, mode="eval")))
    raise InputError(f"cannot read it as JSON: {fault}. Put each value in straight double quotes")


class _NumbersAsText(ast.NodeTransformer):
    def __init__(self, source: str) -> None:
        self._lines = source.encode().splitlines()

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return self._source_of(node) if isinstance(node.value, int | float) else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self._source_of(node)

    def _source_of(self, node: ast.expr) -> ast.expr:
        return ast.Constant(self._lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode())
