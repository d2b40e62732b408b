"""``item_output``, and the outputs that it gives to items. No I/O."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.config.yaml_files import nearest
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.sweeps.items import Items, field_key
from ckpt_provider.errors import InputError

_LONGEST_NAME = 255
_NO_NAMES = {"", ".", "..", STATE_FOLDER}


@dataclass(frozen=True)
class ItemPattern:
    """A path in which ``{lr}`` stands for an item's field. An item's *name* is its output's path inside ``folder``."""

    folder: str
    """The folder that all outputs share."""
    texts: tuple[str, ...]
    keys: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = re.split(r"\{([^{}:!/]+)\}", text.rstrip("/"))
        if len(parts) == 1 or re.search("[{}]", "".join(parts[::2])):
            raise InputError(
                f"{argument('item_output')} {text!r} must hold fields in braces, as out/{{name}}.txt does, "
                "and no other braces. A value stands there as it was written, so a field takes no format"
            )
        folder, slash, start = parts[0].rpartition("/")
        pattern = cls(folder or slash or ".", (start, *parts[2::2]), tuple(map(field_key, parts[1::2])))
        if fault := _fault("x".join(pattern.texts)):
            raise InputError(f"{argument('item_output')} {text!r} {fault} after its first field")
        return pattern

    @property
    def name_pattern(self) -> str:
        return "".join(f"{text}{{{key}}}" for text, key in zip(self.texts, self.keys, strict=False)) + self.texts[-1]

    @property
    def shape(self) -> str:
        """
        What identifies the sweep: the pattern with ``{tile}`` for each field.

        So an item is still known by its output after a column is renamed, or the pattern's fields change places.
        """
        return f"{self.folder.rstrip('/')}/{'{tile}'.join(self.texts)}"

    def names(self, items: Items) -> list[str]:
        """Each item's name. They are all different, and all lie inside the folder."""
        keys = list(map(field_key, items.fields))
        for key in (key for key in self.keys if key not in keys):
            meant = f"did you mean {{{near}}}?" if (near := nearest(key, keys, 0.6)) else f"they have {', '.join(keys)}"
            raise InputError(f"{argument('item_output')} holds {{{key}}}, which is no field of the items; {meant}")
        if "output" in keys and (self.texts, self.keys) != (("", ""), ("output",)):
            raise InputError("rename the field output, since $ITEM_OUTPUT is the whole path of an item's output")
        template = "{}".join(self.texts).format(*(f"{{{keys.index(key)}}}" for key in self.keys))
        by_name: dict[str, tuple[str, ...]] = {}
        for row in items.rows:
            name = template.format(*row)
            if fault := _fault(name):
                advice = " Use {name} or {stem} in place of {path}" if "path" in self.keys and "stem" in keys else ""
                raise InputError(
                    f"the output {name!r:.300} of the item {items.describe(row)} {fault}. "
                    f"Every output must lie inside {self.folder}.{advice}"
                )
            if name in by_name:
                raise InputError(_shared_output(name, items, by_name[name], row))
            by_name[name] = row
        for outer, inner in nested(by_name, by_name):
            raise InputError(f"the output {inner!r} would lie inside {outer!r}, which is another item's")
        return list(by_name)


def _fault(name: str) -> str:
    for part in name.split("/"):
        if part in _NO_NAMES:
            return f"has {part!r} for a name" if part else "has an empty name, or a slash too many"
        if len(part) > _LONGEST_NAME // 4 and len(part.encode(errors="surrogateescape")) > _LONGEST_NAME:
            return f"has a name of more than {_LONGEST_NAME} bytes"
    return ""


def _shared_output(name: str, items: Items, first: tuple[str, ...], second: tuple[str, ...]) -> str:
    differing = [field for field, one, other in zip(items.fields, first, second, strict=True) if one != other]
    if not differing:
        return f"the item {items.describe(first)} is listed twice, and both would write {name!r}; remove one"
    return (
        f"the items {items.describe(first)} and {items.describe(second)} would both write {name!r}; "
        f"add a field in which they differ, such as {{{field_key(differing[-1])}}}, to {argument('item_output')}"
    )


def folders_of(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def nested(outer: Collection[str], inner: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each name of ``inner`` that lies in one of ``outer``, after that one."""
    return ((folder, name) for name in inner for folder in folders_of(name) if folder in outer)
