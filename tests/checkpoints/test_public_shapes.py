"""The folders of public trainers, as their source code writes them, and what an upgrade may delete in them."""

import pytest

from ckpt_provider._engine.checkpoints.layouts.added import ADDED
from ckpt_provider.errors import InputError
from tests.support import trees
from tests.support.trees import fakes, when

ADDED_NAMES = [layout.name for layout in ADDED]
SHARING_NAMES = ("diffusers", "megatron-swift", "litgpt", "levanter", "rlinf")
"""With one of the first layouts, which would take their saves for broken ones of its own."""
_STATE = "optimizer.bin scheduler.bin random_states_0.pkl random_states_1.pkl"
_ZERO = "pytorch_model/mp_rank_00_model_states.pt pytorch_model/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"

# Each is the layout, a save's name, and its files. A trainer that is not here has the shape of trees.SAVES.
VARIANTS = {
    "OLMo-core": (
        "olmo",
        "step{n}",
        "train/rank0.pt model_and_optim/__0_0.distcp model_and_optim/.metadata .metadata.json config.json",
    ),
    "accelerate's examples, by step": ("accelerate", "step_{n}", f"model.safetensors {_STATE}"),
    "accelerate's examples, by epoch": ("accelerate", "epoch_{n}", f"pytorch_model.bin {_STATE}"),
    "open-instruct with DeepSpeed": ("open-instruct", "epoch_{n}", f"{_ZERO} latest random_states_0.pkl COMPLETED"),
    "diffusers with LoRA": ("diffusers", "checkpoint-{n}", f"pytorch_lora_weights.safetensors {_STATE}"),
    "RLinf with Megatron": (
        "rlinf",
        "global_step_{n}",
        "actor/iter_{n:07}/mp_rank_00/model_optim_rng.pt actor/latest_checkpointed_iteration.txt data/data.pt",
    ),
    "RLinf's local shards": ("rlinf", "global_step_{n}", "actor/local_shard_checkpoint/checkpoint_rank_0.pt"),
    "prime-rl's SFT": ("prime-rl", "step_{n}", "trainer/__0_0.distcp trainer/.metadata trainer/dataloader/rank_0.pt"),
    "torchtune with LoRA": ("torchtune", "epoch_{n}", "adapter_model.pt adapter_model.safetensors adapter_config.json"),
    "mmengine by epoch": ("mmengine", "epoch_{n}.pth", ""),
    "fairseq by epoch": ("fairseq", "checkpoint{n}.pt", ""),
    "Lightning with underscores": ("lightning-custom", "epoch={n}_val_loss=0.{n}.ckpt", ""),
    "Lightning with colons": ("lightning-custom", "epoch:{n}-val_loss:0.{n}.ckpt", ""),
    "Lightning with a prefix": ("lightning-custom", "resnet50-epoch01-step{n}-val_loss0.{n}-v1.ckpt", ""),
}


def save_variant(root, shape, step):
    _, name, files = VARIANTS[shape]
    paths = [f"{name}/{file}" for file in files.split()] or [name]
    trees.write(root, fakes({path.format(n=step): path for path in paths}), when(step))


def test_every_public_shape_is_recognised_and_only_its_newest_save_is_kept(run):
    def outcome(root):
        plan = run.plan(path=root, layout="any", keep_last=1)
        return plan["layout"], plan.steps("keep"), run.latest(path=root)["step"]

    found, expected = {}, {}
    for shape in (*trees.SAVES, *VARIANTS):
        for step in (9, 10):
            if shape in VARIANTS:
                save_variant(run.root / shape, shape, step)
            else:
                trees.save(run.root / shape, shape, step)
        found[shape] = outcome(run.root / shape)
        expected[shape] = (VARIANTS[shape][0] if shape in VARIANTS else shape, [10], 10)
    assert found == expected
    assert len(found) == 42


@pytest.mark.parametrize("layout", ADDED_NAMES)
def test_auto_deletes_in_an_added_layout_only_once_it_is_named(run, layout):
    run.save(layout, 10, 20)
    before = run.contents()
    plan = run.collect(keep_last=1)
    assert (plan["layout"], plan.steps("blocked"), run.contents()) == (layout, [10], before)
    assert plan.why(10).endswith(f'set layout="{layout}"')
    assert run.collect(keep_last=1, layout=layout).steps("delete") == [10]


@pytest.mark.parametrize("first", [name for name in trees.SAVES if name not in ADDED_NAMES])
def test_a_folder_keeps_its_layout_and_what_was_left_alone_stays(run, first):
    run.save(first, 10, 20, markers=trees.M4_READY if first == "m4" else ())
    own = run.contents()
    for number, layout in enumerate(name for name in ADDED_NAMES if name not in SHARING_NAMES):
        run.save(layout, *range(100 + 3 * number, 103 + 3 * number))
    others = run.contents().keys() - own.keys()
    for layout in ("auto", "any"):
        plan = run.collect(keep_last=1, layout=layout, skip_evals=True, trust_upload_marker=first == "m4")
        assert (plan["layout"], run.latest()["step"]) == (first, 20)
    assert trees.SAVES[first](10).keys().isdisjoint(run.contents())
    assert others <= run.contents().keys()


def test_a_run_with_only_a_crashed_save_keeps_its_layout_too(run):
    run.write(fakes({"checkpoint-5/model.safetensors": "x"}))
    run.save("mmengine", 1, 2, 3)
    assert (run.collect(layout="any")["layout"], len(run.names())) == ("hf", 5)
    with pytest.raises(InputError, match=r'checkpoint-5 has no trainer_state\.json.*set layout="mmengine"'):
        run.latest()


def test_beside_last_ckpt_names_of_ones_own_are_seen_and_stay(run):
    run.save("lightning-custom", 1, 2, 3)
    run.write(fakes({"last.ckpt": "3", "epoch_001_keep.ckpt": "1"}), when(3))
    plan = run.collect(keep_last=1)
    assert (plan["layout"], plan.steps("blocked"), run.latest()["step"]) == ("lightning", [1, 2], 3)
    assert run.collect(keep_last=1, layout="lightning")["deleted"] == []
    run.collect(keep_last=1, layout="lightning-custom")
    assert run.names() == {"epoch_003.ckpt", "last.ckpt", "epoch_001_keep.ckpt"}


def test_two_added_layouts_in_one_folder_are_left_alone_and_both_offered(run):
    run.save("timm", 1, 2, 3)
    run.save("fairseq", 1, 2, 3)
    assert run.collect(layout="any")["layout"] is None
    with pytest.raises(InputError, match=r'set layout="fairseq".*set layout="timm"'):
        run.latest(start_fresh=True)


def test_numbered_folders_of_other_things_fit_no_layout(run):
    run.write({f"{name}{step}/samples.png": "x" for name in ("", "step_", "epoch_", "checkpoint_") for step in (1, 2)})
    assert run.collect(layout="any")["layout"] is None


@pytest.mark.parametrize(
    ("layout", "kept", "last"),
    [
        ("timm", "model_best.pth.tar milestone-1.pth.tar recovery-2-40.pth.tar", "last.pth.tar"),
        ("fairseq", "checkpoint_best.pt checkpoint.best_loss_1.2340.pt", "checkpoint_last.pt"),
    ],
)
def test_fixed_names_stay_and_a_newer_last_is_resumed_from(run, layout, kept, last):
    run.save(layout, 1, 2)
    run.write(fakes(dict.fromkeys(kept.split(), "x")), when(1))
    run.write(fakes({last: "x"}), when(9))
    assert run.collect(layout=layout, keep_last=1).steps("delete") == [1]
    assert run.latest() == {"step": None, "path": f"{run.root}/{last}"}


def test_steps_and_epochs_are_not_compared(run):
    for minute, name in enumerate(["checkpoint_1_500.pt", "checkpoint1.pt"]):
        run.write(fakes({name: "x"}), when(minute))
    assert run.latest()["path"] == f"{run.root}/checkpoint1.pt"


def test_litgpts_loader_takes_the_file_and_its_adapters_cannot_be_resumed_from(run):
    run.save("litgpt", 10)
    run.write(fakes({"step-00000020/lit_model.pth.lora": "x"}), when(20))
    assert run.latest() == {"step": 10, "path": f"{run.root}/step-00000010/lit_model.pth"}


@pytest.mark.parametrize("shape", ["Lightning with underscores", "Lightning with colons"])
def test_metrics_are_read_from_names_of_ones_own(run, shape):
    for step in (1, 2, 3):
        save_variant(run.root, shape, step)
    assert run.plan(layout="any", keep_last=1, keep_best="val_loss:min").steps("delete") == [2]
