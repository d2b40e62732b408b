"""What headers prove, as Amazon and others send them."""

import pytest

from ckpt_provider._engine.storage.checksums import Claim, claims, even_parts, likely_parts

MD5 = "0123456789abcdef0123456789abcdef"
WHOLE, IN_PARTS = {"ETag": f'"{MD5}"'}, {"ETag": f'"{MD5}-3"'}


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (WHOLE, [Claim("md5", MD5)]),
        (WHOLE | {"ServerSideEncryption": "AES256"}, [Claim("md5", MD5)]),
        (WHOLE | {"ServerSideEncryption": "aws:kms:dsse"}, []),
        (WHOLE | {"SSECustomerAlgorithm": "AES256"}, []),
        (WHOLE | {"StorageClass": "EXPRESS_ONEZONE", "ChecksumCRC32": "AAAAAQ=="}, [Claim("crc32", "00000001")]),
        ({"ETag": '"0x8DB"', "Metadata": {"md5chksum": "x"}}, []),
        (IN_PARTS | {"ChecksumCRC32": "AAAAAQ==-3"}, [Claim("crc32", "00000001", 3), Claim("md5", MD5, 3)]),
        (IN_PARTS | {"ChecksumCRC32": "AAAAAQ=="}, [Claim("md5", MD5, 3)]),
        (IN_PARTS | {"ChecksumCRC32": "not base64"}, [Claim("md5", MD5, 3)]),
        (
            IN_PARTS | {"ChecksumCRC32": "AAAAAQ==", "ChecksumType": "FULL_OBJECT"},
            [Claim("crc32", "00000001"), Claim("md5", MD5, 3)],
        ),
    ],
)
def test_claims(head, expected):
    assert claims(head) == expected


@pytest.mark.parametrize(
    ("size", "first", "count", "sizes"),
    [(10, 4, 3, [4, 4, 2]), (8, 4, 2, [4, 4]), (8, 8, 1, [8]), (8, 8, 2, None), (20, 4, 3, None)],
)
def test_even_parts(size, first, count, sizes):
    assert even_parts(size, first, count) == sizes


@pytest.mark.parametrize(
    ("mib", "count", "firsts"),
    [(9, 2, [8, 5, 6, 7]), (60, 2, [50, 32, 48, 30]), (3699, 100, [37]), (150_000, 2, []), (3, 2, [])],
)
def test_likely_parts(mib, count, firsts):
    guesses = likely_parts(mib << 20, count)
    assert [sizes[0] >> 20 for sizes in guesses] == firsts
    assert all((sum(sizes), len(sizes)) == (mib << 20, count) for sizes in guesses)
