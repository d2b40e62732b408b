"""The paths that the trainers of ``added_layouts`` write. ``trees`` fills them."""

_STATE = ("optimizer.bin", "scheduler.bin", "random_states_0.pkl")


def _in(folder, *names):
    return lambda n: [f"{folder.format(n=n)}/{name.format(n=n)}" for name in names]


def _file(name):
    return lambda n: [name.format(n=n)]


# For each layout, the files of a save in the order of their writing.
PATHS = {
    "open-instruct": _in("step_{n}", "model.safetensors", *_STATE, "COMPLETED"),
    "accelerate": _in("checkpoint_{n}", "model.safetensors", *_STATE),
    "diffusers": _in("checkpoint-{n}", "unet/config.json", "unet/diffusion_pytorch_model.safetensors", *_STATE),
    "megatron-swift": _in(
        "checkpoint-{n}",
        "args.json",
        "iter_{n:07}/common.pt",
        "iter_{n:07}/__0_0.distcp",
        "iter_{n:07}/.metadata",
        "latest_checkpointed_iteration.txt",
    ),
    "litgpt": _in("step-{n:08}", "lit_model.pth", "hyperparameters.yaml", "model_config.yaml"),
    "levanter": _in("step-{n}", "d/0a1b", "manifest.ocdbt", "metadata.json"),
    "rlinf": _in("global_step_{n}", "actor/dcp_checkpoint/__0_0.distcp", "actor/dcp_checkpoint/.metadata"),
    "prime-rl": _in("step_{n}", "orchestrator/progress.pt", "trainer/__0_0.distcp", "trainer/.metadata"),
    "nemo-automodel": _in(
        "epoch_0_step_{n}",
        "losses.json",
        "step_scheduler.pt",
        "model/shard-00001-model-00001-of-00001.safetensors",
        "optim/__0_0.distcp",
        "optim/.metadata",
        "config.yaml",
    ),
    "nanotron": _in(
        "{n}",
        "config.yaml",
        "model/model/lm_head/pp_block/model_weight.safetensors",
        "optimizer/optimizer_pp-0-of-1_tp-0-of-1_exp-0-of-1.pt",
        "checkpoint_metadata.json",
        "model_config.json",
    ),
    "torchtune": _in("epoch_{n}", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
    "timm": _file("checkpoint-{n}.pth.tar"),
    "mmengine": _file("iter_{n}.pth"),
    "fairseq": _file("checkpoint_1_{n}.pt"),
    "lightning-custom": _file("epoch_{n:03}.ckpt"),
}
CUT_IN_THEIR_FIRST_FILE = ("litgpt", "timm", "mmengine", "fairseq", "lightning-custom")
"""Their crashed saves. Those of the others lack their last file."""
UNFINISHED = {"nemo-automodel": _in("epoch_0_step_{n}", ".incomplete")}
"""What only a crashed save holds."""
POINTERS = {
    "nanotron": lambda n: {"latest.txt": str(n)},
    "mmengine": lambda n: {"last_checkpoint": f"/another/mount/iter_{n}.pth"},
}
LINKS = {
    "megatron-swift": lambda n: ("last-checkpoint", f"checkpoint-{n}"),
    "nemo-automodel": lambda n: ("LATEST", f"epoch_0_step_{n}"),
}
