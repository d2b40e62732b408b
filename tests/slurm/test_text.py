"""What Slurm prints and what people write. The samples of output are Slurm 22.05's."""

import pytest

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import exit_status, options, parse, states, units
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._engine.slurm.job_record import JobRecord
from ckpt_provider._engine.slurm.script import Script
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider.errors import InputError, OutageError


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *[("90", 90), ("5:30", 6), ("1:00:00", 60), ("2-12", 3600), ("1-0:30", 1470), ("1-00:00:01", 1441)],
        *[("1h 30m", 90), ("2 Days", 2880), ("1.5h", 90), ("UNLIMITED", None), ("Partition_Limit", None), ("", None)],
    ],
)
def test_times(text, minutes):
    assert units.minutes(text) == minutes


@pytest.mark.parametrize(
    ("text", "megabytes"), [("500", 500), ("8G", 8192), ("1.5 gib", 1536), ("2048K", 2), ("1TB", 2**20), ("G", None)]
)
def test_sizes(text, megabytes):
    assert units.megabytes(text) == megabytes


@pytest.mark.parametrize(
    ("stdout", "expected"),
    [
        ("12\n", ("12", None)),
        ("12;big-one\n", ("12", "big-one")),
        ("You have 99 hours\n12\nBye\n", ("12", None)),
        ("Submitted batch job 12 on cluster c2\n", ("12", "c2")),
        ("2026\n12\n", None),
        ("", None),
    ],
)
def test_job_ids(stdout, expected):
    assert parse.job_id(stdout) == expected


def test_squeue_rows():
    array, job = parse.squeue(
        "CLUSTER: c\nckpt|2|1-9:4%5|PENDING|1-00:00:00||JobArrayTaskLimit|a|b\nckpt|3|N/A|COMPLETING|5:00|n1|None|x\n"
    )
    assert (array.tasks, array.name, array.minutes) == (Ranges.of([1, 5, 9]), "a|b", 1440)
    assert (job.tasks, job.end, job.node) == (None, None, "n1")


@pytest.mark.parametrize("line", ["ckpt|2|1,4,9...|PENDING|5:00||None|x", "ckpt|2|N/A|COMPL"])
def test_a_cut_squeue_row_is_no_answer(line):
    with pytest.raises(OutageError):
        parse.squeue(line)


def test_suspended_tasks():
    line = "JobId={} JobName=a RunTime=00:00:01 SuspendTime={} SecsPreSuspend=0 Partition=main\n".format
    then, task = "2026-01-02T03:04:05", "9 ArrayJobId=7 ArrayTaskId={} ArrayTaskThrottle=2".format
    array = line(task(1), "None") + line(task(2), then) + line(task("3-9%2"), "None")
    assert parse.suspended_tasks(array) == {Ranges.of([2])}
    assert (parse.suspended_tasks(line(7, then)), parse.suspended_tasks(line(7, "None"))) == ({None}, set())


def test_sacct_rows():
    pending, killed = parse.sacct(
        "2_[4,6-9%4]|CANCELLED by 0|Partition_Limit|None assigned|0:0|w\n"
        "2_1|FAILED|00:10:00|n1|0:9|w\n2_1.batch|FAILED|||0:9|b"
    )
    assert (pending.end, str(pending.tasks), pending.node) == (TerminalState.CANCELLED, "4,6-9", "")
    assert (killed.exit_code, killed.minutes) == (137, 10)


def test_usage_waits_for_the_end():
    rows = "7|100|400|03:20.000||COMPLETED\n7.batch|100|400|00:01.500|2048K|COMPLETED\n7.0|90|360|03:18.500|1.50G|{}\n"
    assert parse.usage(rows.format("RUNNING")) is None
    assert parse.usage(rows.format("COMPLETED")) == parse.Usage(
        elapsed_seconds=100, peak_memory_bytes=3 << 29, cpu_efficiency=0.5
    )


def test_max_array_tasks_also_limits_an_array():
    config = "MaxArraySize = 40001\nMaxJobCount  = 9\nSchedulerParameters = bf_window=5,max_array_tasks=300\n"
    assert parse.limits(config) == parse.ClusterLimits(array_size=300, job_count=9, index_limit=40001)


@pytest.mark.parametrize(
    ("status", "stderr", "kind"),
    [
        (
            1,
            "Batch job submission failed: Unable to contact slurm controller (connect failure)",
            SubmitError.UNANSWERED,
        ),
        ("stopped", "", SubmitError.UNANSWERED),
        (-9, "", SubmitError.UNANSWERED),
        ("stopped", "Slurm temporarily unable to accept job, sleeping and retrying", SubmitError.SUBMIT_LIMIT),
        (
            1,
            "QOSMaxSubmitJobPerUserLimit\nBatch job submission failed: Job violates accounting/QOS",
            SubmitError.SUBMIT_LIMIT,
        ),
        (
            1,
            "QOSMaxWallDurationPerJobLimit\nBatch job submission failed: Job violates accounting",
            SubmitError.BAD_INPUT,
        ),
        (255, "sbatch: error: Invalid --time specification", SubmitError.BAD_INPUT),
        (1, "Segmentation fault", SubmitError.UNEXPLAINED),
    ],
)
def test_refusals(status, stderr, kind):
    assert exit_status.refusal(status, stderr) is kind


@pytest.mark.parametrize(
    ("line", "end"),
    [
        ("error: *** JOB 12 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***", TerminalState.TIMEOUT),
        ("error: *** JOB 112 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***", None),
        (
            "error: StepId=12.batch exceeded memory limit (215203840 > 20971520), being killed",
            TerminalState.OUT_OF_MEMORY,
        ),
        ("error: Detected 1 oom-kill event(s) in StepId=12.0. Some of your processes", TerminalState.OUT_OF_MEMORY),
        ("error: Detected 2 oom_kill events in StepId=12.batch. Some of the step tasks", TerminalState.OUT_OF_MEMORY),
    ],
)
def test_last_words_count_only_for_their_own_job(line, end):
    assert states.end_in_log(line, "12") is end


@pytest.mark.parametrize(
    ("reason", "stuck"),
    [
        ("JobHeldAdmin", True),
        ("QOSMaxWallDurationPerJobLimit", True),
        ("QOSMaxJobsPerUserLimit", False),
        ("New", False),
    ],
)
def test_reasons(reason, stuck):
    assert states.needs_a_person(reason) is stuck
    assert reason in states.explain(reason)


def test_a_cut_off_record_never_says_success():
    text = "format 1\njob 5 n1\nstart 7 100\nstdout /a b\nexit 7 10 101\nend 10 USR1\n"
    assert JobRecord.parse(text).end is TerminalState.FAILED
    assert JobRecord.parse(text).script_runs[7].stdout == "/a b"
    assert {JobRecord.parse(text[:length]).end for length in range(len(text))} == {None}
    assert JobRecord.parse(text + "job 5 n2\n").end is None


def test_directives_are_read_as_sbatch_reads_them():
    script = Script.parse(
        '#!/bin/bash -l\n\n# note\n#SBATCH -Jname --out "a b.log" --exclusive -t 5 # --mem=1\n##SBATCH -p off\n'
        "#SBATCH --cluster=c --mem 4G --nice=-5\necho\n#SBATCH -p late\n",
        "s",
    )
    assert script.interpreter == ("/bin/bash", "-l")
    assert script.options == {
        "job-name": "name",
        "output": "a b.log",
        "exclusive": None,
        "time": "5",
        "clusters": "c",
        "mem": "4G",
        "nice": "-5",
    }


@pytest.mark.parametrize("saved", ["\ufeff{}", "\n  \n{}", "{}"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_editors_habits_change_nothing(saved, newline):
    text = "#!/bin/sh\n#SBATCH -t 5\necho hi\n"
    assert Script.parse(saved.format(text).replace("\n", newline), "s") == Script.parse(text, "s")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("echo hi", "must begin with a line that names its interpreter"),
        ("", "must begin with"),
        ("#!/bin/sh\n\0", "not a text file"),
        ("#!/bin/sh\n#SBATCH -J 'a", "unclosed quote"),
        ("#!/bin/sh\n#SBATCH -W", "remove --wait"),
    ],
)
def test_bad_scripts(text, cause):
    with pytest.raises(InputError, match=cause):
        Script.parse(text, "s")


def test_options_in_any_spelling():
    given = {"cpus_per_task": 4, "--Time": "2h", "p": ["a", "b"], "exclusive": True, "hold": False, "qos": "", "mem": 0}
    expected = ["--cpus-per-task=4", "--time=02:00:00", "--partition=a,b", "--exclusive", "--mem=0"]
    assert options.arguments(options.from_mapping(given)) == expected


@pytest.mark.parametrize("given", [{"t": 1, "time": 2}, {"time=5": True}, {"comment": "a\nb"}, {"wrap": "x"}])
def test_bad_options(given):
    with pytest.raises(InputError):
        options.from_mapping(given)
