"""What this S3 server can prove, judged by objects that it holds. Nothing is hashed or written."""

import asyncio

from ckpt_provider._cli.checks.finding import Finding, State, failed
from ckpt_provider._cli.checks.s3 import Target
from ckpt_provider._engine.storage import checksums
from ckpt_provider._engine.storage.archive import Listed
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache, ObjectFacts
from ckpt_provider._engine.storage.object_metadata import ObjectMetadata
from ckpt_provider._engine.storage.s3_client import S3Client, S3Error


async def check(target: Target) -> Finding:
    s3, uri = (
        S3Client(lambda: asyncio.to_thread(target.aws.client)),
        f"s3://{target.bucket}/{target.prefix}".rstrip("/"),
    )
    try:
        listed = await s3.first_page(f"{uri}/") or {uri + name: each for name, each in (await s3.listing(uri)).items()}
    except S3Error as error:
        return failed("Proof", error, "Try again later.")
    # The biggest object that was uploaded whole, and the biggest that was uploaded in parts.
    by_size = sorted((each for each in listed if listed[each].size), key=lambda each: listed[each].size)
    samples = {"in parts" if "-" in listed[each].etag else "whole": each for each in by_size}
    if not samples:
        return Finding("Proof", State.SKIPPED, "needs an object that is not empty")
    metadata = ObjectMetadata(s3, ChecksumCache(""), listed)
    await metadata.describe(list(samples.values()), exactly=False)
    if failure := next(iter(metadata.failures.values()), None):
        return failed("Proof", failure, "Grant s3:GetObject on every object; with KMS, also kms:Decrypt.")
    notes = [note for how, each in samples.items() for note in _notes(how, each, listed[each], metadata.facts(each))]
    if "in parts" not in samples:
        notes.append(("no object that was uploaded in parts was found, so those are untested", ""))
    fix = " ".join(dict.fromkeys(fix for _, fix in notes if fix))
    return Finding("Proof", State.WARNING if fix else State.OK, "\n".join(found for found, _ in notes), fix)


def _notes(how: str, uri: str, listed: Listed, facts: ObjectFacts) -> list[tuple[str, str]]:
    """Each is what was found, and the fix if it is a fault."""
    sample = f"{uri}, uploaded {how},"
    algorithms = " or ".join(map(checksums.algorithm_of, facts.expected or next(iter(facts.candidates), {})))
    if facts.expected:
        notes = [(f"{sample} can be proven by {algorithms}", "")]
    elif facts.candidates:
        found = f"{sample} can be proven by {algorithms} only if its parts have a usual size, which S3 does not tell"
        notes = [(found, "Upload with the tool's default part size, or grant s3:GetObjectAttributes.")]
    else:
        fix = "Upload with a checksum, as the newer AWS CLIs do, or accept the weaker --proof size."
        notes = [(f"{sample} cannot be proven: {facts.fault}", fix)]
    if facts.expires:
        fix = "Lift the lifecycle rule for this prefix; a copy that expires lets no checkpoint be deleted."
        notes.append((f"a lifecycle rule will remove it ({facts.expires})", fix))
    if listed.cold_class:
        notes.append(
            (f"it is in {listed.cold_class}", "Before a restore, have S3 retrieve the objects; that takes hours.")
        )
    return notes
