"""What a user says about S3, and about proofs."""

from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.storage.fields import ProofFields


def split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


class ProofRequest(ProofFields, Arguments):
    pass
