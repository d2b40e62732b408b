import pytest

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.job_record import JobRecord
from ckpt_provider._engine.slurm.parse import Row
from ckpt_provider._engine.slurm.submission import StatusSources, Submission, judge

NAME = "sim.ck0123456789abcdef"
SUCCEEDED, STARTED = {0: JobRecord(exit_code=0)}, {0: JobRecord()}


def row(state, tasks="0", name=NAME):
    return Row("7", tasks and Ranges.parse(tasks), state, name)


@pytest.mark.parametrize(
    ("evidence", "waited", "verdict"),
    [
        (StatusSources([row("COMPLETING")], SUCCEEDED), 0, "live"),
        (StatusSources([row("A_STATE_OF_THE_FUTURE")]), 0, "live"),
        (StatusSources([row("PENDING")], accounts=[row("NODE_FAIL")]), 0, "live"),
        (StatusSources([row("OUT_OF_MEMORY")], SUCCEEDED), 0, "OUT_OF_MEMORY"),
        (StatusSources([], SUCCEEDED, [row("OUT_OF_MEMORY")]), 0, "OUT_OF_MEMORY"),
        (StatusSources([], SUCCEEDED, [row("RUNNING")]), 0, "COMPLETED"),
        (StatusSources([], SUCCEEDED, None), 0, "COMPLETED"),
        (StatusSources([row("CANCELLED", None)]), 0, "CANCELLED"),
        (StatusSources([row("CANCELLED", None)], SUCCEEDED), 0, "COMPLETED"),
        (StatusSources([], accounts=[row("CANCELLED", "0,6-9"), row("COMPLETED")]), 0, "COMPLETED"),
        (StatusSources([row("RUNNING", name="renamed")]), 99, "live"),
        (StatusSources([row("COMPLETED", name="a reused id")], STARTED), 99, "LOST"),
        (StatusSources([row("RUNNING", name="x.ckffffffffffffffff")]), 99, "LOST"),
        (StatusSources([], STARTED), 59, "unknown"),
        (StatusSources([], STARTED), 61, "LOST"),
        (StatusSources([], STARTED, [row("RUNNING")]), 600, "unknown"),
        (StatusSources([], STARTED, None), 10**6, "unknown"),
    ],
)
def test_whose_word_counts(evidence, waited, verdict):
    submission = Submission(name=NAME, folder="/f", job_id="7", is_array=True, unconfirmed_since={0: 0})
    judgement = judge(submission, evidence, waited, 60)
    found = ["live"] * (judgement.running + judgement.pending.total()) + ["unknown"] * len(judgement.unknown)
    assert found + [ending.state for ending in judgement.ended.values()] == [verdict]
