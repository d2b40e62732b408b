"""
Submit so that, whatever is lost on the way, the user's code runs at most once.

The caller stages a submission, records it in its ledger, and only then sends it. Its owner file then
settles every doubt: a job runs only if that file names it, and the file is written once.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ckpt_provider._engine.shell.host import Host, op
from ckpt_provider._engine.shell.session import Operation
from ckpt_provider._engine.slurm import answers, commands, complaints, parse
from ckpt_provider._engine.slurm.complaints import Refusal
from ckpt_provider._engine.slurm.launch import Launch
from ckpt_provider._engine.slurm.options import Options, overlaid
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.submission import Submission, split_token
from ckpt_provider._engine.store import DamagedError, require_known_heading
from ckpt_provider.errors import InputError

_ANSWER_SECONDS = 120
_NOBODY = "none"
_OWNER = re.compile(rf"format 1 job (?:{_NOBODY}|([0-9]+);(.*))\n")


@dataclass(frozen=True)
class Refused:
    kind: Refusal
    message: str

    def as_error(self) -> InputError:
        return InputError(f"Slurm refused the job; correct its options or #SBATCH lines. sbatch said: {self.message}")


def stage(folder: str, launch: Launch, batch_script: str) -> list[Operation]:
    """The operations that make a submission's folder. Nothing else may create it, or a discarded one could return."""
    return [
        op("write_program", folder=folder, names=["script"], text=launch.script.text),
        op("write_program", folder=f"{folder}/bin", names=launch.shimmed, text=launch.shim(folder)),
        op("write", path=f"{folder}/batch.sh", text=batch_script, private=True),  # it holds the env
    ]


async def send(host: Host, submission: Submission, launch: Launch, options: Options) -> Refused | None:
    """
    Call sbatch, and fill in the submission's job id.

    After an UNANSWERED refusal the submission must stay in the ledger, for :func:`recover`. After any
    other it can never run.
    """
    given = overlaid(launch.given, options, {"job-name": submission.name})
    (result,) = await host.call(
        commands.sbatch(given, f"{submission.folder}/batch.sh", launch.workdir, launch.overruled)
    )
    if result["status"] == 0 and (answer := parse.job_id(result["stdout"])):
        if await _settle_owner(host, submission, *answer):
            return None
        return Refused(Refusal.UNANSWERED, "sbatch answered after another run had given up on it")
    kind = (
        Refusal.BAD_INPUT if result["status"] == "missing" else complaints.refusal(result["status"], result["stderr"])
    )
    if kind is not Refusal.UNANSWERED and await _settle_owner(host, submission, None, None):
        return None  # it was accepted after all, and has started
    answers.require_program("sbatch", result)
    return Refused(kind, "its output holds no single job id" if result["status"] == 0 else answers.complaint(result))


async def recover(host: Host, submission: Submission, queue: Sequence[Row]) -> bool:
    """Find the job of a submission whose answer was lost, or else make sure that it never runs."""
    findable = split_token(submission.name)[1] and "," not in (submission.cluster or "")
    live = sorted(row.job_id for row in queue if findable and row.name == submission.name and not row.end)
    return await _settle_owner(host, submission, live[0] if live else None, submission.cluster)


def is_overdue(submission: Submission, now: float) -> bool:
    """Whether to stop waiting for an sbatch that another run may still have under way."""
    return now - submission.created > _ANSWER_SECONDS


async def _settle_owner(host: Host, submission: Submission, job_id: str | None, cluster: str | None) -> bool:
    proposal = f"{job_id};{cluster or ''}" if job_id else _NOBODY
    path = f"{submission.folder}/owner"
    text = await host.one("claim", path=path, text=f"format 1 job {proposal}\n")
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
