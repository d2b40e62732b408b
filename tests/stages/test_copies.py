"""Checkpoints that lose files, copies that go, and runs that meet in S3."""

import json
import os
import shutil

import pytest

from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError
from tests.support import trees
from tests.support.site import GATE


@pytest.fixture
def upload(run, bucket):
    return lambda **arguments: run.uploads(**{"s3_root": bucket.uri, "run_on": "login", **arguments})


@pytest.fixture
def restore(run):
    return lambda name=1, **arguments: run.admin("restore", name, run_on="login", **arguments).finish()


@pytest.fixture
def other_run(site):
    """A second run, whose files have the same names and other bytes."""
    root = site.work / "other"
    trees.save(root, "hf", 1, 2, at=trees.when(5))
    for path in root.glob("*/optimizer.pt"):
        trees.write(root, {path.relative_to(root): trees.torch_file("of the other run")}, trees.when(5))
    return root


def test_a_checkpoint_that_has_lost_a_file_is_the_same_save_and_gets_it_back(run, site, bucket, upload, restore):
    run.save("hf", 1, 2)
    (run.root / "checkpoint-1/logs/empty").mkdir(parents=True)
    whole, evals = run.contents(), {"qa": {"command": f"echo ran >> {site.work}/events"}}
    upload().finish()
    run.evals(evals=evals, checkpoint=1).finish()
    (run.root / "checkpoint-1/optimizer.pt").unlink()
    dated = os.stat(run.root / "checkpoint-1").st_mtime_ns
    assert upload().finish()["proven"]["checkpoint-1"] == bucket.uri
    run.evals(evals=evals, checkpoint=1).finish()
    assert (bucket.contents(), len(site.calls("s5cmd")), site.read("events")) == (whole, 2, "ran\n")

    assert "had lost checkpoint-1/optimizer.pt" in restore()["notes"][0]
    assert (run.contents(), os.stat(run.root / "checkpoint-1").st_mtime_ns) == (whole, dated)

    for undo_window in (0, "1h"):
        run.admin("unpin", 1).finish()
        (run.root / "checkpoint-1/optimizer.pt").unlink()
        assert run.collect(keep_last=1, s3_root=bucket.uri, undo_window=undo_window)["deleted"] == ["checkpoint-1"]
        assert restore()["source"] == bucket.uri
        assert (run.contents(), (run.root / "checkpoint-1/logs/empty").is_dir()) == (whole, True)


def test_what_another_uploader_saved_before_the_loss_comes_back(run, bucket, restore):
    run.save("hf", 1, 2)
    whole = run.contents()
    bucket.upload(run.root / "checkpoint-1")
    (run.root / "checkpoint-1/optimizer.pt").unlink()
    assert run.collect(keep_last=1, s3_root=bucket.uri)["deleted"] == ["checkpoint-1"]
    restore()
    assert run.contents() == whole


def test_of_two_copies_of_a_save_the_fullest_is_restored_and_one_that_is_gone_passed_over(run, bucket, upload, restore):
    """The release took a checkpoint that had lost files for a new save, and uploaded it again."""
    run.save("hf", 1, 2)
    whole = run.contents()
    upload(checkpoint=1).finish()
    (run.root / "checkpoint-1").rename(run.root.with_name("aside"))
    run.collect()
    (full,) = run.state.glob("shelf/*")
    record = json.loads(full.read_text())
    for field in ("signature", "size", "saved"):
        del record["record"][field]
    full.unlink()
    run.root.with_name("aside").rename(run.root / "checkpoint-1")
    (run.root / "checkpoint-1/optimizer.pt").unlink()
    poorer = upload(checkpoint=1, s3_root=f"{bucket.uri}/resaved/later").finish()["proven"]["checkpoint-1"]
    full.write_text(json.dumps(record))
    for step in (1, 2):
        shutil.rmtree(run.root / f"checkpoint-{step}")

    (note,) = restore()["notes"]
    assert note.startswith(f"{bucket.uri} has the fullest copy")
    assert note.endswith(f"{poorer} lacks checkpoint-1/optimizer.pt")
    assert run.contents() == {name: data for name, data in whole.items() if "-1/" in name}

    shutil.rmtree(run.root / "checkpoint-1")
    bucket.remove("checkpoint-1/optimizer.pt")
    result = restore()
    assert (result["source"], "optimizer.pt has vanished" in result["notes"][0]) == (poorer, True)


def test_a_save_that_lost_files_while_its_copy_was_on_the_shelf_is_not_uploaded_again(run, site, bucket, upload):
    run.save("hf", 1, 2)
    upload(checkpoint=1).finish()
    (run.root / "checkpoint-1").rename(site.work / "aside")
    run.collect()
    (site.work / "aside/optimizer.pt").unlink()
    (site.work / "aside").rename(run.root / "checkpoint-1")
    assert (upload(checkpoint=1).finish()["proven"], len(site.calls("s5cmd"))) == ({"checkpoint-1": bucket.uri}, 1)


@pytest.mark.parametrize("tool", ["s5cmd", "rclone", "aws"])
def test_an_upload_that_has_waited_writes_over_nothing_that_came_meanwhile(run, site, bucket, upload, other_run, tool):
    run.save("hf", 1)
    site.fault(tool, f"cd {site.work}; {GATE}")
    site.callback(site.open_gate)
    waiting = upload(tool=tool)
    waiting.step()
    bucket.put("checkpoint-1/optimizer.pt", b"put there by hand")
    site.open_gate()
    prefix = waiting.finish()["proven"]["checkpoint-1"]
    assert bucket.contents("checkpoint-1/")["optimizer.pt"] == b"put there by hand"
    assert bucket.contents(f"{prefix.removeprefix(bucket.uri + '/')}/") == run.contents()

    before = bucket.contents()
    (error,) = upload(path=other_run).finish()["errors"]
    assert (error.startswith(f"another run uploads to {bucket.uri}"), bucket.contents()) == (True, before)


def test_a_second_run_under_one_prefix_is_stopped_even_if_no_name_is_taken(run, site, bucket, upload, other_run):
    run.save("hf", 7)
    upload(path=other_run, checkpoint=1, run_on="slurm", options={"hold": True}, wait_for_completion=False).finish()
    upload().finish()
    result = upload(path=other_run, wait_for_completion=False).finish()
    assert ("share_s3_root" in result["errors"][0], bucket.contents()) == (True, run.contents())
    site.await_empty_queue()
    assert len(upload(path=other_run, share_s3_root=True).finish()["proven"]) == 2
    run.save("hf", 8)
    assert upload().finish()["errors"] == [], "the run that came first goes on"


def test_a_run_that_goes_on_from_a_restored_checkpoint_keeps_its_prefix(run, site, bucket, upload, restore):
    run.save("hf", 1)
    upload().finish()
    (site.work / "moved").mkdir()
    restore("checkpoint-1", path=site.work / "moved", s3_root=bucket.uri)
    trees.save(site.work / "moved", "hf", 2)
    assert set(upload(path=site.work / "moved").finish()["proven"].values()) == {bucket.uri}


def test_a_copy_is_known_to_be_gone_until_it_is_proven_again(run, bucket, upload, restore):
    run.save("hf", 1, 2)
    upload(checkpoint=1).finish()
    bucket.remove("checkpoint-1/optimizer.pt")
    run.collect(keep_last=1, s3_root=bucket.uri)
    assert run.plan().row(1)["upload"] == "unproven"
    upload(checkpoint=1).finish()
    assert run.plan().row(1)["upload"] == "proven"
    (run.root / "checkpoint-1/optimizer.pt").unlink()
    bucket.remove("checkpoint-1/optimizer.pt")
    assert "its copy cannot give them back" in restore()["notes"][0]
    shutil.rmtree(run.root / "checkpoint-1")
    with pytest.raises(InputError, match="has vanished since it was proven"):
        restore()


def test_the_trainers_rotation_is_no_error_and_leaves_nothing_behind(run, site, bucket, upload):
    run.save("hf", 1, 2)
    site.fault("s5cmd", f"cd {site.work}; {GATE}")
    site.callback(site.open_gate)
    waiting = upload()
    waiting.step()
    shutil.rmtree(run.root / "checkpoint-1")
    site.open_gate()
    result = waiting.finish()
    assert (result["errors"], list(result["proven"]), result["vanished"]) == ([], ["checkpoint-2"], ["checkpoint-1"])
    assert "checkpoint-1 (its upload was not proven yet)" in run.plan(keep_last=1)["warnings"]["rotation"]
    wait_until(lambda: upload().finish() and not run.catalog()["errands"], "the last errand to be forgotten")
    assert not [*run.state.glob("transfers/*"), *run.state.glob("errands/*/*")]
    assert len({path.name.partition(".")[0] for path in run.state.glob("receipts/*")}) == 1


def test_nor_is_a_checkpoint_that_goes_between_the_look_and_the_proof(run, upload, monkeypatch):
    run.save("hf", 1)
    call = run.reach.cluster.call

    async def rotating(*operations, **how):
        if "inventory" in dict(operations):
            shutil.rmtree(run.root / "checkpoint-1", ignore_errors=True)
        return await call(*operations, **how)

    monkeypatch.setattr(run.reach.cluster, "call", rotating)
    result = upload().finish()
    assert (result["errors"], result["vanished"]) == ([], ["checkpoint-1"])
