"""Slurm's job states and pending reasons, and what each means to us."""

import re
from enum import StrEnum


class TerminalState(StrEnum):
    """
    The ways a job ends.

    Any other word that Slurm prints, known or not, means that the job is live: flags such as COMPLETING
    or REQUEUED hide the state, and a state that we do not know is no proof of an end.
    """

    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    NODE_FAIL = "NODE_FAIL"
    BOOT_FAIL = "BOOT_FAIL"
    PREEMPTED = "PREEMPTED"
    DEADLINE = "DEADLINE"
    LOST = "LOST"
    """Not a state of Slurm's. The job left the queue, and neither accounting nor the job itself says how."""


PHRASES = {
    TerminalState.COMPLETED: "completed",
    TerminalState.FAILED: "failed",
    TerminalState.CANCELLED: "was cancelled",
    TerminalState.TIMEOUT: "ran out of time",
    TerminalState.OUT_OF_MEMORY: "ran out of memory",
    TerminalState.NODE_FAIL: "lost its node",
    TerminalState.BOOT_FAIL: "got a node that did not boot",
    TerminalState.PREEMPTED: "was preempted",
    TerminalState.DEADLINE: "missed its deadline",
    TerminalState.LOST: "left the queue without a trace",
}

LOST_ITS_NODE = frozenset({TerminalState.NODE_FAIL, TerminalState.BOOT_FAIL})
NOT_THE_JOBS_FAULT = LOST_ITS_NODE | {TerminalState.PREEMPTED}
WAITING = frozenset({"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"})

_LOG_MESSAGES = {
    TerminalState.OUT_OF_MEMORY: (
        r"oom[-_]kill events?(\(s\))? in (StepId=|step ){id}\.|{id}\.\w+ exceeded memory limit"
    ),
    TerminalState.TIMEOUT: r"\*\*\* JOB {id} .* DUE TO TIME LIMIT",
    TerminalState.PREEMPTED: r"\*\*\* JOB {id} .* DUE TO PREEMPTION",
    TerminalState.NODE_FAIL: r"\*\*\* JOB {id} .* DUE TO NODE FAILURE",
}
_NORMAL = {
    "Priority": "jobs of higher priority are ahead of it",
    "Resources": "it is next in line for free nodes",
    "Dependency": "a job that it depends on has not ended",
    "BeginTime": "its start time has not come",
    "Reservation": "its reservation has not begun",
    "Licenses": "the licenses that it needs are in use",
    "PartitionDown": "its partition is down",
    "PartitionInactive": "its partition is closed, often for maintenance",
    "ReqNodeNotAvail": "nodes are down or reserved, often for maintenance; a shorter time limit may fit before it",
    "Nodes": "the nodes that it needs are down or drained",
    "JobArrayTaskLimit": "its array has as many tasks running as it may",
}
_STUCK = {
    "JobHeldUser": "it is on hold; `scontrol release` lets it run",
    "JobHeldAdmin": "an administrator holds it; ask them why",
    "JobHoldMaxRequeue": "it was requeued too often; `scontrol release` lets it run",
    "launch": "it failed to launch and is on hold; `scontrol release` lets it try again",
    "DependencyNeverSatisfied": "a job that it depends on failed, so it will never start; cancel it",
    "InvalidAccount": "its account is not valid, or no longer is; ask the administrators",
    "InvalidQOS": "its QOS is not valid, or no longer is; ask the administrators",
    "AccountNotAllowed": "its partition does not allow its account",
    "QOSNotAllowed": "its partition does not allow its QOS",
    "ReservationDeleted": "its reservation was deleted, and it is on hold",
    "ReservationInvalid": "its reservation is not valid",
}
_STUCK_PATTERNS = {
    r"requeued[ _](in[ _])?held": "it was requeued and is on hold; `scontrol release` lets it run",
    r"not[ _]permitted[ _]to[ _]use": "its partition does not allow its account or QOS",
    r"^QOSMin": "it asks for less than its QOS demands; cancel it and ask for more",
    r"^(QOS|Assoc)Grp(Wall|\w+(?<!Run)Minutes)": "what is left of your allocation does not cover it",
}
EVEN_ALONE = ", with no job of yours running"
"""We add this to a reason that names a limit on each user, if the job is over that limit by itself."""
_TOO_BIG = {
    "PartitionTimeLimit": "it asks for more time than its partition allows",
    "PartitionNodeLimit": "it asks for a number of nodes that its partition does not allow",
    "PartitionConfig": "it asks for more than its partition has",
    "BadConstraints": "no node meets its constraints",
    "MaxMemPerLimit": "it asks for more memory than is allowed",
}


def _word(reason: str) -> str:
    return reason.replace(",", " ").split(" ")[0]


def asks_too_much(reason: str) -> bool:
    """Whether a pending job can never start as it was requested."""
    word = _word(reason)
    is_per_job = word.startswith(("QOSMax", "AssocMax")) and ("PerJob" in word or "PerNode" in word)
    return word in _TOO_BIG or is_per_job or reason.endswith(EVEN_ALONE)


def lacks_nodes(reason: str) -> bool:
    """Whether a pending job may be waiting for nodes that are down."""
    return reason.startswith(("ReqNodeNotAvail", "Nodes"))


def fits_no_node(reason: str) -> bool:
    return _word(reason) in ("BadConstraints", "PartitionConfig")


def is_limit_per_user(reason: str) -> bool:
    return bool(re.fullmatch(r"\w*Max\w+PerUser(Limit)?|AssocMaxJobsLimit", reason))


def is_about_time(reason: str) -> bool:
    """Whether a reason, or sbatch's error, says that a job asks for too much time."""
    return bool(re.search(r"MaxWall|MinutesPerJob|RunMinsPerUser|PartitionTimeLimit|time limit is invalid", reason))


def _why_stuck(reason: str) -> str:
    meanings = (meaning for pattern, meaning in _STUCK_PATTERNS.items() if re.search(pattern, reason))
    return _STUCK.get(_word(reason)) or next(meanings, "")


def needs_a_person(reason: str) -> bool:
    return bool(_why_stuck(reason)) or asks_too_much(reason)


def explain(reason: str) -> str:
    word = _word(reason)
    if asks_too_much(reason):
        meaning = _TOO_BIG.get(word, "it asks for more than one job may have") + "; cancel it and ask for less"
    else:
        at_a_limit = "your account or QOS is at one of its limits" if word.startswith(("QOS", "Assoc")) else ""
        meaning = _why_stuck(reason) or _NORMAL.get(word) or at_a_limit
    return f"{meaning} ({reason})" if meaning else reason


def end_in_log(text: str, job_id: str) -> TerminalState | None:
    """The cause that slurmstepd logged when it ended this job. Earlier jobs may have written to the same log."""
    mention = rf"\b{re.escape(job_id)}"
    return next((end for end, words in _LOG_MESSAGES.items() if re.search(words.format(id=mention), text)), None)
