"""Training jobs that hang. Silence is counted in polls, so the tests count polls too."""

import re

import pytest

from ckpt_provider._engine.checkpoints.resume.stalls import Silence
from ckpt_provider._engine.checkpoints.resume.training import TrainingRequest
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import GaveUpError, InputError, JobFailedError
from tests.resume.test_training import events, train  # noqa: F401
from tests.support.site import refuse

# ruff: noqa: F811

SOON = {"stall_after": "1s"}
ENOUGH_POLLS = 10


def begin(site, training, sign):
    """Submit, and poll no more until the script has made this file. The time that a launch takes is silence too."""
    training.step()
    wait_until((site.work / sign).exists, "the script to start")


def test_a_hung_job_is_restarted_from_the_latest_checkpoint(site, train):
    body = "(( CKPT_STEP )) && exit 0; save 1; trap 'exit 0' TERM; while :; do date >> run/wandb.log; sleep 0.1; done"
    training = train(body, on_stall="restart", resume_on="TIMEOUT", stall_after="3s")
    begin(site, training, "run/wandb.log")
    training.until(lambda: len(site.calls("sbatch")) == 2)
    site.await_empty_queue()
    assert training.finish()["jobs"] == 2
    assert events(site) == ["from 0", "from 1 step-1 1"]
    # The poll that passes 3 s and the worker's own add up to 0.4 s each.
    assert re.findall(r"has stalled: for (\d+) s it has written neither to", training.log) in (["3"], ["4"])


def test_a_trainer_that_always_hangs_is_given_up(site, train):
    with pytest.raises(GaveUpError, match="2 jobs in a row saved no checkpoint"):
        train("idle", on_stall="restart", max_stalls=2, **SOON).finish()
    assert not site.queue()


def test_fail_cancels_the_job_even_if_cancelled_jobs_are_resumed(site, train):
    with pytest.raises(JobFailedError, match=r"not resumed, since the job had stalled, and on_stall is fail"):
        train("idle", on_stall="fail", resume_on="CANCELLED", **SOON).finish()
    assert (len(site.calls("sbatch")), site.queue()) == (1, [])


def test_each_stall_is_warned_of_once_and_costs_no_call_to_slurm(site, train):
    training = train("until [ -e open ]; do sleep 0.1; done; printf .; idle", **SOON)
    begin(site, training, "events")
    training.until_logged("has stalled")
    calls, looks = len(site.calls()), training.looks
    training.stays_unfinished(ENOUGH_POLLS)
    assert training.log.count("It goes on") == 1
    assert {call.split()[0] for call in site.calls()[calls:]} == {"squeue"}
    assert len(site.calls()) - calls <= training.looks - looks
    site.open_gate()
    training.until(lambda: training.log.count("It goes on") == 2)
    assert ("is writing again" in training.log, site.calls("scancel")) == (True, [])


@pytest.mark.parametrize("name", ["train.log", "run/step-1/__0_0.distcp"])
def test_a_growing_log_or_checkpoint_is_no_stall(site, train, name):
    training = train("idle", options={"output": "train.log", "open-mode": "append"}, stall_after="2s")
    begin(site, training, "idle")
    for count in range(2 * ENOUGH_POLLS):
        site.write(name, "." * count)
        training.poll()
        assert training.memory.watched.silence.seconds < 0.5
    assert "stalled" not in training.log


def test_a_job_that_is_pending_or_suspended_has_not_stalled(site, train):
    training = train("idle", options={"hold": True}, stall_after="1h")
    training.stays_unfinished()
    assert training.memory.watched.silence.seconds == 0
    site.slurm.run("scontrol", "release", *site.queue())
    training.until(lambda: (site.work / "idle").exists() and training.memory.watched.silence.seconds)
    site.fault("squeue", '"$real" "$@" | sed s/RUNNING/SUSPENDED/; exit')
    training.until(lambda: training.memory.watched.silence.last_seen is None)
    before = training.memory.watched.silence.seconds
    training.stays_unfinished()
    assert training.memory.watched.silence.seconds == before


def test_an_outage_counts_for_two_polls_at_most():
    silence = Silence(last_seen=1000)
    silence.count(1061, poll_interval=60)
    assert silence.seconds == 61
    silence.count(90_000, poll_interval=60)
    assert silence.seconds == 181


def test_the_restart_survives_a_failed_scancel_and_serves_a_task_that_only_follows(site, train):
    body = "[ -e idle ] || idle"
    first, second = train(body), train(body, "second", on_stall="restart", **SOON)
    first.until((site.work / "idle").exists)
    site.fault("scancel", refuse("Unable to contact slurm controller"))
    second.until(lambda: len(site.calls("scancel")) > 1)
    assert second.log.count("has stalled") == 1
    site.mend("scancel")
    assert first.finish()["jobs"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"on_stall": "restart"}, "needs stall_after"),
        ({"stall_after": 30}, "30 has no unit"),
        ({"stall_after": "0s"}, "stall_after"),
        ({"stall_after": "1h", "on_stall": "kill"}, "restart"),
    ],
)
def test_mistakes(arguments, cause):
    with pytest.raises(InputError, match=cause):
        TrainingRequest.read(path="run", command="true", **arguments)
