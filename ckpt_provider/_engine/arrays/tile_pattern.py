"""Paths and names with ``{tile}`` in them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ckpt_provider.errors import InputError

_FIELD = re.compile(r"\{tile(?::(0[1-9][0-9]?)d?)?\}")


@dataclass(frozen=True)
class TilePattern:
    """``{tile}`` is the tile's number and ``{tile:04d}`` pads it. Every other character stands for itself."""

    texts: tuple[str, ...]
    widths: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, what: str = "the pattern") -> "TilePattern":
        parts = _FIELD.split(text)
        if len(parts) == 1 or any("{tile" in part for part in parts[::2]):
            raise InputError(f"{what} {text!r} must hold {{tile}}, or {{tile:04d}} for a padded number")
        return cls(tuple(parts[::2]), tuple(width or "" for width in parts[1::2]))

    def split_folder(self) -> tuple[str, "TilePattern"]:
        """The folder that all tiles share, and the rest."""
        folder, slash, start = self.texts[0].rpartition("/")
        return folder or slash or ".", TilePattern((start, *self.texts[1:]), self.widths)

    def inside(self, folder: str) -> "TilePattern":
        *texts, last = (f"{folder.rstrip('/')}/{self.texts[0]}", *self.texts[1:])
        return TilePattern((*texts, last.rstrip("/")), self.widths)

    def _with_fields(self, texts: Iterable[str]) -> str:
        fields = [f"{{tile:{width}d}}" if width else "{tile}" for width in self.widths]
        return "".join(text + field for text, field in zip(texts, [*fields, ""], strict=True))

    def __str__(self) -> str:
        return self._with_fields(self.texts)

    @property
    def template(self) -> str:
        """For ``str.format``."""
        return self._with_fields(text.replace("{", "{{").replace("}", "}}") for text in self.texts)

    def tile_of(self, name: str) -> int | None:
        match = re.fullmatch("([0-9]{1,15})".join(map(re.escape, self.texts)), name)
        return int(match[1]) if match and self.template.format(tile=int(match[1])) == name else None
