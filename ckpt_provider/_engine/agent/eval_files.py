"""Remove an eval's bulky results."""

import contextlib
import os
from typing import List

from ckpt_provider._engine.agent import files, scan, walk


def remove_results(folder: str, keep_only: List[str]) -> str:
    """Remove the files that match none of these globs, following no link. Returns the first error, if there is one."""
    if os.path.islink(folder) or not os.path.isdir(folder):
        return ""
    is_kept, errors = scan.matcher(keep_only), []
    try:
        listing = walk.walk(folder)
    except OSError as error:
        return "{}: {}".format(error.strerror, error.filename or folder)
    for path in (os.path.join(folder, name) for name, _ in listing if not is_kept(name)):
        try:
            files.remove(path)
        except OSError as error:
            errors.append("{}: {}".format(error.strerror, path))
    for parent, names, _ in os.walk(folder, topdown=False):
        for name in names:
            with contextlib.suppress(OSError):  # it holds a file that stays
                os.rmdir(os.path.join(parent, name))
    return errors[0] if errors else ""
