"""
The trainers that were added after the first release. docs/layouts.md says how each entry was checked.

``auto`` tries these only where none of the first layouts fits, and deletes nothing in them. Where two of them fit the
same names, the earlier one wins.
"""

from dataclasses import replace

from ckpt_provider._engine.checkpoints.layouts.model import DCP, EITHER, FILE, STEP, Layout, Name, Pointer

_STEPS_AND_EPOCHS = (Name(rf"step_{STEP}"), Name(rf"epoch_{STEP}", unit="epoch"))

# Each process ends save_state() with its random states, and the first one writes the model and the optimizer before.
_ACCELERATE = Layout(
    "accelerate",
    (Name(rf"(?P<series>checkpoint)_{STEP}"), *_STEPS_AND_EPOCHS),
    detect_files=("random_states_*.pkl",),
    required_files=(("random_states_0.pkl",),),
    required_if=DCP,
    completion_marker=("random_states_0.pkl",),
    payload_files=("model*.safetensors", "pytorch_model*", "optimizer*"),
    weight_files=("*.safetensors", "*pytorch_model*"),
    optimizer_files=("optimizer*", "*optim_states.pt", "*_model_states.pt", "*/model_optim_rng.pt"),
)


def _lightning(counter: str) -> str:
    """A name from the user's ``filename=``. It must end in a number, so ``epoch_7_keep.ckpt`` is left alone."""
    series = r"(?P<series>(?:(?!epoch|step)[^=:.])*)"
    return rf"{series}.*?{counter}[=:_-]?{STEP}(?:[^0-9].*(?:[0-9]|nan|inf))?\.ckpt"


LIGHTNING_OWN_NAMES = (
    Name(r"(?P<keep>last)(?:-v[0-9]+)?\.ckpt", EITHER, may_be_latest=True),
    Name(rf"(?P<series>hpc)_ckpt_{STEP}\.ckpt", EITHER, unit="save", may_be_latest=True),
)
LIGHTNING_CUSTOM = Layout(
    "lightning-custom",
    (Name(_lightning("step"), EITHER), Name(_lightning("epoch"), EITHER, unit="epoch"), *LIGHTNING_OWN_NAMES),
    required_files=(("meta.pt", "latest", ".metadata"),),  # FSDP's and DeepSpeed's folders
    required_if=DCP,
    payload_files=("meta.pt", "*_states.pt", "*.distcp"),
)

ADDED = (
    replace(
        _ACCELERATE,
        name="open-instruct",
        names=_STEPS_AND_EPOCHS,
        detect_files=("COMPLETED",),
        required_files=(("COMPLETED",),),
        completion_marker=("COMPLETED",),
    ),
    _ACCELERATE,
    replace(
        _ACCELERATE,
        name="diffusers",
        names=(Name(rf"checkpoint-{STEP}"),),
        payload_files=(*_ACCELERATE.payload_files, "*/diffusion_pytorch_model*", "pytorch_lora_weights.*"),
    ),
    Layout(
        "megatron-swift",
        (Name(rf"checkpoint-{STEP}", waits_for_pointer=True),),
        pointers=(Pointer("last-checkpoint"),),
        detect_files=("latest_checkpointed_iteration.txt", "iter_*/*"),
        required_files=(("latest_checkpointed_iteration.txt",),),
        required_if={"iter_*/*.distcp": ("iter_*/.metadata",)},  # a background save writes the tracker first
        payload_files=("iter_*/*", "model*.safetensors", "adapter_model.safetensors"),
        weight_files=("*.safetensors",),
        optimizer_files=("iter_*/*.distcp", "iter_*/*/model_optim_rng.pt"),
    ),
    Layout(
        "litgpt",
        (Name(rf"step-{STEP}"),),
        detect_files=("lit_model.pth*",),
        required_files=(("lit_model.pth*",),),
        payload_files=("lit_model.pth", "lit_model.pth.lora", "lit_model.pth.adapter*"),
        weight_files=("lit_model.pth.*",),
        optimizer_files=("lit_model.pth",),
        load_file="lit_model.pth",
    ),
    Layout(
        "levanter",
        (Name(rf"step-{STEP}"),),
        detect_files=("metadata.json", "manifest.ocdbt"),
        required_files=(("metadata.json",),),
        completion_marker=("metadata.json",),
        payload_files=("*manifest.ocdbt", "d/*", "ocdbt.process_*/*"),
        metrics_files=("metadata.json",),
    ),
    Layout(
        "rlinf",
        (Name(rf"global_step_{STEP}", waits_to_settle=True),),
        detect_files=("actor/dcp_checkpoint/*", "actor/local_shard_checkpoint/*", "actor/iter_*/*", "data/data.pt"),
        required_files=(
            (
                "actor/dcp_checkpoint/.metadata",
                "actor/local_shard_checkpoint/*",
                "actor/latest_checkpointed_iteration.txt",
            ),
        ),
        required_if={"critic/dcp_checkpoint/*": ("critic/dcp_checkpoint/.metadata",)},
        optional_files=("data/data.pt",),
        payload_files=("*.distcp", "*/checkpoint_rank_*.pt", "*/iter_*/*", "data/data.pt"),
    ),
    Layout(
        "prime-rl",
        (Name(rf"step_{STEP}"),),
        detect_files=("trainer/*.distcp", "trainer/.metadata", "orchestrator/progress.pt"),
        required_files=(("trainer/.metadata",),),
        optional_files=("orchestrator/progress.pt",),
        completion_marker=("trainer/.metadata",),
        payload_files=("trainer/*.distcp",),
    ),
    Layout(
        "nemo-automodel",
        (Name(rf"epoch_[0-9]+_step_{STEP}", waits_for_pointer=True),),
        pointers=(Pointer(r"LATEST(?:\.txt)?"), Pointer(r"LOWEST_VAL(?:\.txt)?", is_resume_pointer=False)),
        detect_files=("model/*", "losses.json", ".incomplete"),
        required_files=(("model/*",),),
        required_if={"optim/*": ("optim/.metadata",)},
        optional_files=("config.yaml",),
        incomplete_marker=(".incomplete",),
        payload_files=("model/shard-*", "model/adapter_model.*", "*.distcp"),
        weight_files=("model/*",),
        optimizer_files=("optim/*",),
        metrics_files=("losses.json",),
    ),
    Layout(
        "nanotron",
        (
            Name(
                STEP,
                detect_files=("checkpoint_metadata.json", "model"),
                skips_detection_if_named=True,
                waits_for_pointer=True,
            ),
        ),
        pointers=(Pointer(r"latest\.txt", holds_step=True),),
        needs_pointer=True,
        detect_files=("checkpoint_metadata.json",),
        required_files=(("model/*",),),
        optional_files=("checkpoint_metadata.json",),
        payload_files=("model/*", "optimizer/*.pt"),
        weight_files=("model/*",),
        optimizer_files=("optimizer/*",),
        loader_takes="root",
    ),
    Layout(
        "torchtune",
        (Name(rf"epoch_{STEP}", unit="epoch", waits_to_settle=True),),
        detect_files=("*model-0*-of-*", "adapter_model.*", "original_repo_id.json"),
        payload_files=("*model-0*-of-*", "adapter_model.*"),
    ),
    Layout(
        "timm",
        (
            Name(rf"checkpoint-{STEP}\.pth\.tar", FILE, unit="epoch", waits_to_settle=True),
            Name(r"(?P<keep>last)\.pth\.tar", FILE, waits_to_settle=True, may_be_latest=True),
            Name(r"(?P<keep>model_best|milestone-[0-9]+|recovery-[0-9]+-[0-9]+)\.pth\.tar", FILE, waits_to_settle=True),
        ),
    ),
    Layout(
        "mmengine",
        (
            Name(rf"iter_{STEP}\.pth", FILE, waits_to_settle=True),
            Name(rf"epoch_{STEP}\.pth", FILE, unit="epoch", waits_to_settle=True),
            Name(r"(?P<keep>best_.+_(?:epoch|iter)_[0-9]+)\.pth", FILE, waits_to_settle=True),
        ),
        pointers=(Pointer("last_checkpoint"),),
    ),
    Layout(
        "fairseq",
        (
            Name(rf"checkpoint_[0-9]+_{STEP}\.pt", FILE, waits_to_settle=True),
            Name(rf"checkpoint{STEP}\.pt", FILE, unit="epoch", waits_to_settle=True),
            Name(r"(?P<keep>checkpoint_last)\.pt", FILE, waits_to_settle=True, may_be_latest=True),
            Name(r"(?P<keep>checkpoint_best|checkpoint\.best_.+)\.pt", FILE, waits_to_settle=True),
        ),
    ),
    LIGHTNING_CUSTOM,
)
