"""Read the scalars of a checkpoint's JSON files, such as its metrics, without sending their long histories."""

import contextlib
import json
import os
import stat
from typing import Any, BinaryIO, Dict, Optional

_JSON_END_BYTES = 1 << 16
_JSON_ROW = b"\n    {\n"


def _scalars(fields: Dict[str, Any], prefix: str = "") -> Dict[str, Any]:
    flat: Dict[str, Any] = {}
    for key, value in fields.items():
        if isinstance(value, dict):
            flat.update(_scalars(value, prefix + key + "."))
        elif isinstance(value, (int, float, str)):
            flat[prefix + key] = value
    return flat


def _without_old_history(file: BinaryIO) -> Any:
    """
    Parse only the start and the end of a long, indented JSON file. None if the file is not of that kind.

    Each save repeats the whole history, so the time to read them all in full grows with the square of their number.
    """
    size = os.fstat(file.fileno()).st_size
    if size <= 2 * _JSON_END_BYTES:
        return None
    head = file.read(_JSON_END_BYTES)
    file.seek(size - _JSON_END_BYTES)
    tail = file.read()
    file.seek(0)
    first, later = head.find(_JSON_ROW), tail.find(_JSON_ROW)
    with contextlib.suppress(ValueError):
        return json.loads(head[:first] + tail[later:]) if min(first, later) >= 0 else None
    return None


def json_facts(path: str) -> Optional[Dict[str, Any]]:
    """
    The scalars of a JSON file, or None if it is missing or cut short.

    A history can take megabytes, so only its rows for the file's own ``global_step`` are kept.
    """
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(path, "rb") as file:
            fields = _without_old_history(file) or json.loads(file.read())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(fields, dict):
        return None
    facts = _scalars(fields)
    for rows in (value for value in fields.values() if isinstance(value, list)):
        for row in rows:
            if isinstance(row, dict) and "step" in row and row["step"] == fields.get("global_step"):
                facts.update(_scalars(row))
    # Replies pass through the file system's codec, which may be ASCII.
    reread: Dict[str, Any] = json.loads(os.fsdecode(json.dumps(facts, ensure_ascii=False).encode(errors="replace")))
    return reread
