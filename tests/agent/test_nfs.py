"""The agent behind a model of an NFS client's cache. `make test-sites` has the same cases on the kernel's NFS."""

import errno
import os

import pytest

from ckpt_provider._engine.agent import files, nfs, outputs, server, state, trash, walk
from tests.support import trees


class Cache:
    """Remembers each answer of stat. Opening a file renews its attributes, and opening a folder also its names."""

    def __init__(self, top, monkeypatch):
        self._top, self._known, self._lstat, self._open = str(top), {}, os.lstat, os.open
        devices = {top.stat().st_dev}
        monkeypatch.setattr(nfs, "_devices", lambda: devices)
        for name, function in {"stat": self.stat, "lstat": self.stat, "open": self.open}.items():
            monkeypatch.setattr(os, name, function)

    def _whole(self, path, dir_fd):
        return os.path.normpath(os.path.join(os.readlink(f"/proc/self/fd/{dir_fd}") if dir_fd else "", path))

    def _at_server(self, path):
        try:
            return self._lstat(path)
        except FileNotFoundError:
            return None

    def stat(self, path, *, dir_fd=None, follow_symlinks=True):
        path = self._whole(path, dir_fd)
        if not path.startswith(self._top):
            return self._lstat(path)
        if facts := self._known.setdefault(path, self._at_server(path)):
            return facts
        raise FileNotFoundError(errno.ENOENT, "cached as missing", path)

    def open(self, path, *arguments, dir_fd=None):
        whole = self._whole(path, dir_fd)
        for known, facts in list(self._known.items()):
            is_renamed = getattr(facts, "st_ino", 0) != getattr(self._at_server(known), "st_ino", 0)
            if known == whole or (os.path.dirname(known) == whole and is_renamed):
                del self._known[known]
        return self._open(path, *arguments, dir_fd=dir_fd)


@pytest.fixture
def top(tmp_path, monkeypatch):
    trees.write(tmp_path, {"out/1": "half"}, 0)
    Cache(tmp_path, monkeypatch)
    return tmp_path


def ask(name, **arguments):
    return server.answer({"id": 0, "operations": [(name, arguments)]})["results"][0]


def test_nfs_mounts_are_told_from_others():
    mounts = (
        b"25 1 254:0 / / rw - ext4 /dev/vda rw\n"
        b"26 25 0:41 / /proc/fs/nfsd rw - nfsd nfsd rw\n"
        b"27 25 0:42 / /my\\040home rw shared:7 - nfs4 files:/home rw,vers=4.1\n"
        b"28 25 0:43 / /scratch rw - nfs files:/scratch rw,vers=3\n"
    )
    assert nfs._MOUNT.findall(mounts) == [(b"0", b"42"), (b"0", b"43")]


def test_other_file_systems_cost_no_open(tmp_path, monkeypatch):
    monkeypatch.setattr(nfs, "_devices", lambda: {tmp_path.stat().st_dev + 1})
    monkeypatch.setattr(nfs.os, "open", lambda *_, **__: pytest.fail("it opened a file"))
    nfs.revalidate(f"{tmp_path}/")
    assert nfs.stat(str(tmp_path)) == os.stat(tmp_path)


@pytest.mark.parametrize(
    "sees",
    [
        lambda path: ask("exists", path=path),
        lambda path: files.locate("new", os.path.dirname(path))["kind"],
        lambda path: files.tail(path, 10),
    ],
    ids=["any request", "locate", "a log"],
)
def test_a_file_that_was_missing_is_found(top, sees):
    assert not sees(f"{top}/out/new")
    (top / "out/new").write_text("x")
    assert not os.path.exists(top / "out/new")
    assert sees(f"{top}/out/new")


def test_an_output_that_was_moved_aside_is_missing(top):
    assert outputs.existing_outputs(f"{top}/out/{{tile}}", [[1, 1]]) == [[1, 1]]
    (top / "out/1").rename(top / "aside")
    assert outputs.existing_outputs(f"{top}/out/{{tile}}", [[1, 1]]) == []


def test_an_output_that_has_grown_is_not_too_small(top):
    assert outputs.check_outputs(f"{top}/out/{{tile}}", [[1, 1]], 5, None)["small"] == [[1, 1]]
    (top / "out/1").write_text("whole")
    assert outputs.check_outputs(f"{top}/out/{{tile}}", [[1, 1]], 5, None)["small"] == []


def test_a_checkpoint_that_is_being_saved_again_is_spared(top):
    os.makedirs(top / "state/trash/lease")
    entry = {"name": "out", "step": 1, "size": 4}
    item = {"members": {"out": walk.condition(walk.walk(f"{top}/out"))}, "link_targets": [], "entry": entry}
    (top / "out/1").write_text("a new save")
    outcome = trash.move_to_trash(str(top), f"{top}/state", "lease", [item], {})
    assert outcome["spared"] == {"out": "it changed just now"}


def test_a_heartbeat_is_heard(top):
    assert state.heartbeat_ages(f"{top}/out", "clock")["1"] > 3600
    os.utime(top / "out/1")
    assert state.heartbeat_ages(f"{top}/out", "clock")["1"] < 3600


@pytest.mark.parametrize(("name", "errors"), [(".nfs000000000001", 0), ("weights", 1)])
def test_a_deleted_file_that_is_still_open_is_no_error_and_goes_later(tmp_path, monkeypatch, name, errors):
    def busy(path, **how):
        raise OSError(errno.EBUSY, "Device or resource busy")

    trees.write(tmp_path, {f"purging/lease.0/files/c/{name}": "x"}, 0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", busy)
        assert len(trash.purge(str(tmp_path), 600)["errors"]) == errors
    assert trash.purge(str(tmp_path), 600) == {"freed": 1, "errors": [], "more": False}
    assert not os.listdir(tmp_path / "purging")
