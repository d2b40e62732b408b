"""Copies and restores of checkpoints that a purge, another uploader or a person has changed."""

import json
import os
import shutil
import time

import pytest

from ckpt_provider._sandbox.daemons import wait_until
from tests.support import trees


@pytest.fixture
def upload(run, bucket):
    return lambda **arguments: run.uploads(**{"s3_root": bucket.uri, "run_on": "login", **arguments}).finish()


@pytest.fixture
def restore(run):
    return lambda name=1, **arguments: run.admin("restore", name, run_on="login", **arguments).finish()


@pytest.mark.parametrize("left", [(), ("trainer_state.json",)], ids=["no file", "a small file"])
@pytest.mark.parametrize("collected", [False, True], ids=["at once", "after a collection"])
def test_the_folder_that_a_purge_has_left_is_filled_again(run, upload, restore, left, collected):
    run.save("hf", 1, 2)
    whole = run.contents()
    upload(checkpoint=1)
    for path in (run.root / "checkpoint-1").iterdir():
        if path.name not in left:
            path.unlink()
    if collected:
        run.collect()
    restore()
    assert run.contents() == whole
    assert run.plan().row(1)["upload"] == "proven"


def test_a_lost_file_comes_back_from_a_copy_that_is_not_on_record(run, bucket, restore):
    run.save("hf", 1, 2)
    whole = run.contents()
    bucket.upload(run.root / "checkpoint-1")
    (run.root / "checkpoint-1/optimizer.pt").unlink()
    assert restore(s3_root=bucket.uri)["source"] == bucket.uri
    assert run.contents() == whole


@pytest.mark.parametrize("removed", [False, True], ids=["on disk", "removed"])
def test_a_lost_file_comes_back_although_the_others_were_touched(run, upload, restore, removed):
    """People touch their files to keep a purge away."""
    run.save("hf", 1, 2)
    whole = run.contents()
    upload(checkpoint=1)
    (run.root / "checkpoint-1/optimizer.pt").unlink()
    later = time.time() + 1
    wait_until(lambda: time.time() > later, "a second after the upload")
    for path in (run.root / "checkpoint-1").iterdir():
        os.utime(path)
    upload(checkpoint=1)
    if removed:
        shutil.rmtree(run.root / "checkpoint-1")
    restore()
    assert run.contents() == whole


def test_a_copy_that_another_uploader_wrote_over_is_known_to_be_gone(run, bucket):
    run.save("hf", 2)
    for number in (0, 1):
        run.save("hf", 1, at=trees.when(number))
        run.write({"checkpoint-1/optimizer.pt": trees.torch_file(f"save {number}")}, trees.when(number))
        bucket.upload(run.root / "checkpoint-1")
        assert run.collect(keep_last=1, s3_root=bucket.uri)["deleted"] == ["checkpoint-1"]
    run.collect()
    copies = sorted(
        (json.loads(path.read_text())["record"] for path in run.state.glob("shelf/*")), key=lambda c: c["proven"]
    )
    assert [bool(each["gone"]) for each in copies] == [True, False]


def test_a_released_checkpoint_may_leave_the_folder(run, site, upload):
    run.save("hf", 1, 2)
    site.fault("s5cmd", "exit 1")
    assert upload(checkpoint=1, max_attempts=1)["failed"]
    run.admin("release", 1).finish()
    shutil.rmtree(run.root / "checkpoint-1")
    assert run.collect()["errors"] == []


def test_a_proof_by_size_does_not_take_another_runs_objects_for_ours(run, site, bucket, upload):
    run.save("hf", 1, 2)
    other = shutil.copytree(run.root, site.work / "other")
    for path in other.glob("*/model.safetensors"):
        trees.write(other, {path.relative_to(other): path.read_bytes()[:-1] + b"!"}, trees.when(2))
    upload(proof="size")
    assert run.collect(path=other, keep_last=1, s3_root=bucket.uri, proof="size")["deleted"] == []
    assert "another run uploads to" in upload(path=other, proof="size")["errors"][0]
    assert run.collect(keep_last=1, s3_root=bucket.uri, proof="size")["deleted"] == ["checkpoint-1"]


def test_the_catalog_has_a_format_that_the_first_release_refuses(run):
    run.save("hf", 1)
    run.admin("pin", 1).finish()
    assert run.catalog()["format"] == 2
