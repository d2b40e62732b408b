"""The hasher writes a receipt only for the bytes that the order meant."""

import errno
import hashlib
import json
import os
import random
import subprocess
import threading
import zlib
from itertools import accumulate, pairwise

import pytest
from awscrt import checksums
from hypothesis import given, settings
from hypothesis import strategies as st

from ckpt_provider._engine.agent import hasher
from ckpt_provider._engine.storage import hashing
from ckpt_provider._engine.storage.checksums import Claim, spec
from tests.support import trees
from tests.support.site import OLD_PYTHON

TRUTH = {
    "crc32": lambda text: zlib.crc32(text).to_bytes(4),
    "crc32c": lambda text: checksums.crc32c(text).to_bytes(4),
    "crc64nvme": lambda text: checksums.crc64nvme(text).to_bytes(8),
    **{name: lambda text, name=name: hashlib.new(name, text).digest() for name in ("md5", "sha1", "sha256")},
}


def as_s3_has_it(algorithm, text, parts=()):
    """The recipe, and the digest that it must give."""
    if parts:
        text = b"".join(TRUTH[algorithm](text[start:end]) for start, end in pairwise(accumulate(parts, initial=0)))
    return spec(Claim(algorithm, "", len(parts)), parts), TRUTH[algorithm](text).hex()


class Desk:
    def __init__(self, folder):
        self.root, self.orders, self._rows = folder, folder / "orders", []
        self.orders.mkdir()

    def add(self, name, text, *recipes):
        (self.root / name).write_bytes(text)
        self.name(name, *recipes)

    def name(self, name, *recipes):
        facts = (self.root / name).stat()
        self._rows.append([name, [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns], recipes])
        self.order()

    def order(self):
        fields = {"format": 1, "root": str(self.root), "receipts": str(self.root / "receipts"), "files": self._rows}
        (self.orders / "order.json").write_text(json.dumps(fields))

    def work(self, threads=3):
        return hasher.main(str(self.orders), threads)

    def receipts(self):
        lines = (self.root / "receipts").read_text().split("\n") if (self.root / "receipts").exists() else []
        return sorted((each["file"], each["recipe"], each["digest"]) for each in map(json.loads, filter(None, lines)))


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(hasher, "_CRC_PIECE_BYTES", 100)
    monkeypatch.setattr(hasher, "_CHUNK_BYTES", 64)


files = st.tuples(st.sampled_from(list(TRUTH)), st.lists(st.integers(0, 450), min_size=1, max_size=5), st.booleans())


@settings(max_examples=60)
@given(files=st.lists(files, min_size=1, max_size=4), threads=st.integers(1, 5))
def test_any_files_in_any_parts(tmp_path_factory, files, threads):
    desk, expected = Desk(tmp_path_factory.mktemp("hasher")), []
    for number, (algorithm, sizes, in_parts) in enumerate(files):
        text = random.Random(number).randbytes(sum(sizes))
        expected.append((str(number), *as_s3_has_it(algorithm, text, sizes if in_parts else ())))
        desk.add(str(number), text, expected[-1][1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hasher, "_CRC_PIECE_BYTES", 100)
        patch.setattr(hasher, "_CHUNK_BYTES", 64)
        assert desk.work(threads) == 0
    assert (desk.receipts(), os.listdir(desk.orders)) == (expected, [])


def test_the_program_needs_only_python_3_6(desk):
    text, expected = random.Random(0).randbytes(2_000_003), []
    for algorithm in TRUTH:
        for parts in ((), (1_000_000, 1_000_000, 3)):
            expected.append((f"é {algorithm} {len(parts)}", *as_s3_has_it(algorithm, text, parts)))
            desk.add(expected[-1][0], text, expected[-1][1])
    subprocess.run([OLD_PYTHON, "-", desk.orders, "2"], input=hashing.program().encode(), env={}, check=True)
    assert desk.receipts() == sorted(expected)


def spy(monkeypatch, before_reading):
    chunks = hasher._chunks

    def tapped(path, start, *rest):
        before_reading(os.path.basename(path).decode(), start)
        return chunks(path, start, *rest)

    monkeypatch.setattr(hasher, "_chunks", tapped)


@pytest.mark.parametrize("recipes", [["crc32"], ["md5:100*3"], ["md5"] * 3], ids=["pieces", "parts", "files"])
def test_threads_work_at_once(desk, small_pieces, monkeypatch, recipes):
    meeting = threading.Barrier(3, timeout=120)
    spy(monkeypatch, lambda *_: meeting.wait())
    for number, each in enumerate(recipes):
        desk.add(str(number), bytes(300), each)
    assert (desk.work(), len(desk.receipts())) == (0, len(recipes))


@pytest.mark.parametrize("change", [trees.flip_a_byte, os.unlink, lambda path: os.truncate(path, 150)])
@pytest.mark.parametrize("at", [0, 200])
def test_a_file_that_changes_meanwhile_gets_no_receipt(desk, small_pieces, monkeypatch, change, at):
    spy(monkeypatch, lambda name, start: (name, start) == ("changing", at) and change(desk.root / name))
    desk.add("changing", bytes(300), "crc32")
    desk.add("still", b"x", "md5")
    assert (desk.work(threads=1), desk.receipts()) == (0, [("still", *as_s3_has_it("md5", b"x"))])


def test_a_piece_that_cannot_be_read_fails_its_file_alone(desk, small_pieces, monkeypatch, capfd):
    def fail(name, start):
        if start == 100:
            raise OSError(errno.EIO, "Input/output error")

    spy(monkeypatch, fail)
    desk.add("bad", bytes(300), "crc32")
    desk.add("good", b"x", "md5")
    assert (desk.work(), desk.receipts()) == (1, [("good", *as_s3_has_it("md5", b"x"))])
    assert capfd.readouterr().err == f"cannot hash {desk.root}/bad: Input/output error\n"


def test_a_slow_crc_is_the_last_resort_and_nothing_is_hashed_twice(desk, monkeypatch):
    monkeypatch.setattr(hasher.crc.CRCS["crc64nvme"], "compiled", lambda: None)
    desk.add("either", b"x", "crc64nvme", "md5")
    desk.add("only", b"x", "crc64nvme")
    for _ in range(2):
        desk.order()
        desk.work()
        assert desk.receipts() == [("either", *as_s3_has_it("md5", b"x")), ("only", *as_s3_has_it("crc64nvme", b"x"))]


def test_hard_links_to_one_file_are_read_once(desk, monkeypatch):
    reads = []
    spy(monkeypatch, lambda name, _: reads.append(name))
    (desk.root / "a").touch()
    for name in "bc":
        os.link(desk.root / "a", desk.root / name)
    desk.add("a", b"x", "md5")
    for name, recipe in (("b", "md5"), ("c", "sha1")):
        desk.name(name, recipe)
    assert (desk.work(), sorted(reads)) == (0, ["a", "c"])
    algorithms = {"a": "md5", "b": "md5", "c": "sha1"}
    assert desk.receipts() == [(name, *as_s3_has_it(each, b"x")) for name, each in algorithms.items()]
