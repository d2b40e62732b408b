"""
Hash files as S3 did, and write a receipt for each. This is a program of its own, for a login or a compute node.

Its arguments are a folder of orders and a number of threads. A recipe is an algorithm, and for an object that was
uploaded in parts, their sizes: ``md5``, ``crc32:8388608*31,1024*1``.
"""

import contextlib
import hashlib
import json
import os
import sys
import time
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Deque, Dict, List, Optional, Set, Tuple

_CHUNK_BYTES = 1 << 20
_CRC_BYTES = {"crc32": 4, "crc32c": 4, "crc64nvme": 8}


def _crc_functions() -> Dict[str, Any]:
    try:
        from awscrt import checksums
    except ImportError:
        return {"crc32": zlib.crc32}
    return {name: getattr(checksums, name) for name in _CRC_BYTES if hasattr(checksums, name)}


def _hash(algorithm: str) -> Any:
    try:
        return hashlib.new(algorithm)
    except ValueError:  # FIPS mode
        return hashlib.new(algorithm, usedforsecurity=False)


class Digest:
    def __init__(self, algorithm: str, crcs: Dict[str, Any]) -> None:
        self._algorithm, self._crc, self._value = algorithm, crcs.get(algorithm), 0
        self._state = None if self._crc else _hash(algorithm)

    def update(self, data: Any) -> None:
        if self._crc:
            self._value = self._crc(data, self._value)
        elif self._state:
            self._state.update(data)

    def result(self) -> bytes:
        return bytes(self._state.digest()) if self._state else self._value.to_bytes(_CRC_BYTES[self._algorithm], "big")


def abilities() -> Dict[str, Any]:
    return {"algorithms": [*_crc_functions(), "md5", "sha1", "sha256"], "python": sys.executable}


def _raw(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")  # whatever this node's locale is


def _signature(path: bytes) -> List[int]:
    facts = os.stat(path)
    return [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


def _part(path: bytes, start: int, size: int, digest: Digest) -> bytes:
    view = memoryview(bytearray(min(size, _CHUNK_BYTES)))
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        while size:
            count = file.readinto(view[: min(size, len(view))])
            if not count:
                break
            digest.update(view[:count])
            size -= count
    return digest.result()


def _wait_out_the_tick(changed: int) -> None:
    """A write in the same tick of the file system's clock as the last would leave the same ctime."""
    tick = 0.02 if changed % 10**9 else 2
    time.sleep(min(tick, max(0, changed / 1e9 + tick - time.time())))


class Hasher:
    def __init__(self, threads: int) -> None:
        self._pool, self._ahead = ThreadPoolExecutor(threads), 2 * threads
        self._crcs, self._algorithms = _crc_functions(), abilities()["algorithms"]
        self._under_way: Deque[Tuple[bytes, bytes, Dict[str, Any], List[Future[bytes]]]] = deque()
        self.failed = False

    def carry_out(self, order: Dict[str, Any]) -> None:
        receipts, done = _raw(order["receipts"]), _done(_raw(order["receipts"]))
        for name, signature, recipes in order["files"]:
            path = _raw(os.path.join(order["root"], name))
            usable = [recipe for recipe in recipes if recipe.partition(":")[0] in self._algorithms]
            if any((name, tuple(signature), recipe) in done for recipe in recipes):
                continue
            if not usable:
                self._fail(path, "its checksum needs awscrt, which this node's Python lacks")
                continue
            with contextlib.suppress(FileNotFoundError):
                if _signature(path) == signature:
                    _wait_out_the_tick(signature[2])
                    receipt = {"format": 1, "file": name, "signature": signature, "recipe": usable[0]}
                    self._under_way.append((path, receipts, receipt, self._begin(path, signature[0], usable[0])))
            while self._under_way and (len(self._under_way) > self._ahead or self._under_way[0][3][-1].done()):
                self._finish_one()
        while self._under_way:
            self._finish_one()

    def _begin(self, path: bytes, size: int, recipe: str) -> "List[Future[bytes]]":
        algorithm, _, layout = recipe.partition(":")
        runs = [run.split("*") for run in layout.split(",")] if layout else [[str(size), "1"]]
        parts, start = [], 0
        for length in (int(length) for length, count in runs for _ in range(int(count))):
            parts.append(self._pool.submit(_part, path, start, length, Digest(algorithm, self._crcs)))
            start += length
        return parts

    def _finish_one(self) -> None:
        path, receipts, receipt, parts = self._under_way.popleft()
        algorithm, in_parts, _ = receipt["recipe"].partition(":")
        try:
            digest = b"".join(part.result() for part in parts)
            if in_parts:
                whole = Digest(algorithm, self._crcs)
                whole.update(digest)
                digest = whole.result()
            if _signature(path) == receipt["signature"]:
                with open(receipts, "ab") as file:  # the line break comes first too, in case the last line was torn
                    file.write(("\n" + json.dumps(dict(receipt, digest=digest.hex())) + "\n").encode())
        except FileNotFoundError:
            return
        except OSError as error:
            self._fail(path, error.strerror)

    def _fail(self, path: bytes, reason: Optional[str]) -> None:
        sys.stderr.buffer.write(b"cannot hash " + path + ": {}\n".format(reason).encode())
        self.failed = True


def _done(receipts: bytes) -> Set[Tuple[str, Tuple[int, ...], str]]:
    done = set()
    with contextlib.suppress(FileNotFoundError), open(receipts, "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                receipt = json.loads(line)
                done.add((receipt["file"], tuple(receipt["signature"]), receipt["recipe"]))
    return done


def main(folder: str, threads: int) -> int:
    hasher = Hasher(threads)
    while True:
        paths = [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(".json")]
        if not paths:
            return int(hasher.failed)
        for path in sorted(paths):
            with contextlib.suppress(FileNotFoundError):
                with contextlib.suppress(ValueError), open(path, "rb") as file:
                    hasher.carry_out(json.loads(file.read()))
                os.unlink(path)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
