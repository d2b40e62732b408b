"""Each format, whole and cut at every byte; and what shards call for."""

import io
import json
import pickle
import struct
import tarfile
import zipfile

import pytest

from ckpt_provider._engine.agent import file_formats, shards
from tests.support import trees
from tests.support.shapes import legacy_torch_file, noise


def zipped(comment=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a", noise(100))
        archive.writestr("b", noise(100))
        archive.comment = comment
    return buffer.getvalue()


def zip64():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
        return zipped()


def tarred():
    buffer, member = io.BytesIO(), tarfile.TarInfo("a")
    member.size = 9000
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(noise(9000)))
    return buffer.getvalue()[: 512 + 9216 + 1024]


def npy():
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (5, 6), }".ljust(117) + b"\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + noise(120)


# With each, how many of its bytes it takes to know the format.
FILES = {
    "a.pt": (zipped(), 0),
    "commented.pt": (zipped(b"hello"), 0),
    "zip64.pt": (zip64(), 0),
    "legacy.pth": (legacy_torch_file(20), 0),
    "a.safetensors": (trees.safetensors_file(noise(100)), 0),
    "safetensors.dat": (trees.safetensors_file(noise(100)), 10),
    "a.pkl": (pickle.dumps({"a.b": noise(100), "torch.c": 1}, 4), 0),
    "old.pkl": (pickle.dumps({"a.b": 1.5, "c": [2]}, 2), 0),
    "a.json": (json.dumps({"a": {"b": [1]}, "c": 2}).encode(), 0),
    "a.safetensors.index.json": (json.dumps({"weight_map": {"a": "b"}}).encode(), 0),
    "a.tar": (tarred(), 262),
    "a.npy": (npy(), 128),
    "a.h5": (b"\x89HDF\r\n\x1a\n\x02\x08\x08\x00" + struct.pack("<4Q", 0, 0, 144, 48) + noise(100), 4),
    "manifest.ocdbt": (b"\x0c\xdb:*" + struct.pack("<Q", 112) + noise(100), 4),
}


@pytest.fixture
def inspect(tmp_path):
    def once(name, data):
        (tmp_path / name).write_bytes(data)
        return file_formats.inspect(str(tmp_path / name))[0]

    return once


@pytest.mark.parametrize("name", FILES)
def test_a_cut_shows_wherever_it_is(inspect, name):
    data, telling = FILES[name]
    assert inspect(name, data) in (file_formats.WHOLE, file_formats.PLAUSIBLE)
    lengths = range(telling, len(data), 1 if len(data) < 1000 else 64)
    assert [length for length in lengths if inspect(name, data[:length]) not in file_formats.FAULTS] == []


def test_the_zip64_file_is_one():
    assert b"PK\x06\x06" in FILES["zip64.pt"][0]


@pytest.mark.parametrize(
    ("name", "data", "state"),
    [
        ("__0_0.distcp", zipped() + zip64() + zipped(), file_formats.WHOLE),
        ("a.pt", zipped()[:-40].ljust(len(zipped()), b"\0"), file_formats.CUT),
        ("a.pt", zipped()[:100].ljust(len(zipped()) - 22, b"\0") + zipped()[-22:], file_formats.MALFORMED),
        ("a.pt", bytes(5000), file_formats.NULS),
        ("pytorch_model.bin", bytes(5000), file_formats.NULS),
        ("a.safetensors", b"version https://git-lfs.example.org/spec/v1\n", file_formats.MALFORMED),
        ("a.safetensors", struct.pack("<Q", 3) + b"[1]", file_formats.MALFORMED),
        ("a.safetensors", trees.safetensors_file(b"x") + b"x", file_formats.MALFORMED),
        ("a.safetensors", trees.safetensors_file(bytes(5000)), file_formats.PADDED),
        ("a.bin", bytes(5000), file_formats.BLANK),
        ("a.bin", noise(), file_formats.UNKNOWN),
        ("a.json", b'{"a": 1}\n{"a": 2}\n', file_formats.UNKNOWN),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_odd_files(inspect, name, data, state):
    assert inspect(name, data) == state


def test_no_pickle_is_run(inspect, tmp_path):
    call = b"\x80\x02cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "ran")
    assert inspect(".metadata", call) == file_formats.PLAUSIBLE
    inspect("legacy.pt", legacy_torch_file()[:15] + call * 4)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("names", "indexes", "gap"),
    [
        ("m-00001-of-00002.bin m-00002-of-00002.bin m-00003-of-00004.bin", {}, None),
        ("a/m-00001-of-00002.bin b/m-00002-of-00002.bin", {}, "has 1 of the 2 shards"),
        ("shard-00001-m-00001-of-00002.bin shard-00002-m-00002-of-00002.bin", {}, None),
        ("w_pp-rank-1-of-2_tp-rank-0-of-1.safetensors log_rank_2.txt log_rank_5.txt", {}, None),
        ("m.bin", {"m.bin.index.json": ["m-00001-of-00002.bin"]}, None),
        ("a/x.bin", {"a/m.index.json": ["x.bin", "y.bin"]}, "lacks a/y.bin"),
        ("__0_0.distcp __2_0.distcp __2_1.distcp", {".metadata": ["__0_0.distcp", "__2_0.distcp"]}, None),
        ("__0_0.distcp __2_0.distcp __2_1.distcp", {}, "has 2 of the 3 ranks"),
        ("rank_0_mp_rank_0.pt rank_1_mp_rank_0.pt rank_0_mp_rank_1.pt", {}, "has 3 of the 4 ranks"),
        ("m_world_size_999999999_rank_0.pt", {}, "has 1 of the 999999999 shards"),
    ],
)
def test_what_names_and_indexes_call_for(names, indexes, gap):
    gaps, _ = shards.missing(set(names.split()), set(), indexes)
    assert gaps[0][1].startswith(gap) if gap else gaps == []
