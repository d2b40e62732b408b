"""Proofs against real MinIO, of what boto3, s5cmd, rclone and the AWS CLI upload."""

import json
import os
import random
import sys
import time

import pytest

from ckpt_provider._engine.storage.hashing import Hashing
from ckpt_provider._engine.storage.verify import Verifier
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError
from tests.support import trees
from tests.support.bucket import UPLOADERS, Bucket
from tests.support.site import OLD_PYTHON

MIB = 1 << 20
BIG = trees.safetensors_file(random.Random(0).randbytes(17 * MIB - 77))  # 17 MiB and 5 bytes in all
OPTIMIZER = trees.SAVES["hf"](1)["checkpoint-1/optimizer.pt"]
WEIGHTS = "checkpoint-1/model.safetensors"


@pytest.fixture
def saved(run):
    run.save("hf", 1, 2, 3)
    run.write({WEIGHTS: BIG, "checkpoint-1/a b/é%?*[x].json": "{}", "checkpoint-1/empty": ""}, trees.when(1))
    trees.enlarge(run.root, 9 * MIB, 2, 3)
    return run.root / "checkpoint-1"


@pytest.fixture
def poke(run, bucket):
    def once(name="checkpoint-1", **arguments):
        sensor = run.sensor(name, arguments.pop("uri", f"{bucket.uri}/{name}"), **{"hash_wait": 300, **arguments})
        proven = sensor.step()
        once.last = sensor.published["proof"]
        assert proven == (not once.last["unproven"])
        return "; ".join(once.last["unproven"].values())

    return once


def receipts(run):
    lines = (line for path in run.state.glob("receipts/*.jsonl") for line in path.read_text().split())
    return sum(line == '"digest":' for line in lines)


def recipes(run, name=WEIGHTS):
    lines = (line for path in run.state.glob("receipts/*.jsonl") for line in path.read_text().splitlines() if line)
    return [each["recipe"] for each in map(json.loads, lines) if each["file"] == name]


@pytest.mark.parametrize("uploader", UPLOADERS)
@pytest.mark.parametrize("victim", [WEIGHTS, "checkpoint-1/optimizer.pt"], ids=["in parts", "whole"])
def test_one_changed_byte_blocks_deletion(run, bucket, saved, uploader, victim):
    bucket.upload(saved, uploader)
    assert run.plan(s3_root=bucket.uri, hash_wait=300).why(1) == "no rule keeps it; proven in S3"
    trees.flip_a_byte(run.root / victim)
    plan = run.collect(s3_root=bucket.uri, hash_wait=300)
    assert plan.why(1).startswith(f"not proven in S3: {victim} differs from its copy")
    assert saved.exists()
    trees.flip_a_byte(run.root / victim)
    assert run.collect(s3_root=bucket.uri, hash_wait=300)["deleted"] == ["checkpoint-1"]
    assert not list(run.state.glob("receipts/*"))


@pytest.mark.parametrize(
    ("uploader", "extra", "old", "recipe"),
    [
        ("boto3", {}, False, f"crc32:{8 * MIB}*2,{MIB + 5}*1"),
        ("boto3", {"ChecksumAlgorithm": "SHA256"}, True, f"sha256:{8 * MIB}*2,{MIB + 5}*1"),
        ("boto3", {"ChecksumAlgorithm": "CRC32C"}, False, f"crc32c:{8 * MIB}*2,{MIB + 5}*1"),
        ("boto3", {"ChecksumAlgorithm": "CRC64NVME"}, False, "crc64nvme"),
        ("boto3", {"ChecksumAlgorithm": "CRC64NVME"}, True, f"md5:{8 * MIB}*2,{MIB + 5}*1"),
        ("s5cmd", {}, True, f"md5:{6 * MIB}*2,{5 * MIB + 5}*1"),
    ],
)
def test_the_cheapest_sound_checksum_is_used(run, site, bucket, saved, poke, uploader, extra, old, recipe):
    """Python 3.6 has no awscrt, and the tests' own Python has."""
    site.connect(python=str(OLD_PYTHON) if old else sys.executable, setup=f"{site.setup} LC_ALL=C")
    bucket.upload(saved, uploader, **extra)
    assert poke() == ""
    assert recipes(run) == [recipe]


def test_motos_server_will_do(run, moto, saved, monkeypatch):
    bucket = Bucket(moto, monkeypatch)
    bucket.upload(saved)
    assert run.collect(s3_root=bucket.uri, hash_wait=300)["deleted"] == ["checkpoint-1"]


@pytest.mark.parametrize("sizes", [(6, 5, 6), (5, 7, 5), (17,)], ids=str)
def test_uneven_parts(run, bucket, saved, poke, sizes):
    bucket.upload(saved)
    bucket.put_in_parts(WEIGHTS, BIG, [size * MIB for size in sizes[:-1]])
    assert poke() == ""


def test_a_second_poke_hashes_no_bytes_and_nothing_is_downloaded(run, bucket, saved, poke, monkeypatch):
    from botocore.client import BaseClient

    bucket.upload(saved)
    asked, call = [], BaseClient._make_api_call
    monkeypatch.setattr(BaseClient, "_make_api_call", lambda *each: asked.append(each[1]) or call(*each))
    assert poke() == ""
    assert poke.last["bytes_hashed"] == sum(map(len, trees.contents(saved).values()))
    assert set(asked) == {"ListObjectsV2", "HeadObject"}
    count, asked[:] = receipts(run), []
    assert poke() == ""
    assert (poke.last["bytes_hashed"], receipts(run), asked) == (0, count, ["ListObjectsV2"])
    assert os.listdir(run.state / "hashing/process").count("2") == 0
    assert run.collect(s3_root=bucket.uri, hash_wait=0)["deleted"] == ["checkpoint-1"], "retention shares the receipts"


def test_only_the_file_that_changed_is_hashed_again(run, bucket, saved, poke):
    bucket.upload(saved)
    poke()
    run.write({"checkpoint-1/optimizer.pt": "new"}, trees.when(1))
    bucket.put("checkpoint-1/optimizer.pt", b"new")
    assert (poke(), poke.last["bytes_hashed"]) == ("", 3)


def test_a_receipt_is_void_once_the_object_changes(bucket, saved, poke):
    bucket.upload(saved)
    poke()
    bucket.put("checkpoint-1/optimizer.pt", b"x" * len(OPTIMIZER))
    assert "optimizer.pt differs" in poke()
    assert poke(proof="size") == ""
    bucket.put("checkpoint-1/optimizer.pt", b"short")
    assert poke(proof="size") == f"checkpoint-1/optimizer.pt has {len(OPTIMIZER)} bytes here and 5 in S3"


def test_damaged_receipts_are_made_anew(run, bucket, saved, poke):
    bucket.upload(saved)
    poke()
    for path in run.state.glob("receipts/*"):
        path.write_bytes(path.read_bytes()[:50])
    assert poke() == ""


def test_what_an_uploader_merely_asserts_is_not_believed(bucket, saved, poke):
    bucket.upload(saved, "rclone")
    metadata = bucket.client.head_object(Bucket=bucket.name, Key=f"run/{WEIGHTS}")["Metadata"]
    assert "md5chksum" in metadata
    bucket.put(WEIGHTS, BIG[::-1], Metadata=metadata)
    assert "differs" in poke()


def test_what_cannot_be_proven_does_not_pass(run, moto, saved, monkeypatch):
    bucket = Bucket(moto, monkeypatch)
    bucket.upload(saved, "s5cmd")
    key = {"Bucket": bucket.name, "Key": "run/checkpoint-1/optimizer.pt"}
    bucket.client.copy_object(**key, CopySource=key, ServerSideEncryption="aws:kms", SSEKMSKeyId="key")
    assert (
        run.collect(s3_root=bucket.uri).why(1).endswith("no checksum, and it is encrypted with KMS or a customer's key")
    )
    assert run.collect(s3_root=bucket.uri, proof="size").why(1).endswith("in S3, by size alone")


@pytest.mark.parametrize("late", [False, True], ids=["from the start", "after the proof"])
def test_an_object_that_will_expire_fails_the_gate(run, bucket, saved, poke, late):
    bucket.upload(saved)
    if late:
        poke()
    bucket.expire()
    assert "lifecycle rule" in run.collect(s3_root=bucket.uri).why(1)
    assert saved.exists()
    assert poke() == ""
    bucket.client.delete_bucket_lifecycle(Bucket=bucket.name)
    assert run.collect(s3_root=bucket.uri)["deleted"] == ["checkpoint-1"]


def test_s3_is_asked_again_just_before_deleting(run, bucket, saved, monkeypatch):
    bucket.upload(saved)
    call = run.reach.cluster.call

    async def tapped(*operations, **how):
        if "commit" in (name for name, _ in operations):
            bucket.remove(WEIGHTS)
        return await call(*operations, **how)

    monkeypatch.setattr(run.reach.cluster, "call", tapped)
    assert f"{WEIGHTS} is not in" in run.collect(s3_root=bucket.uri, hash_wait=300).why(1)
    assert saved.exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda bucket: bucket.cut_off(), "Could not connect"),
        (lambda bucket: bucket.connect({"password": "wrong"}), "SignatureDoesNotMatch"),
        (lambda bucket: setattr(bucket, "uri", "s3://no-such-bucket"), "NoSuchBucket"),
    ],
)
def test_an_s3_error_means_keep_and_say_so(run, bucket, saved, poke, fault, cause):
    bucket.upload(saved)
    poke()
    fault(bucket)
    assert cause in run.collect(s3_root=bucket.uri).why(1)
    assert cause in poke()
    assert saved.exists()


def test_more_objects_than_a_page_holds(run, bucket, poke):
    run.write({f"data/{number}": "" for number in range(1001)})
    bucket.upload(run.root / "data", "s5cmd")
    assert poke("data") == ""
    bucket.remove("data/999")
    assert poke("data").startswith("data/999 is not in")


def test_a_neighbour_with_a_longer_name_is_no_copy(run, bucket, poke):
    run.save("lightning", 1)
    run.save("hf", 1)
    for name, content in run.contents().items():
        bucket.put(name.replace("checkpoint-1", "checkpoint-10").replace(".ckpt", ".ckpt.bak"), content)
    assert "is not in" in poke()
    assert "is not at" in poke("epoch=0-step=1.ckpt")


def test_one_file_under_another_name(run, bucket, poke):
    run.write({"model.bin": "weights"})
    bucket.put("renamed.bin", b"weights")
    assert poke("model.bin", uri=f"{bucket.uri}/renamed.bin") == ""


def test_empty_unfinished_and_missing_folders_are_never_synced(run, bucket, poke):
    (run.root / "empty").mkdir()
    run.write({"markers/x_done": ""})
    run.crash("m4", 1)
    run.crash("hulk", 2)
    run.save("hulk", 1)
    for path in run.root.iterdir():
        bucket.upload(path)
    assert poke("empty") == poke("markers") == "it holds no files"
    assert poke("nothing") == "it does not exist"
    assert poke("opt_step-1") == "it is unfinished: has no finished-saving"
    assert poke("ckpt_task0_iter_2.pth.tar") == "it is unfinished: has 2 of 3 files"
    assert poke("opt_step-1", check_finished=False) == ""


def test_late_markers_are_ignored_and_late_data_is_not(run, bucket, poke):
    run.save("m4", 1)
    bucket.upload(run.root / "opt_step-1")
    run.write({f"opt_step-1/{name}": "" for name in (*trees.M4_READY, "approved")}, time.time() + 5)
    assert poke("opt_step-1") == ""
    run.write({"opt_step-1/start_tokens.json": "x" * 2000, "opt_step-1/logs/a.txt": "x"}, time.time() + 5)
    assert poke("opt_step-1").endswith("(and 1 more)")
    assert poke("opt_step-1", exclude=["logs/", "*.json"]) == ""


def test_a_link_counts_as_its_file_but_is_not_followed_out_of_the_run(run, bucket, poke, tmp_path):
    run.write({"data/a": "a", "base": "b"})
    (run.root / "data/inside").symlink_to("../base")
    bucket.upload(run.root / "data")
    assert poke("data") == ""
    (tmp_path / "secret").write_text("c")
    (run.root / "data/outside").symlink_to(tmp_path / "secret")
    os.mkfifo(run.root / "data/pipe")
    assert "is a link that does not lead to a file of this run" in poke("data")
    assert poke("data", exclude="outside, pipe") == ""


def test_much_data_is_hashed_in_one_job_and_stalls_no_collection(run, site, bucket, saved, poke):
    run.save("hf", 4)
    trees.enlarge(run.root, 9 * MIB, 4)
    bucket.upload(saved)
    bucket.upload(run.root / "checkpoint-2")
    poke("checkpoint-2")
    how = {"s3_root": bucket.uri, "hash_on_login": "1M", "hash_options": {"hold": True}}
    plan = run.collect(**how)
    (job,) = site.queue()
    assert (plan["deleted"], plan.why(1)) == (["checkpoint-2"], f"not proven in S3: it is being hashed by job {job}")
    assert run.collect(**how)["deleted"] == []
    site.slurm.run("scontrol", "release", job)
    site.await_empty_queue()
    assert run.collect(**how)["deleted"] == ["checkpoint-1"]
    assert len(site.calls("sbatch")) == 1
    assert bucket.server.credentials()["AWS_SECRET_ACCESS_KEY"] not in "".join(
        path.read_text(errors="replace") for path in run.root.rglob("*") if path.is_file()
    )


def test_a_hashing_job_that_fails_is_reported_and_not_repeated_at_once(run, site, bucket, saved, poke):
    bucket.upload(saved)
    how = {"hash_on_login": 0, "hash_options": {"hold": True}}
    for _ in range(2):
        poke(**how)
        site.slurm.cancel_all()
        site.await_empty_queue()
    assert poke(**how).startswith("hashing failed: job")
    assert len(site.calls("sbatch")) == 2


def test_hashing_on_the_login_node_outlives_the_task(run, site, bucket, saved, poke):
    bucket.upload(saved)
    poke(hash_wait=0)
    site.run(run.reach.cluster.close())
    wait_until((run.state / "hashing/process/1/exit").exists, "the hasher to end")
    assert (poke(hash_wait=0), poke.last["bytes_hashed"]) == ("", 0)


def test_a_deferred_sensor_hashes_only_on_a_worker(run, bucket, saved):
    sensor = run.sensor("checkpoint-1", f"{bucket.uri}/checkpoint-1")
    assert (sensor.step(), sensor.watch()) == (False, False)
    bucket.upload(saved)
    assert sensor.watch()
    assert not receipts(run)
    assert sensor.finish()


def test_each_checkpoint_of_a_run(run, bucket, poke):
    assert poke("", uri=bucket.uri, each_checkpoint=True) == "it holds no complete checkpoint"
    run.save("hulk", 1, 2)
    run.crash("hulk", 3)
    for path in run.root.glob("*_1.pth.tar"):
        bucket.upload(path)
    assert "iter_2" in poke("", uri=bucket.uri, each_checkpoint=True)
    assert poke.last["proven"] == ["ckpt_task_iter_1.pth.tar"]


def test_receipts_go_where_they_may(run, site, bucket, saved, poke):
    bucket.upload(saved)
    site.connect(allowed_paths=[str(saved), str(site.work / "out")])
    with pytest.raises(InputError, match="set state_dir"):
        poke()
    assert poke(state_dir=site.work / "out") == ""
    assert not (run.root / ".ckpt").exists()


def test_a_refused_hashing_job_stops_no_collection_and_can_be_mended(run, bucket, saved, poke):
    run.save("hf", 4)
    trees.enlarge(run.root, 9 * MIB, 4)
    for path in (saved, run.root / "checkpoint-2"):
        bucket.upload(path)
    poke("checkpoint-2")
    plan = run.collect(s3_root=bucket.uri, hash_on_login="1M", hash_options={"partition": "nowhere"})
    assert plan["deleted"] == ["checkpoint-2"]
    assert "hashing failed: Slurm refused" in plan.why(1)
    assert run.collect(s3_root=bucket.uri, hash_wait=300)["deleted"] == ["checkpoint-1"]


def test_a_deferred_sensor_has_its_job_looked_after(run, bucket, saved):
    bucket.upload(saved)
    sensor = run.sensor("checkpoint-1", f"{bucket.uri}/checkpoint-1", hash_on_login=0, hash_options={"hold": True})
    assert (sensor.step(), sensor.watch()) == (False, False)
    sensor.memory.acted -= 601
    assert sensor.watch()


def test_in_a_plain_folder_only_empty_markers_are_ignored(run, bucket, poke):
    run.write({"data/a": "a"})
    bucket.upload(run.root / "data")
    run.write({"data/finished-upload-checkpoint": ""})
    assert poke("data") == ""
    run.write({"data/start_config.json": "{}", "data/start_positions/p1": ""})
    assert poke("data").endswith("(and 1 more)")


def test_a_file_that_comes_during_hashing_is_not_missed(run, bucket, saved, poke, monkeypatch):
    bucket.upload(saved)
    hash_them = Verifier._hash
    monkeypatch.setattr(Verifier, "_hash", lambda *each: run.write({"checkpoint-1/late": "x"}) or hash_them(*each))
    assert "late is not in" in poke()


def test_nothing_of_ours_is_written_inside_a_checkpoint(run, bucket, saved, poke):
    bucket.upload(saved)
    before = sorted(saved.rglob("*"))
    assert poke("checkpoint-1/optimizer.pt") == ""
    assert sorted(saved.rglob("*")) == before


@pytest.fixture
def cpu_limit(site):
    """The kernel kills whatever is started in the background on the login node, once it has used a second."""
    (site.bin / "nice").write_text(f"#!/bin/bash\necho nice >> {site.bin}/calls\nulimit -t 1\nwhile :; do :; done\n")
    (site.bin / "nice").chmod(0o755)


def test_hashing_that_the_login_node_kills_moves_to_slurm(run, site, bucket, saved, cpu_limit):
    for name in ("checkpoint-1", "checkpoint-2"):
        bucket.upload(run.root / name)
        sensor = run.sensor(name, f"{bucket.uri}/{name}", hash_wait=300)
        assert sensor.finish()
        assert ("the login node killed it with SIGKILL" in sensor.log) == (name == "checkpoint-1")
    assert len(site.calls("nice")) == 1
    assert all("--propagate=NONE" in call for call in site.calls("sbatch"))


def test_without_slurm_a_killed_hasher_is_reported_and_not_started_again_at_once(
    site, bucket, saved, poke, cpu_limit, monkeypatch
):
    take_status = Hashing.take_status
    monkeypatch.setattr(
        Hashing, "take_status", lambda *each: take_status(*each) or setattr(each[0], "_has_slurm", False)
    )
    bucket.upload(saved)
    for _ in range(2):
        assert poke().startswith(
            "hashing failed: the login node killed it with SIGKILL, perhaps at a limit on CPU time"
        )
    assert len(site.calls("nice")) == 1


def test_a_file_that_is_linked_into_every_save_counts_once(run, bucket, poke):
    run.save("hf", 1, 2, 3)
    run.write({"base.bin": "frozen" * 1000})
    for step in (1, 2, 3):
        os.link(run.root / "base.bin", run.root / f"checkpoint-{step}/base.bin")
        bucket.upload(run.root / f"checkpoint-{step}")
    assert poke("", uri=bucket.uri, each_checkpoint=True) == ""
    os.link(run.root / "base.bin", run.root / "one more link")
    assert (poke("", uri=bucket.uri, each_checkpoint=True), poke.last["bytes_hashed"]) == ("", 6000)
    trees.flip_a_byte(run.root / "base.bin")
    assert poke("", uri=bucket.uri, each_checkpoint=True).count("base.bin differs") == 3
