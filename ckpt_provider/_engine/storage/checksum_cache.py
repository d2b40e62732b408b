"""
Cache the checksums of one entry of a folder, so that no file is hashed twice and no object is asked about twice.

The hasher appends the digests of local files, and we store what S3 said of each object. Each is stored with the size
and times of its file or object, and so is ignored once that changes. Whatever cannot be read is found out again.
"""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import ValidationError

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import Stored, encode
from ckpt_provider._engine.state.stored_part import StoredPart
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall


class ObjectFacts(StoredPart):
    """What an object's headers said."""

    signature: tuple[int, str, float]
    expected: dict[str, str] = {}
    """The digest that each checksum spec must give, the cheapest first."""
    guessed: bool = False
    """The sizes of its parts are a guess."""
    candidates: list[dict[str, str]] = []
    """If S3 does not tell the sizes of its parts: what ``expected`` would be for each likely size."""
    fault: str = ""
    asked: float = 0
    """When the server said too little for ``expected``, by Airflow's clock."""
    expires: str = ""
    run_id: str = ""
    """The training run that uploaded it, if we did."""


class _Objects(Stored):
    objects: dict[str, ObjectFacts] = {}


@dataclass
class ChecksumCache:
    base: str
    objects: dict[str, ObjectFacts] = field(default_factory=dict)
    """By URI."""
    digests: dict[tuple[str, tuple[int, ...], str], str] = field(default_factory=dict)
    """By file, its size, mtime and ctime, and the checksum spec."""
    changed: bool = False

    @classmethod
    def of(cls, state: str, member: str) -> Self:
        return cls(f"{state}/receipts/{digest(member)}")

    @property
    def digests_path(self) -> str:
        return f"{self.base}.digests.jsonl"

    @property
    def _objects_path(self) -> str:
        return f"{self.base}.objects.json"

    def read_digests(self) -> AgentCall[Any]:
        return op(api.read, path=self.digests_path)

    def read_objects(self) -> AgentCall[Any]:
        return op(api.read, path=self._objects_path)

    def take_digests(self, text: str | None) -> None:
        for line in filter(None, (text or "").split("\n")):
            with contextlib.suppress(ValueError, KeyError, TypeError):
                row: dict[str, Any] = json.loads(line)
                if row["format"] == 1:
                    self.digests[row["file"], tuple(row["signature"]), row["recipe"]] = row["digest"]

    def take_objects(self, text: str | None) -> None:
        with contextlib.suppress(ValueError, ValidationError):
            self.objects = _Objects.model_validate(json.loads(text or "{}")).objects

    def write(self) -> AgentCall[Any]:
        return op(api.write, path=self._objects_path, text=encode(_Objects(objects=self.objects)))

    def remove(self) -> list[AgentCall[Any]]:
        return [op(api.remove, path=path) for path in (self.digests_path, self._objects_path)]
