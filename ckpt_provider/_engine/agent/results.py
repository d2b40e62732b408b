"""Find the results that jobs have printed, without sending their logs anywhere."""

import json
import os
import time
from typing import BinaryIO, Dict, Iterator, List

from ckpt_provider._engine.agent import files

_BLOCK_BYTES = 1 << 16
_SECONDS = 30


def all_records(folder: str) -> Dict[str, str]:
    """The record of each task of a submission that has started, by its index."""
    names = [name for name in files.list_folder(folder) if name.endswith(".rec")]
    return {name[: -len(".rec")]: files.read(os.path.join(folder, name)) or "" for name in names}


def _marks(file: BinaryIO, mark: bytes, lowest: int, end: int) -> Iterator[int]:
    """Where lines begin with ``mark``, the last first. A progress bar's carriage return begins a line too."""
    while end > lowest:
        start = max(lowest, end - _BLOCK_BYTES)
        file.seek(max(start - 1, 0))
        block = (file.read(1) if start else b"\n") + file.read(end - start + len(mark) - 1)
        found = block.rfind(mark, 1)
        while found > 0:
            if block[found - 1] in b"\r\n":
                yield start + found - 1
            found = block.rfind(mark, 1, found)
        end = start


def _last_result(path: str, mark: bytes, longest: int, depth: int) -> Dict[str, str]:
    if not os.path.isfile(path):  # opening a pipe would hang
        return {}
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        for position in _marks(file, mark, max(0, size - depth), size):
            file.seek(position + len(mark))
            line = file.readline(longest + 1)
            if len(line.rstrip(b"\n")) > longest:
                return {"fault": "too long"}
            try:
                json.loads(line.decode("utf-8", "replace"))
            except (ValueError, RecursionError):
                continue
            return {"text": os.fsdecode(line)}
    return {"fault": "too deep"} if size > depth else {}


def last_results(paths: List[str], mark: str, longest: int, depth: int) -> List[Dict[str, str]]:
    """
    For each log, the ``text`` of the last JSON that follows ``mark`` in its last ``depth`` bytes, or a ``fault``.

    If time runs out, the list is shorter than ``paths``. Ask again for the rest.
    """
    deadline = time.monotonic() + _SECONDS
    found: List[Dict[str, str]] = []
    for path in paths:
        try:
            found.append(_last_result(path, mark.encode(), longest, depth))
        except PermissionError:
            found.append({"fault": "unreadable"})
        if time.monotonic() > deadline:
            break
    return found
