import pytest

from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError, JobFailedError
from tests.support.site import GATE, refuse


def test_it_waits_for_every_job_with_one_squeue_a_poll(site):
    ids = [site.sbatch(GATE) for _ in range(3)]
    run = site.wait(job_ids=ids)
    run.stays_unfinished()
    assert len(site.calls()) <= run.looks
    site.open_gate()
    assert run.finish()


def test_it_fails_for_a_failed_job_once_all_have_ended(site):
    bad, slow = site.sbatch("exit 3"), site.sbatch(GATE)
    run = site.wait(job_ids=f"{bad}, {slow}")
    wait_until(lambda: site.state(bad) == "FAILED", "the failure")
    run.stays_unfinished()
    site.open_gate()
    with pytest.raises(JobFailedError, match=f"job {bad} failed"):
        run.finish()


def test_an_array_fails_for_any_task_and_one_task_can_be_waited_for(site):
    array = site.sbatch("exit $(( SLURM_ARRAY_TASK_ID == 2 ))", "--array=1-3")
    assert site.wait(job_ids=f"{array}_3").finish()
    with pytest.raises(JobFailedError, match="2 failed"):
        site.wait(job_ids=array).finish()


def test_an_array_that_accounting_still_shows_as_one_pending_row_can_succeed(site):
    array = site.sbatch(GATE, "--array=0-1")
    site.fault("sacct", f"echo '{array}|PENDING|00:10:00|None assigned|0:0|wrap'; exit 0")
    run = site.wait(job_ids=array)
    run.stays_unfinished()
    site.open_gate()
    assert run.finish()


def test_an_array_whose_pending_tasks_were_cancelled_has_failed(site):
    array = site.sbatch(GATE, "--array=0-9%1")
    wait_until(lambda: site.queue("--states=R"), "a task to start")
    site.slurm.run("scancel", "--state=PENDING", array)
    site.open_gate()
    with pytest.raises(JobFailedError, match="was cancelled"):
        site.wait(job_ids=array).finish()


def test_accounting_answers_for_a_job_that_left_the_queue(site):
    job_id = site.sbatch("exit 4")
    site.fault("squeue", "exit 0")
    with pytest.raises(JobFailedError, match="exit code 4"):
        site.wait(job_ids=job_id).finish()


@pytest.mark.parametrize("by", ["job_ids", "job_name"])
def test_our_own_jobs_outcome_is_known_with_no_accounting(forgetful_site, by):
    job = forgetful_site.job(
        command="echo why; exit 5", options={"job-name": "prep"}, wait_for_completion=False
    ).finish()
    forgetful_site.await_forgetting()
    with pytest.raises(JobFailedError, match=r"(?s)exit code 5.*why"):
        forgetful_site.wait(**{by: job.reference if by == "job_ids" else "prep"}).finish()


def test_an_id_that_nobody_knows_is_not_a_success(site, monkeypatch):
    monkeypatch.setattr(JobSubmission, "GRACE_SECONDS", 0.5)
    site.fault("sacct", refuse("sacct: error: Problem talking to the database: Connection refused"))
    run = site.wait(job_ids=987654)
    run.stays_unfinished(8)
    site.mend("sacct")
    with pytest.raises(JobFailedError, match="Check that the id is right"):
        run.finish()


def test_a_name_ignores_our_token_and_earlier_jobs_of_that_name(site):
    site.sbatch("exit 1", "--job-name=nightly")
    site.await_empty_queue()
    site.sbatch("sleep 600", "--job-name=nightly2")
    site.job(command=GATE, options={"job-name": "nightly"}, wait_for_completion=False).finish()
    run = site.wait(job_name="nightly")
    run.stays_unfinished()
    site.open_gate()
    assert run.finish()


def test_a_name_that_has_ended_gives_its_latest_outcome(site):
    site.sbatch("true", "--job-name=weekly")
    site.sbatch("exit 1", "--job-name=weekly")
    site.await_empty_queue()
    with pytest.raises(JobFailedError):
        site.wait(job_name="weekly").finish()


def test_a_name_that_never_appeared_is_waited_for_unless_it_may_be_missing(site):
    assert site.wait(job_name="later", missing_ok=True).step()
    run = site.wait(job_name="later")
    run.stays_unfinished()
    assert "No job of yours is named later" in run.log
    assert len(site.calls("sacct")) == 1
    site.sbatch("true", "--job-name=later")
    assert run.finish()


def test_room_counts_each_task_of_an_array(site):
    array = site.sbatch("true", "--array=0-4", "--hold")
    assert site.wait(max_jobs=6).step()
    run = site.wait(max_jobs="5")
    run.stays_unfinished()
    site.slurm.run("scancel", f"{array}_4")
    assert run.finish()


def test_a_failed_squeue_is_not_an_empty_queue(site):
    site.fault("squeue", refuse("slurm_load_jobs error: Socket timed out on send/recv operation"))
    site.wait(max_jobs=1).stays_unfinished()


@pytest.mark.parametrize("arguments", [{}, {"job_ids": []}, {"job_ids": 1, "max_jobs": 2}, {"job_ids": "12a"}])
def test_bad_arguments_are_refused(site, arguments):
    with pytest.raises(InputError, match=r"exactly one|not a job id"):
        site.wait(**arguments)
