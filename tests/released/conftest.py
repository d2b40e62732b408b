import pytest

from tests.released.frozen import BUCKET, FROZEN, Relocated


@pytest.fixture
def released(site, run):
    """``run`` is then the run whose catalog the release wrote."""
    return Relocated(site)


@pytest.fixture
def released_bucket(bucket):
    """What the release uploaded, under the same name."""
    bucket.name, bucket.uri = BUCKET, f"s3://{BUCKET}/run"
    bucket.client.create_bucket(Bucket=BUCKET)
    for checkpoint in (FROZEN / "bucket").iterdir():
        bucket.upload(checkpoint)
    yield bucket
    for key in bucket.contents():
        bucket.remove(key)
    bucket.client.delete_bucket(Bucket=BUCKET)
