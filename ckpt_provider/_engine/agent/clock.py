"""Read the file system's clock, which sets the times of files and may differ from this node's clock."""

import contextlib
import os
import tempfile
import time
from typing import Dict, Optional, Tuple

_SKEW_SECONDS = 900
_newest: Dict[str, Tuple[float, float]] = {}
"""For each folder, the newest ctime that was seen in it, and this process's clock when it was first seen."""


def read(root: str, state: Optional[str]) -> Optional[float]:
    """The mtime of a new temporary file, or None if none can be made. The mtime of ``root`` does not change."""
    with contextlib.suppress(OSError, AttributeError):
        descriptor = os.open(root, os.O_TMPFILE | os.O_WRONLY, 0o600)
        try:
            return os.fstat(descriptor).st_mtime
        finally:
            os.close(descriptor)
    if state:  # NFS and Lustre have no files without a name
        with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=os.path.dirname(state), prefix=".draft-") as file:
            facts = os.fstat(file.fileno())
            return facts.st_mtime if facts.st_dev == os.stat(root).st_dev else None
    return None


def estimate(root: str, changed: float) -> float:
    """
    A time that the clock has surely reached, so that no file seems older than it is.

    :param changed: The latest ctime in the folder. The clock has run on from there for as long as we have watched.
    """
    if root not in _newest or _newest[root][0] != changed:
        _newest[root] = changed, time.monotonic()
    return max(changed + time.monotonic() - _newest[root][1], time.time() - _SKEW_SECONDS)
