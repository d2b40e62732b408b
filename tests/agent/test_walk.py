"""Listings, their limits, and what links need."""

import os

import pytest

from ckpt_provider._engine.agent import scan as scanning
from ckpt_provider._engine.agent import walk
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from tests.support import trees


def scan(root):
    entries = scanning.scan(str(root), {"hf": LAYOUTS["hf"].search((), named=True)}, "")["entries"]
    return {entry["name"]: entry for entry in entries}


def test_a_save_keeps_the_identity_that_catalogs_have_stored(tmp_path):
    trees.write(tmp_path, {"b/é": "12", "a": "1"}, 1000)
    assert walk.identity(walk.walk(str(tmp_path))) == "10ab61e68282"


def test_too_many_files_are_refused(tmp_path):
    trees.write(tmp_path, {f"c/{number}": "" for number in range(4)}, 0)
    assert len(walk.inventory(str(tmp_path), "c", 4)["files"]) == 4
    odd = {"c": "cannot be read: it holds over 3 files, which is the limit"}
    assert walk.inventory(str(tmp_path), "c", 3) == {"files": {}, "inodes": {}, "odd": odd}


def test_too_many_entries_are_refused(tmp_path, monkeypatch):
    trees.save(tmp_path, "hf", 1, 2, 3)
    monkeypatch.setattr(scanning, "_MOST_ENTRIES", 2)
    with pytest.raises(OSError, match="it has 3 entries, and the limit for a run's folder is 2"):
        scan(tmp_path)


def test_a_folder_that_many_link_to_is_listed_once(tmp_path, monkeypatch):
    trees.save(tmp_path, "hf", *range(1, 31))
    (tmp_path / "base").mkdir()
    (tmp_path / "base/first").symlink_to("../checkpoint-1/optimizer.pt")
    for step in range(2, 31):
        (tmp_path / f"checkpoint-{step}/base").symlink_to("../base")
        (tmp_path / f"link-{step}").symlink_to("base")
    walked, real = [], walk.walk
    monkeypatch.setattr(walk, "walk", lambda path: walked.append(os.path.basename(path)) or real(path))
    entries = scan(tmp_path)
    assert entries["checkpoint-30"]["link_targets"] == entries["link-2"]["link_targets"] == ["base", "checkpoint-1"]
    assert walk.linked_from(str(tmp_path)) == {"base", "checkpoint-1"}
    assert walked.count("base") == 2


def test_links_may_go_round_in_a_circle(tmp_path):
    trees.save(tmp_path, "hf", 1, 2, 3, 4)
    for step, other in ((1, 2), (2, 3), (3, 1)):
        (tmp_path / f"checkpoint-{step}/next").symlink_to(f"../checkpoint-{other}")
    circle = ["checkpoint-1", "checkpoint-2", "checkpoint-3"]
    assert [entry["link_targets"] for entry in scan(tmp_path).values()] == [circle] * 3 + [[]]
