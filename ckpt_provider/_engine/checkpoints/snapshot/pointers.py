"""Read what a trainer's pointer files and links say. No I/O."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from ckpt_provider._engine.agent.replies import PointerFile
from ckpt_provider._engine.checkpoints.layouts.model import Layout, Pointer
from ckpt_provider._engine.config.encodings import as_saved


@dataclass(frozen=True)
class PointerValue:
    source: str
    is_resume_pointer: bool
    step: int | None = None
    name: str | None = None
    fault: str = ""
    """Why it cannot be read. It then has neither a step nor a name."""
    is_empty: bool = False


def base_name(path: str) -> str:
    """Pointers hold paths as the trainer was given them, so only the last part can be trusted."""
    return PurePosixPath(path.replace("\\", "/")).name


def read(layout: Layout, texts: Mapping[str, PointerFile]) -> Iterator[PointerValue]:
    for pointer in layout.pointers:
        for source, found in texts.items():
            if re.fullmatch(pointer.pattern, source) and (pointer_value := _read_one(pointer, source, found)):
                yield pointer_value


def _read_one(pointer: Pointer, source: str, found: PointerFile) -> PointerValue | None:
    def faulty(fault: str) -> PointerValue:
        return PointerValue(source, pointer.is_resume_pointer, fault=f"{source} {fault}")

    if found["text"] is None:
        return faulty(f"cannot be read: {found['error'] or 'it has just been removed'}")
    if pointer.key:
        if (facts := found.get("facts")) is None:
            return faulty("is not whole JSON; the trainer may be rewriting it")
        if pointer.key not in facts:
            return faulty(f"has no {pointer.key}") if pointer.is_resume_pointer else None
        value = facts[pointer.key]
    else:
        try:
            value = as_saved(found["text"])
        except UnicodeDecodeError:
            return faulty("does not hold one line of text")
    text = str(value).strip().strip("\"'").strip()
    if not text:
        return replace(faulty("is empty; the trainer may be rewriting it"), is_empty=True)
    if pointer.holds_step and re.fullmatch(r"[0-9]{1,18}(\.0)?", text):
        return PointerValue(source, pointer.is_resume_pointer, step=int(text.removesuffix(".0")))
    if not text.isprintable():
        return faulty("does not hold one line of text")
    return PointerValue(source, pointer.is_resume_pointer, name=base_name(text))
