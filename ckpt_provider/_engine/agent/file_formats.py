"""Tell whether a file is whole, from the few bytes that show it. A pickle's opcodes may be read, and are never run."""

import contextlib
import io
import json
import os
import pickletools
import re
import struct
from typing import Any, BinaryIO, Dict, Iterator, List, Tuple

WHOLE = "whole"
PLAUSIBLE = "plausible"
"""It ends as its format does, which a file that is being written may do by chance."""
UNKNOWN = "unknown"
PADDED = "padded"
"""It ends in NULs, which may be its data."""
BLANK = "blank"
"""It is of no known format, and begins and ends in NULs."""
EMPTY, CUT, NULS, MALFORMED, DANGLING = "empty", "cut short", "filled with NULs", "malformed", "linked to nothing"
FAULTS = (EMPTY, CUT, NULS, MALFORMED, DANGLING)

TENSORS = re.compile(r"\.(pt|pth|ckpt|bin|safetensors|distcp|pkl|np[yz]|h5|hdf5|keras|msgpack|nemo|tar|zip)$").search
INDEX = re.compile(r"\.index(\.\w+)?\.json$|(^|/)\.metadata$").search
JSON = re.compile(r"\.json$|(^|/)_(CHECKPOINT_)?METADATA$").search
_HAS_A_HEADER = re.compile(
    r"\.(pt|pth|pth\.tar|ckpt|safetensors|distcp|pkl|np[yz]|zip|json|metadata|ocdbt)$"
    r"|(pytorch_model|adapter_model|optimizer|scheduler)[^/]*\.bin$"
).search

_END_BYTES = 4096
_FEWEST_NULS = 256
_SMALL_BYTES = 1 << 16
_PIECE_BYTES = 4 << 20
_INDEX_BYTES = 100 << 20  # also the most that the safetensors format allows for its header
_ZIP = b"PK\x03\x04"
_LEGACY_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_PICKLE = re.compile(rb"\x80([\x04\x05]\x95|[\x02\x03][}\](c])").match
_ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}


def inspect(path: str) -> Tuple[str, List[str]]:
    """A file's state and, if it is an index of shards, the names of the files that it lists."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(_END_BYTES)
        tail = head if size <= _END_BYTES else _read(file, size - _END_BYTES, _END_BYTES)
        if not head:
            return EMPTY, []
        if _HAS_A_HEADER(path) and _is_nul(head):
            return NULS, []
        if path.endswith(".json") and INDEX(path) and size <= _INDEX_BYTES:
            return _weight_map(_read(file, 0, size))
        try:
            state = _state(file, path, size, head, tail)
        except struct.error:
            return CUT, []
        if state == UNKNOWN and len(tail) >= _FEWEST_NULS and _is_nul(tail[-_FEWEST_NULS:]):
            state = BLANK if _is_nul(head) else PADDED
        return state, _distcp_names(file, size) if INDEX(path) and state == PLAUSIBLE else []


def _state(file: BinaryIO, name: str, size: int, head: bytes, tail: bytes) -> str:
    if name.endswith(".safetensors") or head[4:10] == b'\0\0\0\0{"':
        return _safetensors(file, size, head, tail)
    if head.startswith(_ZIP):
        return _zip(file, size, tail)
    if head.startswith(b"\x80") and _LEGACY_TORCH in head[:32]:
        return _legacy_torch(_read(file, 0, _PIECE_BYTES), size)
    if _PICKLE(head):
        return _pickle(file, size, tail)
    if JSON(name):
        return _json(_read(file, 0, size) if size <= _SMALL_BYTES else b"", head, tail)
    if head[257:262] == b"ustar":
        return PLAUSIBLE if size % 512 == 0 and _is_nul(tail[-1024:]) else CUT
    for start, length_of in ((b"\x93NUMPY", _npy_length), (b"\x89HDF", _hdf5_length), (b"\x0c\xdb:*", _ocdbt_length)):
        if head.startswith(start) and length_of(head):
            return CUT if size < length_of(head) else WHOLE
    is_a_beginning = any(start.startswith(head) for start in (_ZIP, b"\x80\x02" + _LEGACY_TORCH, b"\x80\x04"))
    return CUT if is_a_beginning else UNKNOWN


def _read(file: BinaryIO, start: int, count: int) -> bytes:
    return os.pread(file.fileno(), count, start) if start >= 0 else b""


def _is_nul(data: bytes) -> bool:
    return not data.strip(b"\0")


def _zip(file: BinaryIO, size: int, tail: bytes) -> str:
    """
    What torch.save writes. Its last record gives the length of the directory that lies before it.

    Offsets are not used, since a ``.distcp`` file is many zip files end to end.
    """
    if tail[-22:-18] != b"PK\x05\x06":  # a comment may follow that record
        tail = _read(file, max(0, size - 22 - _SMALL_BYTES), 22 + _SMALL_BYTES)
    at = tail.rfind(b"PK\x05\x06")
    if at < 0:
        return CUT
    length, _, comment = struct.unpack_from("<IIH", tail, at + 12)
    if at + 22 + comment != len(tail):
        return CUT
    end = size - len(tail) + at
    zip64 = _read(file, end - 76, 76)
    if zip64.startswith(b"PK\x06\x06") and zip64[56:].startswith(b"PK\x06\x07"):
        end, length = end - 76, struct.unpack_from("<Q", zip64, 40)[0]
    return WHOLE if _read(file, end - length, 4) == b"PK\x01\x02" else MALFORMED


def _safetensors(file: BinaryIO, size: int, head: bytes, tail: bytes) -> str:
    """The length of a JSON header, the header, and then the data, whose end the header gives."""
    (length,) = struct.unpack_from("<Q", head)
    if length > _INDEX_BYTES:
        return MALFORMED
    if size < 8 + length:
        return CUT
    try:
        tensors = json.loads(_read(file, 8, length))
        data = max([0] + [each["data_offsets"][1] for name, each in tensors.items() if name != "__metadata__"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return MALFORMED
    if size != 8 + length + data:
        return CUT if size < 8 + length + data else MALFORMED
    return PADDED if data >= _FEWEST_NULS and _is_nul(tail[-_FEWEST_NULS:]) else WHOLE


def _opcodes(stream: BinaryIO) -> Iterator[Tuple[str, Any]]:
    return ((opcode.name, value) for opcode, value, _ in pickletools.genops(stream))


def _pickle(file: BinaryIO, size: int, tail: bytes) -> str:
    if not tail.endswith(b"."):
        return CUT
    if size <= _SMALL_BYTES:
        stream = io.BytesIO(_read(file, 0, size))
        try:
            list(_opcodes(stream))
        except ValueError:  # or it has an opcode that is newer than this Python
            return CUT if stream.tell() == size else PLAUSIBLE
    return PLAUSIBLE


def _legacy_torch(start: bytes, size: int) -> str:
    """What torch.save wrote before 1.6: five pickles, and then each storage that they mention, after its length."""
    stream = io.BytesIO(start)
    storages: Dict[str, int] = {}
    try:
        for _ in range(5):
            if start[stream.tell() : stream.tell() + 1] not in (b"\x80", b""):
                return UNKNOWN
            storages.update(_storages(stream))
    except ValueError:
        return CUT if stream.tell() == size else UNKNOWN
    return CUT if size < stream.tell() + sum(8 + length for length in storages.values()) else WHOLE


def _storages(stream: BinaryIO) -> Iterator[Tuple[str, int]]:
    """Each is mentioned as ("storage", its type, its key, its device, its number of elements, ...)."""
    memo: Dict[int, Any] = {}
    values: List[Any] = []
    last = None
    for name, value in _opcodes(stream):
        if name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if value is None else value] = last
            continue
        last = memo.get(value) if name.endswith("GET") else value
        if name == "STACK_GLOBAL":  # a type, given as its module and its name
            last = " ".join(map(str, values[-2:]))
            values[-2:] = [last]
        elif name == "MARK":
            values = []
        elif name != "BINPERSID":
            values += [] if name == "FRAME" else [last]
        elif len(values) > 4 and values[0] == "storage" and isinstance(values[4], int):
            element = str(values[1]).replace("torch ", "").replace("Storage", "")
            yield str(values[2]), values[4] * _ELEMENT_BYTES.get(element, 1)


def _json(whole: bytes, head: bytes, tail: bytes) -> str:
    """:param whole: All of it, if it is small."""
    if head.lstrip()[:1] not in (b"{", b"["):
        return UNKNOWN
    if tail.rstrip()[-1:] not in (b"}", b"]"):
        return CUT
    text = whole.decode(errors="replace").strip()
    try:
        json.loads(text or "0")
    except json.JSONDecodeError as error:
        return CUT if error.pos >= len(text) else UNKNOWN
    except (ValueError, RecursionError):
        return UNKNOWN
    return PLAUSIBLE


def _weight_map(text: bytes) -> Tuple[str, List[str]]:
    try:
        index = json.loads(text)
    except (ValueError, RecursionError):
        return CUT, []
    with contextlib.suppress(LookupError, TypeError, AttributeError, UnicodeError):
        return WHOLE, sorted({os.fsdecode(name.encode()) for name in index["weight_map"].values()})
    return WHOLE, []


def _distcp_names(file: BinaryIO, size: int) -> List[str]:
    """PyTorch's distributed checkpoints list their files in a pickle, where the names stand as plain text."""
    names = set()
    for start in range(0, size, _PIECE_BYTES):
        names.update(re.findall(rb"__[0-9]+_[0-9]+\.distcp", _read(file, start, _PIECE_BYTES + 64)))
    return sorted(name.decode() for name in names)


def _npy_length(head: bytes) -> int:
    """Each of these gives the length that a file's header promises, or 0 if it does not say."""
    header = re.search(rb"'descr': '[<>|][biufc]([0-9]+)'.*'shape': \(([0-9, ]*)\).*\n", head)
    if not header:
        return 0
    length = int(header.group(1))
    for extent in re.findall(rb"[0-9]+", header.group(2)):
        length *= int(extent)
    return header.end() + length


def _hdf5_length(head: bytes) -> int:
    version, width, _, _, _, old_width = struct.unpack_from("6B", head, 8)
    if version > 3 or (old_width if version < 2 else width) != 8:
        return 0
    return int(struct.unpack_from("<Q", head, (40, 44, 28, 28)[version])[0])


def _ocdbt_length(head: bytes) -> int:
    """The manifest of the store that Orbax keeps its arrays in."""
    return int(struct.unpack_from("<Q", head, 4)[0])
