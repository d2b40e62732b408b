"""SlurmHook on a real Slurm, inside a task and outside one."""

import asyncio
import json

import pytest

from ckpt_provider._engine.jobs import lookup
from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError, OutageError
from ckpt_provider.hooks.slurm import SlurmHook
from tests.support.site import GATE, refuse

DOWN = refuse("slurm_load_jobs error: Unable to contact slurm controller (connect failure)")


@pytest.fixture
def hook(site):
    return SlurmHook("cluster", poll_interval=0.3)


def await_status(hook, job_id, state):
    wait_until(lambda: hook.status(job_id) == state, f"job {job_id} to be {state}", every=0.3)


@pytest.mark.parametrize("conn_id", ["cluster", None])
def test_a_job_is_followed_from_pending_to_its_end(site, conn_id):
    hook = SlurmHook(ssh_conn_id=conn_id)
    script = site.write("job.sh", f'#!/bin/bash\n{GATE}; echo "$1 $WHO" > said; exit 3\n')
    job_id = hook.submit(
        script_path=script, script_args=["{{ hi }}"], env={"WHO": "$you"}, workdir=site.work, options={"hold": True}
    )
    assert (site.queue(), hook.status(job_id)) == ([job_id], "PENDING")
    site.slurm.run("scontrol", "release", job_id)
    await_status(hook, job_id, "RUNNING")
    site.open_gate()
    await_status(hook, int(job_id), "FAILED")
    assert site.read("said") == "{{ hi }} $you\n"


def test_outside_a_task_only_a_job_key_makes_calls_share_a_job(hook, site):
    async def submit(**more):  # as in a notebook, whose thread already runs an event loop
        return hook.submit(command=GATE, workdir=site.work, **more)

    assert len({asyncio.run(submit()) for _ in range(2)}) == 2
    assert len({asyncio.run(submit(job_key="one")) for _ in range(2)}) == 1


def test_a_retry_finds_each_job_and_submits_only_the_failed_one_again(inline, site):
    outcome = inline.run("hook_retried", workdir=str(site.work))
    first, second = map(json.loads, site.read("tries").splitlines())
    assert (outcome.state, len(set(first.values()))) == ("success", 5)
    assert [name for name in first if first[name] != second[name]] == ["fails"]
    assert len(site.calls("sbatch")) == 6
    inline.run("hook_retried", workdir=str(site.work))
    assert json.loads(site.read("tries").splitlines()[2])["live"] != first["live"], "another DAG run has its own jobs"


def test_a_lost_answer_from_sbatch_submits_nothing_twice(hook, site):
    timed_out = refuse("sbatch: error: Batch job submission failed: Socket timed out on send/recv operation")
    site.fault("sbatch", f'"$real" "$@" >/dev/null; {timed_out}', once=True)
    job_id = hook.submit(command=GATE, workdir=site.work)
    assert (site.queue(), len(site.calls("sbatch"))) == ([job_id], 1)


def test_a_failed_query_is_an_error(hook, site):
    job_id = hook.submit(command=GATE, workdir=site.work)
    site.fault("squeue", DOWN)
    for call in (hook.status, hook.cancel, lambda _: hook.submit(command="true", workdir=site.work)):
        with pytest.raises(OutageError):
            call(job_id)
    assert site.queue() == [job_id]


def test_cancel_claims_only_what_it_saw(hook, site, monkeypatch):
    job_id = site.sbatch(GATE)
    site.fault("scancel", DOWN, once=True)
    with pytest.raises(OutageError):
        hook.cancel(job_id)
    with monkeypatch.context() as patch:
        patch.setattr(lookup, "_MAX_WAIT_SECONDS", 0)
        site.fault("scancel", "exit 0", once=True)
        with pytest.raises(OutageError, match="has not shown how"):
            hook.cancel(job_id)
    assert (hook.cancel(job_id), hook.status(job_id), hook.cancel(job_id)) == (True, "CANCELLED", False)

    ends_first = hook.submit(command=GATE, workdir=site.work)
    site.fault("scancel", f"touch {site.work}/open; exit 0")
    assert (hook.cancel(ends_first), hook.status(ends_first)) == (False, "COMPLETED")


def test_one_task_of_an_array_is_cancelled(hook, site):
    job_id = hook.submit(command=GATE, workdir=site.work, array="0-1")
    await_status(hook, f"{job_id}_1", "RUNNING")
    assert hook.cancel(f"{job_id}_1")
    assert site.queue() == [f"{job_id}_0"]
    site.open_gate()
    await_status(hook, job_id, "CANCELLED")
    assert hook.status(f"{job_id}_0") == "COMPLETED"


def test_a_job_that_slurm_has_forgotten_is_known_by_its_record(forgetful_site, monkeypatch):
    monkeypatch.setattr(JobSubmission, "GRACE_SECONDS", 1)
    hook, work = SlurmHook("cluster"), forgetful_site.work
    job_id = hook.submit(command="exit 1", workdir=work)
    forgetful_site.await_forgetting()
    assert hook.status(job_id) == SlurmHook("cluster").status(job_id, state_dir=str(work)) == "FAILED"
    assert hook.status(999999, state_dir=str(work)) == "LOST"


def test_mistakes_are_refused(hook, site):
    for job_id in ("", None, "12 13", "--all"):
        with pytest.raises(InputError):
            hook.cancel(job_id)
    with pytest.raises(InputError, match="exactly one of script_path, local_script and command"):
        hook.submit()
    with pytest.raises(InputError, match="Slurm refused"):
        hook.submit(command="true", workdir=site.work, options={"partition": "nowhere"})
    assert not site.calls("scancel")
