import pytest


@pytest.fixture
def my_bucket(bucket):
    """The bucket that the examples name."""
    bucket.name = "my-bucket"
    bucket.client.create_bucket(Bucket=bucket.name)
    yield bucket
    for key in bucket.contents():
        bucket.remove(key)
    bucket.client.delete_bucket(Bucket=bucket.name)
