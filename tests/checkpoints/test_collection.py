"""Deleting: the lease, the trash, links, and what must stop it."""

import json
import os
import shutil
import time

import pytest

from ckpt_provider._engine.agent import trash
from ckpt_provider._engine.checkpoints.retention import executor
from ckpt_provider.errors import InputError, SetupError
from tests.support import trees


def audit(run):
    return [(e["event"], e["name"]) for e in map(json.loads, (run.state / "audit.jsonl").read_text().splitlines())]


@pytest.fixture
def before(run, monkeypatch):
    """Do something just before the agent is asked for an operation."""
    host = run.reach.cluster
    call = host.call

    def arrange(operation, action, skip=0):
        seen = []

        async def tapped(*operations, **how):
            if operation in (name for name, _ in operations):
                seen.append(operation)
                if len(seen) == skip + 1:
                    action()
            return await call(*operations, **how)

        monkeypatch.setattr(host, "call", tapped)

    return arrange


def test_a_plan_changes_nothing_and_logs_a_table(run):
    run.save("hf", 10, 20, 30)
    before, work = run.contents(), run.collection()
    plan = work.finish()
    assert (run.contents(), plan["deleted"], plan["bytes_freed"]) == (before, [], 0)
    assert not (run.root / ".ckpt").exists()
    assert work.lines[1].split() == ["step", "name", "size", "age", "verdict", "reason"]
    assert " ".join(work.lines[2].split()) == f"10 checkpoint-10 {plan['bytes_to_free']} B 10 d delete no rule keeps it"


def test_a_deletion_frees_its_bytes_and_is_audited(run):
    run.save("hf", 10, 20, 30)
    size = sum(map(len, trees.contents(run.root / "checkpoint-10").values()))
    untouched = os.stat(run.root / "checkpoint-20").st_mtime_ns
    plan = run.collect()
    assert (plan["deleted"], plan["bytes_freed"], plan["errors"]) == (["checkpoint-10"], size, [])
    assert audit(run) == [("delete", "checkpoint-10"), ("purge", "checkpoint-10")]
    assert [event["event"] for event in plan["history"]] == ["delete", "purge"]
    assert os.stat(run.root / "checkpoint-20").st_mtime_ns == untouched
    assert not list(run.state.glob("trash/*")) + list(run.state.glob("purging/*"))


def test_it_needs_no_slurm(run, site):
    run.save("hf", 10, 20, 30)
    assert run.collect()["deleted"] == ["checkpoint-10"]
    assert not site.calls()


@pytest.mark.parametrize("layout", ["hf", "hulk"])
def test_the_undo_window(run, layout):
    run.save(layout, 10, 20, 30, 40)
    before = run.contents()
    plan = run.collect(undo_window="1h")
    assert (len(plan["deleted"]), len(plan["trash"]), plan["bytes_freed"]) == (2, 2, 0)
    assert run.admin("restore", "10").finish()["source"] == "the trash"
    assert run.contents() == {name: text for name, text in before.items() if "20" not in name}
    plan = run.collect()
    assert (plan.why(10), len(plan["trash"])) == ("pinned: restored", 1), "the window is the one it was deleted with"
    (entry,) = run.state.glob("trash/*/*/entry.json")
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"deleted": time.time() - 3601}))
    assert run.collect()["bytes_freed"] > 0
    with pytest.raises(InputError, match="not in the trash"):
        run.admin("restore", "20").finish()


def test_a_pin_holds_until_it_is_taken_off(run):
    run.save("hf", 10, 20, 30)
    run.admin("pin", "checkpoint-10/", by="ops", note="for the paper").finish()
    assert run.collect(keep_last=0).why(10) == "pinned by ops: for the paper"
    run.admin("unpin", "10").finish()
    assert run.collect(keep_last=1)["deleted"] == ["checkpoint-10"]
    with pytest.raises(InputError, match="does not name one checkpoint"):
        run.admin("pin", "10").finish()
    assert [event for event, name in audit(run) if name == "checkpoint-10"] == ["pin", "unpin", "delete", "purge"]


def test_the_cap_takes_the_oldest_first(run):
    run.save("hf", 1, 2, 3, 4, 5)
    plan = run.collect(max_deletions=2)
    assert plan["deleted"] == ["checkpoint-1", "checkpoint-2"]
    assert "max_deletions" in plan.why(3)


@pytest.mark.parametrize("name", ["PAUSE", "pause.txt"])
def test_the_pause_file_stops_deleting_and_purging(run, name):
    run.save("hf", 1, 2, 3, 4)
    run.collect(keep_last=3, undo_window=0.001 + 3600)
    (entry,) = run.state.glob("trash/*/*/entry.json")
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"undo_seconds": 0}))
    (run.root / ".ckpt" / name).touch()
    plan = run.collect()
    assert (plan["deleted"], plan.why(2), len(plan["trash"])) == ([], "the collection is paused", 1)


def test_links_are_never_followed_and_what_a_kept_one_links_to_stays(run, tmp_path):
    run.save("hf", 1, 2, 3, 4, 5, 6)
    trees.save(tmp_path / "outside", "hf", 0)
    outside = trees.contents(tmp_path / "outside")
    links = {
        "checkpoint-0": tmp_path / "outside/checkpoint-0",
        "checkpoint-1/base": tmp_path / "outside",
        "checkpoint-6/frozen": "../checkpoint-4/frozen",
        "checkpoint-4/frozen": run.root / "checkpoint-2/model.safetensors",
        "best": "checkpoint-3",
    }
    for name, target in links.items():
        (run.root / name).symlink_to(target)
        os.utime(run.root / name, (trees.when(0),) * 2, follow_symlinks=False)
    plan = run.collect(keep_last=1)
    assert plan["deleted"] == ["checkpoint-1", "checkpoint-5"]
    assert (plan.why(4), plan.why(3)) == ("checkpoint-6 links to it", "best points to it")
    assert trees.contents(tmp_path / "outside") == outside
    assert (run.root / "checkpoint-6/frozen").read_bytes().endswith(b"model.safetensors of checkpoint-2")


def test_a_link_by_way_of_another_folder_protects_too(run):
    run.save("hf", 1, 2, 3)
    (run.root / "frozen").mkdir()
    (run.root / "frozen/model").symlink_to("../checkpoint-1/model.safetensors")
    (run.root / "checkpoint-3/base").symlink_to("../frozen")
    assert run.collect(keep_last=1)["deleted"] == ["checkpoint-2"]


def test_without_an_audit_log_nothing_is_deleted_and_the_report_says_why(run):
    run.save("hf", 1, 2, 3)
    (run.state / "audit.jsonl").mkdir(parents=True)
    plan = run.collect()
    assert (plan["deleted"], len(run.names())) == ([], 3)
    assert plan["errors"][0].startswith("cannot delete checkpoint-1: Is a directory")


def test_a_file_that_a_kept_one_shares_is_not_counted_as_freed(run):
    run.save("hf", 1, 2)
    run.write({"checkpoint-1/big": "x" * 10**6})
    os.link(run.root / "checkpoint-1/big", run.root / "checkpoint-2/big")
    assert 0 < run.collect(keep_last=1)["bytes_freed"] < 10**6


def test_an_empty_mount_is_left_empty_and_a_missing_one_is_an_error(run):
    assert "is its file system mounted?" in run.collect()["notes"][0]
    assert os.listdir(run.root) == []
    with pytest.raises(SetupError, match="does not exist"):
        run.collect(path=run.root / "typo")


def test_allowed_paths_hold(run, site):
    run.save("hf", 1, 2, 3)
    site.connect(allowed_paths=[str(site.work / "out")])
    with pytest.raises(InputError, match="allowed_paths"):
        run.collect()


@pytest.mark.parametrize(("text", "cause"), [("{", "is damaged"), ('{"format": 99}', "upgrade")])
def test_a_catalog_that_cannot_be_read_stops_everything(run, text, cause):
    run.save("hf", 1, 2, 3)
    run.write({".ckpt/checkpoints/ledger.1.json": text})
    with pytest.raises(InputError, match=cause):
        run.collect()
    assert len(run.names()) == 3


@pytest.mark.parametrize(
    ("operation", "skip"), [("scan", 1), ("move_to_trash", 0)], ids=["after the plan", "at the end"]
)
@pytest.mark.parametrize(
    "change",
    [
        lambda run: run.write({"global_step_1/actor/model_world_size_1_rank_0.pt": "saved again"}, time.time()),
        lambda run: trees.point(run.root, "verl", 1),
        lambda run: (run.root / ".ckpt/PAUSE").touch(),
        lambda run: (run.root / "best").symlink_to("global_step_1"),
    ],
    ids=["saved again", "rolled back", "paused", "linked to"],
)
def test_it_checks_again(run, before, change, operation, skip):
    run.save("verl", 1, 2, 3)
    before(operation, lambda: change(run), skip)
    assert run.collect()["deleted"] == []
    assert "global_step_1" in run.names()


def test_a_collector_whose_lease_was_taken_over_moves_nothing(run, before):
    run.save("hf", 1, 2, 3)
    before(
        "move_to_trash", lambda: trash.close_lease(str(run.root), str(run.state), os.listdir(run.state / "trash")[0])
    )
    assert run.collect().why(1) == "another collector took over"
    assert len(run.names()) == 3


def test_an_error_is_reported_and_stops_no_other_deletion(run, before):
    run.save("hf", 1, 2, 3, 4)
    before("move_to_trash", lambda: (next(run.state.glob("trash/*")) / "0").write_text(""))
    with pytest.raises(InputError, match="Not a directory"):
        run.collect()
    assert run.names() == {"checkpoint-1", "checkpoint-3", "checkpoint-4"}


def test_a_file_that_cannot_be_unlinked_is_reported_and_purged_later(run, monkeypatch):
    run.save("hf", 1, 2, 3)
    run.collect(undo_window="1h")
    unlink = os.unlink

    def busy(name, **how):
        if name == "optimizer.pt":
            raise OSError(16, "Device or resource busy")
        unlink(name, **how)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", busy)
        patch.setattr(time, "time", lambda: 2e10)
        (error,) = trash.purge(str(run.state), 60)["errors"]
    assert error.endswith("optimizer.pt: Device or resource busy")
    assert run.collect()["bytes_freed"] == len(trees.SAVES["hf"](1)["checkpoint-1/optimizer.pt"])
    assert audit(run)[-1] == ("purge", "checkpoint-1")


def test_a_long_purge_takes_several_requests(run, monkeypatch):
    run.save("hf", 1, 2, 3)
    run.write({f"checkpoint-1/shards/{number}": "x" for number in range(300)})
    budgets = iter([0, 0, 60])
    one = run.reach.cluster.one
    monkeypatch.setattr(
        run.reach.cluster,
        "one",
        lambda name, **how: one(name, **how | ({"seconds": next(budgets)} if name.__name__ == "purge" else {})),
    )
    assert run.collect()["bytes_freed"] > 300
    assert next(budgets, None) is None


def test_disk_pressure_warns_and_relaxes_no_delete_condition(run):
    run.save("hf", 1, 2, 3)
    plan = run.collect(warn_free_percent=100, require_markers=["evaluated"])
    assert plan["deleted"] == []
    assert {"bytes", "blocked"} <= plan["warnings"].keys()
    assert plan["warnings"]["blocked"].endswith("The oldest, checkpoint-1, was saved 10 d ago: lacks evaluated")
    assert not run.collect(warn_free_percent=0, require_markers=["evaluated"], warn_blocked_after="11d")["warnings"]


@pytest.mark.parametrize("with_s3", [False, True])
def test_planning_10000_checkpoints_takes_three_round_trips_at_most(run, bucket, monkeypatch, with_s3):
    for step in range(10_000):
        (run.root / f"epoch=0-step={step}.ckpt").write_bytes(b"x")
    trips, session = [], run.site.run(run.reach.cluster._connect())
    request = session.request
    monkeypatch.setattr(session, "request", lambda *arguments: trips.append(1) or request(*arguments))
    plan = run.plan(keep_last=9_950, s3_root=bucket.uri) if with_s3 else run.plan()
    assert (len(plan["checkpoints"]), len(trips)) == (10_000, 2 + with_s3)
    assert len(plan.steps("blocked" if with_s3 else "delete")) == (50 if with_s3 else 9_998)
    shutil.rmtree(run.root)


def test_the_log_of_a_huge_plan_is_bounded():
    row = {"step": 1, "name": "c", "size": 1, "saved": 0, "verdict": "keep", "reasons": ["r"], "bytes_to_drop": 0}
    plan = {"checkpoints": [row] * 5000, "at": 0, "path": "/", "layout": "hf", "unrecognised": [], "delete": False}
    assert len(list(executor.report.lines(plan | {"bytes_to_free": 0, "bytes_to_trash": 0, "best": None}))) == 1004
