"""What Slurm's error messages mean for us."""

import re
from enum import Enum, auto

from ckpt_provider._engine.slurm.states import TerminalState

QUEUE_FULL = "temporarily unable to accept job"
"""sbatch prints this and then retries by itself for two minutes."""

_OUTAGE = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Connection (refused|reset|timed out)|Zero Bytes were"
    r"|Transport endpoint|Communication \w+ failure|Unexpected message received|in standby mode|can't be reached now"
    r"|Protocol authentication error|Munge encode failed|Problem talking to the database|slurm_load_\w+ error"
    r"|System submissions disabled|I/O error writing script|RPC rate limit|Insane message length",
    re.IGNORECASE,
)
_SUBMIT_LIMIT = re.compile(rf"(Max|Grp)Submit\w*|{QUEUE_FULL}|Resource temporarily unavailable|job queue full")
_BAD_INPUT = re.compile(
    r"Batch job submission failed|unrecognized option|is ambiguous|requires an argument|doesn't allow an argument"
    r"|invalid|mutually exclusive|Unable to open file|Unmatched|\bBad\b",
    re.IGNORECASE,
)
_MISCONFIGURED = re.compile(
    r"No cluster '.*' known|Could not establish a configuration source|Unable to process configuration file"
)
_NO_ACCOUNTING = re.compile(r"accounting storage is disabled|permission denied", re.IGNORECASE)
_LAST_WORDS = {
    TerminalState.OUT_OF_MEMORY: (
        r"oom[-_]kill events?(\(s\))? in (StepId=|step ){id}\.|{id}\.\w+ exceeded memory limit"
    ),
    TerminalState.TIMEOUT: r"\*\*\* JOB {id} .* DUE TO TIME LIMIT",
    TerminalState.PREEMPTED: r"\*\*\* JOB {id} .* DUE TO PREEMPTION",
    TerminalState.NODE_FAIL: r"\*\*\* JOB {id} .* DUE TO NODE FAILURE",
}


class SubmitError(Enum):
    """Why sbatch gave no job id."""

    UNANSWERED = auto()
    """The job may exist all the same."""
    SUBMIT_LIMIT = auto()
    BAD_INPUT = auto()
    UNEXPLAINED = auto()


def is_outage(stderr: str) -> bool:
    return bool(_OUTAGE.search(stderr))


def is_misconfigured(stderr: str) -> bool:
    return bool(_MISCONFIGURED.search(stderr))


def is_users_own_limit(stderr: str) -> bool:
    """Whether only the user's own jobs count against the limit that was hit."""
    return "AssocMaxSubmitJobLimit" in stderr or "QOSMaxSubmitJobPerUserLimit" in stderr


def is_denied(stderr: str) -> bool:
    return bool(
        re.search(r"permission denied|Invalid user id|not (permitted|supported|allowed)|disabled", stderr, re.I)
    )


def lacks_accounting(stderr: str) -> bool:
    return bool(_NO_ACCOUNTING.search(stderr)) and not is_outage(stderr)


def refusal(status: int | str, stderr: str) -> SubmitError:
    if _SUBMIT_LIMIT.search(stderr):
        return SubmitError.SUBMIT_LIMIT
    if is_misconfigured(stderr):
        return SubmitError.BAD_INPUT
    if isinstance(status, str) or status <= 0 or is_outage(stderr):
        return SubmitError.UNANSWERED
    return SubmitError.BAD_INPUT if _BAD_INPUT.search(stderr) else SubmitError.UNEXPLAINED


def end_in_log(text: str, job_id: str) -> TerminalState | None:
    """Why slurmstepd says that it ended this job, in a log that earlier jobs may have written to as well."""
    mention = rf"\b{re.escape(job_id)}"
    return next((end for end, words in _LAST_WORDS.items() if re.search(words.format(id=mention), text)), None)
