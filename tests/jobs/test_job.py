import contextlib
import re

import pytest

from ckpt_provider._engine.jobs import logs
from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError, JobFailedError
from tests.support.site import GATE, refuse

COUNTED = "echo ran >> runs"


def runs(site):
    return site.read("runs").count("ran")


def test_a_script_runs_with_its_directives_our_options_and_its_environment(site):
    script = site.write(
        "a b/it's.sh",
        """\
        #!/bin/bash
        #SBATCH -J physics --cpus-per-task 2   # a comment
        #SBATCH --mem=100M
        #SBATCH --output=logs/%x.out
        printf '%s\\n' "$SLURM_CPUS_PER_TASK" "$SLURM_MEM_PER_NODE" "$PWD" "$SLURM_SUBMIT_DIR" "$TEXT" "$@"
        """,
    )
    hostile = "$(touch pwned) `touch pwned` 'a,b' \"c\" %j\nsecond line"
    run = site.job(script_path=script, options={"mem": "0.25 GB"}, env={"TEXT": hostile}, script_args=["x y", "*"])
    result = run.finish()
    assert site.read("logs/physics.out") == f"2\n256\n{site.work}\n{site.work}\n{hostile}\nx y\n*\n"
    assert not (site.work / "pwned").exists()
    assert run.published["job"]["job_id"] == result.reference
    assert re.fullmatch(r"physics\.ck[0-9a-f]{16}", run.published["job"]["name"])


def test_a_script_keeps_its_own_interpreter_and_srun_works(site):
    site.job(command="#!/usr/bin/env python3\nopen('py', 'w').write(str(6 * 7))").finish()
    site.job("ranks", command="srun bash -c 'echo $SLURM_PROCID' | sort > ranks", options={"ntasks": 2}).finish()
    assert (site.read("py"), site.read("ranks")) == ("42", "0\n1\n")


def test_the_log_is_streamed_as_it_grows_and_each_line_once(site):
    command = f"echo early; printf 'half'; {GATE}; echo ' a line'; printf '10%%\\r99%%\\n\\xff end' >&2"
    run = site.job(command=command, options={"error": "err.txt"})
    run.until_logged("early")
    assert "half" not in run.log
    site.open_gate()
    job_id = run.finish().reference
    streamed = [line.removeprefix(f"[{job_id}] ") for line in run.lines if line.startswith("[")]
    assert sorted(streamed) == sorted(["early", "half a line", "99%", "\ufffd end"])


def test_a_flood_of_output_is_cut_and_says_so(site, monkeypatch):
    monkeypatch.setattr(logs, "BYTES_PER_POLL", 1000)
    run = site.job(command="seq 100000")
    run.finish()
    assert "bytes left out" in run.log
    assert "] 100000" in run.log
    assert len(run.lines) < 2000


def test_a_failure_gives_the_state_the_exit_code_and_the_tail(site):
    run = site.job(command="seq 100; echo boom >&2; exit 7")
    with pytest.raises(
        JobFailedError, match=r"(?s)state FAILED, exit code 7, node n1\); log: .*slurm-\d+.out\n.*100\nboom"
    ):
        run.finish()
    assert (run.published["job"]["state"], run.published["job"]["exit_code"]) == ("FAILED", 7)


def test_usage_comes_from_accounting(site):
    hog = "import time; x = b'a' * 60_000_000; t = time.time()\nwhile time.time() < t + 3: pass"
    run = site.job(command=f"#!/usr/bin/env python3\n{hog}", options={"acctg-freq": "task=1"})
    run.step()
    site.await_accounting(run.log.rpartition("Submitted job ")[2])
    run.finish()
    job = run.published["job"]
    assert job["elapsed_seconds"] >= 3
    assert 60e6 < job["peak_memory_bytes"] < 200e6
    assert 0 < job["cpu_efficiency"] < 2
    assert re.search(r"completed, elapsed 00:00:\d\d, peak memory \d+ MiB, CPU efficiency \d+%", run.log)


@pytest.mark.parametrize(
    ("options", "explanation"),
    [({"hold": True}, "`scontrol release` lets it run"), ({"time": "2-0"}, "more time than its partition allows")],
)
def test_a_pending_job_is_explained_once(site, options, explanation):
    run = site.job(command="true", options=options)
    run.until_logged(explanation)
    run.stays_unfinished()
    assert run.log.count(explanation) == 1


@pytest.mark.parametrize("signal", ["USR1", "TERM"])
def test_a_signal_for_the_batch_shell_reaches_the_script(site, signal):
    run = site.job(command=f"trap 'echo saved; exit 0' {signal}; echo ready; {GATE}; exit 1")
    run.until_logged("ready")
    site.slurm.run("scancel", "--batch", f"--signal={signal}", *site.queue())
    run.finish()
    assert "saved" in run.log


def test_a_cancelled_script_gets_term_once(site):
    run = site.job(command="trap 'echo TERM >> signals' TERM; echo ready; while true; do sleep 0.1; done")
    run.until_logged("ready")
    site.slurm.cancel_all()
    assert site.read("signals") == "TERM\n"


class TestTries:
    @pytest.mark.parametrize("later", [{"try_number": 2}, {"try_number": 2, "clear_number": 1}, {}])
    def test_a_retry_a_clear_or_a_wiped_database_reattaches_to_a_live_job(self, site, later):
        command = f"{COUNTED}; {GATE}"
        site.job(command=command).until(lambda: runs(site))
        again = site.job(command=command, **later)
        again.until_logged("Reattached")
        site.open_gate()
        again.finish()
        assert (runs(site), len(site.calls("sbatch"))) == (1, 1)

    def test_a_retry_resubmits_a_failed_job(self, site):
        command = f"{COUNTED}; mkdir failed && exit 1; true"
        with pytest.raises(JobFailedError):
            site.job(command=command).finish()
        site.job(command=command, try_number=2).finish()
        assert runs(site) == 2

    def test_a_retry_keeps_a_success_and_a_clear_runs_it_again(self, site):
        first = site.job(command=COUNTED).finish()
        assert site.job(command=COUNTED, try_number=2).finish() == first
        assert site.job(command=COUNTED, try_number=3, clear_number=1).finish() != first
        assert runs(site) == 2

    def test_a_clear_takes_a_success_that_no_try_has_returned(self, site):
        site.job(command=COUNTED).step()
        site.await_empty_queue()
        site.job(command=COUNTED, try_number=2, clear_number=1).finish()
        assert runs(site) == 1

    def test_a_retry_after_our_cancel_submits_anew(self, site):
        command = f"{COUNTED}; trap '' TERM; {GATE}"
        first = site.job(command=command)
        first.until(lambda: runs(site))
        first.cancel()
        second = site.job(command=command, try_number=2)
        second.until(lambda: runs(site) == 2)
        site.open_gate()
        second.finish()

    def test_runs_that_share_a_key_share_a_job_and_once_means_once(self, site):
        arguments = {"command": f"{COUNTED}; {GATE}", "job_key": "prepare", "once": True}
        one, two = site.job("one", **arguments), site.job("two", **arguments)
        one.step()
        two.until_logged("Reattached")
        site.open_gate()
        assert one.finish() == two.finish()
        assert site.job("three", **arguments).finish().done_before
        assert runs(site) == 1


class TestALostLedgerSubmitsNothing:
    def test_when_it_is_removed(self, site):
        run = site.job(command=f"{COUNTED}; {GATE}")
        run.until(lambda: runs(site))
        (site.work / ".ckpt").rename(site.work / "removed")
        with pytest.raises(InputError, match="was removed while in use"):
            run.step()
        with pytest.raises(InputError, match="are in the queue, but their ledger"):
            site.job(command=COUNTED, try_number=2).step()
        assert len(site.calls("sbatch")) == 1

    def test_when_its_disk_is_away(self, site):
        run = site.job(command="true", options={"hold": True}, state_dir="out")
        run.step()
        (site.work / "out").rename(site.work / "away")
        assert run.step() is None
        (site.work / "away").rename(site.work / "out")
        site.slurm.run("scontrol", "release", *site.queue())
        run.finish()
        assert len(site.calls("sbatch")) == 1


class TestArrays:
    def test_a_retry_submits_only_the_failed_tasks_and_they_see_the_whole_array(self, site):
        command = 'i=$SLURM_ARRAY_TASK_ID; echo "$i/$SLURM_ARRAY_TASK_COUNT" >> seen\n'
        command += "(( i % 4 == 1 )) && mkdir $i && exit 2; true"
        with pytest.raises(JobFailedError, match="did not succeed: 1,5 failed"):
            site.job(command=command, array="1 - 7:2 %2").finish()
        site.job(command=command, array="1-7:2%2", try_number=2).finish()
        assert sorted(site.read("seen").split()) == ["1/4", "1/4", "3/4", "5/4", "5/4", "7/4"]

    def test_an_array_directive_is_followed_too(self, site):
        with pytest.raises(JobFailedError, match="2 failed"):
            site.job(command="#SBATCH -a 0-2\nexit $(( SLURM_ARRAY_TASK_ID == 2 ))").finish()

    def test_an_array_cancelled_while_pending_fails(self, site):
        run = site.job(command="true", array="0-9", options={"hold": True})
        run.step()
        site.slurm.cancel_all()
        with pytest.raises(JobFailedError, match="0-9 was cancelled"):
            run.finish()


class TestDependencies:
    def test_a_job_waits_for_another(self, site):
        before = site.sbatch(f"{GATE}; echo first >> order")
        run = site.job(command="echo second >> order", depends_on=[before])
        run.until_logged("a job that it depends on has not ended")
        site.open_gate()
        run.finish()
        assert site.read("order") == "first\nsecond\n"

    def test_a_failed_dependency_ends_the_job(self, site):
        run = site.job(command=COUNTED, options={"dependency": f"afterok:{site.sbatch(f'{GATE}; exit 1')}"})
        run.step()
        site.open_gate()
        with pytest.raises(JobFailedError, match=r"was cancelled .* before it started"):
            run.finish()

    def test_a_failed_dependency_that_left_the_queue_is_not_taken_as_met(self, site):
        before = site.sbatch("exit 1")
        site.await_accounting(before)
        site.fault("squeue", f'"$real" "$@" | grep -v "ckpt|{before}|"; exit 0')
        with pytest.raises(JobFailedError, match=f"depends on job {before}, which failed"):
            site.job(command=COUNTED, depends_on=before).finish()
        assert not site.calls("sbatch")

    def test_singleton_still_goes_by_the_name(self, site):
        site.sbatch(GATE, "--job-name=train")
        run = site.job(command="true", options={"J": "train", "dependency": "singleton"})
        run.until_logged("(Dependency)")
        site.open_gate()
        run.finish()


class TestWithoutAccounting:
    @pytest.mark.parametrize(("code", "state"), [(0, "COMPLETED"), (3, "FAILED")])
    def test_the_outcome_is_known_after_the_job_has_left_the_queue(self, forgetful_site, code, state):
        run = forgetful_site.job(command=f"echo hello; exit {code}")
        run.step()
        forgetful_site.await_forgetting()
        with pytest.raises(JobFailedError, match="exit code 3") if code else contextlib.nullcontext():
            run.finish()
        assert (run.published["job"]["state"], run.published["job"]["exit_code"]) == (state, code)
        assert "hello" in run.log

    def test_a_cancelled_job_that_exits_0_did_not_succeed(self, forgetful_site):
        # Slurm signals the script before the wrapper, and may be held up between the two.
        run = forgetful_site.job(command=f"trap 'kill $PPID; exit 0' TERM; echo ready; {GATE}")
        run.until_logged("ready")
        forgetful_site.slurm.cancel_all()
        forgetful_site.await_forgetting()
        with pytest.raises(JobFailedError, match="state CANCELLED"):
            run.finish()

    def test_a_job_that_left_no_trace_is_lost_and_not_done(self, forgetful_site, monkeypatch):
        monkeypatch.setattr(JobSubmission, "GRACE_SECONDS", 1)
        run = forgetful_site.job(command="true", options={"hold": True})
        run.step()
        forgetful_site.slurm.cancel_all()
        forgetful_site.await_forgetting()
        with pytest.raises(JobFailedError, match="left the queue without a trace"):
            run.finish()


class TestBadInput:
    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"script_path": "nope.sh"}, r"the script .*/nope.sh does not exist"),
            ({"script_path": "out"}, "is a folder, not a file"),
            ({"command": "true", "workdir": "/no/where"}, "workdir /no/where does not exist"),
            ({"command": "true", "script_path": "x"}, "exactly one of"),
            ({}, "exactly one of"),
            ({"command": "true", "options": {"partition": "gpu"}}, "invalid partition specified: gpu"),
            ({"command": "true", "options": {"bogus": 1}}, "unrecognized option '--bogus"),
            ({"command": "true", "options": {"mem": "9T"}}, "Memory specification can not be satisfied"),
            ({"command": "true", "options": {"clusters": "nowhere"}}, "No cluster 'nowhere'"),
            ({"command": "true", "options": {"wait": True}}, "remove --wait"),
            ({"command": "#SBATCH --chdir=gone\ntrue"}, "--chdir .*/gone does not exist"),
            ({"command": "true", "array": "5-1"}, "runs backwards"),
            ({"command": "true", "array": "0-5000"}, "Invalid job array specification"),
            ({"command": "true", "env": {"A B": 1}}, "not the name of a variable"),
            ({"command": "true", "depends_on": "last"}, "not a job id"),
        ],
    )
    def test_it_fails_at_once_with_its_cause(self, site, arguments, message):
        with pytest.raises(InputError, match=message):
            site.job(**arguments).step()
        assert not site.queue()

    def test_a_missing_sbatch_says_how_to_load_it(self, site):
        site.connect(setup="PATH=/nowhere", python="/usr/bin/python3")
        with pytest.raises(InputError, match=r"sbatch.* on the PATH .*module load slurm"):
            site.job(command="true").step()

    def test_a_mended_request_goes_through(self, site):
        with pytest.raises(InputError):
            site.job(command=COUNTED, options={"partition": "gpu"}).step()
        site.job(command=COUNTED, try_number=2, clear_number=1).finish()
        assert runs(site) == 1

    def test_an_unexplained_refusal_may_be_retried(self, site):
        site.fault("sbatch", refuse("the filter plugin crashed"))
        with pytest.raises(JobFailedError, match="filter plugin"):
            site.job(command="true").step()


def test_a_login_shells_variables_change_neither_the_job_nor_what_we_see(site):
    variables = "SQUEUE_STATES=S SQUEUE_PARTITION=urgent SBATCH_WAIT=1 SBATCH_ARRAY_INX=0-3 SBATCH_MEM_PER_NODE=9T"
    site.connect(setup=f"{site.setup} {variables} SBATCH_ACCOUNT=science SBATCH_TIMELIMIT=7")
    run = site.job(command=f"#SBATCH --mem=50\n{COUNTED}; {GATE}")
    run.until_logged("running")
    assert site.queue(fields="%m,%l") == ["50M,7:00"]
    site.open_gate()
    run.finish()
    assert runs(site) == 1


def test_a_job_sees_its_own_name_path_and_variables_as_under_plain_sbatch(site):
    site.write(
        "scripts/job.sh",
        f"""\
        #!/bin/bash
        #SBATCH -J physics --export=NONE
        export SLURM_CONF={site.slurm.conf}
        echo $SLURM_JOB_NAME $(scontrol show job $SLURM_JOB_ID | grep Command=) $(srun /bin/sh -c 'echo $LOAD') > seen
        """,
    )
    site.job(script_path="scripts/job.sh", env={"LOAD": "step-9"}).finish()
    assert site.read("seen") == f"physics Command={site.work}/scripts/job.sh step-9\n"


def test_a_renamed_job_is_cancelled(site):
    run = site.job(command=f"scontrol update JobId=$SLURM_JOB_ID JobName=mine; echo renamed; {GATE}")
    run.until_logged("renamed")
    run.cancel()
    site.await_empty_queue()


def test_only_a_job_that_nobody_waits_for_may_submit_itself_again(site):
    command = f'{COUNTED}\nmkdir once && sbatch "$0"'
    with pytest.raises(InputError, match=r"line 2 of the command, .* submits the script again"):
        site.job(command=command).step()
    with pytest.raises(JobFailedError, match="the script was not submitted again"):
        site.job("hidden", command='submit=sbatch; set -- "$0"\n$submit "$@"; true').finish()
    site.job("unwatched", command=command, wait_for_completion=False).finish()
    wait_until(lambda: runs(site) == 2, "the successor to run")
