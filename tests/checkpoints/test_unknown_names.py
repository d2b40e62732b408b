"""For names that no layout knows, the pattern that fits is offered."""

import shlex

import pytest

from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.config.spelling import in_options
from tests.support.trees import torch_file, when


def offered(names, layout=None):
    checkpoints = [Checkpoint("any", 1)] if layout else []
    tree = Snapshot("/run", 0, LAYOUTS.get(layout), checkpoints, unrecognised=names.split())
    return {each.layout: sorted(each.steps.values()) for each in unknown_names.offers(tree)}


@pytest.mark.parametrize(
    ("names", "pattern", "steps"),
    [
        ("model_0009.pt model_0010.pt notes.txt", "model_{step}.pt", [9, 10]),
        ("resnet50_7.pth", "resnet50_{step}.pth", [7]),
        ("gpt2-100.h5 gpt2-200.h5", "gpt2-{step}.h5", [100, 200]),
        ("snap-100 snap-200", "snap-{step}", [100, 200]),
        ("e1_step500_loss0.31.pt e1_step900_loss0.2.pt", "e1_step{step}_loss*.pt", [500, 900]),
        ("epoch3-iter70.bin epoch3-iter80.bin", "epoch*-iter{step}.bin", [70, 80]),
        ("w_5_rank0.pt w_5_rank1.pt", "w_{step}_rank{part}.pt", [5, 5]),
        ("fold0_epoch3.pt fold1_epoch4.pt", "fold{series}_epoch{step}.pt", [3, 4]),
        ("network-snapshot-000200.pkl", "network-snapshot-{step}.pkl", [200]),
    ],
)
def test_the_pattern_fits(names, pattern, steps):
    assert offered(names) == {pattern: steps}


@pytest.mark.parametrize(
    "names",
    [
        "version_0 version_1 run1 run2 seed_1 seed_2 exp-3 exp-4",
        "slurm-1.out slurm-2.out step_1.png step_2.png core.17 core.18",
        "events.out.tfevents.1.node.2.0 events.out.tfevents.3.node.4.0",
        "model.pt last.ckpt zero_to_fp32.py",
        "model-00001-of-00002.safetensors model-00002-of-00002.safetensors",
        "2024-05-01 2024-05-02 10-31-07 11-02-59 20240501_101500 20240502_111500",
        "shard_000.tar shard_001.tar",
        "a{b}_1.pt a*_2.pt",
    ],
)
def test_experiments_logs_and_data_get_no_offer(names):
    assert offered(names) == {}


def test_beside_known_checkpoints_only_what_looks_like_weights_gets_one():
    assert offered("ema_10.pt eval_step_10 snap-1 snap-2 checkpoint-30", "hf") == {"ema_{step}.pt": [10]}


def test_a_known_layout_is_offered_by_its_name():
    assert offered("epoch=1-step=5.ckpt", "hf") == {"lightning": [5]}


def test_the_offer_can_be_pasted_into_a_shell(run):
    for step in (1, 2, 3):
        run.write({f"bob's net_{step}.pt": torch_file("x")}, when(step))
    with in_options():
        (line,) = unknown_names.advice(Snapshot("/run", 0, unrecognised=sorted(run.names())))
    option, pattern = shlex.split(line.rpartition(", set ")[2])
    assert (option, run.latest(layout=pattern)["step"]) == ("--layout", 3)
