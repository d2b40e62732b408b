"""What a collection says of the copies of the checkpoints that it keeps."""

import shutil
import time

import pytest

from ckpt_provider._engine.checkpoints import events
from ckpt_provider._engine.checkpoints.catalog import Catalog, Replica
from ckpt_provider._engine.checkpoints.outbox import Outbox
from ckpt_provider._engine.checkpoints.retention import copy_states
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from tests.support import trees


def states(plan):
    return [row["copy_state"] for row in plan["checkpoints"]]


def sync(run, root):
    run.sensor("", str(root), each_checkpoint=True, hash_wait=300).step()


def lose(bucket, name):
    for key in bucket.contents(f"{name}/"):
        bucket.remove(f"{name}/{key}")


def test_copies_of_another_uploader_are_seen_and_nothing_is_hashed_for_that(run, bucket):
    run.save("hf", 1, 2, 3, 4)
    run.write({"checkpoint-2/trainer_state.json": trees.hf_state(2, eval_accuracy=0.9)}, trees.when(2))
    for step in (1, 2):
        bucket.upload(run.root / f"checkpoint-{step}")
    bucket.remove("checkpoint-2/optimizer.pt")
    rules = {"keep_last": 4, "s3_root": bucket.uri, "keep_best": "eval_accuracy:max"}
    assert states(run.plan(**rules)) == ["unchecked", "unproven", "missing", "missing"]
    assert not run.state.exists()
    sync(run, bucket.uri)
    run.admin("pin", 3).finish()
    plan = run.plan(**rules)
    assert states(plan) == ["proven", "unproven", "missing", "missing"]
    assert plan["warnings"]["copies"] == (
        f"Checkpoints in {run.root} are not safe in {bucket.uri}: checkpoint-4 (the newest) has no copy; "
        "checkpoint-3 (pinned) has no copy; "
        f"checkpoint-2 (the best) is not proven: checkpoint-2/optimizer.pt is not in {bucket.uri}/checkpoint-2"
    )
    assert plan.row(2)["metrics"] == {"eval_accuracy": 0.9}


@pytest.mark.parametrize("seen_by", ["a plan", "the sensor"])
def test_whoever_sees_a_proven_copy_gone_corrects_the_catalog(run, bucket, seen_by):
    run.save("hf", 1)
    bucket.upload(run.root / "checkpoint-1")
    run.uploads(s3_root=bucket.uri, run_on="login", hash_wait=300).finish()
    assert states(run.plan(s3_root=bucket.uri)) == ["proven"]
    lose(bucket, "checkpoint-1")
    if seen_by == "a plan":
        plan = run.plan(s3_root=bucket.uri)
        assert (states(plan), "has vanished since it was proven" in plan["warnings"]["copies"]) == (["unproven"], True)
    else:
        sync(run, bucket.uri)
    assert run.plan().row(1)["upload"] == "unproven", "this plan knows no archive, so it goes by the catalog"
    bucket.upload(run.root / "checkpoint-1")
    assert "copies" not in run.plan(s3_root=bucket.uri)["warnings"]
    assert run.plan().row(1)["upload"] == "proven"

    bucket.cut_off()
    row = run.collect(s3_root=bucket.uri).row(1)
    assert (row["copy_state"], row["upload"], run.catalog()["copies"]["checkpoint-1"][0]["gone"]) == (
        "unchecked",
        "unproven",
        "",
    )


def test_a_look_at_sizes_does_not_vouch_for_a_copy_whose_content_has_changed(run, bucket):
    run.save("hf", 1)
    bucket.upload(run.root / "checkpoint-1")
    run.uploads(s3_root=bucket.uri, run_on="login", hash_wait=300).finish()
    bucket.put("checkpoint-1/optimizer.pt", (run.root / "checkpoint-1/optimizer.pt").read_bytes()[::-1])
    sync(run, bucket.uri)
    run.plan(s3_root=bucket.uri, proof="size")
    assert "has changed" in run.catalog()["copies"]["checkpoint-1"][0]["gone"]


def test_few_copies_are_looked_at_and_the_pinned_go_first(archived, monkeypatch):
    monkeypatch.setattr(copy_states, "MOST_LOOKED_AT", 2)
    archived.save("hf", 2, 3, 4, 6, 7)
    archived.admin("pin", 2).finish()
    plan = archived.gc(keep_last=9, archive_every=2)
    assert states(plan) == ["missing", "not needed", "unchecked", "missing", "not needed"]
    assert "checkpoint-6 (the newest that is due a copy) has no copy" in plan["warnings"]["copies"]


def test_a_slimmed_checkpoint_that_loses_its_copy_is_warned_of(archived):
    archived.save("hf", 1, 2)
    archived.upload(hash_wait=300)
    rules = {"keep_last": 2, "slim": "optimizer*:1", "hash_wait": 300}
    assert archived.gc(**rules)["slimmed"] == ["checkpoint-1"]
    assert states(archived.gc(**rules)) == ["proven", "proven"]
    shutil.rmtree(archived.archive / "checkpoint-1")
    assert "checkpoint-1 (slimmed) is not proven" in archived.gc(**rules)["warnings"]["copies"]


@pytest.mark.parametrize(("age", "is_told"), [(1000, False), (5000, True)])
def test_an_uploader_gets_an_hour_and_the_folder_is_looked_at_ever_more_seldom(archived, age, is_told):
    archived.save("hf", 1, at=time.time() - age)
    task = archived.collection(archive_root=archived.archive, warn_free_percent=0)
    collection = task._anew()
    warning = archived.site.run(collection.step(*task.arguments))["warnings"]["copies"]
    look = collection.look()
    assert look.due - look.at == pytest.approx(age, abs=300)
    assert archived.site.run(collection.unsent_warnings({"copies": warning}, 60)) == [warning] * is_told


def test_an_event_that_still_waits_is_withdrawn_with_its_copy():
    copy = Replica(save="a", s3_root="/archive", prefix="/archive", members=["checkpoint-1"], proven=1)
    catalog, counts = Catalog(outbox=Outbox(), copies={"checkpoint-1": [copy]}), []
    for copy.gone in ("", "it has vanished", ""):
        events.note(Snapshot("/run", 0), catalog)
        counts.append(len(catalog.outbox.waiting))
    assert counts == [1, 0, 1]
