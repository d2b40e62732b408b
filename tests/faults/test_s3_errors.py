"""S3 errors and throttling, from a proxy in front of MinIO. Campaigns and plain jobs never ask S3."""

import itertools

import pytest

from tests.faults.gateway import Gateway, cut_short, error, hang_up, obey_and_fail, page
from tests.support import trees

SLOW_DOWN = error(503, "SlowDown")
PASSING = {
    "SlowDown": SLOW_DOWN,
    "InternalError": error(500, "InternalError"),
    "TooManyRequests": error(429, "TooManyRequests"),
    "RequestTimeout": error(400, "RequestTimeout"),
    "Connection was closed": hang_up,
    "is cut off": cut_short,
    "is not S3's": page(b""),
    "or is not S3's": page(b"<html><body>Down for maintenance</body></html>"),
}
LASTING = {"AccessDenied": error(403, "AccessDenied"), "ExpiredToken": error(400, "ExpiredToken")}


@pytest.fixture
def gateway(run, bucket):
    """boto3 does not try again, so that each fault reaches us."""
    run.save("hf", 1, 2, 3)
    with Gateway(bucket.server.url) as made:
        bucket.connect(endpoint_url=made.url, config_kwargs={"retries": {"max_attempts": 0}})
        yield made


@pytest.fixture
def collect(run, bucket, gateway):
    bucket.upload(run.root / "checkpoint-1")
    return lambda **how: run.plan(**{"delete": True, "s3_root": bucket.uri, "hash_wait": 300, **how})


def test_a_collection_keeps_what_it_cannot_ask_about_and_says_why(run, gateway, collect):
    before = run.contents()
    assert collect(delete=False).steps("delete") == [1]
    for cause, fault in (PASSING | LASTING).items():
        gateway.fail(fault)
        assert cause in collect().why(1)
    for cause, fault in {"(503)": SLOW_DOWN, "(403)": LASTING["AccessDenied"], "is not S3's": page(b"")}.items():
        gateway.fail(fault, "HEAD")  # these come under the lease, and have no body to name their code in
        assert cause in collect().why(1)
    assert run.contents() == before
    assert not run.catalog()["sweep"]
    gateway.mend()
    assert collect()["deleted"] == ["checkpoint-1"]


def throttling(name, number):
    """Throttles one request about a checkpoint. Those about the others are sent meanwhile, so they are not counted."""
    asked = itertools.count()

    def fault(handler):
        if name in handler.path and next(asked) == number:
            fault.has_struck = True
            return SLOW_DOWN(handler)
        return handler.answer(*handler.ask_s3())

    fault.has_struck = False
    return fault


def test_whichever_request_is_throttled_nothing_is_deleted_without_its_answer(run, gateway, collect):
    collect(delete=False)
    gateway.fail(throttling("checkpoint-2", 0))
    assert collect(delete=False).row(2)["copy_state"] == "unchecked"
    for number in range(100):
        gateway.fail(fault := throttling("checkpoint-1", number))
        report = collect()
        if not fault.has_struck:
            break
        assert report["deleted"] == []
    assert (report["deleted"], number > 2) == (["checkpoint-1"], True)
    assert run.names() == {"checkpoint-2", "checkpoint-3"}


def test_a_second_page_that_is_lost_does_not_end_the_listing(run, bucket, gateway):
    def first_page_only(handler):
        if "continuation-token" in handler.path:
            return page(b"")(handler)
        status, body, _ = handler.ask_s3()
        more = b"<NextContinuationToken>next</NextContinuationToken><IsTruncated>true"
        return handler.answer(status, body.replace(b"<IsTruncated>false", more))

    bucket.upload(run.root / "checkpoint-1")
    gateway.fail(first_page_only, "GET")
    assert "is not S3's" in run.collect(s3_root=bucket.uri).why(1)


def test_a_throttling_s3_is_not_asked_about_every_checkpoint(run, gateway, collect):
    run.save("hf", *range(4, 60))
    gateway.fail(SLOW_DOWN)
    assert len(collect().steps("blocked")) == 57
    assert len(gateway.methods) <= 8


def test_brief_throttling_is_ridden_out(bucket, gateway, collect):
    bucket.connect(endpoint_url=gateway.url)
    gateway.fail(SLOW_DOWN, times=1)
    assert (collect()["deleted"], gateway.struck) == (["checkpoint-1"], 1)


def test_a_sensor_waits(run, bucket, gateway, collect):
    sensor = run.sensor("checkpoint-1", f"{bucket.uri}/checkpoint-1", hash_wait=300)
    for cause, fault in PASSING.items():
        gateway.fail(fault)
        assert not sensor.step()
        assert cause in sensor.published["proof"]["unproven"]["checkpoint-1"]
    gateway.mend()
    assert sensor.finish()


def test_an_upload_takes_no_silence_for_an_empty_place(run, site, bucket, gateway, collect):
    theirs = bucket.contents()
    run.write(trees.fakes({"checkpoint-1/model.safetensors": "another save"}), trees.when(1))
    upload = run.uploads(s3_root=bucket.uri, checkpoint=1, run_on="login")
    for cause, fault in PASSING.items():
        gateway.fail(fault, "GET")
        assert upload.step() is None
        assert cause in upload.log
    assert not site.calls("s5cmd")
    gateway.mend()
    assert "/resaved/" in upload.finish()["proven"]["checkpoint-1"]
    assert theirs.items() <= bucket.contents().items()


@pytest.mark.parametrize(
    ("tool", "fault"),
    [
        ("s5cmd", SLOW_DOWN),
        pytest.param("s5cmd", obey_and_fail, marks=pytest.mark.slow),
        pytest.param("rclone", SLOW_DOWN, marks=pytest.mark.slow),
        pytest.param("aws", hang_up, marks=pytest.mark.slow),
    ],
)
def test_an_upload_job_that_is_throttled_ends_whole(run, site, bucket, gateway, tool, fault):
    gateway.fail(fault, "PUT", after=1, times=3)
    assert run.uploads(s3_root=bucket.uri, checkpoint=1, tool=tool).finish()["proven"]
    assert gateway.struck == 3
    assert bucket.contents() == {name: data for name, data in run.contents().items() if "checkpoint-1/" in name}
    site.await_empty_queue()


def test_an_upload_that_is_refused_halfway_names_the_cause_and_holds_its_checkpoint(run, bucket, gateway):
    gateway.fail(LASTING["AccessDenied"], "PUT", after=1)
    how = {"s3_root": bucket.uri, "checkpoint": 1, "run_on": "login", "max_attempts": 1}
    (failure,) = run.uploads(**how).finish()["errors"]
    assert "AccessDenied" in failure
    assert run.collect()["deleted"] == run.collect(s3_root=bucket.uri)["deleted"] == []
    gateway.mend()
    assert run.uploads(**how).finish()["proven"] == {"checkpoint-1": bucket.uri}


def test_a_restore_waits(run, gateway, collect):
    before = run.contents()
    assert collect()["deleted"]
    restore = run.admin("restore", 1, run_on="login")
    for cause, fault in PASSING.items():
        gateway.fail(fault)
        assert restore.step() is None
        assert cause in restore.log
    assert "checkpoint-1" not in run.names()
    gateway.mend()
    restore.finish()
    assert run.contents() == before
