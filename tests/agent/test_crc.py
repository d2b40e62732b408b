"""Every way to a CRC agrees with zlib and with Amazon's own library."""

import itertools
import random
import zlib

import pytest
from awscrt import checksums
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ckpt_provider._engine.agent import crc

TRUTH = {"crc32": zlib.crc32, "crc32c": checksums.crc32c, "crc64nvme": checksums.crc64nvme}
each_crc = pytest.mark.parametrize("name", TRUTH)
# The pure one shortens a text in three stages, which begin at about 5 kB, 80 kB and 1.5 MB.
sizes = st.integers(0, 300) | st.integers(3000, 7000) | st.integers(50_000, 100_000)
cuts = st.lists(st.floats(0, 1), max_size=4)


def chunks(text, fractions):
    ends = sorted({0, len(text), *(int(each * len(text)) for each in fractions)})
    return [memoryview(bytearray(text[start:end])) for start, end in itertools.pairwise(ends)]


@each_crc
@settings(max_examples=30)
@given(size=sizes, fractions=cuts)
@example(size=0, fractions=[])
@example(size=3_000_001, fractions=[0.001, 0.6, 0.6001])
def test_in_pure_python(name, size, fractions):
    text = random.Random(size).randbytes(size)
    assert crc.CRCS[name].in_python(chunks(text, fractions)) == TRUTH[name](text)


@each_crc
@settings(max_examples=30)
@given(size=sizes, fractions=cuts)
def test_by_each_library_that_is_here(name, size, fractions):
    text, found = random.Random(size).randbytes(size), []
    for load in crc._LIBRARIES[name]:
        try:
            update, value = load(name), 0
        except OSError:
            continue
        for chunk in chunks(text, fractions):
            value = update(chunk, value)
        found.append(value)
    assert set(found) == {TRUTH[name](text)}


@each_crc
@given(first=st.binary(), second=st.binary() | sizes.map(bytes))
def test_two_are_joined(name, first, second):
    truth = TRUTH[name]
    assert crc.CRCS[name].join(truth(first), truth(second), len(second)) == truth(first + second)


@each_crc
@settings(max_examples=20)
@given(first=st.integers(0, 2**32 - 1), second=st.integers(0, 2**32 - 1), size=st.integers(2**31, 5 << 40))
def test_joining_holds_up_to_the_biggest_object(name, first, second, size):
    assert crc.CRCS[name].join(first, second, size) == getattr(checksums, f"combine_{name}")(first, second, size)


def test_a_library_that_is_broken_or_wrong_is_passed_over(monkeypatch):
    def broken(_):
        raise SyntaxError("it was installed for another Python")

    monkeypatch.setitem(crc._LIBRARIES, "crc32", [broken, lambda _: checksums.crc32c])
    kind = crc.Crc("crc32", 4, 0xEDB88320, 0xCBF43926, (145, 183, 211, 300))
    assert kind.compiled() is None
    assert kind.of([bytearray(b"text")]) == zlib.crc32(b"text")
