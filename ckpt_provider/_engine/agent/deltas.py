"""
Send a poll's reply as its difference from the last one, so that a poll in which nothing changed is tiny.

A patch is a list of pieces: text, or the ``[start, end]`` of bytes to copy from the earlier reply. Compression is no
substitute: for an unchanged reply of 160 kB, zlib sends 12 kB and a patch 42 bytes.
"""

import array
import collections
import itertools
import json
import os
import threading
import zlib
from typing import Any, Dict, List, Optional, Sequence, Tuple

KEPT_POLLS = 1024
"""A little more than the triggers that one triggerer takes."""

_Outline = Tuple[int, Sequence[int], Sequence[int]]
"""A reply's request id, and the hash and offset of each of its lines. Keeping the text would take too much memory."""

_lock = threading.Lock()
_sent: "collections.OrderedDict[str, _Outline]" = collections.OrderedDict()


def make(results: Any, poll: str, request: int, base: Optional[int]) -> Dict[str, Any]:
    """The difference from the reply to request ``base`` of the same ``poll``; the whole text if that is forgotten."""
    # A line ends after each JSON item and after each line inside a string. Neither break is part of the data.
    text = json.dumps(results, ensure_ascii=False, separators=(",\n", ":")).replace("\\n", "\\n\n")
    lines = os.fsencode(text).split(b"\n")
    hashes = array.array("q", map(hash, lines))
    offsets = array.array("q", itertools.accumulate(itertools.chain([0], map(len, lines))))
    with _lock:
        earlier = _sent.pop(poll, None)
        _sent[poll] = (request, hashes, offsets)
        if len(_sent) > KEPT_POLLS:
            _sent.popitem(last=False)
    whole = b"".join(lines)
    pieces = _pieces(lines, earlier[1], earlier[2]) if earlier and earlier[0] == base else [os.fsdecode(whole)]
    return {"pieces": pieces, "crc": zlib.crc32(whole)}


def _pieces(lines: List[bytes], hashes: Sequence[int], offsets: Sequence[int]) -> List[Any]:
    places = {each: index for index, each in enumerate(hashes)}
    pieces: List[Any] = []
    following = 0
    for line in lines:
        key = hash(line)
        index = following if following < len(hashes) and hashes[following] == key else places.get(key)
        if index is None:
            if not (pieces and isinstance(pieces[-1], bytearray)):
                pieces.append(bytearray())
            pieces[-1] += line
            continue
        if pieces and isinstance(pieces[-1], list) and index == following:
            pieces[-1][1] = offsets[index + 1]
        else:
            pieces.append([offsets[index], offsets[index + 1]])
        following = index + 1
    return [os.fsdecode(bytes(piece)) if isinstance(piece, bytearray) else piece for piece in pieces]


def apply(patch: Dict[str, Any], earlier: bytes) -> Optional[bytes]:
    """The JSON that a patch stands for, or None if its checksum is wrong. This runs on Airflow's side."""
    whole = b"".join(
        piece.encode(errors="surrogateescape") if isinstance(piece, str) else earlier[piece[0] : piece[1]]
        for piece in patch["pieces"]
    )
    return whole if zlib.crc32(whole) == patch["crc"] else None
