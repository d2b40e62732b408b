"""What counts as complete, what is in doubt, and what the last check refuses."""

import dataclasses
import os

import pytest

from ckpt_provider._engine.agent import file_formats
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.snapshot import compare_saves, completeness
from ckpt_provider.errors import InputError
from tests.support import shapes, trees
from tests.support.shapes import SIZE, DryRun, dcp, hf, noise, sized
from tests.support.trees import when


@pytest.fixture
def lay(tmp_path):
    """Writes the saves of steps 1, 2, 3 and so on, each from a function of its step, and looks at them."""

    def write(*saves, trainer="", **arguments):
        for step, save in enumerate(saves, 1):
            trees.write(tmp_path, save(step), when(step))
            trees.point(tmp_path, trainer, step)
        return DryRun(tmp_path, **arguments)

    return write


def without(save, *parts):
    return lambda n: {name: data for name, data in save(n).items() if not any(part in name for part in parts)}


def changed(save, part, change):
    return lambda n: {name: change(data) if part in name else data for name, data in save(n).items()}


def on(save, ranks):
    return lambda n: save(n, ranks)


def having(**more):
    sizes = {"model.safetensors": SIZE, "optimizer.pt": 2 * SIZE}
    return lambda n: hf(n, sizes | {name.replace("_dot_", "."): size for name, size in more.items()})


def deepspeed(step, ranks=4):
    return shapes.zero(f"global_step{step}", ranks)


def titan(step, ranks=4, size=12 * SIZE):
    return dcp(f"step-{step}", ranks, size)


def lightning(size):
    return lambda n: sized("", {f"epoch=0-step={n}.ckpt": size})


def lora(step):
    return hf(step, {"adapter_model.safetensors": 100, "optimizer.pt": 200})


def with_replicas(step, ranks):
    """Data parallelism alone: only the random states depend on the ranks."""
    names = [f"rng_state_{rank}.pth" for rank in range(ranks)] if ranks > 1 else ["rng_state.pth"]
    return hf(step, {"model.safetensors": SIZE, "optimizer.pt": SIZE} | dict.fromkeys(names, 500))


@pytest.mark.parametrize("ranks", [(8, 2), (2, 8), (4, 1)], ids=str)
@pytest.mark.parametrize(
    ("trainer", "save"),
    [
        ("verl", shapes.verl),
        ("deepspeed", deepspeed),
        ("hf", shapes.hf_with_deepspeed),
        ("hf", shapes.hf_sharded),
        ("hf", with_replicas),
        ("torchtitan", titan),
        ("olmo", shapes.olmo_core),
        ("composer", shapes.composer),
    ],
)
def test_a_run_that_is_resumed_on_other_ranks_is_collected(lay, trainer, save, ranks):
    before, after = (on(save, each) for each in ranks)
    dry_run = lay(before, before, after, after, trainer=trainer, layout=trainer)
    assert (dry_run.to_delete, dry_run.resumed, dry_run.snapshot.warnings()) == ([1, 2, 3], 4, {})


@pytest.mark.parametrize(
    "saves",
    [
        [lora] * 3,
        [lora, hf, hf],
        [hf, hf, lambda n: hf(n, {"pytorch_model.bin": SIZE, "optimizer.pt": 2 * SIZE, "scheduler.pt": 100})],
        [
            shapes.hf_sharded,
            shapes.hf_sharded,
            having(model_dot_safetensors=3 * SIZE, optimizer_dot_pt=6 * SIZE, rng_state_dot_pth=9),
        ],
        [hf, having(export_dot_bin=SIZE, scheduler_dot_pt=100), hf],
        [hf, hf, having(export_dot_bin=SIZE, scheduler_dot_pt=100)],
        [lambda n: hf(n, **{"notes": "mine", "eval_results.json": "{", "train.log": "x" * SIZE}), hf, hf],
        [having(lora_rank_16_dot_pt=SIZE)] * 3,
        [lambda n: titan(n) | {f"step-{n}/__4_0.distcp": ""}] * 3,
    ],
    ids=[
        "lora",
        "lora, then all weights",
        "another format",
        "no more shards",
        "an export now and then",
        "an export at the end",
        "logs and notes",
        "a number that is no rank",
        "a rank with nothing to save",
    ],
)
def test_sound_saves_are_collected(lay, saves):
    dry_run = lay(*saves)
    assert (dry_run.to_delete, dry_run.resumed, dry_run.snapshot.warnings()) == ([1, 2], 3, {})


def test_what_an_eval_adds_later_is_no_part_of_a_save(lay, tmp_path):
    lay(hf, hf, hf)
    added = sized("checkpoint-1", {"merged.pt": SIZE}) | sized("checkpoint-2", {"merged.pt": SIZE})
    trees.write(tmp_path, added | {"checkpoint-2/features.pt": ""}, when(100))
    assert DryRun(tmp_path).to_delete == [1, 2]


@pytest.mark.parametrize(
    ("trainer", "full", "small"),
    [
        ("hf", hf, without(hf, "optimizer", "scheduler")),
        ("hf", shapes.hf_with_deepspeed, without(shapes.hf_with_deepspeed, "global_step", "rng")),
        ("verl", shapes.verl, without(shapes.verl, "optim", "extra")),
        ("deepspeed", deepspeed, without(deepspeed, "optim")),
        ("torchtitan", titan, lambda n: titan(n, size=2 * SIZE)),
        ("lightning", lightning(3 * SIZE), lightning(SIZE)),
    ],
)
def test_weights_alone_are_collected_and_the_last_full_save_stays(lay, trainer, full, small):
    dry_run = lay(full, small, full, small, small, trainer=trainer)
    assert (dry_run.to_delete, dry_run.why(3), dry_run.resumed) == ([1, 2, 4], "the newest resumable checkpoint", 3)
    assert dry_run.snapshot.warnings() == {}


@pytest.mark.parametrize(
    ("trainer", "save", "damaged", "incomplete_reason"),
    [
        ("hf", hf, without(hf, "model"), "has no weights"),
        ("hf", hf, changed(hf, "model", lambda data: b""), "has model.safetensors empty"),
        ("hf", hf, changed(hf, "model", lambda data: bytes(len(data))), "has model.safetensors filled with NULs"),
        (
            "hf",
            shapes.hf_sharded,
            without(shapes.hf_sharded, "00002-of"),
            "lacks model-00002-of-00003.safetensors, which model.safetensors.index.json lists",
        ),
        (
            "verl",
            shapes.verl,
            without(shapes.verl, "rank_2", "rank_3"),
            "has 2 of the 4 shards like actor/model_world_size_4_rank_0.pt",
        ),
        ("torchtitan", titan, without(titan, "__3_0"), "lacks __3_0.distcp, which .metadata lists"),
        ("olmo", shapes.olmo_core, without(shapes.olmo_core, "metadata"), "has no .metadata.json"),
        ("olmo", shapes.olmo_core, without(shapes.olmo_core, "optim/.metadata"), "has no .metadata"),
        ("olmo", shapes.olmo_core, without(shapes.olmo_core, "metadata", "optim"), "has no weights"),
    ],
)
def test_a_save_without_whole_weights_is_incomplete_even_if_alone(lay, trainer, save, damaged, incomplete_reason):
    alone = lay(damaged, trainer=trainer)
    assert (alone[1].incomplete_reason, alone.resumed) == (incomplete_reason, None)
    assert incomplete_reason in alone.snapshot.warnings()["damaged"]
    later = lay(damaged, save, trainer=trainer)
    assert (later.to_delete, later.why(1), later.snapshot.warnings()) == ([], f"incomplete: {incomplete_reason}", {})
    assert lay(remove_incomplete_after="1d").to_delete == [1]


@pytest.mark.parametrize(
    ("trainer", "save", "odd", "incomplete_reason"),
    [
        ("hf", hf, changed(hf, "optimizer", lambda data: data[:-1]), "has optimizer.pt cut short"),
        ("hf", hf, without(hf, "scheduler"), "lacks scheduler.pt, which checkpoint-2 has"),
        ("hf", hf, without(hf, "config"), "lacks config.json, which checkpoint-2 has"),
        ("hf", hf, changed(hf, "optimizer", lambda data: noise(len(data))), "has optimizer.pt in no known format"),
        ("hf", hf, changed(hf, "model", lambda data: data[:100].ljust(len(data), b"\0")), "ending in NULs"),
        ("hf", hf, changed(hf, "model", lambda data: trees.safetensors_file(b"x")), "B in model.safetensors, where"),
        ("deepspeed", deepspeed, without(deepspeed, "pp_rank_1"), "has 3 of the 4 ranks up to"),
        ("deepspeed", deepspeed, without(deepspeed, "pp_rank_3"), "has 3 files like"),
        ("megatron", shapes.megatron, without(shapes.megatron, "01_001"), "has 3 files like"),
        ("lightning", lightning(30 * SIZE), lightning(SIZE), "where epoch=0-step=2.ckpt has"),
    ],
)
def test_a_save_in_doubt_stays_does_not_count_and_is_warned_of(lay, trainer, save, odd, incomplete_reason):
    dry_run = lay(save, save, odd, trainer=trainer, remove_incomplete_after=0)
    assert (dry_run.to_delete, dry_run.resumed) == ([1], 2)
    assert incomplete_reason in dry_run[3].incomplete_reason
    assert dry_run.why(3).startswith("in doubt: ")
    assert dry_run[3].incomplete_reason in dry_run.snapshot.warnings()["doubt"]
    dry_run = lay(save, save, odd, save, trainer=trainer, keep_last=2, remove_incomplete_after=0)
    assert (dry_run.to_delete, dry_run.resumed) == ([1], 4)


@pytest.mark.parametrize(("before", "after"), [(8, 4), (4, 8), (2, 8)])
def test_the_first_save_on_other_ranks_is_in_doubt_without_its_last_rank(lay, before, after):
    dry_run = lay(on(deepspeed, before), without(on(deepspeed, after), f"pp_rank_{after - 1}"), trainer="deepspeed")
    assert (dry_run.to_delete, dry_run.resumed, dry_run[2].in_doubt) == ([], 1, True)


def test_an_adapter_beside_the_full_state_does_not_explain_lost_weights(lay):
    def damaged(n):
        adapter = sized(f"global_step_{n}/actor/lora_adapter", {"adapter_model.safetensors": 200})
        return without(shapes.verl, "model_world")(n) | adapter

    dry_run = lay(shapes.verl, damaged, trainer="verl")
    assert (dry_run.to_delete, dry_run.resumed, dry_run[2].in_doubt) == ([], 1, True)


def test_a_small_file_of_nuls_is_not_resumed_from(lay):
    dry_run = lay(lambda n: {"s_1.dat": noise(300)}, lambda n: {"s_2.dat": bytes(300)}, layout="s_{step}.dat")
    assert (dry_run.to_delete, dry_run.resumed) == ([], 1)


def test_resuming_from_a_folder_of_a_pattern_without_weights_warns(lay):
    dry_run = lay(lambda n: {f"it{n}/args.json": "{}"}, layout="it{step}")
    assert dry_run[1].resume_warning == "holds no file that looks like weights"


def test_the_oldest_saves_are_compared_with_the_next(lay):
    purged = without(having(ema_dot_pt=SIZE), "ema")
    dry_run = lay(purged, purged, having(ema_dot_pt=SIZE), having(ema_dot_pt=SIZE))
    assert (dry_run.to_delete, dry_run.why(1)) == ([3], "in doubt: lacks ema.pt, which checkpoint-3 has")


def test_a_damaged_save_is_seen_after_a_copy_that_mixed_up_the_times(tmp_path):
    for step, save in ((1, hf), (2, hf), (3, without(hf, "scheduler"))):
        trees.write(tmp_path, save(step), when(10 - step))
    assert DryRun(tmp_path)[3].in_doubt


def test_four_saves_that_agree_show_that_the_run_has_changed(lay, tmp_path):
    before, after = having(ema_dot_pt=SIZE), having()
    assert lay(before, before, after, after, after).resumed == 2
    dry_run = lay(before, before, *[after] * 6)
    assert (dry_run.to_delete, dry_run.resumed) == ([1, 7], 8)
    assert dry_run[8].resume_warning == "lacks ema.pt, which checkpoint-2 has, like the saves before it"
    assert "remove that one if they were meant to" in dry_run.why(2)
    for step in (1, 2, 7):
        os.rename(tmp_path / f"checkpoint-{step}", tmp_path / f"removed-{step}")
    dry_run = DryRun(tmp_path)
    assert (dry_run.to_delete, dry_run[8].resume_warning) == ([3, 4, 5, 6], "")


def test_no_number_of_saves_makes_lost_shards_right(lay):
    dry_run = lay(deepspeed, *[without(deepspeed, "pp_rank_2", "pp_rank_3")] * 8, trainer="deepspeed")
    assert (dry_run.to_delete, dry_run.resumed) == ([], 1)


def test_weights_behind_a_link_count_while_it_leads_somewhere(lay, tmp_path):
    lay(hf, without(hf, "model"))
    trees.write(tmp_path, sized("blobs", {"a.safetensors": SIZE}), when(2))
    (tmp_path / "checkpoint-2/model.safetensors").symlink_to("../blobs/a.safetensors")
    os.utime(tmp_path / "checkpoint-2/model.safetensors", (when(2),) * 2, follow_symlinks=False)
    assert DryRun(tmp_path).to_delete == [1]
    (tmp_path / "blobs/a.safetensors").unlink()
    assert DryRun(tmp_path)[2].incomplete_reason == "has model.safetensors linked to nothing"


def test_weights_that_this_account_may_not_read_are_in_doubt(lay, monkeypatch):
    def inspect(path, real=file_formats.inspect):
        if path.endswith(("checkpoint-3/model.safetensors", "config.json")):  # permissions would not stop root
            raise PermissionError(path)
        return real(path)

    monkeypatch.setattr(file_formats, "inspect", inspect)
    dry_run = lay(hf, hf, hf, remove_incomplete_after=0)
    assert (dry_run.to_delete, dry_run.why(3)) == (
        [1],
        "in doubt: has model.safetensors, which this account may not read",
    )


def test_a_loose_pattern_keeps_the_last_step_that_has_every_file(lay):
    def save(n):
        return sized("", {f"model_{n}.pt": SIZE, f"optim_{n}.pt": 3 * SIZE})

    assert lay(save, save, without(save, "optim"), layout="*_{step}.pt").to_delete == [1, 1]
    assert lay(save, save, save, layout="*_{step}.pt").to_delete == [1, 1, 2, 2]


def test_after_a_change_to_lora_one_save_of_all_the_weights_stays(lay):
    dry_run = lay(hf, hf, lora, lora)
    assert (dry_run.to_delete, dry_run.resumed) == ([1, 3], 4)
    assert dry_run.why(2).startswith("all that stays is far smaller")


@pytest.mark.parametrize(
    ("damaged", "refusal"),
    [
        (without(hf, "model", "optimizer"), "all that stays is far smaller"),
        (changed(hf, "model", lambda data: data[:-1]), "nothing that stays is whole: checkpoint-3 has model.safe"),
    ],
)
def test_the_last_check_needs_no_layout_to_be_right(lay, monkeypatch, damaged, refusal):
    monkeypatch.setitem(LAYOUTS, "hf", dataclasses.replace(LAYOUTS["hf"], weight_files=()))
    monkeypatch.setattr(completeness, "_check_files", lambda *arguments: None)
    monkeypatch.setattr(compare_saves, "compare", lambda *arguments: None)
    dry_run = lay(hf, hf, damaged, layout="hf")
    assert (dry_run[3].complete, dry_run.to_delete) == (True, [1])
    assert dry_run.why(2).startswith(refusal)


def test_a_collection_warns_of_doubt_and_of_a_refusal(run):
    for step, save in enumerate((hf, lora, without(lora, "config")), 1):
        run.write(save(step), when(step))
    plan = run.collect(keep_last=1)
    assert plan["deleted"] == []
    assert "checkpoint-3 lacks config.json" in plan["warnings"]["doubt"]
    assert "checkpoint-1 in" in plan["warnings"]["last check"]


def test_a_pointer_to_a_damaged_save_keeps_it_and_the_last_good_one(run):
    for step, save in enumerate((deepspeed, deepspeed, without(deepspeed, "pp_rank_1")), 1):
        run.write(save(step), when(step))
        trees.point(run.root, "deepspeed", step)
    assert run.collect(keep_last=1, remove_incomplete_after=0)["deleted"] == ["global_step1"]
    with pytest.raises(InputError, match=r"names global_step3.*make it name global_step2"):
        run.latest()
