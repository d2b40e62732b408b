"""A ledger on the cluster that any number of writers share, by compare and swap."""

import contextlib
import json
import posixpath
import re
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import LoadedLedger
from ckpt_provider._engine.state.stored_part import StoredPart
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import InputError, OutageError

STATE_FOLDER = ".ckpt"
_CONFLICTS = 12


class Stored(StoredPart):
    """One file under ``.ckpt/``. Each model inside it is a :class:`StoredPart`."""

    FORMAT: ClassVar[int] = 1
    """The highest number that it reads and writes. Raise it if older releases would misread the file."""

    format: int = Field(0, ge=1, strict=True)
    """The format of the file that was read, or ``FORMAT`` if the value is new."""

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        self.format = self.format or self.FORMAT
        if self.format > self.FORMAT:
            raise ValueError(f"format {self.format} is newer than {self.FORMAT}")
        return self

    def format_to_write(self) -> int:
        """A file that uses nothing of the newest format may state an older one, which more releases can read."""
        return self.FORMAT


_T = TypeVar("_T")
_S = TypeVar("_S", bound=Stored)


class ConflictError(OutageError):
    """Another writer changed the ledger first. Read it again, and decide again."""


async def retry_on_conflict(attempt: Callable[[], Awaitable[_T]]) -> _T:
    """Run ``attempt`` again each time that another writer changes the ledger first, up to a limit."""
    for _ in range(_CONFLICTS):
        with contextlib.suppress(ConflictError):
            return await attempt()
    return await attempt()


class DamagedError(InputError):
    """A file of ours cannot be read, by any version."""

    @classmethod
    def of(cls, path: str, how: str) -> Self:
        return cls(f"{path} is damaged ({how}). Nothing was changed; docs/state.md says how to recover")


def require_known_format(path: str, number: object, highest: int) -> None:
    if isinstance(number, int) and number > highest:
        raise InputError(f"{path} has format {number}; upgrade airflow-provider-ckpt to read it")


def require_known_heading(path: str, text: str) -> None:
    """For the files that a job writes, which begin with ``format <n>``."""
    if heading := re.match(r"format ([0-9]{1,9})\s", text):
        require_known_format(path, int(heading[1]), highest=1)


def decode(kind: type[_S], text: str, path: str) -> _S:
    try:
        fields = json.loads(text)
        require_known_format(path, fields.get("format") if isinstance(fields, dict) else None, kind.FORMAT)
        return kind.model_validate(fields)
    except (json.JSONDecodeError, ValidationError) as error:
        raise DamagedError.of(path, str(error).splitlines()[0]) from None


def encode(value: Stored) -> str:
    # Not pydantic's writer, which refuses the surrogates that stand for a path's undecodable bytes.
    return json.dumps(value.model_dump(mode="json") | {"format": value.format_to_write()}, separators=(",", ":"))


class Store(Generic[_S]):
    """Holds ``value``: the ledger as last read or written, with any changes that are not committed yet."""

    def __init__(self, host: Host, folder: str, empty: _S) -> None:
        self.host, self.folder, self.value = host, folder, empty
        self.revision = 0
        self.epoch = 0
        """Rises whenever ``value`` is replaced, which discards its uncommitted changes."""
        self._text = encode(empty)
        self._unknown: dict[str, Any] = {}
        """The fields of the stored ledger that this release does not know."""

    def check(self) -> AgentCall[LoadedLedger]:
        return op(api.load, folder=self.folder, known=self.revision)

    async def accept(self, loaded: LoadedLedger) -> bool:
        """Take the result of :meth:`check`, and say whether it replaced ``value``."""
        if not loaded["revision"] and self.revision:
            await self.report_loss()
        if loaded["revision"] <= self.revision or loaded["text"] is None:
            return False
        path = posixpath.join(self.folder, f"ledger.{loaded['revision']}.json")
        self.value = decode(type(self.value), loaded["text"], path)
        self.revision, self._text = loaded["revision"], encode(self.value)
        self._unknown = dict(self.value.model_extra or {})
        self.epoch += 1
        return True

    async def refresh(self) -> None:
        await self.accept((await self.host.call(self.check()))[0])

    async def report_loss(self) -> None:
        """Raise for a ledger that should exist. If its whole folder is gone too, that may be an unmounted disk."""
        await self.host.resolve("the folder", self.folder.rpartition(f"/{STATE_FOLDER}/")[0] or "/", "folder")
        raise InputError(
            f"the ledger in {self.folder} was removed while in use, perhaps by the job itself; "
            "docs/state.md says how to recover"
        )

    def lost_while_live(self, job_ids: list[str]) -> InputError:
        return InputError(
            f"jobs {', '.join(sorted(set(job_ids)))} are in the queue, but their ledger in {self.folder} is gone. "
            "Let them end or cancel them, check what they left, and run again"
        )

    async def commit(self, *first: AgentCall[Any]) -> None:
        """Store ``value`` if it changed, after the operations ``first`` and in the same round trip."""
        text = encode(self.value.model_copy(update=self._unknown))  # also if the holder has made a new value
        if text == self._text:
            if first:
                await self.host.call(*first)
            return
        try:
            *_, won = await self.host.call(
                *first, op(api.commit, folder=self.folder, revision=self.revision + 1, text=text)
            )
            if not won:
                raise ConflictError(f"another run is changing the ledger in {self.folder}")
        except BaseException:
            self.value = type(self.value).model_validate(json.loads(self._text))  # roll back to the stored value
            self.epoch += 1
            raise
        self.revision, self._text = self.revision + 1, text
