"""Evals, as real jobs."""

import asyncio
import shutil
from collections import Counter

import pytest

from ckpt_provider._engine.checkpoints.stages.evals import Evals
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError, SetupError
from tests.support import trees
from tests.support.site import GATE, refuse

NOTE = 'echo "$CKPT_EVAL $CKPT_STEP" >> events'


@pytest.fixture
def evaluate(run, site):
    run.save("hf", 10, 20, 30)

    def start(command=NOTE, names=("qa",), spec=None, **arguments):
        evals = {name: {"command": command, "workdir": str(site.work), **(spec or {})} for name in names}
        return run.evals(evals=evals, **arguments)

    return start


def events(site):
    return site.read("events").splitlines()


def test_each_eval_runs_once_on_each_checkpoint_newest_first_under_the_cap(run, site, evaluate):
    run.crash("hf", 40)
    alone = f"mkdir lock || exit 1; {NOTE}; rmdir lock"
    result = evaluate(alone, ("qa", "ppl"), max_running=1, max_attempts=1).finish()
    assert events(site) == [f"{name} {step}" for step in (30, 20, 10) for name in ("qa", "ppl")]
    assert (result["errors"], {each["state"] for each in result["evals"]}) == ([], {"done"})
    calls = len(site.calls())
    assert len(evaluate(names=("qa", "ppl")).finish()["evals"]) == 6
    assert len(site.calls()) == calls, "with nothing due, Slurm is not asked"


@pytest.mark.parametrize(
    ("arguments", "steps"), [({"every": 20}, [20]), ({"every": "Latest"}, [30]), ({"checkpoint": 10}, [10])]
)
def test_which_checkpoints(site, evaluate, arguments, steps):
    evaluate(**arguments).finish()
    assert events(site) == [f"qa {step}" for step in steps]


def test_each_eval_keeps_its_cost_and_a_report_sums_the_new_ones(site, evaluate):
    flaky = evaluate("sleep 1; ! mkdir failed-once", every=20, spec={"options": {"gres": "gpu:2"}})
    result = flaky.finish()
    cost = result["cost"]
    assert (cost["jobs"], cost["failed_jobs"], result["evals"][0]["cost"]) == (2, 1, cost)
    assert cost["gpu_hours"] > cost["failed_gpu_hours"] >= round(2 / 3600, 4)
    assert "GPU-hours in 2 jobs" in flaky.log
    later = evaluate("true").finish()
    assert (later["cost"]["jobs"], [each["cost"]["jobs"] for each in later["evals"]]) == (2, [1, 2, 1])


def test_a_script_with_ranks_its_configs_and_its_metrics(run, site):
    run.save("hulk", 10, 20, 30)
    site.write("qa 100%.yaml", "lr: 1e-4")
    site.write(
        "eval.sh",
        """
        #!/bin/bash
        #SBATCH --ntasks=2
        srun bash -c 'echo "rank $SLURM_PROCID of $1: $CKPT_PATH $CKPT_NAME"' - "$1"
        echo changed > "qa 100%.yaml"
        mkdir "tried-$CKPT_STEP" 2>/dev/null && { echo '{"f1": 99}' > "$CKPT_METRICS"; exit 1; }
        [[ $CKPT_STEP == 30 ]] || echo "{\\"f1\\": -$CKPT_STEP, \\"bad\\": NaN, \\"text\\": \\"x\\"}" > "$CKPT_METRICS"
        """,
    )
    spec = {"script_path": "eval.sh", "workdir": str(site.work), "script_args": ["a b"], "configs": ["qa 100%.yaml"]}
    result = run.evals(evals={"qa": spec}, results_dir="../results").finish()
    assert [each["metrics"] for each in result["evals"]] == [{}, {"f1": -20, "bad": None}, {"f1": -10, "bad": None}]
    (folder,) = site.work.glob("results/qa/ckpt_task_iter_30.pth.tar.*")
    assert (folder / "qa 100%.yaml").read_text() == "lr: 1e-4"
    for rank in (0, 1):
        line = f"rank {rank} of a b: {run.root}/ckpt_task_iter_30.pth.tar ckpt_task_iter_30.pth.tar"
        assert (folder / "eval.log").read_text().count(line) == 2
    for metric in ("qa.f1", "f1"):
        assert run.plan(keep_last=1, keep_best=f"{metric}:max").steps("delete") == [20]


def test_queued_and_running_evals_hold_their_checkpoints_until_they_end(run, site, evaluate):
    run.save("hf", 40)
    first = evaluate(f"{GATE}; {NOTE}", max_running=2, wait_for_completion=False)
    assert [each["state"] for each in first.finish()["evals"]] == ["due"] * 4
    assert len(site.queue()) == 2
    plan = run.collect(keep_last=1)
    assert (plan["deleted"], plan.why(10)) == ([], "leased: eval qa is queued or running")
    site.open_gate()
    site.await_empty_queue()
    site.fault("squeue", refuse("slurm_load_jobs error: Unable to contact slurm controller"))
    assert run.collect(keep_last=1)["deleted"] == [], "silence ends no lease"
    site.mend("squeue")
    assert run.collect(keep_last=1, require_markers=["qa_done"])["deleted"] == ["checkpoint-30"]
    evaluate().finish()
    assert sorted(events(site)) == [f"qa {step}" for step in (10, 20, 30, 40)]


def test_a_failed_eval_holds_its_checkpoint_and_is_reported_once(run, site, evaluate):
    command = f"{NOTE}; [[ $CKPT_STEP != 10 || -e mended ]] || {{ echo no data; exit 3; }}"
    (error,) = evaluate(command, max_attempts=2).finish()["errors"]
    assert error.startswith("the eval qa of checkpoint-10 exited with code 3, 2 times")
    assert error.endswith("it ends: no data")
    again = evaluate(command, wait_for_completion=False)
    assert again.finish()["errors"] == []
    assert "still holds its checkpoint" in again.log
    assert run.collect(keep_last=2).why(10) == "eval qa failed"
    assert run.plan(keep_last=2, skip_evals=True).steps("delete") == [10]
    site.write("mended", "")
    assert evaluate(command, retry_failed=True).finish()["errors"] == []
    assert Counter(events(site)) == {"qa 10": 3, "qa 20": 1, "qa 30": 1}
    assert run.collect(keep_last=2)["deleted"] == ["checkpoint-10"]


def test_a_release_frees_what_waits_and_not_what_runs(run, evaluate):
    run.save("hf", 40)
    evaluate(GATE, max_running=2, wait_for_completion=False).finish()
    for step in (10, 30):
        run.admin("release", step).finish()
    assert run.collect(keep_last=1)["deleted"] == ["checkpoint-10"]


def test_retention_waits_for_an_eval_that_has_not_been_enlisted_yet(run, evaluate):
    plan = run.collect(keep_last=1, require_evals={"qa": 20})
    assert (plan["deleted"], plan.why(20)) == (["checkpoint-10"], "eval qa has not run")


def test_a_step_that_is_saved_again_is_evaluated_again(run, site, evaluate):
    evaluate().finish()
    run.write({"checkpoint-10/eval_results.json": "{}"}, trees.when(90))
    run.save("hf", 20, at=trees.when(25))
    assert run.plan(keep_last=1, require_markers="qa").steps("blocked") == [20]
    evaluate().finish()
    assert Counter(events(site)) == {"qa 10": 1, "qa 20": 2, "qa 30": 1}


def test_what_waits_for_a_vanished_checkpoint_is_forgotten(run, site, evaluate):
    evaluate(f"{GATE}; {NOTE}", max_running=1, wait_for_completion=False).finish()
    shutil.rmtree(run.root / "checkpoint-10")
    site.open_gate()
    evaluate().finish()
    assert sorted(events(site)) == ["qa 20", "qa 30"]


def test_overlapping_tasks_and_a_lost_answer_run_nothing_twice(site, evaluate):
    site.fault("sbatch", '"$real" "$@" >/dev/null; ' + refuse("Socket timed out on send/recv operation"), once=True)
    tasks, results = [evaluate(max_running=2) for _ in range(3)], [None] * 3

    async def at_once():

        works = [task._anew() for task in tasks]
        await asyncio.gather(*(w.step(*t.arguments) for w, t in zip(works, tasks, strict=True)), return_exceptions=True)

    def poll_each():
        """In turn, since any of them may wait for a submission that only another can find."""
        results[:] = [result or task.poll() for result, task in zip(results, tasks, strict=True)]
        return all(results)

    site.run(at_once())
    wait_until(poll_each, "the evals", every=0.2)
    assert all(len(result["evals"]) == 3 for result in results)
    assert sorted(events(site)) == ["qa 10", "qa 20", "qa 30"]


def test_cancelling_ends_the_jobs_and_the_leases(run, site, evaluate):
    task = evaluate(GATE, max_running=2)
    task.step()
    task.cancel()
    site.await_empty_queue()
    assert run.collect(keep_last=1)["deleted"] == ["checkpoint-10", "checkpoint-20"]


def test_wrong_options_of_one_eval_stop_no_other(run, site):
    run.save("hf", 10)
    evals = {
        "bad": {"command": "true", "options": {"partition": "nowhere"}},
        "qa": {"command": NOTE, "workdir": str(site.work)},
    }
    with pytest.raises(InputError, match="eval bad of checkpoint-10: Slurm refused"):
        run.evals(evals=evals).step()
    wait_until(lambda: events(site) == ["qa 10"], "the other eval")


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"evals": {}}, InputError, "evals"),
        ({"evals": {"a/b": {"command": "x"}}}, InputError, "may hold only"),
        ({"evals": {"qa": {}}}, InputError, "exactly one of"),
        ({"evals": {"qa": {"script_path": "nowhere.sh"}}}, SetupError, "nowhere.sh does not exist"),
        ({"evals": {"qa": {"command": "x", "configs": ["gone.yaml"]}}}, SetupError, "gone.yaml does not exist"),
        ({"evals": {"qa": {"command": "x"}}, "every": "sometimes"}, InputError, "a number of steps"),
        ({"evals": {"qa": {"command": "x"}}, "checkpoint": "7"}, InputError, "the newest are checkpoint-10"),
        ({"evals": {"qa": {"command": "x"}}, "results_dir": "checkpoint-10/r"}, InputError, "inside a checkpoint"),
    ],
)
def test_a_mistake_leases_nothing(run, arguments, error, cause):
    run.save("hf", 10)
    with pytest.raises(error, match=cause):
        run.evals(**arguments).step()
    assert not (run.root / ".ckpt").exists()


@pytest.mark.parametrize("layout", ["verl", "megatron", "olmo", "global_step_{step}"])
def test_an_eval_that_writes_into_its_checkpoint_runs_once(run, site, layout):
    run.save("verl" if "{" in layout else layout, 1)
    evals = {"qa": {"command": f'echo x > "$CKPT_PATH/preds.pt"; {NOTE}', "workdir": str(site.work)}}
    for _ in range(2):
        result = run.evals(evals=evals, layout={"pattern": layout, "settle": 0} if "{" in layout else layout).finish()
    assert (len(result["evals"]), events(site)) == (1, ["qa 1"])


def test_a_failure_on_what_is_the_latest_no_more_is_reported_and_retried_with_its_mended_config(run, site, evaluate):
    site.write("qa.conf", "exit 1")
    how = {"command": '(( CKPT_STEP > 30 )) || . "$CKPT_RESULTS/qa.conf"', "spec": {"configs": ["qa.conf"]}}
    how |= {"every": "latest", "max_attempts": 1}
    evaluate(**how, wait_for_completion=False).finish()
    run.save("hf", 40)
    assert "of checkpoint-30 exited" in evaluate(**how).finish()["errors"][0]
    site.write("qa.conf", "exit 0")
    assert evaluate(**how, retry_failed=True).finish()["errors"] == []
    assert len(run.collect(keep_last=1)["deleted"]) == 3


def test_a_newer_latest_overtakes_what_waits_unless_a_person_asked_for_it(run, site, evaluate):
    how = {"command": f"{GATE}; {NOTE}", "every": "latest", "max_running": 1}
    for step, more in ((40, {}), (50, {}), (50, {"checkpoint": 10}), (60, {})):
        run.save("hf", step)
        evaluate(**how, **more, wait_for_completion=False).finish()
    site.open_gate()
    evaluate(**how).finish()
    assert events(site) == ["qa 40", "qa 60", "qa 10"]


def test_an_eval_that_was_renamed_holds_nothing(run, site, evaluate):
    evaluate(max_running=1, wait_for_completion=False).finish()
    evaluate(names=["new"], forget_other_evals=True).finish()
    assert len(run.collect(keep_last=1)["deleted"]) == 2


def test_an_unexplained_refusal_is_reported_and_stops_no_other_eval(site, evaluate):
    site.fault("sbatch", f"[[ $* == *eval-bad* ]] && {{ {refuse('your allocation has expired')}; }}")
    with pytest.raises(InputError, match="your allocation has expired"):
        evaluate(names=["bad", "qa"], wait_for_completion=False).step()
    wait_until(lambda: len(events(site)) == 3, "the other eval")


def test_an_eval_that_is_released_just_before_its_submission_is_not_submitted_unleased(
    run, site, evaluate, monkeypatch
):
    prepare, released = Evals._prepare, []

    async def release_first(*arguments):
        if not released:
            release = run.admin("release", 10)
            released.append(await release._anew().step(*release.arguments))
        return await prepare(*arguments)

    monkeypatch.setattr(Evals, "_prepare", release_first)
    evaluate(GATE, checkpoint=10, wait_for_completion=False).finish()
    assert (len(site.queue()), run.collect().why(10)) == (1, "leased: eval qa is queued or running")


def test_a_retry_cancels_what_its_first_try_asked_for_and_no_other_tasks_evals(run, site, evaluate):
    evaluate(GATE, names=("ppl",), checkpoint=30).step()
    others = site.queue()
    first, retry = evaluate(GATE, max_running=3), evaluate(GATE, max_running=3)
    first.step()
    retry.memory.caller = first.memory.caller.model_copy(update={"try_number": 2})
    retry.step()
    assert len(site.queue()) == 3
    retry.cancel()
    assert [each["name"] for each in run.catalog()["errands"].values()] == ["ppl"]
    wait_until(lambda: len(site.queue()) == len(others), "the cancelled jobs to end")
