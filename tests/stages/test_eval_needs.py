"""Evals that need the results of others."""

import shutil

import pytest

from ckpt_provider._engine.agent.eval_files import remove_results
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest
from ckpt_provider.errors import InputError
from tests.support.site import GATE

CONVERT = """cd "$CKPT_RESULTS"; mkdir hf; echo $CKPT_STEP > hf/weights; ln -s "$CKPT_PATH" source
echo '{"shards": 1}' > "$CKPT_METRICS"; echo converted"""
QA = """echo "{\\"f1\\": $(cat "$CKPT_RESULTS_TO_HF/hf/weights")}" > "$CKPT_METRICS" """


@pytest.fixture
def evaluate(run, site):
    def spec(command, **more):
        return {"command": f'echo "$CKPT_EVAL $CKPT_STEP" >> events; {command}', "workdir": str(site.work), **more}

    def start(convert=CONVERT, qa=QA, names=("qa",), convert_every=None, **arguments):
        evals = {name: spec(qa, needs=["to-hf"]) for name in names}
        evals["to-hf"] = spec(convert, keep_results=False, every=convert_every)
        return run.evals(evals=evals, max_attempts=1, **arguments)

    return start


def converted(run):
    return sorted(path.name for path in run.root.glob(".ckpt/evals/to-hf/*/*"))


def test_a_dependant_reads_the_results_which_then_go_and_are_made_again_for_a_new_one(run, site, evaluate):
    run.save("hf", 10, 20)
    before = run.contents()
    result = evaluate(every=20, convert_every=1000).finish()
    assert {each["name"]: each["metrics"] for each in result["evals"]} == {"to-hf": {"shards": 1}, "qa": {"f1": 20}}
    assert converted(run) == ["eval.log", "metrics.json"]
    assert run.contents() == before, "a link to the checkpoint is not followed"
    result = evaluate(names=("qa", "new"), every=20, convert_every=1000).finish()
    assert [each["metrics"] for each in result["evals"] if each["name"] == "new"] == [{"f1": 20}]
    assert site.read("events").splitlines() == ["to-hf 20", "qa 20", "to-hf 20", "new 20"]
    assert "hf" not in converted(run)


def test_a_failure_holds_its_dependants_and_the_results_wait_for_a_failed_dependant(run, site, evaluate):
    run.save("hf", 10, 11)
    result = evaluate('touch "$CKPT_RESULTS/half"; seq 1000; exit 3', every=10).finish()
    (error,) = result["errors"]
    assert error.startswith("the eval to-hf of checkpoint-10, which holds qa, exited with code 3")
    assert {each["name"]: each["state"] for each in result["evals"]} == {"to-hf": "failed", "qa": "held"}
    plan = run.collect(keep_last=1)
    assert plan.why(10) == "eval qa is held by eval to-hf; eval to-hf failed"
    held, failed = (plan.row(10)["eval_details"][name] for name in ("qa", "to-hf"))
    assert (held, failed["cause"][:18], failed["log"][-9:]) == ({"held_by": "to-hf"}, "exited with code 3", "/eval.log")
    assert failed["log_tail"].split() == [str(number) for number in range(981, 1001)]
    assert "eval qa of" in evaluate(qa="exit 1", every=10, retry_failed=True).finish()["errors"][0]
    assert ("hf" in converted(run), "half" in converted(run)) == (True, False)
    assert evaluate(every=10, retry_failed=True).finish()["errors"] == []
    assert site.read("events").splitlines() == ["to-hf 10", "to-hf 10", "qa 10", "qa 10"]
    assert "hf" not in converted(run)


def test_a_chain_is_not_overtaken_and_a_collection_that_sees_its_end_removes_the_results(run, site, evaluate):
    run.save("hf", 10)
    evaluate(f"{GATE}; {CONVERT}", every="latest", wait_for_completion=False).finish()
    run.save("hf", 20)
    evaluate(every="latest", max_running=1, wait_for_completion=False).finish()
    site.open_gate()
    site.await_empty_queue()
    assert run.collect(keep_last=1).why(10) == "leased: eval qa is queued or running"
    evaluate(every="latest", wait_for_completion=False).finish()
    site.await_empty_queue()
    assert run.collect(keep_last=1)["deleted"] == ["checkpoint-10"]
    assert [path.read_text() for path in run.root.glob(".ckpt/evals/to-hf/*/hf/weights")] == ["20\n"]
    shutil.rmtree(run.root / "checkpoint-20")
    run.save("hf", 30)
    run.collect()
    assert "hf" not in converted(run), "the trainer removed the checkpoint before qa ran"


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        ({"a": ["a"]}, "a needs a, which is a cycle"),
        ({"a": ["b"], "b": ["c"], "c": ["a"]}, "a needs b needs c needs a, which is a cycle"),
        ({"qa": ["convrt"], "convert": []}, "did you mean convert"),
        ({"qa": ["a-b", "c"], "c": ["A_B"], "a-b": [], "A_B": []}, r"both be \$CKPT_RESULTS_A_B"),
    ],
)
def test_needs_that_cannot_be_met_are_refused(needs, cause):
    with pytest.raises(InputError, match=cause):
        EvalRequest.read(path="run", evals={name: {"command": "true", "needs": each} for name, each in needs.items()})


def test_a_results_folder_that_became_a_link_is_left_alone(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/model").touch()
    (tmp_path / "results").symlink_to("weights")
    assert remove_results(str(tmp_path / "results"), []) == ""
    assert (tmp_path / "results/model").exists()
