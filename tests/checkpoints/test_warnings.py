"""Settings that do nothing, or not what was meant, and figures of room that must be true."""

import shutil

import pytest

from ckpt_provider._engine.checkpoints.retention import report
from tests.support import trees


def save(run, *steps):
    for step in steps:
        run.save("hf", step)
        state = trees.hf_state(step, eval_loss=abs(step - 3))
        run.write({f"checkpoint-{step}/trainer_state.json": state}, trees.when(step))


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({"keep_best": "eval_los:min"}, "Did you mean eval_loss?"),
        ({"keep_best": "Eval/Loss:min"}, "Did you mean eval_loss?"),
        ({"keep_best": "bleu:max"}, "They have eval_loss, "),
        ({"keep_best": "eval_loss:min"}, None),
        ({"keep_best": "qa.f1:max", "require_evals": {"qa": 1}}, None),
    ],
)
def test_a_metric_that_no_checkpoint_has(run, arguments, hint):
    save(run, 1, 2)
    warning = run.plan(**arguments)["warnings"].get("metric")
    assert hint in warning if hint else warning is None


def test_a_pattern_that_fits_nothing(run):
    save(run, 1, 2)
    assert "holds no checkpoint that we recognise" in run.plan(layout="model_{step}.pt")["warnings"]["idle"]


@pytest.mark.parametrize("text", ["{'f1': 1}", "", '{"f1": "high"}'], ids=["not JSON", "empty", "no number"])
def test_metrics_that_cannot_be_read_are_warned_of_and_their_eval_can_be_retried(run, site, text):
    save(run, 1)
    site.write("metrics", text)
    evals = {"qa": {"command": f'cp {site.work}/metrics "$CKPT_METRICS"'}}
    assert run.evals(evals=evals).finish()["errors"] == []
    assert "so it gives no metrics" in run.plan()["warnings"]["metrics_file"]
    site.write("metrics", '{"f1": 1}')
    assert run.evals(evals=evals, retry_failed=True).finish()["evals"][0]["metrics"] == {"f1": 1}
    assert "metrics_file" not in run.plan()["warnings"]


@pytest.mark.parametrize(
    ("rules", "missed"),
    [
        ({"keep_last": 2}, None),
        ({"keep_last": 3}, "checkpoint-4 (keep_last wanted it)"),
        ({"keep_every": 4}, "checkpoint-4 (keep_every wanted it)"),
        ({"keep_steps": [2]}, "checkpoint-2 (keep_steps wanted it)"),
        ({"keep_best": "eval_loss:min"}, "latest: checkpoint-3 (keep_best wanted it)"),
        ({"keep_within": "1h"}, "checkpoint-4 (keep_within wanted it)"),
    ],
)
def test_a_trainers_limit_that_takes_what_the_rules_want(run, rules, missed):
    save(run, 1, 2)
    for step in range(3, 7):
        run.collect(**rules)
        save(run, step)
        shutil.rmtree(run.root / f"checkpoint-{step - 2}")
    warning = run.collect(**rules)["warnings"].get("rotation")
    assert (missed in warning and "save_total_limit" in warning) if missed else warning is None


def test_what_another_collection_deletes_is_not_laid_to_the_trainer(run):
    save(run, 1, 2, 3, 4)
    run.collect(keep_last=4)
    assert run.collect(keep_last=1)["deleted"]
    assert "rotation" not in run.collect(keep_last=4)["warnings"]


def test_room_allows_for_holes_and_for_the_undo_window(run):
    save(run, 1, 2, 3)
    trees.enlarge(run.root, 1 << 30, 1, 2, 3)
    room = run.plan()["bytes_to_free"]
    assert 0 < room < 1 << 20
    plan = run.plan(undo_window="1h")
    assert (plan["bytes_to_free"], plan["bytes_to_trash"]) == (0, room)
    assert "freeing 0 B now and " in report.summary(plan)
    assert run.collect(undo_window="1h")["bytes_freed"] == 0
    (entry,) = run.state.glob("trash/*/*/entry.json")
    entry.write_text(entry.read_text().replace('"undo_seconds": 3600', '"undo_seconds": 0'))
    assert run.plan()["bytes_to_free"] == run.collect()["bytes_freed"] == room
