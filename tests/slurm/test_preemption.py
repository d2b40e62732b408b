"""Preemption with a GraceTime, after which Slurm before 24.05 shows a job as COMPLETED or FAILED."""

import pytest

from ckpt_provider._engine.checkpoints.resume.training import Training, TrainingRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider._sandbox.slurm import SlurmSandbox
from ckpt_provider.errors import JobFailedError
from tests.support.driver import Run
from tests.support.site import GATE, Site

IN_GRACE = {"partition": "grace", "nodelist": "n1"}


@pytest.fixture
def site(four_node_site):
    """``step.sh CODE`` exits with that code when it is preempted. ``launch.sh`` hides the srun from our wrapper."""
    step = 'mkdir first || exit 0; trap "exit $1" TERM; touch idle; while :; do sleep 0.1; done'
    four_node_site.write("step.sh", step)
    four_node_site.write("launch.sh", 'srun bash step.sh "$@"')
    return four_node_site


def preempt(site, run):
    """Only the job that idles: any other on its node would be preempted with it."""
    run.until(lambda: (site.work / "idle").exists() and len(site.queue("--states=R")) == 1)
    site.sbatch("true", "--partition=urgent", "--nodelist=n1", "--exclusive")


@pytest.mark.parametrize("code", [0, 3])
def test_squeue_shows_it_whatever_the_exit_code(site, code):
    job = site.job(command=f"bash launch.sh {code}", options=IN_GRACE)
    preempt(site, job)
    with pytest.raises(JobFailedError, match=f"was preempted .state PREEMPTED, exit code {code}"):
        job.finish()


def test_the_record_shows_it_once_slurm_has_forgotten_and_no_dependent_job_starts(site):
    job = site.job(command="srun bash step.sh 0", options=IN_GRACE)
    job.step()
    site.sbatch("touch after", f"--dependency=afterok:{site.queue()[0]}", "--kill-on-invalid-dep=yes")
    preempt(site, job)
    site.await_empty_queue()
    site.fault("squeue", "exit 0")
    with pytest.raises(JobFailedError, match="was preempted"):
        job.finish()
    assert not (site.work / "after").exists()


def test_training_that_exits_0_is_resumed(site, run):
    arguments = {"path": run.root, "workdir": site.work, "start_fresh": True, "options": IN_GRACE}
    request = TrainingRequest.read(command="bash launch.sh 0", **arguments)
    training = Run(site.portal, run.reach.cluster, Training, request, caller=TaskAttempt(name="train"))
    preempt(site, training)
    assert training.finish()["jobs"] == 2


@pytest.mark.parametrize(
    ("command", "pack"), [("bash launch.sh 0", 1), ("bash launch.sh 1 || exit", 1), ("srun bash step.sh 0", 3)]
)
def test_a_tile_is_neither_done_nor_charged(site, command, pack):
    site.tile_script(f"if (( BOX == 2 )); then {command}; fi")
    campaign = site.campaign(tiles="1-3", tiles_per_job=pack, max_attempts=1, max_resubmits=0, options=IN_GRACE)
    preempt(site, campaign)
    assert campaign.finish()["complete"]
    assert site.starts() == {1: 1, 2: 2, 3: 1}
    assert "tile 2 was preempted" in campaign.log


def test_a_packed_tile_that_pyxis_runs_as_a_step_is_not_done(site):
    """This srun has Pyxis's options, and drops them."""
    stand_in = "[[ $1 == --help ]] && exec echo --container-image\nwhile [[ $1 == -* ]]; do shift; done"
    (site.bin / "srun").write_text(f'#!/bin/bash\n{stand_in}\nPATH=${{PATH//"{site.bin}:"}} exec srun "$@"\n')
    (site.bin / "srun").chmod(0o755)
    site.tile_script("if (( BOX == 1 )); then echo half > out/tile1.h5; . ./step.sh 0; fi")
    site.write("step.sh", site.read("step.sh").replace("exit 0;", "return;"))
    campaign = site.campaign(tiles="1-2", tiles_per_job=2, image="a.sqsh", options=IN_GRACE)
    preempt(site, campaign)
    assert campaign.finish()["complete"]
    assert site.outputs() == {1: "tile 1\n", 2: "tile 2\n"}


def test_an_eval_is_neither_done_nor_charged(site, run):
    run.save("hf", 10)
    spec = {"command": "echo >> tries; bash launch.sh 0", "workdir": str(site.work), "options": IN_GRACE}
    evals = run.evals(evals={"qa": spec}, max_attempts=1)
    preempt(site, evals)
    assert [each["state"] for each in evals.finish()["evals"]] == ["done"]
    assert site.read("tries") == "\n\n"


@pytest.mark.parametrize("array", [None, "3"])
def test_a_job_that_was_only_suspended_for_another_has_succeeded(sshd, tmp_path, monkeypatch, array):
    """With select/linear, such a job has a PreemptTime too. A suspension this short may not show in its run time."""
    settings = {"PreemptMode": "SUSPEND,GANG", "SelectType": "select/linear", "SelectTypeParameters": "CR_Memory"}
    with (
        SlurmSandbox(tmp_path / "slurm", accounting=False, settings=settings) as slurm,
        Site(slurm, sshd, tmp_path, monkeypatch) as site,
    ):
        job = site.job(command=f"srun touch idle; {GATE}", options={"mem": 100}, array=array)
        job.until((site.work / "idle").exists)
        site.sbatch(GATE, "--partition=urgent", "--cpus-per-task=48", "--mem=100")
        wait_until(lambda: site.queue("--states=S"), "the job to be suspended")
        site.open_gate()
        assert job.finish()
        assert slurm.run("squeue", "--noheader", "--states=all", "--jobs=1", "--Format=PreemptTime")[0].isdigit()
