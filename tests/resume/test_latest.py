"""Where to resume from, and waiting for a trainer to save."""

import time

import pytest

from ckpt_provider._engine.checkpoints.resume import latest
from ckpt_provider._engine.checkpoints.resume.latest import Latest, LatestRequest
from ckpt_provider._engine.checkpoints.watcher import CheckpointWatcher, WatcherRequest
from ckpt_provider.errors import InputError, SetupError
from tests.support import trees
from tests.support.driver import Run
from tests.support.trees import torch_file, when


@pytest.fixture
def hulk(run):
    run.save("hulk", 900, 1000)
    run.crash("hulk", 1100)
    run.write({f"ckpt_task{task}_iter_newest.pth.tar": torch_file("newest") for task in range(3)}, when(1100))
    return run


@pytest.mark.parametrize(
    ("pattern", "tag", "step"),
    [
        ("", "1000", 1000),
        ("ckpt_task_iter_N.pth.tar", "1000", 1000),
        ("ckpt_task*_iter_*.pth.tar", "1000", 1000),
        ("ckpt_task_iter_900.pth.tar", "900", 900),
        ("ckpt_task_iter_newest.pth.tar", "newest", None),
    ],
)
def test_a_step_counts_only_when_every_task_wrote_it(hulk, pattern, tag, step):
    assert hulk.latest(path=f"{hulk.root}/{pattern}") == {
        "step": step,
        "path": f"{hulk.root}/ckpt_task_iter_{tag}.pth.tar",
    }


@pytest.mark.parametrize(("tag", "cause"), [("1100", "has 2 of 3 files"), ("final", "does not name one checkpoint")])
def test_a_named_one_that_is_broken_or_missing_is_no_fresh_start(hulk, tag, cause):
    with pytest.raises(InputError, match=cause):
        hulk.latest(path=f"{hulk.root}/ckpt_task_iter_{tag}.pth.tar", start_fresh=True)


@pytest.mark.parametrize("pattern", ["model-*.pt", "model-{step}.pt", "model-{step:04d}.pt"])
def test_a_file_pattern(run, pattern):
    for step in (9, 10):
        run.write({f"model-{step:04}.pt": torch_file("x"), f"other-{step}0.pt": "x"}, when(step))
    assert run.latest(path=run.root / pattern) == {"step": 10, "path": f"{run.root}/model-0010.pt"}


def test_with_none_it_fails_or_starts_fresh_if_it_may(run):
    run.write({"config.yaml": "x", "logs/a": "x"})
    with pytest.raises(InputError, match="set start_fresh"):
        run.latest()
    assert run.latest(start_fresh=True) == {"step": 0, "path": ""}
    template = run.root / "ckpt_task_iter_newest.pth.tar"
    assert run.latest(path=template, fallback_path="/pre.pth") == {"step": 0, "path": "/pre.pth"}
    with pytest.raises(SetupError, match="does not exist"):
        run.latest(path=run.root / "unmounted", start_fresh=True)


@pytest.mark.parametrize("layout", trees.CRASHES)
def test_with_only_broken_ones_it_always_fails(run, layout):
    run.crash(layout, 10)
    if layout in ("deepspeed", "composer"):  # only their pointers tell
        trees.point(run.root, layout, 5)
    named = {"name": layout, "parts": 3 if layout == "hulk" else None}
    with pytest.raises(InputError, match=r"can be resumed from|cannot tell where"):
        _look(run, layout=named, start_fresh=True, waited=True)


def _look(run, waited=False, **arguments):
    request = LatestRequest.read(path=run.root, **arguments)
    return Run(run.site.portal, run.reach.cluster, Latest, request, waiting_since=1 if waited else None).step()


@pytest.mark.parametrize(
    "name", ["model_500.pt", "my-step-7/w", "300/w", "latest", "latest_opt_step_dir", "checkpoints/x"]
)
def test_what_looks_like_a_checkpoint_forbids_a_fresh_start(run, name):
    run.write({name: "x"})
    with pytest.raises(InputError, match="set layout"):
        run.latest(start_fresh=True)


def test_a_folder_that_once_had_checkpoints_forbids_it_too(run, bucket):
    run.save("lightning", 1)
    run.uploads(s3_root=bucket.uri, run_on="login").finish()
    (run.root / "epoch=0-step=1.ckpt").unlink()
    with pytest.raises(InputError, match="has had checkpoints"):
        run.latest(start_fresh=True)


def test_when_step_and_time_disagree_the_pointer_decides(run):
    run.save("m4", 10, 30)
    run.save("m4", 20, at=when(40))
    assert run.latest()["step"] == 20
    trees.point(run.root, "m4", 30)
    assert run.latest()["step"] == 30
    (run.root / "latest_opt_step_dir").unlink()
    with pytest.raises(InputError, match="opt_step-30 has the highest step but opt_step-20 was saved last"):
        run.latest()
    assert [run.latest(order=order)["step"] for order in ("step", "time")] == [30, 20]


@pytest.mark.parametrize(("minute", "step"), [(20, 30), (40, 20)], ids=["left by a crash", "rewound by a person"])
def test_a_pointer_to_an_earlier_step(run, minute, step):
    run.save("m4", 10, 20, 30)
    run.write({"latest_opt_step_dir": "opt_step-20"}, when(minute))
    assert run.latest()["step"] == step


def test_a_loader_that_follows_the_tracker_is_not_sent_to_a_broken_save(run):
    run.save("megatron", 1)
    run.write({"iter_0000002/__0_0.distcp": "x"}, when(2))
    trees.point(run.root, "megatron", 2)
    with pytest.raises(InputError, match="make it name iter_0000001"):
        run.latest()


def test_an_empty_pointer_is_looked_at_again_and_then_is_an_error(run):
    run.save("verl", 10)
    run.write({"latest_checkpointed_iteration.txt": ""})
    assert _look(run, start_fresh=True) is None
    with pytest.raises(InputError, match="is empty"):
        _look(run, start_fresh=True, waited=True)


def test_a_pointer_that_stays_empty_is_passed_over_if_nothing_depends_on_it(run, monkeypatch):
    run.save("mmengine", 10, 20)
    run.crash("mmengine", 30)
    run.write({"last_checkpoint": ""})
    assert _look(run) is None
    monkeypatch.setattr(latest, "_POINTER_WAIT_SECONDS", 0)
    assert run.latest()["path"] == f"{run.root}/iter_20.pth"
    assert "last_checkpoint is empty" in str(warnings(run))
    assert run.collect(layout="mmengine", keep_last=1)["deleted"] == []
    for path in run.root.glob("*.pth"):
        path.unlink()
    with pytest.raises(InputError, match="last_checkpoint"):
        run.latest(layout="mmengine", start_fresh=True)


def test_a_save_that_may_be_under_way_is_waited_for(run):
    run.save("hulk", 10)
    run.write({f"ckpt_task{task}_iter_20.pth.tar": "no zip" for task in range(3)}, time.time())
    assert _look(run, layout={"settle": 3600}) is None
    assert run.latest(layout={"settle": 1})["step"] == 20


def warnings(run, **arguments):
    finding = Run(run.site.portal, run.reach.cluster, Latest, LatestRequest.read(**{"path": run.root} | arguments))
    finding.finish()
    return [line for line in finding.lines if not line.startswith("The latest")]


def nemo(run, *names):
    for number, name in enumerate(names):
        run.write({f"m--val_loss=1-{name}.ckpt": torch_file(name)}, when(10 * number))


@pytest.mark.parametrize("linked", [False, True], ids=["renamed", "linked"])
def test_nemos_last_is_its_pointer(run, linked):
    nemo(run, "step=1" if linked else "step=1-last", "step=2")
    if linked:
        (run.root / "m--val_loss=1-step=1-last.ckpt").symlink_to("m--val_loss=1-step=1.ckpt")
    assert (run.latest()["step"], run.latest(order="step")["step"]) == (1, 2)
    assert warnings(run) == [
        "Passing over m--val_loss=1-step=2.ckpt: it is past the one that the trainer's pointer names"
    ]


def test_nemos_last_comes_before_its_twin_and_before_an_older_last(run):
    nemo(run, "step=1-last", "step=2-last", "step=2")
    assert run.latest()["path"].endswith("step=2-last.ckpt")
    assert warnings(run) == []


def test_a_rollback_to_a_broken_save_does_not_lead_to_the_steps_after_it(run):
    nemo(run, "step=1", "step=2-last", "step=3")
    run.write({"m--val_loss=1-step=2-last.ckpt": ""}, when(10))
    with pytest.raises(InputError, match=r"would resume from m--val_loss=1-step=2-last\.ckpt, which is"):
        run.latest()
    (run.root / "m--val_loss=1-step=3.ckpt").unlink()
    assert run.latest()["step"] == 1


@pytest.mark.parametrize("layout", trees.SAVES)
def test_a_sound_run_raises_no_warning(run, layout):
    run.save(layout, 10, 20)
    others = (
        "zero_to_fp32.py",
        "slurm-4411.out",
        "events.out.tfevents.17.node.99",
        "logs_2024/a",
        "eval_step_30/a.json",
    )
    run.write(dict.fromkeys(others, "x"))
    (run.root / "best").symlink_to(next(iter(trees.SAVES[layout](10))).partition("/")[0])
    assert warnings(run) == []


def test_last_ckpt_passes_over_nothing_unless_it_is_broken(run):
    run.save("lightning", 10, 20)
    (run.root / "last-v1.ckpt").symlink_to("epoch=2-step=20.ckpt")
    run.write({"last.ckpt": torch_file("30")}, when(30))
    assert warnings(run) == []
    run.write({"last.ckpt": torch_file("30")[:-30]}, when(30))
    assert [line.partition(": it")[0] for line in warnings(run)] == ["Passing over last.ckpt"]


def test_higher_steps_that_are_not_recognised_are_warned_of(run, tmp_path):
    run.save("hf", 10)
    (run.root / "checkpoint-20").symlink_to(tmp_path)
    run.write({"net_5.pt": "x", "model_30.pt": "x"})
    link, unknown = warnings(run)
    assert link.startswith("Passing over checkpoint-20: it is a link")
    assert unknown.endswith('If model_30.pt is a checkpoint, set layout="model_{step}.pt"')


def test_path_may_name_one_checkpoints_folder(run):
    run.save("hf", 10, 20)
    assert run.latest(path=run.root / "checkpoint-10") == {"step": 10, "path": f"{run.root}/checkpoint-10"}


def test_path_may_name_a_link_to_a_checkpoint(run):
    run.save("lightning", 10, 20)
    (run.root / "last.ckpt").symlink_to("epoch=1-step=10.ckpt")
    assert run.latest(path=run.root / "last.ckpt")["step"] == 10


def test_a_named_checkpoint_that_was_emptied_is_no_folder_to_start_afresh_in(run):
    run.save("hf", 10)
    (run.root / "checkpoint-20").mkdir()
    with pytest.raises(InputError, match=r"checkpoint-20 in .* is not complete"):
        run.latest(path=run.root / "checkpoint-20", start_fresh=True)


def test_a_crashed_save_after_a_rollback_is_named_although_its_step_is_lower(run):
    run.save("hf", 10, 30)
    run.write(trees.CRASHES["hf"](20), when(40))
    assert [line.partition(": it")[0] for line in warnings(run)] == ["Passing over checkpoint-20"]


def test_a_runs_folder_may_be_named_like_a_checkpoint(run):
    (run.root / "step5").mkdir()
    assert run.latest(path=run.root / "step5", start_fresh=True)["step"] == 0
    trees.save(run.root / "step5", "lightning", 10)
    assert run.latest(path=run.root / "step5")["step"] == 10


def test_runs_that_are_numbered_are_not_taken_for_checkpoints(run):
    trees.save(run.root / "1", "orbax", 10)
    (run.root / "2").mkdir()
    assert run.latest(path=run.root / "2", layout="orbax", start_fresh=True) == {"step": 0, "path": ""}
    assert run.latest(path=run.root / "1/10", layout="orbax")["step"] == 10


def test_a_save_in_doubt_is_passed_over_aloud_unless_path_names_it(run):
    run.save("verl", 10, 20)
    (run.root / "global_step_20/data.pt").unlink()
    assert [line.partition(": it")[0] for line in warnings(run)] == ["Passing over global_step_20"]
    (line,) = warnings(run, path=run.root / "global_step_20")
    assert line.startswith("global_step_20 may not load: it ")


def arrivals(run, **arguments):
    return Run(
        run.site.portal,
        run.reach.cluster,
        CheckpointWatcher,
        request=WatcherRequest.read(**{"path": run.root, **arguments}),
    )


def test_only_a_new_complete_save_is_news(run):
    run.save("hf", 10, 20)
    sensor = arrivals(run)
    assert sensor.step() is None
    run.crash("hf", 30)
    run.save("hf", 5)  # restored
    assert not sensor.watch()
    run.save("hf", 10, at=when(50))
    assert sensor.watch()
    assert sensor.step()["path"] == f"{run.root}/checkpoint-10"
    assert arrivals(run, after_step=19).step()["step"] == 20
    assert arrivals(run, after_step=20).step() is None


def test_the_first_save_is_awaited_in_a_folder_that_is_not_there_yet(run):
    sensor = arrivals(run, path=run.root / "new")
    assert sensor.step() is None
    run.write({"new/global_step_1/actor/model.pt": "x"})
    assert not sensor.watch()
    trees.save(run.root / "new", "verl", 1)
    assert sensor.finish()["step"] == 1
