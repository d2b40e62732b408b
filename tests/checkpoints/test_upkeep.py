"""Our own state under a scratch purge, and under a trainer that removes its own checkpoints."""

import os
import shutil
import time

import pytest

from ckpt_provider._engine.agent import state_upkeep
from tests.support import trees


def our_files(run):
    return [path for path in (run.root / ".ckpt").rglob("*") if path.is_file()]


def purge(run, by=None, sparing=()):
    """As a site does: files go, by one of their times or all of them, and folders stay."""
    for path in our_files(run):
        if path.name not in sparing and (by is None or time.time() - getattr(path.stat(), by) > 10 * trees.DAY):
            path.unlink()


@pytest.mark.parametrize("by", ["st_atime", "st_mtime"])
def test_any_scan_keeps_our_state_from_a_purge(run, bucket, by):
    run.save("hf", 1, 2, 3, 4)
    bucket.upload(run.root / "checkpoint-1")
    run.admin("pin", 2).finish()
    run.collect(s3_root=bucket.uri, undo_window="60d")
    run.collect()
    (run.root / ".ckpt/PAUSE").touch()
    ours = [path for path in our_files(run) if "files" not in path.parts and "alive" not in path.parts]
    trashed = {path: path.stat().st_mtime_ns for path in run.state.glob("trash/*/*/files/*/*")}
    assert {"copies", "shelf", "0"} <= {path.parent.name for path in ours}
    for path in ours:
        os.utime(path, (time.time() - 20 * trees.DAY,) * 2)
    run.latest()
    assert {path: path.stat().st_mtime_ns for path in trashed} == trashed, "these times identify the save"
    purge(run, by)
    assert all(path.exists() for path in ours)


def test_a_pause_file_that_cannot_be_touched_is_named(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError

    trees.write(tmp_path, {".ckpt/PAUSE": ""}, trees.when(0))
    monkeypatch.setattr(os, "utime", refuse)
    assert state_upkeep.maintain_state(f"{tmp_path}/.ckpt/checkpoints") == {
        "lost": False,
        "stale": [f"{tmp_path}/.ckpt/PAUSE"],
    }


@pytest.mark.parametrize("release", ["this", "the last"])
def test_once_the_catalog_has_gone_nothing_is_deleted_until_a_person_accepts_that(run, release):
    run.save("hf", 1, 2, 3, 4)
    run.admin("pin", 1).finish()
    purge(run)
    if release == "the last":
        shutil.rmtree(run.root / ".ckpt/catalog-status")
    run.admin("pin", 2).finish()  # which writes a new catalog
    run.save("hf", 5)
    report = run.collect()
    assert (report["deleted"], report.why(1)) == ([], "the catalog was lost")
    assert "accept_loss" in report["warnings"]["catalog"]
    assert run.admin("accept_loss", None).finish() == {
        "path": str(run.root),
        "was_lost": True,
        "pins": ["checkpoint-2"],
    }
    report = run.collect()
    assert (report["deleted"], "catalog" in report["warnings"]) == (["checkpoint-1", "checkpoint-3"], False)
    purge(run)
    assert "catalog" in run.plan()["warnings"], "a second loss is noticed too"


def test_a_loss_stops_purging_and_the_audit_log_gives_the_pins_back(run):
    run.save("hf", 1, 2, 3, 4, 5)
    for action, step in (("pin", 2), ("pin", 3), ("unpin", 3)):
        run.admin(action, step, by="ops").finish()
    run.collect(keep_last=4, undo_window="1h")
    (entry,) = run.state.glob("trash/*/*/entry.json")
    entry.write_text(entry.read_text().replace("3600", "0"))
    for path in run.state.glob("ledger.*"):
        path.unlink()
    assert len(run.collect()["trash"]) == 1
    run.admin("accept_loss", None).finish()
    report = run.collect()
    assert (report["deleted"], report.why(2), report["trash"]) == (["checkpoint-3"], "pinned by ops", [])


def test_a_pause_that_is_purged_with_all_else_does_not_end_by_itself(run):
    run.save("hf", 1, 2, 3)
    run.write({".ckpt/PAUSE": ""})
    run.collect()
    purge(run)
    assert run.collect()["deleted"] == []


def test_state_that_never_had_a_catalog_has_lost_none(run, bucket):
    run.save("hf", 1, 2, 3)
    bucket.upload(run.root / "checkpoint-1")
    assert run.sensor("checkpoint-1", f"{bucket.uri}/checkpoint-1").step()
    assert not run.admin("accept_loss", None).finish()["was_lost"]
    assert run.collect()["deleted"] == ["checkpoint-1"]


def test_evals_leave_the_catalog_with_their_checkpoint_and_come_back_with_it(run, site):
    run.save("hf", 1, 2, 3)
    evaluate = {"evals": {"qa": {"command": "exit 1"}}, "max_attempts": 1}
    run.evals(**evaluate, checkpoint=1).finish()
    (run.root / "checkpoint-1").rename(site.work / "aside")
    run.collect()
    assert run.catalog()["errands"] == {}
    (site.work / "aside").rename(run.root / "checkpoint-1")
    assert run.plan().why(1) == "eval qa failed"
    run.admin("release", 1).finish()
    assert run.collect()["deleted"] == ["checkpoint-1"]


def test_only_the_newest_of_the_ended_arrays_stay(tmp_path):
    for number in range(30):
        trees.write(tmp_path, {f"arrays/{number}.json": "{}", "arrays/live/owner": ""}, trees.when(number))
    state_upkeep.prune_ended_arrays(str(tmp_path))
    assert set(os.listdir(tmp_path / "arrays")) == {"live", *(f"{number}.json" for number in range(10, 30))}
