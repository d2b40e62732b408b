"""The text of a file on the cluster, whichever editor saved it."""

import json


def as_saved(text: str) -> str:
    """
    From the helper's reading of a file, which takes it for UTF-8, to its text without a byte-order mark.

    Bytes of an 8-bit encoding stay as they are, and reach the cluster again unchanged.

    :raises UnicodeDecodeError: If it begins like UTF-16 or UTF-32 and is not.
    """
    data = text.encode(errors="surrogateescape")
    return data.decode(json.detect_encoding(data), "surrogateescape")
