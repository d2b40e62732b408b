"""Servers and buckets that differ from plain MinIO: real ones if they can be had, or else a proxy before MinIO."""

import json
import random
from collections import Counter
from urllib.parse import parse_qs, urlsplit

import pytest

from ckpt_provider.errors import InputError
from tests.faults.gateway import Gateway, error
from tests.support import trees
from tests.support.bucket import Bucket

MIB = 1 << 20
BIG = trees.safetensors_file(random.Random(0).randbytes(13 * MIB))
WEIGHTS = "checkpoint-1/model.safetensors"


@pytest.fixture
def saved(run):
    run.save("hf", 1, 2, 3)
    run.write({WEIGHTS: BIG}, trees.when(1))
    trees.enlarge(run.root, 7 * MIB, 2, 3)
    return run.root / "checkpoint-1"


@pytest.fixture
def gateway(bucket):
    with Gateway(bucket.server.url) as made:
        bucket.connect(endpoint_url=made.url, config_kwargs={"retries": {"max_attempts": 0}})
        yield made


def why(run, bucket, **how):
    return run.plan(s3_root=bucket.uri, hash_wait=300, **how).why(1)


def query(handler):
    return parse_qs(urlsplit(handler.path).query, keep_blank_values=True)


def test_seaweedfs_ignores_the_part_number_and_is_proven_all_the_same(run, site, seaweed, saved, monkeypatch):
    bucket = Bucket(seaweed, monkeypatch)
    bucket.equip(site)
    bucket.upload(saved, "s5cmd")
    assert why(run, bucket) == "no rule keeps it; proven in S3"
    bucket.put_in_parts(WEIGHTS, BIG, [5 * MIB + 1, 6 * MIB])
    part = bucket.client.head_object(Bucket=bucket.name, Key=f"run/{WEIGHTS}", PartNumber=1)
    assert part["ContentLength"] == len(BIG)
    trees.flip_a_byte(run.root / WEIGHTS)
    assert why(run, bucket).startswith(f"not proven in S3: {WEIGHTS} differs from its copy")
    trees.flip_a_byte(run.root / WEIGHTS)
    before = run.contents()
    assert len(run.uploads(s3_root=bucket.uri, run_on="login").finish()["proven"]) == 3
    assert run.collect(s3_root=bucket.uri, hash_wait=300)["deleted"] == ["checkpoint-1"]
    run.admin("restore", 1, run_on="login").finish()
    assert run.contents() == before


def like_old_ceph(handler):
    """It knows neither ``partNumber`` nor ``attributes``, and so answers for the whole object."""
    if "attributes" in query(handler):
        assert handler.headers["Range"] == "bytes=0-0", "or it would send all of the object"
        return handler.answer(206, BIG[:1])
    if "partNumber" in query(handler):
        return handler.answer(200, b"", {"ETag": '"whole"', "Content-Length": str(len(BIG))}.items())
    return handler.answer(*handler.ask_s3())


def without_parts(handler):
    if {"attributes", "partNumber"} & query(handler).keys():
        return error(501, "NotImplemented")(handler)
    return handler.answer(*handler.ask_s3())


@pytest.mark.parametrize("server", [like_old_ceph, without_parts])
def test_the_usual_part_sizes_are_tried_if_the_server_tells_none(run, bucket, gateway, saved, server):
    gateway.fail(server)
    bucket.upload(saved)
    bucket.put_in_parts(WEIGHTS, BIG, [10 * MIB])  # not the first guess
    assert why(run, bucket) == "no rule keeps it; proven in S3"
    trees.flip_a_byte(run.root / WEIGHTS)
    assert why(run, bucket, delete=True).endswith("no usual size gives its checksum")
    assert saved.exists()


def age_the_answers(run):
    for path in run.state.glob("receipts/*.objects.json"):
        stored = json.loads(path.read_text())
        for facts in stored["objects"].values():
            facts["asked"] -= 3601
        path.write_text(json.dumps(stored))


def test_what_the_server_could_not_prove_is_asked_again_after_an_hour(run, bucket, gateway, saved):
    gateway.fail(without_parts)
    bucket.upload(saved)
    bucket.put_in_parts(WEIGHTS, BIG, [7 * MIB + 1])
    sensor = run.sensor("checkpoint-1", f"{bucket.uri}/checkpoint-1", hash_wait=300)
    assert (sensor.step(), sensor.watch()) == (False, False)
    age_the_answers(run)
    assert (sensor.watch(), sensor.step(), sensor.watch()) == (True, False, False), "a worker stores the new answer"
    gateway.mend()
    assert not sensor.step()
    age_the_answers(run)
    assert sensor.step()


def test_rclone_copies_to_and_from_a_bucket_with_kms(run, bucket, saved):
    encryption = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "ckpt"}
    rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": encryption}]}
    bucket.client.put_bucket_encryption(Bucket=bucket.name, ServerSideEncryptionConfiguration=rules)
    before, how = run.contents(), {"s3_root": bucket.uri, "proof": "size"}
    tool = {"tool": "rclone", "run_on": "login", "env": {"RCLONE_S3_UPLOAD_CUTOFF": "5M"}}
    assert run.uploads(checkpoint=1, max_attempts=1, **how, **tool).finish()["errors"] == []
    assert run.collect(**how)["deleted"] == ["checkpoint-1"]
    run.admin("restore", 1, proof="size", **tool).finish()
    assert run.contents() == before


def like_a_directory_bucket(handler):
    if not query(handler).get("prefix", ["/"])[0].endswith("/"):
        return error(400, "InvalidRequest")(handler)
    status, body, headers = handler.ask_s3()
    return handler.answer(status, body, [*headers, ("x-amz-expiration", "NotImplemented")])


def test_a_directory_bucket(run, bucket, gateway):
    gateway.fail(like_a_directory_bucket)
    run.save("hulk", 1, 2, 3)
    bucket.upload(run.root / "ckpt_task0_iter_1.pth.tar")
    before = run.contents()
    assert "is not at" in why(run, bucket)
    assert run.uploads(s3_root=bucket.uri, run_on="login").finish()["errors"] == []
    assert run.collect(s3_root=bucket.uri)["deleted"] == ["ckpt_task_iter_1.pth.tar"]
    run.admin("restore", 1, run_on="login").finish()
    assert run.contents() == before


def test_a_waiting_sensor_takes_up_renewed_credentials(run, bucket, gateway, saved):
    sensor = run.sensor("checkpoint-1", f"{bucket.uri}/checkpoint-1", proof="size")
    assert not sensor.step()
    gateway.fail(error(400, "ExpiredToken"))
    bucket.upload(saved)
    assert (sensor.watch(), gateway.struck) == (False, 2)
    assert "ExpiredToken" in sensor.published["proof"]["unproven"]["checkpoint-1"]
    bucket.connect()
    assert sensor.watch()


def test_a_copy_in_deep_archive_is_proof_and_says_so(run, site, moto, monkeypatch):
    bucket = Bucket(moto, monkeypatch)
    bucket.equip(site)
    run.save("hf", 1, 2, 3)
    before = run.contents()
    bucket.upload(run.root / "checkpoint-1", StorageClass="DEEP_ARCHIVE")
    sensor = run.sensor("checkpoint-1", f"{bucket.uri}/checkpoint-1")
    assert sensor.finish()
    assert "checkpoint-1: the copy is in DEEP_ARCHIVE" in sensor.log
    assert "proven in S3; the copy is in DEEP_ARCHIVE" in why(run, bucket, delete=True)
    with pytest.raises(InputError, match=r"is in DEEP_ARCHIVE, and cannot be read yet.*restore-object"):
        run.admin("restore", 1, run_on="login").finish()
    assert not site.calls("s5cmd")
    for name in (name for name in before if name.startswith("checkpoint-1/")):
        bucket.client.restore_object(Bucket=bucket.name, Key=f"run/{name}", RestoreRequest={"Days": 1})
    run.admin("restore", 1, run_on="login").finish()
    assert run.contents() == before


@pytest.mark.parametrize("layout", ["hf", "hulk"])
def test_a_kept_copy_that_will_expire_is_not_shown_as_proven(run, bucket, gateway, layout):
    def look():
        task = run.collection(s3_root=bucket.uri, warn_free_percent=0, warn_every="1000d")
        collection = task._anew()
        gateway.methods.clear()
        (row,) = run.site.run(collection.step(*task.arguments))["checkpoints"]
        assert gateway.methods.count("HEAD") == 1
        return row, collection.look()

    run.save(layout, 1)
    for name in run.names():
        bucket.upload(run.root / name)
    run.sensor("", bucket.uri, each_checkpoint=True, hash_wait=300).finish()
    bucket.expire()
    row, seen = look()
    assert (row["copy_state"], row["upload"], "lifecycle rule" in row["copy_detail"]) == ("unproven", "unproven", True)
    assert seen.due - seen.at > 999 * trees.DAY, "only the next warning is due"
    bucket.client.delete_bucket_lifecycle(Bucket=bucket.name)
    assert look()[0]["copy_state"] == "proven"


def test_a_lifecycle_rule_costs_one_head_for_each_checkpoint(run, bucket, gateway, saved):
    bucket.upload(saved)
    bucket.expire(days=3650)
    assert "lifecycle rule" in why(run, bucket)
    gateway.methods.clear()
    assert "lifecycle rule" in why(run, bucket)
    of_the_kept = 4  # the copies of two kept checkpoints are sought as folders and as single files
    assert Counter(gateway.methods) == {"GET": of_the_kept + 1, "HEAD": 1}  # the checkpoints are asked about at once
    bucket.client.delete_bucket_lifecycle(Bucket=bucket.name)
    assert why(run, bucket) == "no rule keeps it; proven in S3"
