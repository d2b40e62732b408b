"""Each layout, on trees as its trainer leaves them."""

import json
import os
import re
import time
from pathlib import Path

import pytest
import yaml

from ckpt_provider._engine.agent.json_files import json_facts
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider.errors import InputError
from tests.support import trees
from tests.support.manual import example
from tests.support.trees import M4_READY, torch_file, when

every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def test_the_designs_thirteen_are_there():
    names = "m4 easyr1 verl hulk hf deepspeed megatron torchtitan lightning nemo composer orbax olmo"
    assert list(LAYOUTS)[:13] == names.split()


@every_layout
def test_it_is_detected_and_crashed_saves_do_not_count(run, layout, tmp_path):
    gates = {"trust_upload_marker": True} if layout == "m4" else {}
    markers = M4_READY if gates else ()
    extra_objects = {"logs/events": "x", "config.yaml": "x", "2024/notes": "x", "version_0/hparams.yaml": "x"}
    for root, steps in ((run.root, (9, 10, 20, 100)), (tmp_path / "expected", (20, 100))):
        trees.save(root, layout, *steps, markers=markers)
        trees.crash(root, layout, 110, 120)
        trees.write(root, extra_objects, when(0))
    plan = run.collect(layout="any", **gates)
    assert plan["layout"] == layout
    assert plan.steps("delete") == [9, 10]
    assert plan.why(110).startswith("incomplete")
    assert plan["unrecognised"] == ["2024", "config.yaml", "logs", "version_0"]
    assert run.contents() == trees.contents(tmp_path / "expected")
    assert run.latest()["step"] == 100


@every_layout
def test_names_are_matched_whole(run, layout):
    run.save(layout, 20, 30)
    for affix in ("{}.tmp", "{}_backup", "old={}.", "{} (copy)"):
        for name, text in trees.SAVES[layout](10).items():
            top, slash, rest = name.partition("/")
            run.write({affix.format(top) + slash + rest: text})
    plan = run.plan(layout=layout, keep_last=1)
    assert {row["step"] for row in plan["checkpoints"]} - {None} == {20, 30}
    assert {row["verdict"] for row in plan["checkpoints"] if row["step"] is None} <= {"keep"}


@pytest.mark.parametrize(
    ("layout", "path"),
    [
        ("m4", "/opt_step-20"),
        ("verl", "/global_step_20"),
        ("hulk", "/ckpt_task_iter_20.pth.tar"),
        ("composer", "/ep0-ba20-rank{rank}.pt"),
        ("nemo", "/gpt--val_loss=1.5000-step=20.ckpt"),
        ("megatron", ""),
        ("deepspeed", ""),
    ],
)
def test_the_path_is_what_the_loader_takes(run, layout, path):
    run.save(layout, 10, 20)
    assert run.latest() == {"step": 20, "path": f"{run.root}{path}"}


def test_ambiguity_names_the_candidates(run):
    run.write({"global_step_1/actor/model.pt": "x"})
    with pytest.raises(InputError, match=r"easyr1 \(global_step_1\), verl \(global_step_1\)"):
        run.collect()
    assert run.plan(layout=" EasyR1 ")["layout"] == "easyr1"


def test_two_trainers_in_one_folder_are_ambiguous_and_a_named_one_leaves_the_other_alone(run):
    run.save("hf", 1, 2, 3)
    run.save("torchtitan", 1, 2, 3)
    with pytest.raises(InputError, match=r"hf .*torchtitan"):
        run.collect()
    assert run.collect(layout="hf")["deleted"] == ["checkpoint-1"]


@pytest.mark.parametrize("text", ["20", "20\n", "20\r\n", "\ufeff20", "\n 20 \n", "0000020", '"20"'], ids=ascii)
def test_a_tracker_is_read_as_people_save_it(run, text):
    run.save("megatron", 10, 20, 30)
    run.write({"latest_checkpointed_iteration.txt": text})
    assert run.latest()["step"] == 20


@pytest.mark.parametrize(
    ("layout", "name", "text"),
    [
        ("verl", "latest_checkpointed_iteration.txt", ""),
        ("verl", "latest_checkpointed_iteration.txt", b"\xff3\x000"),
        ("verl", "latest_checkpointed_iteration.txt", "99"),
        ("easyr1", "checkpoint_tracker.json", '{"last_global_step": 3'),
        ("easyr1", "checkpoint_tracker.json", "{}"),
        ("deepspeed", "latest", "\n"),
        ("deepspeed", "latest", "global_step99"),
    ],
)
def test_a_pointer_that_is_unreadable_or_dangling_keeps_everything(run, layout, name, text):
    run.save(layout, 10, 20, 30, 40)
    run.write({name: text})
    plan = run.collect(keep_last=1)
    assert plan["deleted"] == []
    assert plan["notes"][0].startswith(f"Keeping everything in {run.root}: {name}")


def test_a_pointer_that_has_vanished_still_protects(run):
    run.save("easyr1", 10, 20, 30, 40)
    run.write({"checkpoint_tracker.json": json.dumps({"last_global_step": 40, "best_global_step": 20})})
    assert run.collect(keep_last=9)["deleted"] == []
    (run.root / "checkpoint_tracker.json").unlink()
    assert run.collect(keep_last=1).why(20) == "checkpoint_tracker.json last pointed to it"
    run.admin("release", "20").finish()
    assert run.collect(keep_last=1)["deleted"] == ["global_step_20"]


def test_hf_keeps_the_best_that_the_newest_names_and_reads_metrics_of_the_step(run):
    run.save("hf", 10, 20, 30, 40, 50)
    for step, best, loss in ((10, 10, 0.5), (20, 20, 0.4), (30, 20, 0.1), (40, 20, float("nan")), (50, 20, 0.9)):
        state = trees.hf_state(step, f"./élsewhere/checkpoint-{best}/", eval_loss=loss)
        run.write({f"checkpoint-{step}/trainer_state.json": state}, when(step))
    plan = run.collect(keep_last=1, keep_best="eval_loss:min")
    assert plan.steps("delete") == [10, 40]
    assert plan.why(20) == "best_model_checkpoint of checkpoint-50 points to it"
    assert plan.why(30) == "one of the best 1 by eval_loss (0.1)"
    json.dumps(plan, allow_nan=False)


@pytest.mark.parametrize(
    ("layout", "files"),
    [
        ("hf", {"checkpoint-30/model.safetensors": "x", "checkpoint-30/trainer_state.json": "x"}),
        ("torchtitan", {"step-30/model.safetensors.index.json": "x", "step-30/model-00001-of-00001.safetensors": "x"}),
        ("torchtitan", {"step-30/.metadata": "x", "step-30/__0_0.distcp": "x"}),
        ("easyr1", {"global_step_30/actor/model_world_size_1_rank_0.pt": "x", "global_step_30/dataloader.pt": "x"}),
    ],
)
def test_weights_alone_are_complete_but_not_resumable(run, layout, files):
    run.save(layout, 10, 20)
    if "step-30/.metadata" in files:  # only its size tells
        run.write(trees.fakes({"step-20/__0_0.distcp": "x" * 900}), when(20))
    run.write(trees.fakes(files), when(30))
    trees.point(run.root, layout, 30)
    plan = run.collect(keep_last=1)
    assert (plan.steps("keep"), plan.why(20)) == ([20, 30], "the newest resumable checkpoint")
    assert run.latest()["step"] == 20


def test_verls_shells_do_not_count(run):
    run.save("verl", 10, 40)
    run.write({"global_step_20/data.pt": "x", "global_step_30/data.pt": "x"})
    assert run.collect()["deleted"] == []


def test_hulk_keeps_newest_and_final_and_waits_for_plain_files_to_settle(run):
    run.save("hulk", 10, 20)
    run.write(
        {f"ckpt_task{task}_iter_{tag}.pth.tar": torch_file(tag) for task in range(3) for tag in ("newest", "final")}
    )
    run.write({f"ckpt_task{task}_iter_30.pth.tar": "an old torch's pickle" for task in range(3)}, time.time())
    plan = run.plan(keep_last=1, layout={"settle": 3600})
    assert plan.steps("delete") == [10]
    assert "too fresh" in plan.why(30)
    assert plan.row("ckpt_task_iter_newest.pth.tar")["verdict"] == "keep"
    assert run.plan(keep_last=1, layout={"settle": 0}).steps("delete") == [10, 20]
    assert run.plan(layout={"name": "hulk", "parts": 4}).why(10) == "incomplete: has 3 of 4 files"


def test_lightning_keeps_last_its_target_and_the_highest_hpc_save(run):
    names = [f"epoch={n}-step={n}0-val_loss={loss}.ckpt" for n, loss in enumerate(["-1e-05", "nan", "0.3", "0.2", "9"])]
    for number, name in enumerate([*names, "hpc_ckpt_1.ckpt", "hpc_ckpt_2.ckpt", "last.ckpt"]):
        run.write({name: torch_file(name)}, when(number))
    (run.root / "last-v1.ckpt").symlink_to(names[2])
    plan = run.collect(keep_last=1, keep_best={"metric": "val_loss", "mode": "min"})
    assert set(plan["deleted"]) == {names[1], names[3]}, "saves without the metric are kept"
    assert set(run.collect(keep_last=1)["deleted"]) == {names[0], "hpc_ckpt_1.ckpt"}
    assert run.latest() == {"step": None, "path": f"{run.root}/last.ckpt"}


def test_nemo_keeps_last_and_counts_each_name_apart(run):
    for number, name in enumerate(["a--l=1-epoch=1", "a--l=1-epoch=2", "b--l=1-epoch=1", "a--l=1-epoch=3-last"]):
        run.write({f"{name}/weights/__0_0.distcp": "x"}, when(number))
    assert run.collect(keep_last=1)["deleted"] == ["a--l=1-epoch=1"]


def test_nemo_2s_recipes_link_last_and_end_with_weights_alone(run):
    names = {step: f"model_name=0--val_loss=1.25-step={step}-consumed_samples={step}0.0" for step in (9, 19, 29)}
    for step, name in names.items():
        shard = "x" * (100 if step == 29 else 700)
        run.write({f"{name}/weights/__0_0.distcp": shard, f"{name}/context/model.yaml": "x"}, when(step))
    (run.root / f"{names[29]}-last").symlink_to(names[29])
    plan = run.collect(keep_last=1)
    assert (plan["layout"], plan["deleted"]) == ("nemo", [names[9]])
    assert plan.why(19) == "the newest resumable checkpoint"
    assert f"{names[29]}-last points to it" in plan.why(29)
    assert run.latest() == {"step": 19, "path": f"{run.root}/{names[19]}"}


def test_olmo_counts_sharded_and_unsharded_apart(run):
    run.write({"step5-unsharded/model.pt": "x"})
    run.save("olmo", 10, 20)
    assert run.collect(keep_last=1)["deleted"] == ["step10"]


def test_deepspeed_takes_any_tag(run):
    for number, tag in enumerate(["best", "tag_1", "tag_2", "tag_3"]):
        run.write({f"{tag}/mp_rank_00_model_states.pt": "x"}, when(number))
    run.write({"latest": "tag_3", "latest_universal": "tag_1", "data_1/x": "x"})
    assert run.collect(keep_last=1)["deleted"] == ["tag_2"]


def test_megatrons_release_is_kept_and_resumed(run):
    run.write({"release/mp_rank_00/model_optim_rng.pt": "x", "latest_checkpointed_iteration.txt": "release"})
    run.crash("megatron", 10)
    assert run.collect(keep_last=0)["deleted"] == []
    assert run.latest() == {"step": None, "path": str(run.root)}


def test_orbax_reads_metrics_and_knows_an_uncommitted_save(run):
    run.save("orbax", 1, 2, 3)
    for step in (1, 2, 3):
        run.write({f"{step}/metrics/metrics": json.dumps({"eval": {"accuracy": 1 / step}})}, when(step))
    run.write({"4/_CHECKPOINT_METADATA": '{"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": null}'}, when(4))
    assert run.collect(keep_last=1, keep_best="eval.accuracy:max")["deleted"] == ["2"]


def test_a_save_over_an_old_one_is_not_complete_while_it_lasts(run):
    run.save("hf", 10, 20, 30)
    run.write({"checkpoint-10/model.safetensors": "half of a new one"}, time.time())
    assert run.collect(keep_last=1, layout={"settle": 3600}).why(10) == "incomplete: is being saved again"


def test_a_pattern_of_ones_own(run):
    for step in (1, 2, 3):
        run.write({f"net [é]_{step:03}/w": "x", f"net [é]_{step:03}/m.json": f'{{"f1": {-step}}}'}, when(step))
        run.write({f"net [é]_{step:03}/DONE": ""}, when(step))
    run.write({"net [é]_004/w": "x", "current": "3"}, when(4))
    layout = {"pattern": "net [é]_{step}", "complete": "DONE", "pointer": "current", "metrics": "m.json"}
    assert run.collect(layout=layout, keep_last=0, keep_best="f1:max")["deleted"] == ["net [é]_002"]


def test_the_manual_has_every_layout_and_its_example_works(run):
    page = (Path(__file__).parents[2] / "docs/layouts.md").read_text()
    assert re.findall(r"^\| `([\w-]+)`", page.partition("## Series")[0], re.M) == list(LAYOUTS)
    for step in (1, 2, 3):
        files = {"DONE": "", "weights/0.bin": "x", "scores.json": f'{{"f1": {-step}}}'}
        run.write({f"net_{step}/{name}": text for name, text in files.items()}, when(step))
    run.write({"net_2/test.evaluated": "", "net_4/DONE": "", "current": "net_3"}, time.time())
    plan = run.collect(**yaml.safe_load(example("docs/layouts.md", "layout:")), keep_last=1, keep_best="f1:max")
    assert (plan["deleted"], plan.why(4)) == (["net_2"], "incomplete: has no weights/*.bin")


def test_a_pattern_with_parts(run):
    for step in (1, 2, 3):
        run.write({f"m{step}.{part}.bin": "x" for part in range(2 if step < 3 else 1)}, when(step))
    run.collect(layout="m{step}.{part}.bin", keep_last=1)
    assert run.names() == {"m2.0.bin", "m2.1.bin", "m3.0.bin"}


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("lightening", "did you mean lightning"),
        ("a/{step}", "one name"),
        ("x-*", "with {step}"),
        ("{step}{n}", "may hold"),
    ],
)
def test_a_bad_layout_is_named(run, layout, cause):
    with pytest.raises(InputError, match=cause):
        run.plan(layout=layout)


def test_what_cannot_be_read_is_kept(run):
    run.save("hf", 10, 20, 30, 40)
    folder = os.open(run.root / "checkpoint-10", os.O_RDONLY)
    for _ in range(20):  # deeper than a path may be long, which stops root too
        os.mkdir("d" * 250, dir_fd=folder)
        folder, parent = os.open("d" * 250, os.O_RDONLY, dir_fd=folder), folder
        os.close(parent)
    os.close(folder)
    plan = run.collect()
    assert "cannot be read" in plan.why(10)
    assert (plan["deleted"], plan.why(20)) == ([], "checkpoint-10 cannot be read, and may link to it")


def test_a_loose_pattern_keeps_every_file_of_a_step(run):
    for step in (1, 2, 3):
        run.write({f"{kind}_{step}.pt": torch_file("x") for kind in ("model", "ema", "optim")}, when(step))
    assert [run.collect(layout="*_{step}.pt", keep_last=last).steps("delete") for last in (2, 0)] == [[1] * 3, [2] * 3]


def test_saves_from_fewer_ranks_are_not_removed_as_incomplete(run):
    run.save("composer", 1, 2)
    run.write({f"ep0-ba2-rank{rank}.pt": torch_file("x") for rank in (2, 3)}, when(2))
    assert run.collect(remove_incomplete_after="2d")["deleted"] == []
    assert run.collect(remove_incomplete_after="2d", layout={"parts": 4})["deleted"] == ["ep0-ba1-rank.pt"]


@pytest.mark.parametrize(
    ("layout", "crashed"),
    [("verl", "global_step_20/actor/model_world_size_1_rank_0.pt"), ("megatron", "iter_0000020/__0_0.distcp")],
)
def test_a_crashed_save_does_not_count_once_the_tracker_has_passed_it(run, layout, crashed):
    run.save(layout, 10, 25)
    run.write({crashed: "x"}, when(20))
    assert run.collect()["deleted"] == []


def test_a_small_model_beside_a_big_one_is_resumable(run):
    run.write({"big--l=1-step=1/weights/__0_0.distcp": "x" * 900, "small--l=1-step=2/weights/__0_0.distcp": "x" * 90})
    run.write({"small--l=1-step=3/weights/__0_0.distcp": "x" * 30}, when(3))
    assert run.collect(keep_last=1)["deleted"] == []


def test_only_the_ends_of_a_long_history_are_read(tmp_path):
    history = [{"step": step, "loss": 1 / step} for step in range(1, 20_001)]
    text = json.dumps({"best_metric": 7, "global_step": 20_000, "log_history": history, "total_flos": 9}, indent=2)
    path = tmp_path / "trainer_state.json"
    path.write_text(text.replace('"step": 10000,', "never read"))
    assert json_facts(str(path)) == {"best_metric": 7, "global_step": 20_000, "total_flos": 9} | history[-1]
    path.write_text(text[:-9])
    assert json_facts(str(path)) is None
