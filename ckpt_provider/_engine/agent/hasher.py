"""
Compute files' checksums the way S3 did. This runs as a program of its own, on a login node or a compute node.

An order is a JSON file that lists the files to hash. A receipt is one line of the checksum cache, for one file.
A recipe, such as ``md5`` or ``crc32:8388608*31,1024*1``, is an algorithm and the sizes of the upload's parts, if any.
A piece is what one thread hashes at a time: a part, or for a CRC any stretch of the file.
"""

import contextlib
import hashlib
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Dict, Iterable, Iterator, List, Set, Tuple

from ckpt_provider._engine.agent import crc

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import HashSupport

_CHUNK_BYTES = 1 << 18  # what was read is still in the processor's cache when it is hashed
_CRC_PIECE_BYTES = 1 << 25
_UNMOUNTED = "it is missing; is the archive mounted on this node?"


def hash_support() -> "HashSupport":
    """The algorithms that run at full speed here. The other CRCs are a last resort."""
    crcs = [name for name, each in crc.CRCS.items() if each.compiled()]
    return {"algorithms": [*crcs, "md5", "sha1", "sha256"], "python": sys.executable}


def _digest(algorithm: str, chunks: Iterable[Any]) -> bytes:
    if algorithm in crc.CRCS:
        return crc.CRCS[algorithm].of(chunks).to_bytes(crc.CRCS[algorithm].size, "big")
    try:
        state = hashlib.new(algorithm)
    except ValueError:  # FIPS mode
        state = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in chunks:
        state.update(chunk)
    return state.digest()


def _raw(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")  # whatever this node's locale is


def _signature(path: bytes) -> List[int]:
    facts = os.stat(path)
    return [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


def _chunks(path: bytes, start: int, size: int, buffer: memoryview) -> Iterator[memoryview]:
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        while size:
            count = file.readinto(buffer[:size])
            if not count:
                raise OSError(0, "it ends before its size")
            yield buffer[:count]
            size -= count


def _wait_out_the_tick(changed: int) -> None:
    """Wait until the file system's clock has moved on, so that any further write changes the file's ctime."""
    tick = 0.02 if changed % 10**9 else 2
    left = changed / 1e9 + tick - time.time()
    if left > 0:
        time.sleep(min(tick, left))


class _File:
    """A file that is being hashed."""

    def __init__(self, path: bytes, receipts: bytes, receipt: Dict[str, Any]) -> None:
        self.path, self.receipts, self.receipt = path, receipts, receipt
        self.algorithm, _, self._layout = receipt["recipe"].partition(":")
        runs = [run.split("*") for run in self._layout.split(",")] if self._layout else [[receipt["signature"][0], 1]]
        self._parts: List[List[Tuple[int, int]]] = []
        start = 0
        for size in (int(size) for size, count in runs for _ in range(int(count))):
            step, end = _CRC_PIECE_BYTES if self.algorithm in crc.CRCS else size, start + size
            self._parts.append([(at, min(step, end - at)) for at in range(start, end, step)] if size else [(start, 0)])
            start = end
        self.pieces = {piece for part in self._parts for piece in part}
        """Each is a start and a size."""
        self.digests: Dict[Tuple[int, int], bytes] = {}
        self.is_given_up = False
        self.result = ""

    def digest(self) -> bytes:
        digests = bytearray().join(map(self._part_digest, self._parts))
        return _digest(self.algorithm, [digests]) if self._layout else bytes(digests)

    def _part_digest(self, pieces: List[Tuple[int, int]]) -> bytes:
        if len(pieces) == 1:
            return self.digests[pieces[0]]
        kind, value = crc.CRCS[self.algorithm], 0
        for start, size in pieces:
            value = kind.join(value, int.from_bytes(self.digests[start, size], "big"), size)
        return value.to_bytes(kind.size, "big")


class _Hasher:
    """Threads take pieces from one stream, so none stands idle at the end of a file or of an order."""

    def __init__(self, orders: List[str]) -> None:
        self._fast = hash_support()["algorithms"]
        self._pieces = ((file, piece) for path in orders for file in self._files(path) for piece in sorted(file.pieces))
        self._taking, self._noting = threading.Lock(), threading.Lock()
        self._by_inode: Dict[Tuple[Any, ...], _File] = {}
        self._links: List[Tuple[_File, _File]] = []
        """Further hard links to files that are being hashed, each with that file."""
        self.failed = False

    def note_links(self) -> None:
        """Once all is hashed, give each further hard link the digest of its file."""
        for link, file in self._links:
            try:
                if file.result:
                    self._store(link, file.result)
            except OSError as error:
                self._fail(link.path, link.receipt["signature"], error)

    def work(self) -> None:
        buffer = memoryview(bytearray(_CHUNK_BYTES))
        while True:
            with self._taking:
                taken = next(self._pieces, None)
            if not taken:
                return
            file, piece = taken
            try:
                if not file.is_given_up:
                    self._note(file, piece, _digest(file.algorithm, _chunks(file.path, piece[0], piece[1], buffer)))
            except OSError as error:
                file.is_given_up = True
                self._fail(file.path, file.receipt["signature"], error)

    def _files(self, order_path: str) -> Iterator[_File]:
        try:
            with open(order_path, encoding="utf-8") as file:
                order = json.load(file)
        except (FileNotFoundError, ValueError):
            return
        if order.get("format") != 1:
            return
        receipts = _raw(order["receipts"])
        done = _done(receipts)
        # The biggest first: one that cannot be split must not be left to run alone at the end.
        for name, signature, recipes in sorted(order["files"], key=lambda each: -each[1][0]):
            if any((name, tuple(signature), recipe) in done for recipe in recipes):
                continue
            path = _raw(os.path.join(order["root"], name))
            try:
                if _signature(path) != signature:
                    continue
                facts = os.stat(path)
            except OSError as error:
                # A copy in a folder has an absolute name. Asking again is no use if this node lacks the mount.
                is_unmounted = os.path.isabs(name) and isinstance(error, FileNotFoundError)
                self._fail(path, signature, OSError(0, _UNMOUNTED) if is_unmounted else error)
                continue
            _wait_out_the_tick(signature[2])
            recipe = min(recipes, key=lambda each: each.partition(":")[0] not in self._fast)
            each = _File(path, receipts, {"format": 1, "file": name, "signature": signature, "recipe": recipe})
            inode = (facts.st_dev, facts.st_ino, recipe, *signature)
            if facts.st_nlink > 1 and self._by_inode.setdefault(inode, each) is not each:
                self._links.append((each, self._by_inode[inode]))
            else:
                yield each

    def _note(self, file: _File, piece: Tuple[int, int], digest: bytes) -> None:
        with self._noting:
            file.digests[piece] = digest
            if len(file.digests) < len(file.pieces):
                return
        self._store(file, file.digest().hex())

    def _store(self, file: _File, digest: str) -> None:
        if _signature(file.path) == file.receipt["signature"]:
            file.result = digest
            # The line break comes first too, in case the last line was torn.
            line = "\n" + json.dumps(dict(file.receipt, digest=digest)) + "\n"
            with self._noting, open(file.receipts, "ab") as receipts:
                receipts.write(line.encode())

    def _fail(self, path: bytes, signature: List[int], error: OSError) -> None:
        """A file that has gone or changed is no failure: whoever asks next will see that."""
        with contextlib.suppress(OSError):
            if _signature(path) != signature:
                return
        if not isinstance(error, FileNotFoundError):
            sys.stderr.buffer.write(b"cannot hash " + path + ": {}\n".format(error.strerror).encode())
            self.failed = True


def _done(receipts: bytes) -> Set[Tuple[str, Tuple[int, ...], str]]:
    done = set()
    with contextlib.suppress(FileNotFoundError), open(receipts, "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                receipt = json.loads(line)
                if receipt["format"] == 1:
                    done.add((receipt["file"], tuple(receipt["signature"]), receipt["recipe"]))
    return done


def main(folder: str, threads: int) -> int:
    """Work through the orders in ``folder`` until there are none. Returns the exit status."""
    failed = False
    while True:
        orders = sorted(os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(".json"))
        if not orders:
            return int(failed)
        hasher = _Hasher(orders)
        with ThreadPoolExecutor(threads) as pool:
            for worker in [pool.submit(hasher.work) for _ in range(threads)]:
                worker.result()
        hasher.note_links()
        failed |= hasher.failed
        for path in orders:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
