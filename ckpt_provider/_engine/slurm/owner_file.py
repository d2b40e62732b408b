"""
A submission's owner file, which names the one job that may run it.

It is written once: by that job, by the worker that heard sbatch's answer, or by a worker that gave up waiting for it.
"""

import re

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.slurm.submission import Submission
from ckpt_provider._engine.state.store import DamagedError, require_known_heading
from ckpt_provider._engine.transport.host import Host

_NOBODY = "none"
_OWNER = re.compile(rf"format 1 job (?:{_NOBODY}|([0-9]+);(.*))\n")


async def propose(host: Host, submission: Submission, job_id: str | None, cluster: str | None = None) -> bool:
    """
    Name this job, or none, unless the file is already written. Fill in the submission with whichever job it names.

    Returns False if it names none, so that the submission can never run.
    """
    proposal = f"{job_id};{cluster or ''}" if job_id else _NOBODY
    path = f"{submission.folder}/owner"
    text = await host.one(api.claim, path=path, text=f"format 1 job {proposal}\n")
    if text is None:
        return False
    require_known_heading(path, text)
    if not (owner := _OWNER.fullmatch(text)):  # a part of an id is another job's id
        raise DamagedError.of(path, "its line is not whole")
    owner_id, owner_cluster = owner.groups()
    if not owner_id:
        return False
    submission.job_id = owner_id
    if cluster or submission.cluster:  # a job always names its cluster, but -M needs accounting to be up
        submission.cluster = owner_cluster or cluster or submission.cluster
    return True
