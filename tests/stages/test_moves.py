"""Evals and transfers keep their identity when the run is moved or copied, and whoever asks for them."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from ckpt_provider._engine.agent import find_checkpoints
from ckpt_provider._engine.checkpoints.jobs import slurm_queue
from ckpt_provider._sandbox.daemons import wait_until
from tests.support.site import GATE

SCORE = 'echo "$CKPT_STEP" >> events; echo "{\\"f1\\": $CKPT_STEP}" > "$CKPT_METRICS"'


@pytest.fixture
def evaluate(run, site):
    run.save("hf", 1, 2)
    return lambda command=SCORE, **arguments: run.evals(
        evals={"qa": {"command": command, "workdir": str(site.work)}}, **arguments
    )


def ran(site):
    return Counter(site.read("events").split())


@pytest.mark.parametrize("results_dir", [None, "results"])
def test_an_eval_that_ended_before_a_move_is_not_run_again_and_keeps_its_results(run, site, evaluate, results_dir):
    evaluate(results_dir=results_dir, max_running=1, wait_for_completion=False).finish()
    site.await_empty_queue()
    moved = run.root.rename(site.work / "moved")
    assert run.plan(path=moved).row(2)["metrics"] == {"qa.f1": 2}
    result = evaluate(path=moved, results_dir=results_dir).finish()
    assert ([each["metrics"] for each in result["evals"]], ran(site)) == ([{"f1": 2}, {"f1": 1}], {"1": 1, "2": 1})
    assert all(Path(each["results"], "metrics.json").is_relative_to(moved) for each in result["evals"])
    assert not run.root.exists()


def test_a_running_eval_is_waited_for_by_another_path_and_another_caller(run, site, evaluate):
    evaluate(f"echo >> started; {GATE}; {SCORE}", wait_for_completion=False).finish()
    wait_until(lambda: site.read("started") == "\n\n", "both evals to start")
    moved = run.root.rename(site.work / "moved")
    run.root.symlink_to(moved)
    colleague = evaluate(path=moved)
    colleague.stays_unfinished(2)
    assert len(site.queue()) == len(site.calls("sbatch")) == 2
    site.open_gate()
    assert [each["metrics"] for each in colleague.finish()["evals"]] == [{"f1": 2}, {"f1": 1}]
    assert ran(site) == {"1": 1, "2": 1}


def test_an_eval_that_was_queued_before_a_move_is_run_at_the_new_place_and_loses_no_attempt(run, site, monkeypatch):
    monkeypatch.setattr(slurm_queue, "_RECORD_WAIT_SECONDS", 0)
    run.save("hf", 1)
    spec = {"command": f'ls "$CKPT_PATH" && {{ {SCORE}; }}', "workdir": str(site.work)}
    run.evals(evals={"qa": spec | {"options": {"hold": True}}}, max_attempts=1, wait_for_completion=False).finish()
    moved = run.root.rename(site.work / "moved")
    site.slurm.run("scontrol", "release", *site.queue())
    result = run.evals(path=moved, evals={"qa": spec}, max_attempts=1).finish()
    assert (result["errors"], result["evals"][0]["metrics"], ran(site)) == ([], {"f1": 1}, {"1": 1})
    if site.slurm.version < (23, 2):
        assert not run.root.exists()
    else:  # Slurm makes the missing folder of a job's log, and the job claims it before it finds no script there
        assert {path.name for path in run.root.rglob("*") if path.is_file()} == {"0.log", "owner", "0.rec"}


def test_a_copy_of_a_run_and_the_run_leave_each_others_evals_alone(run, site, evaluate):
    evaluate(checkpoint=1).finish()
    copy = site.work / "copy"
    subprocess.run(["cp", "-a", run.root, copy], check=True)
    tasks = [evaluate(f"{GATE}; {SCORE}", path=path, max_attempts=1) for path in (run.root, copy)]
    for task in tasks * 2:
        assert task.step() is None
    site.open_gate()
    assert [task.finish()["errors"] for task in tasks] == [[], []]
    assert (ran(site), len(site.calls("sbatch")), site.calls("scancel")) == ({"1": 1, "2": 2}, 3, [])


def test_an_upload_on_the_login_node_is_followed_through_a_move(run, site, bucket):
    run.save("hf", 1)
    site.fault("s5cmd", f'"$real" "$@"; cd {site.work}; touch sent; {GATE}; exit')
    site.callback(site.open_gate)
    arguments = {"s3_root": bucket.uri, "run_on": "login"}
    run.uploads(**arguments).step()
    wait_until((site.work / "sent").exists, "the objects to be sent")
    moved = run.root.rename(site.work / "moved")
    colleague = run.uploads(path=moved, **arguments)
    colleague.stays_unfinished(2)
    site.open_gate()
    assert (colleague.finish()["proven"], len(site.calls("s5cmd"))) == ({"checkpoint-1": bucket.uri}, 1)


def test_results_are_looked_for_in_the_run_then_where_they_were_then_beside_it(tmp_path):
    old, root = tmp_path / "old/results/qa/c.1", tmp_path / "new/run"
    places = [root / "results/qa/c.1", old, tmp_path / "new/results/qa/c.1"]
    for place in places:
        place.mkdir(parents=True)
    for place in (*places, old):
        assert find_checkpoints.find_moved_results([str(old)], str(root)) == [str(place)]
        shutil.rmtree(place, ignore_errors=True)
