"""
What we hold against each node, and which nodes a job should therefore avoid. No I/O.

A *suspect* node is one where work has just failed, which is most often the script's fault. Only retries avoid it, and
not at the price of a long wait. A *bad* node is one that the evidence points at, and all jobs avoid it for a time.
"""

from collections.abc import Iterable, Mapping

from ckpt_provider._engine.slurm import states
from ckpt_provider._engine.slurm.submission import Submission
from ckpt_provider._engine.state.stored_part import StoredPart

FIRST_EXCLUSION_SECONDS = 3600
_LONGEST_EXCLUSION_SECONDS = 86400
_SUSPICION_SECONDS = 6 * 3600
PATIENCE_SECONDS = 900
"""How long a pending job waits for a node that is no suspect."""
RECHECK_SECONDS = 300
_MOST_AVOIDED = 500


class NodeRecord(StoredPart):
    strikes: int = 0
    """The failures that it is suspected of."""
    failed_at: float = 0
    bad_until: float = 0
    times_bad: int = 0
    reason: str = ""
    """Why it was last found bad."""
    by_failures: bool = False
    """It was found bad because scripts failed on it, which later failures on other nodes may disprove."""

    def is_suspect(self, now: float) -> bool:
        return bool(self.strikes) and now < self.failed_at + _SUSPICION_SECONDS

    def mark_bad(self, reason: str, now: float) -> None:
        """Each exclusion lasts twice as long as the one before."""
        if now >= self.bad_until:
            self.bad_until = now + min(FIRST_EXCLUSION_SECONDS << self.times_bad, _LONGEST_EXCLUSION_SECONDS)
            self.times_bad += 1
        self.reason = reason

    def acquit(self) -> None:
        self.bad_until, self.times_bad, self.reason, self.by_failures = 0, max(0, self.times_bad - 1), "", False


Records = Mapping[str, NodeRecord]


def outlasts(seconds: float, failure_seconds: float) -> bool:
    """Whether a script that has run for this long is surely past the point at which it failed on another node."""
    return seconds > 3 * failure_seconds + 30


def bad_nodes(records: Records, at: float) -> dict[str, str]:
    """The nodes that are bad at this time or later, with the reasons."""
    return {name: record.reason for name, record in sorted(records.items()) if record.bad_until > at}


def warning(records: Records, now: float) -> str:
    named = "; ".join(f"{name}, where {reason}" for name, reason in bad_nodes(records, now).items())
    return named and f"Bad nodes, which jobs avoid for a time if they can run on others: {named}"


def to_avoid(records: Records, now: float, *, suspects: bool) -> list[str]:
    """The worst come first, in case that not all can be excluded."""
    names = [name for name, each in records.items() if each.bad_until > now or (suspects and each.is_suspect(now))]
    names.sort(key=lambda name: (records[name].bad_until <= now, -records[name].strikes, -records[name].failed_at))
    return names[:_MOST_AVOIDED]


def revised(submission: Submission, pending: Iterable[str], records: Records, now: float) -> list[str] | None:
    """
    The nodes that a submission should avoid from now on, or None if nothing has to be changed.

    :param pending: The reasons for which its tasks wait.
    """
    exclusion, reasons = submission.exclusion, list(pending)
    if not reasons or exclusion.is_fixed:
        return None
    bad = to_avoid(records, now, suspects=False)
    suspects = to_avoid(records, now, suspects=now < submission.created + PATIENCE_SECONDS)
    wanted = [name for name in suspects if name in bad or name in exclusion.wanted]
    lacks_nodes = exclusion.nodes and any(map(states.lacks_nodes, reasons))
    is_due = lacks_nodes and now >= exclusion.checked + RECHECK_SECONDS
    return wanted if is_due or set(bad) - set(exclusion.wanted) or set(exclusion.nodes) - set(wanted) else None
