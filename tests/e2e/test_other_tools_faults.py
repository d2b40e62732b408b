"""Faults that other Slurm tools have had, one test or class for each. Each docstring names the public reports."""

import getpass
import re

import pytest

from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError, JobFailedError
from tests.support.site import GATE, refuse

TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
HOG = "python3 -c 'import time; x = b\"a\" * 90_000_000; time.sleep({})'"


@pytest.fixture(params=["job", "campaign"])
def one_tile(request, site):
    """The same work as a single job and as a campaign."""
    site.tile_script("gate")
    site.write("job.sh", site.read("scripts/tile.sh").replace("BOX", "1"))
    if request.param == "job":
        return lambda **more: site.job(script_path="job.sh", **more)
    return lambda **more: site.campaign(tiles="1", **more)


def finish_once(site, run):
    site.open_gate()
    run.finish()
    site.await_empty_queue()
    assert site.starts() == {1: 1}


class TestALostAnswerRunsNoTwin:
    """toil 5459, aiida-core 3188"""

    @pytest.mark.parametrize("hold", [False, True])
    @pytest.mark.parametrize("loss", [refuse(TIMED_OUT), "kill -9 $PPID; exit"], ids=["timed out", "crashed"])
    def test_the_accepted_job_is_found(self, site, one_tile, loss, hold):
        site.fault("sbatch", f'"$real" "$@" >/dev/null; {loss}', once=True)
        one_tile(options={"hold": hold}).step()
        retry = one_tile(try_number=2)
        retry.until_logged("Found job")
        if hold:
            site.slurm.run("scontrol", "release", *site.queue(fields="%F"))
        finish_once(site, retry)
        assert len(site.calls("sbatch")) == 1

    def test_a_job_that_lands_after_the_lookup_runs_nothing(self, site, one_tile):
        late = site.work / "late.sh"
        site.fault(
            "sbatch", f'cp "${{@: -1}}" {late}; echo "${{@:1:$#-1}}" > {late}.options; {refuse(TIMED_OUT)}', once=True
        )
        run = one_tile()
        run.until(site.starts)
        options = [
            word for word in site.read("late.sh.options").split() if not word.startswith(("--output", "--error"))
        ]
        orphan = site.slurm.run("sbatch", *options, f"--output={site.work}/orphan.log", str(late)).strip()
        wait_until(lambda: site.state(orphan) == "FAILED", "the orphan to end")
        assert "runs nothing" in site.read("orphan.log")
        finish_once(site, run)

    def test_of_two_jobs_from_one_sbatch_only_one_runs(self, site, one_tile):
        site.fault("sbatch", f'"$real" "$@" >/dev/null; until [ -s {site.work}/events ]; do sleep 0.1; done', once=True)
        run = one_tile()
        run.stays_unfinished()
        finish_once(site, run)


@pytest.mark.parametrize("noise", ["Welcome! 2026 is our year", "4096", "no newline"])
def test_banners_and_warnings_are_taken_neither_for_the_id_nor_for_failure(site, one_tile, noise):
    """maestrowf 441, batchspawner 148, sisyphus 156"""
    log_once = f"printf '{noise}'" if noise == "no newline" else f"echo '{noise}'"
    profile = site.sshd.home / ".bash_profile"
    profile.write_text(f"{log_once}; echo 'error: quota at 99%' >&2\n")
    site.callback(profile.unlink)
    for command in ("sbatch", "squeue", "sacct", "scontrol", "sinfo"):
        site.fault(command, f"{log_once}; echo '{command}: warning: your 7 projects expire' >&2")
    finish_once(site, one_tile())
    assert len(site.calls("sbatch")) == 1


def test_the_cluster_is_carried_to_every_later_call(site, other_slurm, one_tile):
    """nextflow 807"""
    site.callback(other_slurm.cancel_all)
    run = one_tile(options={"M": "other"})
    run.until(site.starts)
    job_id = other_slurm.run("squeue", "--noheader", "--format=%F").strip()
    assert f"{job_id};other" in run.log
    sensor = site.wait(job_ids=f"{job_id};other")
    sensor.stays_unfinished()
    run.cancel()
    with pytest.raises(JobFailedError, match="was cancelled") as failure:
        sensor.finish()
    assert "without a trace" not in str(failure.value)
    assert site.calls("scancel")
    assert [call for call in site.calls() if "--clusters=other" not in call] == []


class TestASubmitLimitSpendsNoBudget:
    """reframe 1595"""

    @pytest.fixture(autouse=True)
    def limit_of_six(self, site):
        def limit(jobs):
            site.slurm.run("sacctmgr", "-i", "modify", "user", getpass.getuser(), "set", f"MaxSubmitJobs={jobs}")
            expected = r"MaxSubmitJobs=6\(" if jobs > 0 else r"\A(?![\s\S]*\bMaxSubmitJobs=6\()"
            wait_until(lambda: re.search(expected, site.slurm.run("scontrol", "show", "assoc_mgr")), "the limit")

        limit(6)
        site.callback(limit, -1)

    def test_a_campaign_sends_smaller_arrays(self, site):
        site.tile_script()
        site.sbatch("true", "--hold", "--array=1-2")
        result = site.campaign(tiles="1-20", max_errors=1, max_resubmits=0, max_attempts=1).finish()
        assert (result["done"], result["errors"], result["resubmits"]) == (20, 0, 0)
        assert site.audit() <= 4

    def test_one_array_that_can_never_fit_is_refused(self, site):
        with pytest.raises(InputError, match="7 tasks exceed your submit limit even alone"):
            site.job(command="true", array="1-7").step()

    def test_a_full_quota_is_waited_out(self, site, one_tile):
        others = site.sbatch("true", "--hold", "--array=1-6")
        run = one_tile()
        run.until_logged("AssocMaxSubmitJobLimit")
        site.slurm.run("scancel", others)
        finish_once(site, run)


@pytest.mark.parametrize(
    "faults",
    [
        {"squeue": refuse("slurm_load_jobs error: Socket timed out on send/recv operation"), "sacct": "exit 0"},
        {"squeue": "echo 'ckpt|12|N/'; exit 0"},
        {"squeue": "exit 0", "sacct": refuse("sacct: error: Problem talking to the database: Connection refused")},
        {"squeue": "exit 0", "sacct": "exit 0"},
    ],
    ids=["failed squeue", "cut-off squeue", "accounting down", "empty sacct"],
)
def test_a_failed_query_changes_nothing(site, one_tile, faults):
    """cylc-flow 3436, smk-simple-slurm 9"""
    run = one_tile()
    run.until(site.starts)
    for command, fault in faults.items():
        site.fault(command, fault)
    for _ in range(5):
        assert run.step() is None
    for command in faults:
        site.mend(command)
    finish_once(site, run)
    assert len(site.calls("sbatch")) == 1


def test_an_array_is_finished_only_when_every_expected_task_is(site):
    """reframe 3707"""
    indices = ",".join(str(n * n) for n in range(1, 16))  # longer than the 31 characters that squeue shows
    run = site.job(command=f"[ $SLURM_ARRAY_TASK_ID = 1 ] || {GATE}; echo ran >> runs", array=f"{indices}%1")
    run.until_logged("1 running; 13 pending")
    site.fault("squeue", '"$real" "$@" | grep COMPLETED; exit 0')
    run.stays_unfinished()
    site.mend("squeue")
    site.open_gate()
    run.finish()
    assert site.read("runs").count("ran") == 15


def test_a_requeued_job_is_not_also_retried(site, one_tile):
    """snakemake-executor-plugin-slurm 109"""
    run = one_tile()
    run.until(site.starts)
    (job_id,) = site.queue()
    site.slurm.run("scontrol", "requeue", job_id)
    run.until(lambda: site.state(job_id) == "PENDING")
    run.stays_unfinished()
    site.hurry(job_id)
    site.open_gate()
    run.finish()
    assert (site.starts(), len(site.calls("sbatch")), site.audit()) == ({1: 2}, 1, 1)


def test_a_timed_out_jobs_partial_file_is_not_done_and_its_retry_has_more_time(site):
    """snakemake 627, toil 4474"""
    site.tile_script("once slow && { echo half > out/tileBOX.h5; trap 'exit 0' TERM; gate; }", "#SBATCH --time=1")
    run = site.campaign(tiles="1")
    run.until(site.outputs)
    assert run.finish()["resubmits"] == 1
    assert site.outputs() == {1: "tile 1\n"}
    assert "tile 1 ran out of time (00:01:00" in run.log
    assert "--time=00:02:00" in site.calls("sbatch")[1]
    assert [path.read_text() for path in site.work.glob("out/.ckpt/tiles/*/aside/*/*")] == ["half\n"]
    assert "DUE TO TIME LIMIT" in next(site.work.glob("out/.ckpt/tiles/*/logs/1.out")).read_text()


def test_slurms_failure_state_wins_over_exit_0(site):
    """qiita 3521. The state needs cgroups, so the real squeue's answer is rewritten."""
    site.tile_script()
    site.fault("squeue", '"$real" "$@" | sed s/COMPLETED/OUT_OF_MEMORY/; exit 0')
    with pytest.raises(JobFailedError, match=r"ran out of memory \(state OUT_OF_MEMORY, exit code 0"):
        site.job(command="true").finish()
    assert site.campaign(tiles="1", max_attempts=1).finish()["failures"][0]["cause"] == "ran out of memory"
    site.mend("squeue")
    assert site.campaign("later", tiles="1").finish()["skipped"] == 0


def test_an_output_that_shows_late_is_waited_for(site):
    """batchtools 85. tests/agent has the other half: a file that stat misses is found by listing."""
    site.tile_script("exit 0")
    run = site.campaign(tiles="1")
    run.step()
    site.await_empty_queue()
    run.stays_unfinished()
    site.write("out/tile1.h5", "late")
    assert (run.finish()["resubmits"], site.starts()) == (0, {1: 1})


@pytest.mark.parametrize("use_openssh", [False, True])
def test_many_tasks_share_one_login_and_one_squeue(site, use_openssh):
    """aiida-core 3929, airflow 68115, yorc 291. tests/transport has a ControlMaster session standing in for MFA."""
    site.connect(use_openssh=use_openssh)
    log = site.sshd.folder / "sshd.log"
    logins = log.read_text().count("Accepted publickey")
    runs = [site.job(f"job{n}", command="true", options={"hold": True}) for n in range(15)]
    for run in runs:
        run.step()
        run.memory.poll_interval = 600
    before = len(site.calls())
    assert not any(run.watch() for run in runs)
    assert len(site.calls()) == before + 1
    assert log.read_text().count("Accepted publickey") == logins + 1


def test_losing_the_orchestrator_cancels_nothing(site, one_tile):
    """dagster-slurm 94. test_scheduler.py restarts a real triggerer and stops a real worker."""
    first = one_tile()
    first.until(site.starts)
    site.run(first.host.close())
    finish_once(site, one_tile(try_number=2))
    assert not site.calls("scancel")


def test_a_retry_after_running_out_of_memory_has_more_up_to_the_ceiling(site):
    """toil 4474"""
    body = f"(( BOX == 1 && SLURM_MEM_PER_NODE > 60 )) || {HOG.format(600)}"
    site.tile_script(body, "#SBATCH --mem=40M --acctg-freq=task=1")
    run = site.campaign(tiles="1-2", max_memory="70M")
    result = run.finish()
    assert site.starts() == {1: 2, 2: 3}
    assert re.match(r"tile 2 ran out of memory 3 times \(last: 70M, job \d+_\d", result["failures"][0]["examples"][0])
