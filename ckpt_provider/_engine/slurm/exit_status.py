"""Read a Slurm command's exit status and error output: did it answer, was it refused, or is Slurm unreachable?"""

import re
from enum import Enum, auto

from ckpt_provider._engine.agent.replies import CommandResult
from ckpt_provider._engine.config.spelling import extra
from ckpt_provider._engine.slurm import parse
from ckpt_provider.errors import OutageError, SetupError

QUEUE_FULL = "temporarily unable to accept job"
"""sbatch prints this and then retries by itself for two minutes."""

_OUTAGE = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Connection (refused|reset|timed out)|Zero Bytes were"
    r"|Transport endpoint|Communication \w+ failure|Unexpected message received|in standby mode|can't be reached now"
    r"|Protocol authentication error|Munge encode failed|Problem talking to the database|slurm_load_\w+ error"
    r"|I/O error writing script|RPC rate limit|Rate limit exceeded|Insane message length|try again later",
    re.IGNORECASE,
)
_NO_CONFIG = "Could not establish a configuration source|Unable to process configuration file"
_CONFIG_SERVER_DOWN = "failed to fetch remote configs"
"""On a configless cluster, commands get their configuration from the controller."""
# sbatch always follows an squeue that was answered, so a configuration that it cannot find was there a moment ago.
_UNAVAILABLE = re.compile(
    r"Required (partition|node) not available|Partition in DOWN state|due to maintenance reservation"
    rf"|System submissions disabled|Rate limit exceeded|{_NO_CONFIG}"
)
_SUBMIT_LIMIT = re.compile(
    rf"(Max|Grp)Submit\w*|{QUEUE_FULL}|Resource temporarily unavailable|job queue full|MaxJobCount limit reached"
)
_BAD_INPUT = re.compile(
    r"Batch job submission failed|unrecognized option|is ambiguous|requires an argument|doesn't allow an argument"
    r"|invalid|mutually exclusive|Unable to open file|Unmatched|\bBad\b",
    re.IGNORECASE,
)
_MISCONFIGURED = re.compile(rf"No cluster '.*' known|{_NO_CONFIG}")
_NO_ACCOUNTING = re.compile(r"accounting storage is disabled|permission denied", re.IGNORECASE)
_TOO_LATE = re.compile(r"already (finished|complet)|Invalid job id|no longer pending")


class SubmitError(Enum):
    """Why sbatch gave no job id."""

    UNANSWERED = auto()
    """sbatch timed out or lost its connection, so the job may exist all the same."""
    SUBMIT_LIMIT = auto()
    UNAVAILABLE = auto()
    """Slurm takes no such job for now, because of maintenance or a rate limit."""
    BAD_INPUT = auto()
    UNEXPLAINED = auto()


def refusal(status: int | str, stderr: str) -> SubmitError:
    if _SUBMIT_LIMIT.search(stderr):
        return SubmitError.SUBMIT_LIMIT
    if _UNAVAILABLE.search(stderr):
        return SubmitError.UNAVAILABLE
    if _MISCONFIGURED.search(stderr):
        return SubmitError.BAD_INPUT
    if isinstance(status, str) or status <= 0 or _OUTAGE.search(stderr):
        return SubmitError.UNANSWERED
    return SubmitError.BAD_INPUT if _BAD_INPUT.search(stderr) else SubmitError.UNEXPLAINED


def is_users_own_limit(stderr: str) -> bool:
    """Whether only the user's own jobs count against the limit that was hit."""
    return "AssocMaxSubmitJobLimit" in stderr or "QOSMaxSubmitJobPerUserLimit" in stderr


def readable(text: str) -> str:
    """Replace the bytes that were not UTF-8, so that the text can be logged and stored."""
    return text.encode(errors="surrogateescape").decode(errors="replace").replace("\0", "")


def error_text(result: CommandResult) -> str:
    said = " / ".join(readable(result["stderr"]).strip().splitlines()[-5:])[-1000:]
    return said or ("no answer in time" if result["status"] == "stopped" else f"exit code {result['status']}")


def not_on_path(command: str, where: str = "the cluster") -> SetupError:
    return SetupError(
        f"{command} is not on the PATH of the login to {where}. Put what loads Slurm, such as `module load slurm`, "
        f"in {extra('setup')}"
    )


def require_program(command: str, result: CommandResult) -> None:
    if result["status"] == "missing":
        raise not_on_path(command)


def stdout(command: str, result: CommandResult) -> str:
    """The output of a query. Raises unless the query was answered in full."""
    require_program(command, result)
    if _MISCONFIGURED.search(result["stderr"]) and _CONFIG_SERVER_DOWN not in result["stderr"]:
        raise SetupError(f"{command} cannot find the cluster; check its name and SLURM_CONF: {error_text(result)}")
    if result["status"] != 0 or _OUTAGE.search(result["stderr"]):
        raise OutageError(f"{command} failed: {error_text(result)}")
    return readable(result["stdout"])


def delivered(command: str, result: CommandResult) -> None:
    """Raise unless scancel or scontrol obeyed. They exit 1 if any one task has ended, though they act on the rest."""
    stderr = result["stderr"]
    if _OUTAGE.search(stderr) or not _TOO_LATE.search(stderr):
        stdout(command, result)


def is_denied(result: CommandResult) -> bool:
    """Whether Slurm answered an update of a job, and refused it. A site's plugin may do so in any words."""
    status, stderr = result["status"], result["stderr"]
    if isinstance(status, str) or status <= 0 or _OUTAGE.search(stderr) or _MISCONFIGURED.search(stderr):
        return False
    return bool(stderr.strip()) and not _TOO_LATE.search(stderr)


def is_too_wide(result: CommandResult) -> bool:
    """Whether sacct was asked about a longer time than the site's ``MaxQueryTimeRange``."""
    return "Too wide of a date range" in result["stderr"]


def lacks_accounting(result: CommandResult) -> bool:
    """Whether sacct's result shows that the cluster has no accounting that this user may read."""
    said = result["stderr"] + result["stdout"][:200]
    return result["status"] == "missing" or bool(_NO_ACCOUNTING.search(said) and not _OUTAGE.search(said))


def accounting(result: CommandResult) -> list[parse.Row] | None:
    """sacct's rows. The list is empty if the cluster has no accounting, and it is None if accounting is down."""
    if lacks_accounting(result):
        return []
    try:
        return parse.sacct(stdout("sacct", result))
    except (OutageError, SetupError):
        return None
