"""Compute S3's three CRCs with the fastest library on this machine, and join the CRCs of a file's pieces."""

import contextlib
import functools
import zlib
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Tuple

Update = Callable[[Any, int], int]
"""Called like ``zlib.crc32``, but with a buffer that is writable and not empty."""

_CHECK_TEXT = b"123456789"
_BLOCK_BYTES = (4096, 256, 16)  # powers of two


class Crc:
    """
    :param polynomial: Reflected, as all values here are: the highest bit stands for x^0.
    :param check: The published CRC of "123456789".
    :param lags: A multiple of the polynomial that has few terms, by how far each lies below the highest.
    """

    def __init__(self, name: str, size: int, polynomial: int, check: int, lags: Tuple[int, ...]) -> None:
        self.name, self.size, self._polynomial, self._check, self._lags = name, size, polynomial, check, lags
        self._one = 1 << 8 * size - 1

    @functools.lru_cache(maxsize=None)  # noqa: B019 - there are three, and they last
    def compiled(self) -> Optional[Update]:
        """The first library here that gets the check value right."""
        for load in _LIBRARIES[self.name]:
            with contextlib.suppress(Exception):  # one that is missing or broken can fail in any way
                update = load(self.name)
                if update(bytearray(_CHECK_TEXT[4:]), update(bytearray(_CHECK_TEXT[:4]), 0)) == self._check:
                    return update
        return None

    def of(self, chunks: Iterable[Any]) -> int:
        update, value = self.compiled(), 0
        if not update:
            return self.in_python(chunks)
        for chunk in chunks:
            value = update(chunk, value)
        return value

    def join(self, first: int, second: int, second_bytes: int) -> int:
        """The CRC of one text followed by another."""
        return self._product(first, self._shift(second_bytes)) ^ second

    def in_python(self, chunks: Iterable[Any]) -> int:
        """A loop over bytes manages a few megabytes a second, so it only gets what is left after shortening."""
        sizes = []

        def counted() -> Iterator[Any]:
            for chunk in chunks:
                sizes.append(len(chunk))
                yield chunk

        text = self._shortened(counted(), _BLOCK_BYTES[0])
        for width in _BLOCK_BYTES[1:]:
            text = self._shortened([text], width)
        table, value, ones = self._table(), 0, 2 * self._one - 1
        for byte in text:
            value = table[value & 255 ^ byte] ^ value >> 8
        return self.join(ones, value ^ ones, sum(sizes))

    def _shortened(self, chunks: Iterable[Any], width: int) -> bytes:
        """
        A short text that leaves the same remainder, by long division with blocks of ``width`` bytes for digits.

        Squaring a polynomial over GF(2) doubles each exponent. So the multiple is still one when its lags count
        blocks and not bits, and each step is the XOR of two long integers.
        """
        blocks: List[int] = []
        rest, lags = b"", self._lags
        for chunk in chunks:
            text = rest + chunk
            whole = len(text) - len(text) % width
            blocks += [int.from_bytes(text[at : at + width], "little") for at in range(0, whole, width)]
            rest, spent = text[whole:], max(0, len(blocks) - lags[-1])
            for index in range(spent):
                block = blocks[index]
                for lag in lags:
                    blocks[index + lag] ^= block
            del blocks[:spent]
        return b"".join(block.to_bytes(width, "little") for block in blocks) + rest

    @functools.lru_cache(maxsize=None)  # noqa: B019
    def _table(self) -> List[int]:
        return [self._product(byte, self._shift(1)) for byte in range(256)]

    def _product(self, left: int, right: int) -> int:
        product = 0
        for power in range(8 * self.size):
            product ^= right if left & self._one >> power else 0
            right = right >> 1 ^ (self._polynomial if right & 1 else 0)
        return product

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def _shift(self, count: int) -> int:
        """What ``count`` more bytes multiply a remainder by."""
        if count < 2:
            return self._one >> 8 * count
        half = self._shift(count // 2)
        return self._product(self._product(half, half), self._shift(count % 2))


def _from_awscrt(name: str) -> Update:
    from awscrt import checksums

    update: Update = getattr(checksums, name)
    return update


def _from_c(library: str, symbol: str, inversion: int = 0) -> Update:
    import ctypes

    function = getattr(ctypes.CDLL(library), symbol)
    function.restype, function.argtypes = ctypes.c_uint32, [ctypes.c_uint32, ctypes.c_void_p, ctypes.c_size_t]

    def update(chunk: Any, value: int) -> int:
        return int(function(value ^ inversion, ctypes.byref(ctypes.c_char.from_buffer(chunk)), len(chunk))) ^ inversion

    return update


# Without awscrt, libdeflate is ten times as fast as zlib, and libext2fs three times as fast as ``in_python``.
_LIBRARIES: Dict[str, List[Callable[[str], Update]]] = {
    "crc32": [lambda _: _from_c("libdeflate.so.0", "libdeflate_crc32"), _from_awscrt, lambda _: zlib.crc32],
    "crc32c": [_from_awscrt, lambda _: _from_c("libext2fs.so.2", "ext2fs_crc32c_le", 0xFFFFFFFF)],
    "crc64nvme": [_from_awscrt],
}
CRCS = {
    each.name: each
    for each in (
        Crc("crc32", 4, 0xEDB88320, 0xCBF43926, (145, 183, 211, 300)),
        Crc("crc32c", 4, 0x82F63B78, 0xE3069283, (65, 155, 170, 195, 209)),
        Crc(
            "crc64nvme",
            8,
            0x9A6C9329AC4BC9B5,
            0xAE8B14860A799888,
            (41, 48, 133, 145, 178, 194, 253, 322, 324, 328, 357),
        ),
    )
}
