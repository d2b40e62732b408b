"""
The real library saves, we collect, and the real library resumes.

The file's name keeps a plain pytest run from collecting it. ``make test-trainers`` installs the libraries and runs it.
"""

import contextlib
import functools
import itertools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

PYTHON = Path(__file__).parents[2] / ".tools/trainers/bin/python"
PROGRAMS = Path(__file__).with_name("programs")
STEPS = 10
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "PYTHONDONTWRITEBYTECODE": "1",
}
LAYOUTS = ["hf", "lightning", "orbax", "torchtitan", "accelerate", "diffusers", "mmengine"]


class Killed(Exception):
    """The training process was ended by the signal that its job asked for."""


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Train, saving every second step. Returns digests of the weights and of the optimizer's state after each step."""
    home = str(tmp_path_factory.mktemp("home"))
    env = ENVIRONMENT | {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    @functools.cache
    def server(layout):
        argv = [PYTHON, PROGRAMS / "serve.py", PROGRAMS / f"train_{layout}.py"]
        return servers.enter_context(subprocess.Popen(argv, env=env, cwd=home, text=True, **pipes))

    def start(layout, root, steps, *, resume=None, die=None, **options):
        job = {"root": str(root), "steps": steps, "resume": resume, "options": options} | (die or {})
        print(json.dumps(job), file=server(layout).stdin, flush=True)
        lines = []
        for line in server(layout).stdout:
            lines.append(line)
            if line.startswith("exit "):
                break
        if die and lines[-1] == f"exit {-(signal.SIGKILL if 'changes' in die else signal.SIGXFSZ)}\n":
            raise Killed
        assert lines[-1] == "exit 0\n", "".join(lines)[-4000:]
        rows = [line.split() for line in lines if line.startswith("state ")]
        return {int(step): (weights, optimizer) for _, step, weights, optimizer in rows}

    with contextlib.ExitStack() as servers:
        yield start


@pytest.fixture(scope="session")
def unbroken(train, tmp_path_factory):
    @functools.cache
    def states(layout):
        found = train(layout, tmp_path_factory.mktemp(layout), STEPS)
        assert len(set(found.values())) == STEPS
        return found

    return states


@pytest.fixture
def assert_resumes(run, train, unbroken):
    """Training from our answer takes the very steps that it would have taken had it never stopped."""

    def check(layout, step, *, unnumbered=False, **options):
        latest = run.latest()
        assert latest["step"] == (None if unnumbered else step)
        expected = {later: state for later, state in unbroken(layout).items() if later > step}
        assert train(layout, run.root, STEPS, resume=latest["path"], **options) == expected

    return check


@pytest.mark.parametrize("layout", LAYOUTS)
def test_training_resumes_after_a_collection(run, train, assert_resumes, layout):
    train(layout, run.root, 8)
    plan = run.collect(layout="any", keep_last=1)
    assert (plan["layout"], plan.steps("delete"), plan["warnings"]) == (layout, [2, 4, 6], {})
    # mmengine logs into a folder that is named after the time.
    others = {name for name in run.names() if layout == "mmengine" and not name.endswith(".pth")}
    assert run.names() - others == {plan.row(8)["name"]}
    assert set(plan["unrecognised"]) == others - {"last_checkpoint"}
    assert_resumes(layout, 8)
    assert run.collect(layout="any", keep_last=1).steps("delete") == [8]


@pytest.mark.parametrize("file_bytes", [1, 1000, 8192])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_save_that_is_killed_within_a_file_does_not_count(run, train, assert_resumes, layout, file_bytes):
    with pytest.raises(Killed):
        train(layout, run.root, 8, die={"die_at": 8, "file_bytes": file_bytes})
    plan = run.collect(layout="any", keep_last=1)
    assert plan.steps("delete") == [2, 4]
    if layout == "lightning":  # it writes in the system's temporary folder
        assert plan.steps("keep") == [6]
    else:
        assert plan.why(8).startswith("incomplete")
    assert_resumes(layout, 6)
    assert run.collect(layout="any", keep_last=1).steps("delete") == [6, 8]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.timeout(1800)  # Orbax is killed some forty times
def test_training_resumes_after_a_kill_at_each_change_that_a_save_makes(run, train, assert_resumes, layout, tmp_path):
    """Whether the save counts by then depends on the moment. If it does, it is all that is left, so it must load."""
    (tmp_path / "before").mkdir()
    train(layout, tmp_path / "before", 6)
    resumed_from = []

    def resumes_after_a_kill(**when):
        """False if the save ended first."""
        shutil.rmtree(run.root)
        shutil.copytree(tmp_path / "before", run.root)
        with contextlib.suppress(Killed):
            train(layout, run.root, 8, resume=run.latest()["path"], die={"die_at": 8, **when})
            return False
        pointer = run.root / "last_checkpoint"
        if pointer.exists() and not pointer.read_text():  # mmengine empties its pointer before it writes it
            assert run.collect(layout="any", keep_last=1)["deleted"] == []
            assert run.latest()["step"] == 8
            pointer.unlink()
        assert run.collect(layout="any", keep_last=1).steps("delete")[:2] == [2, 4]
        resumed_from.append(run.latest()["step"])
        assert_resumes(layout, resumed_from[-1])
        return True

    if layout == "orbax":  # its threads write at once, so counting changes can step over the last one
        assert resumes_after_a_kill(changes=10_000, appears="8")
    for changes in itertools.count(1):
        if not resumes_after_a_kill(changes=changes):
            break
    print("Resumed from", resumed_from)
    # Lightning's one change is the rename of a whole file.
    assert set(resumed_from) == ({8} if layout == "lightning" else {6, 8})


def test_hf_keeps_its_own_best_and_the_best_by_eval_loss(run, train, assert_resumes):
    options = {"metric_for_best_model": "score", "greater_is_better": False, "load_best_model_at_end": True}
    train("hf", run.root, 8, **options)
    history = json.loads((run.root / "checkpoint-8/trainer_state.json").read_text())["log_history"]
    losses = {row["step"]: row["eval_loss"] for row in history if "eval_loss" in row}
    assert sorted(losses, key=losses.get) == [8, 6, 4, 2]
    plan = run.plan(keep_last=1, keep_best="eval_loss:min:2")
    assert plan.steps("delete") == [2]
    assert plan.why(6) == f"one of the best 2 by eval_loss ({losses[6]:g})"
    plan = run.collect(keep_last=1)
    assert plan.steps("delete") == [2, 6]
    assert plan.why(4) == "best_model_checkpoint of checkpoint-8 points to it"
    assert_resumes("hf", 8, **options)


@pytest.mark.parametrize(("layout", "option"), [("hf", "save_only_model"), ("torchtitan", "last_save_model_only")])
def test_weights_alone_are_kept_and_not_resumed_from(run, train, assert_resumes, layout, option):
    train(layout, run.root, 6)
    train(layout, run.root, 8, resume=run.latest()["path"], **{option: True})
    plan = run.collect(keep_last=1)
    assert (plan.steps("keep"), plan.why(6)) == ([6, 8], "the newest resumable checkpoint")
    assert_resumes(layout, 6)


@pytest.mark.parametrize("save_last", [True, "link"], ids=["copy", "link"])
def test_lightning_keeps_last_and_the_best_by_a_metric_in_the_name(run, train, assert_resumes, save_last):
    options = {"save_last": save_last, "filename": "net-{epoch:02d}-{step}-{score:.2f}-{never_logged}"}
    train("lightning", run.root, 8, **options)
    last = run.root / "last.ckpt"
    assert last.is_symlink() == (save_last == "link")
    plan = run.collect(keep_last=1, keep_best="score:min")
    assert (plan.steps("delete"), plan.why(4)) == ([2, 6], "one of the best 1 by score (0.25)")
    assert ("last.ckpt points to it" in plan.why(8)) == last.is_symlink()
    assert "by never_logged (0)" in run.plan(keep_best="never_logged:min").why(8)
    assert_resumes("lightning", 8, **options)
    assert last.exists()


def test_lightning_resumes_from_last_when_it_is_the_only_save(run, train, assert_resumes):
    options = {"save_last": True, "save_top_k": 0}
    train("lightning", run.root, 8, **options)
    assert run.collect(keep_last=0)["deleted"] == []
    assert_resumes("lightning", 8, unnumbered=True, **options)


def test_lightning_passes_over_truncated_files(run, train, assert_resumes):
    train("lightning", run.root, 8, save_last=True)
    for path in (run.root / "epoch=3-step=8.ckpt", run.root / "last.ckpt"):
        os.truncate(path, path.stat().st_size // 2)
    plan = run.collect(keep_last=1)
    assert plan.steps("delete") == [2, 4]
    assert plan.why(8) == "incomplete: is cut short"
    assert_resumes("lightning", 6, save_last=True)


@pytest.mark.parametrize(
    ("filename", "named", "last"),
    [("epoch_{epoch:03d}", False, "epoch_003.ckpt"), ("{epoch}_{score:.2f}", True, "epoch=3_score=0.75.ckpt")],
)
def test_lightning_with_names_of_ones_own(run, train, unbroken, filename, named, last):
    options = {"filename": filename, "auto_insert_metric_name": named, "save_last": True}
    train("lightning", run.root, 8, **options)
    assert run.collect(keep_last=1)["deleted"] == []
    assert run.collect(layout="lightning-custom", keep_last=1).steps("delete") == [0, 1, 2]
    assert run.latest() == {"step": 3, "path": f"{run.root}/{last}"}
    states = train("lightning", run.root, STEPS, resume=run.latest()["path"], **options)
    assert states == {step: unbroken("lightning")[step] for step in (9, 10)}


def test_orbax_keeps_the_best_under_a_prefix(run, train, assert_resumes):
    options = {"step_prefix": "my_net", "step_format_fixed_length": 4}
    train("orbax", run.root, 8, **options)
    plan = run.collect(keep_last=1, keep_best="eval.score:min")
    assert plan.why(4) == "one of the best 1 by eval.score (0.25)"
    assert run.names() == {"my_net_0004", "my_net_0008"}
    assert_resumes("orbax", 8, **options)
