"""The cluster's faults: daemons that stop, people who interfere, and limits."""

import contextlib
import getpass
import re
import subprocess
import time

import pytest

from ckpt_provider._sandbox.daemons import kill, program, wait_until
from tests.faults.in_airflow import family
from tests.faults.scene import JOB, TASKS, TILES, Scenes

WAITING = "Waiting, and changing nothing"
_IN_AIRFLOW = pytest.param(("blocking", "deferred"), id="airflow", marks=pytest.mark.slow)
also_quick = pytest.mark.parametrize("ways", [pytest.param(("threads",), id="engine"), _IN_AIRFLOW])
slow = pytest.mark.parametrize("ways", [_IN_AIRFLOW])


@pytest.fixture
def scenes(stage, ways):
    return Scenes(map(stage, ways))


@contextlib.contextmanager
def down(service, name):
    daemon = service.daemons[name]
    kill(family(daemon))
    daemon.process.wait()
    try:
        yield
    finally:
        daemon.start()


def collect_anew(scenes):
    """A whole collection under the fault, which must not take the eval of step 1 for ended."""
    scenes.release_collection()
    scenes.await_state("success", "collect")
    scenes.again("collect")


@slow
def test_slurmctld_down_for_a_minute(scenes, own_slurm):
    scenes.go_live()
    own_slurm.daemons["slurmctld"].stop()
    back = time.monotonic() + 60
    try:
        scenes.release_jobs()
        collect_anew(scenes)
        scenes.await_log("Unable to contact slurm controller", *TASKS)
        scenes.await_state("success", "collect")
        time.sleep(max(0, back - time.monotonic()))
        for scene in scenes:
            assert scene.made() == {JOB, 1, 2, 3, 4, 5}
            assert {scene.state("tiles"), scene.state("job")} <= {"running", "deferred"}
    finally:
        own_slurm.daemons["slurmctld"].start()
    scenes.finish(tries={"collect": 2})
    scenes.check_undisturbed()


def end_unseen(scenes):
    """Let the jobs end, and leave the queue, between two looks."""
    for scene in scenes:
        scene.site.fault("squeue", scene.stall("look"))
    scenes.await_noted("look")
    scenes.release_jobs()
    for scene in scenes:
        scene.await_(lambda scene=scene: not scene.queue("--states=all"), "Slurm to forget the jobs")
    scenes.resume("look")


@slow
def test_slurmdbd_down_while_slurm_forgets(scenes, own_slurm):
    scenes.go_live()
    with down(own_slurm, "slurmdbd"):
        for scene in scenes:
            scene.site.fault("sacct", f'"$real" "$@" || {{ echo $$ >> {scene.levers}/refused; exit 1; }}; exit')
        end_unseen(scenes)
        collect_anew(scenes)
        scenes.finish(tries={"collect": 2})
        assert all(scene.noted("refused") for scene in scenes)
    scenes.check_undisturbed()


@slow
def test_no_accounting_and_a_min_job_age_of_2_s(stage, ways):
    scenes = Scenes(stage(way, "slurm_without_accounting") for way in ways)
    scenes.go_live()
    end_unseen(scenes)
    collect_anew(scenes)
    scenes.finish(tries={"collect": 2})
    scenes.check_undisturbed()
    assert all(scene.site.calls("sacct") for scene in scenes)


@slow
def test_sshd_restarted(scenes, own_sshd):
    scenes[-1].extras["use_openssh"] = True
    scenes.go_live()
    with down(own_sshd, "sshd"):
        scenes.release_jobs()
        scenes.await_log(WAITING, *TASKS)
        scenes.await_made(JOB, *TILES)
    scenes.finish()
    scenes.check_undisturbed()


@also_quick
def test_connections_cut_mid_reply(scenes):
    """In turn: the answer to each sbatch, to a poll, and to a deletion."""
    for scene in scenes:
        scene.site.fault("sbatch", f'"$real" "$@"; : > {scene.levers}/cut.$PPID; exit')
    scenes.go_live()
    scenes.await_log("(?s)dropped before it answered.*Found job", "tiles", "job")
    for scene in scenes:
        cuts = len(scene.noted("cuts"))
        scene.site.fault("squeue", f": > {scene.levers}/cut.$PPID", once=True)
        scene.await_noted("cuts", times=cuts + 1)
    for scene in scenes:
        scene.await_(lambda scene=scene: scene.noted("held")[-1] not in scene.noted("cuts"), "a live deletion")
        (scene.levers / f"cut.{scene.await_held()}").touch()
    scenes.release_collection()
    scenes.await_log("dropped before it answered", "collect")
    scenes.finish()


@slow
def test_a_noisy_login_shell(scenes, own_sshd):
    """It also chatters on in the background, and Slurm's commands have wrappers that talk."""
    profile = own_sshd.home / ".bash_profile"
    scenes[0].site.callback(profile.unlink)
    profile.write_text(
        f"echo $$ >> {scenes[0].levers}/greeted\n"
        r"""printf '\e[1mWelcome!\e[0m \xff\n4096\n{"id": 1, "results": []}\n'; echo 'error: quota at 99%' >&2"""
        "\n(while sleep 1; do printf 'You have mail'; done </dev/null &)\nprintf 'no newline'\n"
    )
    for scene in scenes:
        for command in ("sbatch", "squeue", "sacct", "scontrol", "sinfo"):
            scene.site.fault(command, f"echo 2026; echo '{command}: warning: your 7 projects expire' >&2")
    scenes.go_live()
    scenes.finish()
    scenes.check_undisturbed()
    assert len(scenes[0].noted("greeted")) >= len(scenes) * len(TASKS)


@slow
def test_a_person_cancels_a_task_and_requeues_another(scenes, own_slurm):
    scenes.go_live()
    for scene in scenes:
        own_slurm.run("scancel", scene.label(3), scene.label(JOB))
    scenes.await_log("was cancelled", "tiles", "job")
    for scene in scenes:
        scene.await_(lambda scene=scene: scene.site.starts()[JOB] == 2, "the job's retry")
        for label in (scene.label(4), scene.label(JOB)):
            own_slurm.run("scontrol", "requeue", label)
            scene.await_(lambda scene=scene, label=label: scene.site.state(label) == "PENDING", "the requeue")
            scene.site.hurry(label)
    scenes.finish(restarted=(3, 4, JOB, JOB), tries={"job": 2})


@also_quick
def test_a_drained_node_and_a_person_who_cancels_whole_pending_arrays(scenes, own_slurm):
    def cancel_all_and_await_their_successors():
        cancelled = [set(scene.queue(field="%F")) for scene in scenes]
        own_slurm.run("scancel", *set().union(*cancelled))
        for scene, old in zip(scenes, cancelled, strict=True):
            scene.await_(
                lambda s=scene, old=old: len(s.queue()) == 6 and old.isdisjoint(s.queue(field="%F")), "new jobs"
            )

    scenes.go_live()
    own_slurm.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=a bad disk")
    try:
        for scene in scenes:
            scene.site.open_gate("open-3")
        for scene in scenes:  # a job lives on for a while after its script's last line
            scene.await_(lambda s=scene: (s.jobs()[3], "COMPLETED") in s.ended(), "the job of tile 3 to end")
        cancel_all_and_await_their_successors()
        scenes.await_log("pending: .*(?i:drain|NodeNotAvail|unavailable)", "job")
        assert {state for scene in scenes for state in scene.queue(field="%T")} == {"PENDING"}
        cancel_all_and_await_their_successors()
    finally:
        own_slurm.run("scontrol", "update", "NodeName=n1", "State=RESUME")
    scenes.finish(restarted=(4, 5, JOB), tries={"job": 3})


def fits(slurm, *options):
    """Queue a held job. On a full queue sbatch says so, and would then try again for two minutes."""
    argv = [
        program("sbatch"),
        "--hold",
        "--job-name=others",
        "--chdir=/",
        "--output=/dev/null",
        "--wrap=true",
        *options,
    ]
    with subprocess.Popen(argv, env=slurm.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as sbatch:
        error_text = sbatch.stderr.readline()
        sbatch.kill()
    return not error_text


@contextlib.contextmanager
def max_submit_jobs(slurm, most):
    def limit(jobs):
        slurm.run("sacctmgr", "-i", "modify", "user", getpass.getuser(), "set", f"MaxSubmitJobs={jobs}")
        shown = lambda: bool(re.search(rf"\bMaxSubmitJobs={most}\(", slurm.run("scontrol", "show", "assoc_mgr")))  # noqa: E731
        wait_until(lambda: shown() == (jobs == most), "the limit")

    limit(most)
    try:
        yield
    finally:
        limit(-1)


@slow
@pytest.mark.parametrize("limit", ["MaxJobCount", "MaxSubmitJobs"])
def test_a_limit_on_jobs(scenes, own_slurm, limit):
    """First there is no room at all, then less than a campaign needs. Neither spends a budget."""
    for scene in scenes:
        scene.arguments["tiles"] |= {"max_errors": 1, "max_resubmits": 0, "max_attempts": 1}
    queued = lambda: len(scenes[0].site.queue("--states=all"))  # noqa: E731
    wait_until(lambda: queued() == len(scenes), "Slurm to forget all but the evals", every=0.5)
    is_count = limit == "MaxJobCount"
    with contextlib.nullcontext() if is_count else max_submit_jobs(own_slurm, 190):
        assert fits(own_slurm, "--array=1-7", "--job-name=few")
        assert fits(own_slurm, "--array=1-178")
        while fits(own_slurm):
            pass
        scenes.start()
        scenes.await_held()
        scenes.await_log("temporarily unable to accept" if is_count else "AssocMaxSubmitJobLimit", "tiles", "job")
        assert not any(scenes.queue("--states=all"))
        scenes.release_jobs()
        own_slurm.run("scancel", "--name=few")
        scenes.await_made(JOB, 1)
        if is_count:  # ended jobs count against this one until Slurm's next purge, so each wave would take 10 s
            own_slurm.run("scancel", "--name=others")
        scenes.finish()
    assert all(scene.log("tiles").count("Submitted") > 1 for scene in scenes)
