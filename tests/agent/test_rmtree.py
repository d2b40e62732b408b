"""A removal takes all of its tree and nothing else, and a purge says what that freed."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckpt_provider._engine.agent import rmtree, trash, walk
from tests.support import trees

names = st.sampled_from(["a", "b", "-rf", ".hidden", "é\n*", os.fsdecode(b"\xff")])
leaves = st.binary(max_size=9) | st.sampled_from(
    ["link to a file", "link to a folder", "broken link", "shared", "pipe"]
)
shapes = st.dictionaries(names, st.recursive(leaves, lambda inner: st.dictionaries(names, inner), max_leaves=12))


def build(top, shape, outside):
    """Returns the bytes that are the tree's own."""
    top.mkdir()
    targets = {"link to a file": outside / "file", "link to a folder": outside, "broken link": outside / "nothing"}
    own = 0
    for name, what in shape.items():
        if isinstance(what, dict):
            own += build(top / name, what, outside)
        elif isinstance(what, bytes):
            own += (top / name).write_bytes(what)
        elif what == "shared":
            os.link(outside / "file", top / name)
        elif what == "pipe":
            os.mkfifo(top / name)
        else:
            (top / name).symlink_to(targets[what])
    return own


def remove(top, *, weigh=True, deadline=float("inf")):
    with ThreadPoolExecutor(rmtree.THREADS) as pool:
        return rmtree.Removal(str(top), pool, deadline, weigh).run()


@settings(max_examples=60)
@given(shape=shapes, weigh=st.booleans())
def test_any_tree_goes_and_nothing_beside_it(tmp_path_factory, shape, weigh):
    folder = tmp_path_factory.mktemp("removal")
    trees.write(folder, {"outside/file": "stays"}, 0)
    own = build(folder / "top", shape, folder / "outside")
    assert walk.own_bytes(walk.walk(str(folder / "top"))) == own
    removal = remove(folder / "top", weigh=weigh)
    assert (removal.errors, removal.freed) == ([], own * weigh)
    assert (os.listdir(folder), trees.contents(folder)) == (["outside"], {"outside/file": b"stays"})


def test_two_at_once_count_each_file_once(tmp_path):
    trees.write(tmp_path, {f"top/{number % 7}/{number}": "x" for number in range(600)}, 0)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(remove, [tmp_path / "top"] * 2)
    assert (first.errors + second.errors, first.freed + second.freed) == ([], 600)
    assert not os.listdir(tmp_path)


def test_a_link_in_place_of_the_top_is_not_followed(tmp_path):
    trees.write(tmp_path, {"outside/file": "stays"}, 0)
    (tmp_path / "top").symlink_to("outside")
    assert remove(tmp_path / "top").errors == [f"cannot purge {tmp_path}/top: it is not a folder"]
    assert (tmp_path / "outside/file").exists()


def test_a_folder_that_becomes_a_link_after_it_was_listed_is_not_followed(tmp_path, monkeypatch):
    trees.write(tmp_path, {"top/a/b/file": "goes", "outside/b/file": "stays"}, 0)
    unlink = rmtree.Removal._unlink

    def swap(removal, share):
        (tmp_path / "top/a").rename(tmp_path / "moved")
        (tmp_path / "top/a").symlink_to(tmp_path / "outside")
        unlink(removal, share)

    monkeypatch.setattr(rmtree.Removal, "_unlink", swap)
    assert remove(tmp_path / "top").errors[0].endswith("top/a/b: another folder has taken its place")
    assert (tmp_path / "outside/b/file").exists()


def test_another_file_system_is_left_alone(tmp_path, monkeypatch):
    trees.write(tmp_path, {"file": "goes", "mounted/file": "stays"}, 0)
    lstat = os.lstat

    def elsewhere(path, **how):
        facts = lstat(path, **how)
        return os.stat_result((*facts[:2], -2, *facts[3:])) if os.fsdecode(path).endswith("mounted") else facts

    monkeypatch.setattr(os, "lstat", elsewhere)
    with pytest.raises(OSError, match="another file system is mounted at mounted"):
        walk.walk(str(tmp_path))
    assert remove(tmp_path).errors == [f"cannot purge {tmp_path}/mounted: another file system is mounted there"]
    assert trees.contents(tmp_path) == {"mounted/file": b"stays"}


def test_nothing_goes_after_the_deadline(tmp_path):
    trees.write(tmp_path, {"a/b": "x", "c": "y"}, 0)
    assert remove(tmp_path, deadline=time.monotonic() - 1).freed == 0
    assert len(trees.contents(tmp_path)) == 2


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("stuck", [False, True])
def test_a_purge_counts_only_what_it_freed(tmp_path, monkeypatch, shared, stuck):
    root, state = str(tmp_path), str(tmp_path / "state")
    trees.write(tmp_path, {"c/own": "x", "c/shared": "x" * 10, "c/stuck": "x" * 100}, 0)
    if shared:
        os.link(tmp_path / "c/shared", tmp_path / "other")
    os.makedirs(f"{state}/trash/sweep")
    entry = {"name": "c", "step": 1, "size": 111, "undo_seconds": 0}
    item = {"members": {"c": walk.condition(walk.walk(f"{root}/c"))}, "link_targets": [], "entry": entry}
    assert trash.move_to_trash(root, state, "sweep", [item], {}) == {"spared": {}, "errors": [], "no_room": ""}
    trash.close_lease(root, state, "sweep")
    unlink = os.unlink
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", lambda name, **how: (stuck and os.fsdecode(name) == "stuck") or unlink(name, **how))
        assert trash.purge(state, 600)["freed"] == 111 - 10 * shared - 100 * stuck
    assert trash.purge(state, 600)["freed"] == 100 * stuck
    assert not os.listdir(f"{state}/purging")
