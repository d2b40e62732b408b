"""Sets of whole numbers, such as tiles and array indices, kept and written as ranges."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ckpt_provider._engine.config.parsing import has_thousands, whole_number
from ckpt_provider.errors import InputError

MAX_SIZE = 10_000_000
MAX_STEPPED = 1_000_000  # each number of a range with a step is a range of its own

_PART = re.compile(r"([0-9]{1,15})(?:-([0-9]{1,15})(?::([0-9]{1,15}))?)?")


@dataclass(frozen=True, slots=True)
class Ranges:
    """An immutable set whose cost follows the number of its ranges, not of its members."""

    spans: tuple[tuple[int, int], ...] = ()  # inclusive, ascending, never touching

    @classmethod
    def merged(cls, spans: Iterable[Sequence[int]]) -> Self:
        result: list[tuple[int, int]] = []
        for low, high in sorted(map(tuple, spans)):
            if result and low <= result[-1][1] + 1:
                result[-1] = (result[-1][0], max(high, result[-1][1]))
            elif low <= high:
                result.append((low, high))
        return cls(tuple(result))

    @classmethod
    def of(cls, numbers: Iterable[int]) -> Self:
        return cls.merged((number, number) for number in numbers)

    @classmethod
    def union(cls, sets: Iterable["Ranges"]) -> Self:
        return cls.merged(span for each in sets for span in each.spans)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``1-4096``, ``3,17,200-260`` or ``0-98:2``, however it is spaced."""
        tidy = _tidied(text)
        if has_thousands(text):
            raise InputError(f"{_quoted(text)} seems to use a thousands separator; write 4096, not 4,096")
        solid, stepped = [], []
        for part in filter(None, tidy.split(",")):
            low, high, step = _read_part(part, text)
            if step == 1:
                solid.append((low, high))
            else:
                stepped.append(range(low, high + 1, step))
        if sum(map(len, stepped)) > MAX_STEPPED:
            raise InputError(f"the steps in {_quoted(text)} make more than {MAX_STEPPED:,} numbers; split the work")
        result = cls.merged([*solid, *((number, number) for part in stepped for number in part)])
        if len(result) > MAX_SIZE:
            raise InputError(f"{_quoted(text)} holds more than {MAX_SIZE:,} numbers; split the work")
        return result

    def __str__(self) -> str:
        return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in self.spans)

    def brief(self, most: int = 40) -> str:
        """The range list, cut to a length that suits a message."""
        head, rest = Ranges(self.spans[:most]), Ranges(self.spans[most:])
        return f"{head} and {len(rest):,} more" if rest else str(head)

    def __len__(self) -> int:
        return sum(high - low + 1 for low, high in self.spans)

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __iter__(self) -> Iterator[int]:
        return (number for low, high in self.spans for number in range(low, high + 1))

    def __contains__(self, number: int) -> bool:
        after = bisect_right(self.spans, number, key=lambda span: span[0])
        return after > 0 and number <= self.spans[after - 1][1]

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges.union([self, other])

    def __and__(self, other: "Ranges") -> "Ranges":
        return self - (self - other)

    def __sub__(self, other: "Ranges") -> "Ranges":
        left: list[tuple[int, int]] = []
        for low, high in self.spans:
            start = low
            index = bisect_right(other.spans, low - 1, key=lambda span: span[1])
            while index < len(other.spans) and other.spans[index][0] <= high:
                if other.spans[index][0] > start:
                    left.append((start, other.spans[index][0] - 1))
                start = other.spans[index][1] + 1
                index += 1
            if start <= high:
                left.append((start, high))
        return Ranges(tuple(left))

    def at(self, positions: "Ranges") -> "Ranges":
        """The members at the given positions, counted from 0 in ascending order."""
        taken: list[tuple[int, int]] = []
        start = 0
        for low, high in self.spans:
            here = Ranges(((start, start + high - low),)) & positions
            taken += [(first - start + low, last - start + low) for first, last in here.spans]
            start += high - low + 1
        return Ranges(tuple(taken))

    def first(self, count: int) -> "Ranges":
        return self.at(Ranges.merged([(0, count - 1)]))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        from pydantic_core import core_schema  # `ckpt --help` imports this module, and must stay fast

        return core_schema.no_info_plain_validator_function(
            cls._coerce, serialization=core_schema.to_string_ser_schema()
        )

    @classmethod
    def _coerce(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        try:
            return cls.parse(range_list(value))
        except InputError as error:
            raise ValueError(str(error)) from None


def range_list(value: object) -> str:
    """The text for what a DAG file may give in its place. A ``range`` is never counted through."""
    if isinstance(value, range) and value:
        return f"{min(value[0], value[-1])}-{max(value[0], value[-1])}:{abs(value.step)}"
    if isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _tidied(text: str) -> str:
    if not re.search(r"[^-0-9,:]", text):  # as Slurm and our own files write it
        return text
    text = re.sub(r"[\u2010-\u2015\u2212]", "-", text.strip())
    if text[:1] + text[-1:] in ("[]", "()", "{}"):  # a list, once rendered
        text = re.sub(r"['\"]", "", text[1:-1])
    return re.sub(r" ?([-:,]) ?", r"\1", ",".join(" ".join(line.split()) for line in text.splitlines()))


def _read_part(part: str, text: str) -> tuple[int, int, int]:
    if not (match := _PART.fullmatch(part)):
        try:
            match = _PART.fullmatch(re.sub(r"[^-:]+", lambda number: str(whole_number(number[0])), part))
        except ValueError as error:
            raise InputError(str(error)) from None
    if not match:
        raise InputError(f"cannot read {_quoted(part)} in {_quoted(text)}; write ranges like 3,17,200-260")
    low, high, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if high < low:
        raise InputError(f"the range {part} runs backwards; write the lower number first, without separators")
    if step == 0:
        raise InputError(f"the range {part} has a step of 0")
    return low, high, step


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
