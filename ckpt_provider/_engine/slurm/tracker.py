"""
Submit, recover and cancel jobs so that, whatever is lost on the way, the user's code runs at most once.

A submission is stored in a ledger before sbatch is called. Its *owner file* names the one job that may run it, and is
written only once: by that job, by the worker that heard sbatch's answer, or by a worker that gave up waiting for the
answer. Single jobs, campaigns and checkpoint jobs are all submitted here.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.slurm import commands, exclusions, exit_status, parse
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.slurm.options import Options, overlaid
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.poll import Poll
from ckpt_provider._engine.slurm.submission import Submission, live_with_prefix, split_token
from ckpt_provider._engine.state.store import DamagedError, require_known_heading
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import InputError, OutageError

_S = TypeVar("_S", bound=Submission)
_OWNER = re.compile(r"format 1 job (?:none|([0-9]+);(.*))\n")


@dataclass(frozen=True)
class Refused:
    kind: SubmitError
    message: str

    @property
    def is_temporary(self) -> bool:
        return self.kind in (SubmitError.SUBMIT_LIMIT, SubmitError.UNAVAILABLE)

    def notice(self, queue: Sequence[Row], tasks: int = 1) -> tuple[str, bool]:
        """What to log while a temporary refusal is waited out, and whether that is a warning."""
        if self.kind is SubmitError.UNAVAILABLE:
            return f"Waiting, since Slurm takes no such job for now: {self.message}", True
        text = f"Waiting for room under a submit limit: {self.message}"
        if tasks == 1 and exit_status.is_users_own_limit(self.message) and all(row.end for row in queue):
            return f"{text}. You have no job in the queue, so your limit may be 0; ask the administrators", True
        return text, False

    def as_error(self) -> InputError:
        return InputError(f"Slurm refused the job; correct its options or #SBATCH lines. sbatch said: {self.message}")


@dataclass(frozen=True)
class Tracker(Generic[_S]):
    host: Host
    log: Log
    remove: Callable[[_S], None]
    """Takes a submission out of the ledger, without storing that."""
    commit: Callable[..., Awaitable[None]]
    """Stores the ledger, after the given operations and in the same round trip."""

    async def stage(self, submission: _S, job_spec: JobSpec, batch_script: str, *more: AgentCall[None]) -> None:
        """
        Make the folder of a submission that the caller has just put in its ledger, and store that.

        Nothing else may create the folder, or one that was discarded could return.

        :param more: Calls that write further files in it.
        """
        folder = str(submission.folder)
        await self.commit(
            op(api.write_program, folder=folder, names=["script"], text=job_spec.script.text),
            op(api.write_program, folder=f"{folder}/bin", names=job_spec.shimmed, text=job_spec.shim(folder)),
            op(api.write, path=f"{folder}/batch.sh", text=batch_script, private=True),  # it holds the env
            *more,
        )

    async def submit(self, submission: _S, job_spec: JobSpec, options: Options) -> Refused | None:
        """
        Call sbatch for a staged submission, and fill in its job id. One that is refused leaves the ledger.

        If there is no answer this raises, and the submission stays in the ledger for :meth:`recover`.
        """
        excluded = await exclusions.option(self.host, job_spec, submission.exclusion.nodes)
        given = overlaid(job_spec.given, options, excluded, {"job-name": submission.name})
        command = commands.sbatch(given, f"{submission.folder}/batch.sh", job_spec.workdir, job_spec.overruled)
        (result,) = await self.host.call(command)
        status, said = result["status"], exit_status.error_text(result)
        if status == 0 and (answer := parse.job_id(result["stdout"])):
            if await self._claim(submission, *answer):
                return None
            raise _unanswered("sbatch answered after another run had given up on it")
        kind = SubmitError.BAD_INPUT if status == "missing" else exit_status.refusal(status, result["stderr"])
        if kind is SubmitError.UNANSWERED:
            raise _unanswered("its output holds no single job id" if status == 0 else said)
        if await self._claim(submission, None):
            return None  # it was accepted after all, and has started
        exit_status.require_program("sbatch", result)
        await self._drop(submission)
        return Refused(kind, said)

    async def recover(self, submission: _S, queue: Sequence[Row]) -> bool:
        """Find the job of a submission whose answer was lost. If there is none, make sure that none ever runs."""
        findable = split_token(submission.name)[1] and "," not in (submission.cluster or "")
        live = sorted(row.job_id for row in queue if findable and row.name == submission.name and not row.end)
        if found := await self._claim(submission, live[0] if live else None, submission.cluster):
            self.log.info("Found job %s, whose submission had gone unanswered", submission.reference)
        else:
            await self._drop(submission)
        return found

    async def _claim(self, submission: _S, job_id: str | None, cluster: str | None = None) -> bool:
        """
        Write this job, or none, to the owner file unless that exists. Give the submission the job that the file names.

        Returns False if it names none, so that the submission can never run.
        """
        path, proposal = f"{submission.folder}/owner", f"{job_id};{cluster or ''}" if job_id else "none"
        if (text := await self.host.one(api.claim, path=path, text=f"format 1 job {proposal}\n")) is None:
            return False
        require_known_heading(path, text)
        if not (owner := _OWNER.fullmatch(text)):  # a part of an id is another job's id
            raise DamagedError.of(path, "its line is not whole")
        if not owner[1]:
            return False
        submission.job_id = owner[1]
        if cluster or submission.cluster:  # a job always names its cluster, but -M needs accounting to be up
            submission.cluster = owner[2] or cluster or submission.cluster
        return True

    async def _drop(self, submission: _S) -> None:
        self.remove(submission)
        await self.commit()
        if submission.folder:
            await self.host.one(api.discard, folder=submission.folder)

    async def cancel(self, submission: _S, target: str = "", *, pending_only: bool = False) -> None:
        """
        Cancel a submission's tasks, also those that have been renamed.

        :param target: Some of them, such as ``12_[3-5]``. All by default.
        """
        cluster, job_id = submission.cluster, str(submission.job_id)
        command = commands.scancel(cluster, target or job_id, submission.name, pending_only=pending_only)
        result, queue = await self.host.call(command, commands.scripts_in_queue(cluster))
        exit_status.delivered("scancel", result)
        # A job's name can be changed, but not the path of its script, which holds the submission's token.
        names = parse.names_by_script(exit_status.stdout("squeue", queue), job_id, f"/{submission.token}/batch.sh")
        for name in sorted(names - {submission.name}):
            command = commands.scancel(cluster, target or job_id, name, pending_only=pending_only)
            exit_status.delivered("scancel", *await self.host.call(command))

    async def cancel_rows(self, cluster: str | None, rows: Iterable[Row]) -> None:
        """Cancel the live jobs among these rows of the queue."""
        for job_id, name in sorted({(row.job_id, row.name) for row in rows if not row.end}):
            exit_status.delivered("scancel", *await self.host.call(commands.scancel(cluster, job_id, name)))
            self.log.info("Cancelled job %s", job_id)

    async def cancel_without_ledger(self, cluster: str | None, token_prefix: str) -> None:
        """Cancel all of a ledger's jobs by their names alone, when the ledger cannot be read or written."""
        queue = (await Poll.take(self.host, [], [cluster])).queues[cluster]
        await self.cancel_rows(cluster, live_with_prefix(queue, token_prefix))


def _unanswered(why: str) -> OutageError:
    return OutageError(f"sbatch gave no answer ({why}); its job will be looked for")
