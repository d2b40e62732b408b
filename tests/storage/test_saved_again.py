"""A step that is saved again has files of the same sizes, which ``proof="size"`` must not take for their old copies."""

import time

import pytest

from ckpt_provider._engine.storage import verify
from tests.support import trees
from tests.support.bucket import Bucket

OPTIMIZER = "checkpoint-1/optimizer.pt"


@pytest.mark.parametrize("has_checksum", [True, False])
def test_the_copy_of_an_earlier_save_lets_no_later_one_go(run, moto, monkeypatch, has_checksum):
    bucket = Bucket(moto, monkeypatch)
    run.save("hf", 1, 2)
    bucket.upload(run.root / "checkpoint-1", "s5cmd")
    if not has_checksum:
        key = {"Bucket": bucket.name, "Key": f"run/{OPTIMIZER}"}
        bucket.client.copy_object(**key, CopySource=key, ServerSideEncryption="aws:kms", SSEKMSKeyId="key")
    rules = {"s3_root": bucket.uri, "proof": "size", "keep_last": 1, "hash_wait": 300}
    assert run.plan(**rules).steps("delete") == [1]

    monkeypatch.setattr(verify, "_CLOCKS_DIFFER_SECONDS", -1)  # S3 has this machine's clock, in whole seconds
    run.save("hf", 1, 2, at=time.time())
    if has_checksum:
        assert run.plan(**rules).steps("delete") == [1], "its content is the same, as after a touch"
    trees.flip_a_byte(run.root / OPTIMIZER)
    plan = run.collect(**rules)
    assert plan["deleted"] == []
    assert f"{OPTIMIZER} {'differs from' if has_checksum else 'was written after'} its copy" in plan.why(1)
    if not has_checksum:
        run.save("hf", 1, 2, at=time.time() + trees.DAY)
        assert "cannot be compared" in run.plan(**rules).why(1), "an upload would not help, so none is asked for"
