"""Training that the cluster interrupts."""

import re
import shutil
import time

import pytest

from ckpt_provider._engine.checkpoints.resume import latest
from ckpt_provider._engine.checkpoints.resume.training import Training, TrainingRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import GaveUpError, InputError, JobFailedError
from tests.support.driver import Run
from tests.support.folder_archive import archived_run

TRAINER = """
echo "from $CKPT_STEP ${CKPT_LOAD##*/} $CKPT_RESUME" >> events
save() { mkdir -p run/step-$1; echo x > run/step-$1/__0_0.distcp; echo x > run/step-$1/.metadata; }
idle() { touch idle; while :; do sleep 0.1; done; }
"""


@pytest.fixture
def train(run, site):
    def start(body, name="train", caller=None, **arguments):
        usual = {"path": run.root, "workdir": site.work, "command": TRAINER + body, "start_fresh": True}
        request = TrainingRequest.read(**usual | arguments)
        return Run(site.portal, run.reach.cluster, Training, request, caller=TaskAttempt(name=name, **caller or {}))

    return start


def interrupt(site, training, *command):
    training.until((site.work / "idle").exists)
    (site.work / "idle").unlink()
    site.slurm.run(*command, *site.queue())


def events(site):
    return [line.strip() for line in site.read("events").splitlines()]


@pytest.mark.parametrize("end", ["TIMEOUT", "PREEMPTED", "NODE_FAIL"])
def test_the_clusters_interruptions_are_resumed(site, train, end):
    site.fault("squeue", f'"$real" "$@" | sed s/CANCELLED/{end}/; exit')
    training = train("(( CKPT_STEP == 1 )) && exit 0; save 1; mkdir run/step-2; idle")
    interrupt(site, training, "scancel")
    assert training.finish()["jobs"] == 2
    assert events(site) == ["from 0", "from 1 step-1 1"]
    assert all("--no-requeue" in call for call in site.calls("sbatch"))


def test_a_crash_and_a_persons_scancel_are_not_resumed(site, train):
    with pytest.raises(JobFailedError, match=r"exit code 3.*not resumed, since FAILED is not in resume_on \(TIMEOUT, "):
        train("save 1; exit 3").finish()
    training = train("idle", "second")
    interrupt(site, training, "scancel")
    with pytest.raises(JobFailedError, match="cancelled"):
        training.finish()
    assert len(events(site)) == 2


def test_it_stops_after_tries_without_progress(site, train):
    with pytest.raises(GaveUpError, match="2 jobs in a row saved no checkpoint after step 2"):
        train("(( CKPT_STEP < 2 )) && save $((CKPT_STEP + 1)); exit 1", resume_on="failed", max_stalls=2).finish()
    assert [line.split()[1] for line in events(site)] == ["0", "1", "2", "2"]


def test_checkpoints_that_vanish_mean_no_fresh_start(site, train):
    for name in ("first", "second"):
        with pytest.raises(InputError, match="has had checkpoints"):
            train("(( CKPT_STEP )) && rm -r run/step-1 || save 1; exit 1", name, resume_on=["FAILED"]).finish()
    assert len(events(site)) == 2


@pytest.fixture
def rolled_back(tmp_path_factory):
    """A training run of three steps with copies, and a collection that would slim or delete the first."""
    for archived in archived_run(tmp_path_factory.mktemp("rolled back")):
        archived.save("hf", 1, 2, 3)
        shutil.copytree(archived.root, archived.archive)
        yield archived


SLIM_OR_DELETE = [{"keep_last": 9, "slim": "optimizer*:2"}, {"keep_last": 2}]


@pytest.mark.parametrize("policy", SLIM_OR_DELETE)
def test_no_job_is_given_a_checkpoint_that_was_collected_as_it_was_chosen(
    site, train, rolled_back, policy, monkeypatch
):
    def choose_then_collect(*arguments):
        chosen = choose(*arguments)
        rolled_back.gc(proof="size", **policy)
        return chosen

    choose = latest._named
    monkeypatch.setattr(latest, "_named", choose_then_collect)
    with pytest.raises(InputError, match=r"is slimmed|does not name one checkpoint"):
        train("true", path=rolled_back.root / "checkpoint-1").step()
    assert not site.calls("sbatch")


def test_what_a_queued_job_was_given_stays_whole_until_there_is_a_later_save(train, rolled_back):
    before = rolled_back.contents()
    train("true", path=rolled_back.root / "checkpoint-1", options={"hold": True}).step()
    for policy in SLIM_OR_DELETE:
        plan = rolled_back.gc(proof="size", **policy)
        assert rolled_back.contents() == before
    assert plan.why(1) == "a training job was given it, and has saved no new step"
    rolled_back.save("hf", 4, at=time.time() + 1)
    assert "checkpoint-1" in rolled_back.gc(proof="size")["deleted"]


def test_a_checkpoint_that_no_job_is_given_is_not_kept_for_one(train, rolled_back):
    assert train("true", path=rolled_back.root / "checkpoint-1", final_step=1).finish()["jobs"] == 0
    assert "checkpoint-1" in rolled_back.gc(proof="size")["deleted"]


def test_a_job_that_stops_at_its_warning_is_resumed_although_it_exits_0(site, train):
    training = train("(( CKPT_STEP )) && exit 0; trap 'save 7; exit 0' USR1; idle", warning_signal="B:usr1@90")
    interrupt(site, training, "scancel", "--batch", "--signal=USR1")
    training.finish()
    assert events(site) == ["from 0", "from 7 step-7 1"]
    assert "--signal=B:USR1@90" in site.calls("sbatch")[0]


def test_the_cost_is_that_of_the_whole_chain_through_a_retry(site, train):
    site.fault("squeue", '"$real" "$@" | sed s/CANCELLED/TIMEOUT/; exit')
    body = "sleep 1; case $CKPT_STEP in 0) save 1; idle;; 1) save 2; exit 1;; esac"
    first = train(body, options={"cpus-per-task": 2})
    interrupt(site, first, "scancel")
    with pytest.raises(JobFailedError):
        first.finish()
    assert (first.published["cost"]["jobs"], first.published["cost"]["failed_jobs"]) == (2, 1)
    retry = train(body, options={"cpus-per-task": 2}, caller={"try_number": 2})
    cost = retry.finish()["cost"]
    assert (cost["jobs"], cost["failed_jobs"], cost) == (3, 1, retry.published["cost"])
    assert cost["core_hours"] > cost["failed_core_hours"] >= round(2 / 3600, 4)
    assert "core-hours in 3 jobs" in retry.log
    assert train("true", name="another run").finish()["cost"]["jobs"] == 1


def test_a_job_that_exits_1_at_its_warning_is_not_billed_as_failed(site, train):
    training = train("(( CKPT_STEP )) && exit 0; trap 'save 7; exit 1' USR1; idle", warning_signal="B:USR1@90")
    interrupt(site, training, "scancel", "--batch", "--signal=USR1")
    cost = training.finish()["cost"]
    assert (cost["jobs"], cost["failed_jobs"], cost["failed_core_hours"]) == (2, 0, 0)


def test_a_warning_to_the_steps_is_told_by_the_time(site, train):
    with pytest.raises(InputError, match="needs a --time of 00:04:00"):
        train("true", warning_signal="USR1@120", options={"time": 3}).finish()
    assert train("save 1", warning_signal="USR1@120", options={"time": 60}).finish()["jobs"] == 1
    late = 'sed -i "s/^start 0 .*/start 0 $(( $(date +%s) - 3500 ))/" run/.ckpt/jobs/*/*/0.rec'
    training = train(
        f"(( CKPT_STEP == 2 )) || {{ save 2; {late}; }}", "second", warning_signal="USR1@120", options={"time": 60}
    )
    assert training.finish()["jobs"] == 2


def test_the_final_step_ends_it(site, train):
    assert train("save 5; exit 1", resume_on="FAILED", final_step=5).finish()["jobs"] == 1


def test_two_runs_for_one_folder_share_one_job(site, train):
    body = "until [ -e open ]; do sleep 0.1; done"
    first, second = train(body), train(body, "second")
    first.step()
    second.until_logged("Reattached")
    site.open_gate()
    assert first.finish()["job_id"] == second.finish()["job_id"]
    assert len(events(site)) == 1


def test_stopping_a_second_run_leaves_the_first_ones_job(site, train):
    first, second = train("idle"), train("idle", "second")
    first.step()
    second.until_logged("Reattached")
    second.cancel()
    assert not site.calls("scancel")
    first.cancel()
    site.await_empty_queue()


def test_saving_the_same_step_again_is_no_progress(site, train):
    with pytest.raises(GaveUpError, match="after step 1"):
        train("save 1; exit 1", resume_on="FAILED", max_stalls=2).finish()
    assert len(events(site)) == 3


def test_a_step_that_path_names_serves_the_first_job_only(run, site, train):
    run.save("hulk", 1)
    body = "(( CKPT_STEP > 1 )) && exit 0; for t in 0 1 2; do cp run/ckpt_task${t}_iter_{1,2}.pth.tar; done; exit 1"
    train(body, path=run.root / "ckpt_task_iter_1.pth.tar", resume_on="FAILED").finish()
    assert [line.split()[1] for line in events(site)] == ["1", "2"]


HULK_SAVE = "hulk() { for t in 0 1 2; do cp run/ckpt_task${t}_iter_{1,$1}.pth.tar; done; }\n"


def steps(site):
    return [int(line.split()[1]) for line in events(site)]


@pytest.mark.parametrize("again", [{"try_number": 2}, {"try_number": 2, "clear_number": 1}], ids=["retry", "clear"])
def test_a_new_try_does_not_go_back_to_the_step_that_path_names(run, site, train, again):
    run.save("hulk", 1)
    body, path = (
        HULK_SAVE + "[ -e failed ] && exit 0; hulk 2; touch failed; exit 1",
        run.root / "ckpt_task_iter_1.pth.tar",
    )
    with pytest.raises(JobFailedError):
        train(body, path=path).finish()
    train(body, path=path, caller=again).finish()
    assert steps(site) == [1, 2]
    train(body, "a new run", path=path).finish()
    assert steps(site) == [1, 2, 1]


def test_a_rollback_holds_until_training_has_saved_and_then_ignores_the_old_steps(run, site, train):
    run.save("hulk", 1, 9)
    body = HULK_SAVE + "(( CKPT_STEP == 1 )) || exit 0; [ -e failed ] && hulk 2; touch failed; exit 1"
    train(body, path=run.root / "ckpt_task_iter_1.pth.tar", resume_on="FAILED").finish()
    assert steps(site) == [1, 1, 2]


def test_a_run_that_joined_the_job_does_not_go_back_either(run, site, train):
    run.save("hulk", 1)
    body = HULK_SAVE + "(( CKPT_STEP > 1 )) && exit 0; hulk 2; idle"
    arguments = {"path": run.root / "ckpt_task_iter_1.pth.tar", "resume_on": "CANCELLED"}
    first, second = train(body, **arguments), train(body, "second", **arguments)
    first.until((site.work / "idle").exists)
    second.until_logged("Reattached")
    interrupt(site, second, "scancel")
    second.finish()
    assert steps(site) == [1, 2]


def test_stalls_are_counted_across_retries_and_afresh_after_a_clear(site, train):
    def attempt(error, **caller):
        with pytest.raises(error):
            train("exit 1", max_stalls=2, caller=caller).finish()

    attempt(JobFailedError)
    attempt(JobFailedError, try_number=2)
    attempt(JobFailedError, try_number=3, clear_number=1)
    attempt(JobFailedError, try_number=4, clear_number=1)
    attempt(GaveUpError, try_number=5, clear_number=1)
    assert len(events(site)) == 4
    attempt(JobFailedError, try_number=6, clear_number=1)  # only a person starts a task that has given up


def test_a_job_that_sbatch_refused_is_no_stall(site, train):
    for number in (1, 2):
        with pytest.raises(InputError, match="partition"):
            train("true", max_stalls=1, options={"partition": "none"}, caller={"try_number": number}).finish()
    train("true", max_stalls=1, caller={"try_number": 3}).finish()


@pytest.mark.parametrize("layout", ["hf", "lightning"])
def test_training_goes_on_after_the_checkpoint_that_path_names_was_collected(run, site, train, layout):
    run.save(layout, 1)
    (path,) = (run.root / name for name in run.names())
    with pytest.raises(JobFailedError):
        train("exit 1", path=path).finish()
    run.save(layout, 2, at=time.time())
    assert run.collect(keep_last=1)["deleted"] == [path.name]
    train("true", path=path, caller={"try_number": 2}).finish()
    assert steps(site) == [1, 2]
    with pytest.raises(InputError, match="does not name one checkpoint"):
        train("true", "a new run", path=path).finish()


def test_what_only_a_trigger_has_logged_is_logged_again_before_the_next_job(site, train):
    body = "[ -e open ] && exit; echo one; until [ -e open ]; do sleep 0.1; done; echo two; exit 1"
    training = train(body, resume_on="FAILED", options={"output": "train.log"})
    training.until_logged("] one")
    training.step()
    training.watch()
    training.memory.log_is_temporary = True
    site.open_gate()
    wait_until(training.watch, "the job to end")
    training.lines.clear()
    training.finish()
    assert re.findall(r"^\[\d+\] (.*)", training.log, re.M) == ["two"]
