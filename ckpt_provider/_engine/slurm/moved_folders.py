"""Follow submissions whose folder has been moved, linked or mounted elsewhere."""

import posixpath
from collections.abc import Iterable

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.slurm.submission import Submission
from ckpt_provider._engine.transport.host import Host, op


async def follow(host: Host, submissions: Iterable[Submission], parent: str) -> None:
    """:param parent: The folder that now holds their folders."""
    moved = [each for each in submissions if each.folder and posixpath.dirname(each.folder) != parent]
    found = await host.call(*(op(api.exists, path=each.folder or "") for each in moved)) if moved else []
    for submission, is_still_there in zip(moved, found, strict=True):
        submission.may_be_a_copy |= is_still_there
        submission.folder = posixpath.join(parent, posixpath.basename(submission.folder or ""))
