"""What a ledger keeps of the attempts that have ended, until a report has told what they cost. No I/O."""

from collections import Counter
from collections.abc import Mapping
from typing import Self

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import Submission, TaskResult
from ckpt_provider._engine.slurm.tally import Tally
from ckpt_provider._engine.state.stored_part import StoredPart


class RunUsage(StoredPart):
    tallies: list[Tally] = []
    durations: dict[int, int] = {}
    """How many of the tiles that succeeded took each number of seconds, rounded up to two digits."""
    longest_timeout: int = 0
    """The most seconds that a tile had run when its job ran out of time."""
    minutes: int | None = None
    """What the script asks for, as is ``megabytes``."""
    megabytes: float | None = None
    reported: bool = False

    def add(self, array: Submission, closed: Mapping[int, TaskResult], done: Ranges, *, is_timed: bool = True) -> None:
        """
        :param done: The tiles that are done, now that these tasks are closed.
        :param is_timed: Whether the tasks ran the script, so that their times say what it needs.
        """
        if not (tally := next((each for each in self.tallies if _is_of(each, array)), None)):
            self.tallies.append(tally := Tally.of(array))
        shares = {}
        for task, result in closed.items():
            good, bad = _durations(result, done)
            if bad:  # a second is added, since records round to seconds
                shares[task] = round((sum(bad) + len(bad)) / (sum(bad + good) + len(bad + good)), 4)
            elif not good and result.state is not TerminalState.COMPLETED:
                shares[task] = 1
            if is_timed:
                for seconds in map(_rounded_up, good):
                    self.durations[seconds] = self.durations.get(seconds, 0) + 1
                if result.state is TerminalState.TIMEOUT:
                    self.longest_timeout = max([self.longest_timeout, *bad[-1:]])
        tally.add(closed, shares)

    def absorb(self, other: Self) -> None:
        self.tallies += other.tallies
        self.durations = dict(Counter(self.durations) + Counter(other.durations))
        self.longest_timeout = max(self.longest_timeout, other.longest_timeout)


def _is_of(tally: Tally, array: Submission) -> bool:
    return (tally.job_id, tally.name) == (array.job_id, array.name)


def _durations(result: TaskResult, done: Ranges) -> tuple[list[int], list[int]]:
    """The seconds of the task's tiles that succeeded, and of those that failed."""
    good: list[int] = []
    bad: list[int] = []
    for tile, each in result.script_runs.items():
        if each.ended is None and tile in done:  # the end of its record is not visible yet
            continue
        (good if tile in done else bad).append(max(0, (each.ended or each.started) - each.started))
    return good, bad


def _rounded_up(seconds: int) -> int:
    step: int = 10 ** max(0, len(str(seconds)) - 2)
    return -(-seconds // step) * step
