"""Training never starts from step 0 above or beside checkpoints."""

import pytest

from ckpt_provider._engine.agent import find_checkpoints
from ckpt_provider.errors import InputError
from tests.support import trees

FRESH = {"step": 0, "path": ""}


def refusal(run, **arguments):
    with pytest.raises(InputError) as raised:
        run.latest(**{"start_fresh": True} | arguments)
    return str(raised.value)


@pytest.mark.parametrize("layout", trees.SAVES)
def test_checkpoints_further_down_are_found_and_their_folder_is_named(run, layout):
    home = run.root / "outputs/2024-05-01/exp"
    trees.save(home, layout, 10, 20)
    assert f"set path to {home}. " in refusal(run)
    assert run.latest(path=home)["step"] == 20


@pytest.mark.parametrize(
    "name",
    [
        "lightning_logs/version_1/checkpoints/epoch=3-step=400.ckpt",
        "detect/train/weights/last.pt",
        "out/ckpt.pt",
        "a/saves/000100.npz",
        "a/b/c/d/e/f/checkpoint-100/model.safetensors",
        "tf/ckpt-7.data-00000-of-00001",
        "model-0100.h5",
        "weights.msgpack",
        *("rl_model_1000_steps.zip", "out/best_model.zip", "policy.zip", "agent.pkl", "latest.bin", "model_1000"),
        *("model.pt.gz", "out/last.pt.tmp", "model.gguf", "embedding_model/latest.pt", "out/saved_model.pb"),
        "out/variables/variables.data-00000-of-00001",
    ],
)
def test_what_was_found_is_named_even_without_start_fresh(run, name):
    run.write({name: "x"})
    assert name.removesuffix("model.safetensors") in refusal(run)
    assert refusal(run, start_fresh=False) == refusal(run)


def test_links_to_folders_are_followed_but_not_upward(run, tmp_path):
    trees.save(run.root.parent / "another_run", "hf", 10)
    (run.root / "logs").mkdir()
    (run.root / "logs/up").symlink_to(run.root.parent)
    (run.root / "logs/loop").symlink_to(run.root / "logs")
    (run.root / "logs/knot").symlink_to("knot")
    assert run.latest(start_fresh=True) == FRESH
    trees.save(tmp_path / "scratch", "hf", 10)
    (run.root / "out").symlink_to(tmp_path / "scratch")
    assert "out/checkpoint-10/" in refusal(run)


def test_data_logs_code_and_the_fallback_are_no_checkpoints(run):
    names = (
        *(
            "data/train.bin",
            "data/0001/shard_000.tar",
            "data/tokens.pt",
            "code.zip",
            "logs/step_100.log",
            "slurm-4411.out",
        ),
        *("rollouts/step_1/traces.jsonl", "samples/epoch_3.png", "tb/version_0/events.out.tfevents.1.node.2.0"),
        *("env/lib/site-packages/distutils.pth", ".cache/hub/model.safetensors", "base/model.safetensors"),
    )
    run.write(dict.fromkeys(names, "x"))
    assert "holds base/model.safetensors, but" in refusal(run)
    assert run.latest(fallback_path=f"{run.root}/base") == {"step": 0, "path": f"{run.root}/base"}


def test_a_mistyped_pattern_is_no_fresh_start_and_the_right_one_is_offered(run):
    run.write({f"net_{step}.bin": trees.torch_file("x") for step in (1, 2)})
    assert 'set layout="net_{step}.bin"' in refusal(run, path=run.root / "model_{step}.bin")


def test_folders_of_an_unknown_name_get_a_pattern_and_not_a_path(run):
    run.write({f"save-{step}/w.npz": "x" for step in (1, 2)})
    assert refusal(run).endswith('set layout="save-{step}"')


def test_a_large_data_set_does_not_hide_what_lies_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(find_checkpoints, "_MOST_IN_A_FOLDER", 5)
    monkeypatch.setattr(find_checkpoints, "_MOST_ENTRIES", 12)
    trees.write(tmp_path, {f"data/{n}.jpg": "x" for n in range(20)} | {"out/deep/last.ckpt": "x"}, 0)
    expected = {"found": ["out/deep/last.ckpt"], "unreadable": [], "cut_short": True}
    assert find_checkpoints.find_files(str(tmp_path), r"\.ckpt$", []) == expected
