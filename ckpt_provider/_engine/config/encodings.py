"""Decode a file from the cluster, whether its editor saved it as UTF-8 or as UTF-16."""

import json


def as_saved(text: str) -> str:
    """
    The agent reads every file as UTF-8. Decode it again in its real encoding, without a byte-order mark.

    Bytes of an 8-bit encoding stay as they are, and reach the cluster again unchanged.

    :raises UnicodeDecodeError: If it begins like UTF-16 or UTF-32 and is not.
    """
    data = text.encode(errors="surrogateescape")
    return data.decode(json.detect_encoding(data), "surrogateescape")
