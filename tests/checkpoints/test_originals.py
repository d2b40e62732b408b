"""The settings that replace m4's clean-up and EasyR1's rotation: alike on clean trees, and right on their faults."""

import json
import os
import random
import time
from pathlib import Path

import pytest

from ckpt_provider._engine.checkpoints import config_file
from ckpt_provider.errors import InputError
from tests.support import trees
from tests.support.trees import M4_EVALS, M4_READY, when

EXAMPLES = Path(__file__).parents[2] / "examples"
HOUR = 3600


def example(name, **changes):
    (run,) = config_file.load(str(EXAMPLES / f"{name}.yaml")).runs.values()
    return {key: value for key, value in run.arguments("retention").items() if key not in ("path", "delete")} | changes


TRUSTING = example("m4", s3_root=None, trust_upload_marker=True)


@pytest.mark.parametrize("skip_evals", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_m4_deletes_all_but_the_last_two_of_those_with_every_marker(run, seed, skip_evals):
    chance = random.Random(seed)
    markers = {step: [m for m in M4_READY if chance.random() < 0.9] for step in sorted(chance.sample(range(2000), 25))}
    for step, names in markers.items():
        run.save("m4", step, markers=names)
    needed = {"finished-upload-checkpoint"} if skip_evals else set(M4_READY)
    expected = [f"opt_step-{step}" for step in list(markers)[:-2] if needed <= set(markers[step])]
    before = run.names()
    assert run.collect(**TRUSTING | {"skip_evals": skip_evals})["deleted"] == expected != []
    assert run.names() == before - set(expected)


def test_m4_on_a_folder_that_was_written_just_now(run):
    for step in (10, 20, 100):
        run.save("m4", step, markers=M4_READY, at=time.time())
    assert run.collect(**TRUSTING)["deleted"] == ["opt_step-10"]


@pytest.mark.parametrize("tracker", [True, False])
def test_easyr1_keeps_the_last_two_and_the_named_steps(run, tracker):
    run.save("easyr1", *range(15, 241, 15))
    if not tracker:
        (run.root / "checkpoint_tracker.json").unlink()
    run.collect(**example("easyr1"))
    assert run.names() - {"checkpoint_tracker.json"} == {f"global_step_{n}" for n in (45, 90, 135, 180, 225, 240)}


def test_m4_two_crashed_saves_cost_no_good_checkpoint(run):
    run.save("m4", 10, 20, 30, markers=M4_READY)
    run.crash("m4", 40, 50)
    assert run.collect(**TRUSTING)["deleted"] == ["opt_step-10"]


def test_m4_with_a_stray_name_and_without_unwrapped_model(run):
    run.save("m4", 10, 20, 40, markers=M4_READY)
    run.write({"opt_step-30.tmp/x": "x"})
    (run.root / "opt_step-10/unwrapped_model/config.json").unlink()
    (run.root / "opt_step-10/unwrapped_model").rmdir()
    plan = run.collect(**TRUSTING)
    assert (plan["deleted"], plan["unrecognised"]) == (["opt_step-10"], ["opt_step-30.tmp"])


def test_m4s_upload_marker_is_not_believed(run, bucket):
    run.save("m4", 10, 20, 30, 40)
    bucket.upload(run.root / "opt_step-20")
    bucket.put("opt_step-20/started-upload-checkpoint", b"")
    for step in (10, 20):
        run.write({f"opt_step-{step}/{marker}": "" for marker in M4_READY}, time.time())
    assert "give s3_root, or set trust_upload_marker" in run.collect().why(10)
    plan = run.collect(**example("m4", s3_root=bucket.uri))
    assert plan["deleted"] == ["opt_step-20"]
    assert plan.why(10).startswith("not proven in S3: opt_step-10/accelerator_state/states.pt is not in s3://")


def test_m4s_evals_are_required_whatever_else_is(run):
    run.save("m4", 10, 20, 30, markers=["finished-upload-checkpoint", "mine", *M4_EVALS[1:]])
    assert run.collect(**TRUSTING, require_markers=["mine"]).why(10) == f"lacks {M4_EVALS[0]}"


def test_late_markers_do_not_make_a_checkpoint_the_newest(run):
    run.save("m4", 10, 20, 30)
    run.write({f"opt_step-10/{marker}": "" for marker in M4_READY}, time.time())
    assert run.collect(**TRUSTING)["deleted"] == ["opt_step-10"]


@pytest.mark.parametrize(
    ("marker", "hours"),
    [
        ("started-upload-checkpoint", 2),
        ("start_run_evals_4_shots", 9),
        ("unwrapped_model/started-convert-checkpoint", 2),
        ("unwrapped_model/started-cleanup-checkpoint", 1),
    ],
)
def test_m4s_fresh_control_files_are_leases(run, marker, hours):
    run.save("m4", 10, 20, 30, 40, markers=M4_READY)
    run.write({f"opt_step-10/{marker}": ""}, time.time() - (hours - 0.2) * HOUR)
    run.write({f"opt_step-20/{marker}": ""}, time.time() - (hours + 0.2) * HOUR)
    plan = run.collect(**TRUSTING)
    assert plan["deleted"] == ["opt_step-20"]
    assert plan.why(10).startswith("leased")


def test_only_m4_has_an_upload_marker_to_trust(run):
    run.save("hf", 1, 2, 3)
    with pytest.raises(InputError, match="no upload marker"):
        run.collect(trust_upload_marker=True)


def test_easyr1_goes_by_step_and_whole_names_and_heeds_the_tracker(run):
    run.save("easyr1", 5, 10, 20, 30, 100)
    run.write({"global_step_5_merged/model.safetensors": "x"})
    run.write({"checkpoint_tracker.json": json.dumps({"last_global_step": 100, "best_global_step": 10})})
    for step in (5, 20):  # a chmod or a new file makes their ctime the newest
        os.chmod(run.root / f"global_step_{step}", 0o750)
    plan = run.collect(**example("easyr1"))
    assert plan["deleted"] == ["global_step_5", "global_step_20"]
    assert plan["unrecognised"] == ["global_step_5_merged"]


def test_after_a_rollback_the_live_run_outranks_the_stale_steps(run):
    run.save("easyr1", 10, 20, 30, 40, 50)
    trees.save(run.root, "easyr1", 20, at=when(60))
    assert run.collect(keep_last=1).steps("delete") == [10]
    assert run.latest()["step"] == 20
