"""The catalog holds the copies of what is in the folder, and the shelf those of what has left it."""

import json
import shutil

import pytest

from tests.support import trees


@pytest.fixture
def upload(run, bucket):
    return lambda: run.uploads(s3_root=bucket.uri, run_on="login", hash_wait=300).finish()["proven"]


@pytest.mark.parametrize("deleter", ["we", "the trainer"])
def test_the_catalog_does_not_grow_with_the_run(run, bucket, upload, deleter):
    sizes, contents = [], {}
    run.save("hf", 10)
    bucket.upload(run.root / "checkpoint-10")
    for step in range(11, 17):
        run.save("hf", step)
        contents |= run.contents()
        bucket.upload(run.root / f"checkpoint-{step}")
        if deleter == "we":
            run.collect(keep_last=1, s3_root=bucket.uri, hash_wait=300)
        else:
            shutil.rmtree(run.root / f"checkpoint-{step - 1}", ignore_errors=True)
            upload()
        sizes.append(len(json.dumps(run.catalog())))
        assert sum(map(len, run.catalog()["copies"].values())) <= 1
    assert max(sizes[2:]) - min(sizes[2:]) < 10, "only the digits of a time may differ"
    assert run.admin("restore", 11, run_on="login").finish()["checkpoint"] == "checkpoint-11"
    assert run.contents() == {name: data for name, data in contents.items() if name[11:13] in ("11", "16")}
    assert run.catalog()["copies"]["checkpoint-11"][0]["proven"]


def test_a_shelved_copy_keeps_its_place_in_s3_and_is_known_when_its_save_returns(run, site, bucket, upload):
    def take_away(label):
        (run.root / "checkpoint-1").rename(site.work / label)
        upload()
        assert "checkpoint-1" not in run.catalog()["copies"]

    run.save("hf", 1, 2)
    upload()
    take_away("first")
    for key in bucket.contents("checkpoint-1/"):  # so that only the shelf can tell that the place is taken
        bucket.remove(f"checkpoint-1/{key}")
    run.save("hf", 1, at=trees.when(1) + 5)
    place = upload()["checkpoint-1"]
    assert "/resaved/" in place
    take_away("second")
    (site.work / "second").rename(run.root / "checkpoint-1")
    assert run.collect(keep_last=1, s3_root=bucket.uri, hash_wait=300)["deleted"] == ["checkpoint-1"]
    assert run.admin("restore", 1, run_on="login").finish()["source"] == place
