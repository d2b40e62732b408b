"""
The stored list of a sweep's items, which gives each item its number for good. No I/O.

A list is never changed. Each run makes the next from the latest: it keeps every name that the sweep has ever had, at
its number, and holds the values of its own items only. ``agent/items.py`` reads it on the login node.
"""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from ckpt_provider._engine.agent.items import checksum
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.state.store import DamagedError, require_known_format
from ckpt_provider._engine.sweeps.items import Items, field_key


@dataclass(frozen=True)
class ItemList:
    names: list[str] = field(default_factory=list)
    """By number."""
    keys: list[str] = field(default_factory=list)
    values: list[list[str] | None] = field(default_factory=list)
    """By number. None for an item that the run does not list."""

    @classmethod
    def parse(cls, text: str | None, path: str) -> Self:
        if text is None or not path.endswith(f"/{checksum(text.encode(errors='surrogateescape'))}.jsonl"):
            raise DamagedError.of(path, "it is gone" if text is None else "it has been changed or cut short")
        head, values = map(json.loads, text.split("\n")[:2])
        require_known_format(path, head["format"], highest=1)
        return cls(head["names"], head["fields"], values)

    @cached_property
    def text(self) -> str:
        lines = ({"format": 1, "fields": self.keys, "names": self.names}, self.values)
        return "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in lines)

    @cached_property
    def id(self) -> str:
        return checksum(self.text.encode(errors="surrogateescape"))

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    @cached_property
    def listed(self) -> Ranges:
        return Ranges.of(number for number, row in enumerate(self.values) if row is not None)

    def followed_by(self, items: Items, names: list[str]) -> "ItemList":
        rows = dict(zip(names, items.rows, strict=True))
        every = [*self.names, *(name for name in names if name not in self.numbers)]
        values = [list(rows[name]) if name in rows else None for name in every]
        return ItemList(every, list(map(field_key, items.fields)), values)

    def changed_since(self, earlier: "ItemList") -> Ranges:
        """The items of both lists that differ in a field that both have."""
        shared = [(self.keys.index(key), index) for index, key in enumerate(earlier.keys) if key in self.keys]
        return Ranges.of(
            number
            for number, (now, then) in enumerate(zip(self.values, earlier.values, strict=False))
            if now and then and any(now[here] != then[there] for here, there in shared)
        )
