"""The layouts of the first release, and the table of all layouts. docs/layouts.md says how each entry was checked."""

from dataclasses import replace

from ckpt_provider._engine.checkpoints.layouts.added import ADDED, LIGHTNING_CUSTOM, LIGHTNING_OWN_NAMES
from ckpt_provider._engine.checkpoints.layouts.model import DCP, EITHER, FILE, STEP, Layout, Name, Pointer

_HOUR = 3600
# Lightning and NeMo write values into names, as in epoch=3-val_loss=-1.2e-05.
VALUE = r"-?(?:[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?|nan|inf)"
_FIELD = rf"[A-Za-z_][\w.]*={VALUE}"
_ORBAX_FILES = ("_CHECKPOINT_METADATA", "commit_success.txt", "default", "_METADATA")
_ORBAX_NAME = rf"(?:(?P<series>.+)_)?{STEP}"
_DEEPSPEED_FILES = ("*_model_states.pt",)
_COMPOSER_ENDING = r"\.(?:pt|tar|tgz)(?:\.(?:gz|bz2|lzma|xz|lz4|zst))?"
_COMPOSER_FILE = rf"ep[0-9]+-ba{STEP}-rank(?P<part>[0-9]+){_COMPOSER_ENDING}"


def _fields(counter: str) -> str:
    return rf"(?:{_FIELD}-)*{counter}={STEP}(?:-{_FIELD})*(?:-v[0-9]+)?"


def _lightning(counter: str) -> str:
    return rf"(?:(?P<series>[^=]*[^=-])-)?{_fields(counter)}\.ckpt"


def _nemo(counter: str) -> str:
    # NeMo 2's recipes put {model_name} first, which Lightning fills in as a metric that was never logged.
    stem = rf"(?P<stem>(?P<series>[^=]+?|model_name=0)--{_fields(counter)}(?P<keep>-last|-end)?)"
    return rf"{stem}(?:(?P<unfinished>-unfinished)|(?P<part>-EMA)?(?:\.ckpt)?)"


_ALL = (
    Layout(
        "m4",
        (Name(rf"opt_step-{STEP}"),),
        pointers=(Pointer("latest_opt_step_dir"),),
        required_files=(("finished-saving", "finished-upload-checkpoint"),),
        completion_marker=("finished-saving",),
        payload_files=("accelerator_state/*", "resume_run_infos.json"),
        metrics_files=("resume_run_infos.json",),
        sidecar_markers=("started-*", "*/started-*", "start_*", "*_done", "finished-upload-checkpoint"),
        lease_markers={
            "started-*": 2 * _HOUR,
            "unwrapped_model/started-convert-checkpoint": 2 * _HOUR,
            "unwrapped_model/started-cleanup-checkpoint": _HOUR,
            "start_*": 9 * _HOUR,
        },
        eval_markers=(
            "run_evals_0_shots_done",
            "run_evals_4_shots_done",
            "run_evals_perplexity_validation_done",
            "run_evals_0_shots_a_la_flamingo_done",
        ),
        upload_marker="finished-upload-checkpoint",
    ),
    Layout(
        "easyr1",
        (Name(rf"global_step_{STEP}", waits_for_pointer=True),),
        pointers=(
            Pointer(r"checkpoint_tracker\.json", "last_global_step", holds_step=True),
            Pointer(r"checkpoint_tracker\.json", "best_global_step", holds_step=True, is_resume_pointer=False),
            Pointer(r"latest_global_step\.txt", holds_step=True),
        ),
        detect_files=("dataloader.pt",),
        required_files=(("dataloader.pt",),),
        completion_marker=("dataloader.pt",),
        payload_files=("*_world_size_*.pt",),
        weight_files=("*model_world_size_*",),
        optimizer_files=("*optim_world_size_*",),
    ),
    Layout(
        "verl",
        (Name(rf"global_step_{STEP}", waits_for_pointer=True),),
        pointers=(Pointer(r"latest_checkpointed_iteration\.txt", holds_step=True),),
        needs_pointer=True,
        detect_files=("data.pt", "data_*.pt"),
        required_files=(("actor/*", "model_world_size_*"),),  # verl's own rotation leaves only data.pt
        required_if=DCP,
        optional_files=("data.pt", "data_*.pt"),
        payload_files=("*_world_size_*.pt", "*.distcp", "data.pt"),
        weight_files=("*model_world_size_*",),
        optimizer_files=("*optim_world_size_*",),
    ),
    Layout(
        "hulk",
        (
            Name(rf"ckpt_task(?P<part>[0-9]+)_iter_{STEP}\.pth\.tar", FILE, waits_to_settle=True),
            Name(r"ckpt_task(?P<part>[0-9]+)_iter_(?P<keep>newest|final)\.pth\.tar", FILE, waits_to_settle=True),
        ),
    ),
    Layout(
        "hf",
        (Name(rf"checkpoint-{STEP}"), Name(rf"tmp-checkpoint-{STEP}", is_staging=True)),
        pointers=(Pointer(r"trainer_state\.json", "best_model_checkpoint", is_resume_pointer=False),),
        detect_files=("trainer_state.json",),
        required_files=(("trainer_state.json",),),
        required_if=DCP,
        completion_marker=("trainer_state.json",),
        incomplete_marker=("checkpoint-is-incomplete.txt",),
        payload_files=("model*.safetensors", "adapter_model.*", "optimizer*", "global_step*/*"),
        weight_files=("*.safetensors", "pytorch_model*", "adapter_model.*"),
        optimizer_files=(
            "optimizer*",
            "*-optimizer.pt",
            "global_step*/*optim_states.pt",
            "global_step*/*_model_states.pt",
        ),
        metrics_files=("trainer_state.json",),
        best_checkpoint_key="best_model_checkpoint",
    ),
    Layout(
        "deepspeed",
        (
            Name(rf"global_step{STEP}", waits_for_pointer=True, waits_to_settle=True),
            Name(
                rf"(?P<series>.*?){STEP}", detect_files=_DEEPSPEED_FILES, waits_for_pointer=True, waits_to_settle=True
            ),
            Name(r"(?P<keep>[^.].*)", detect_files=_DEEPSPEED_FILES, waits_to_settle=True, may_be_latest=True),
        ),
        pointers=(Pointer("latest"), Pointer("latest_universal", is_resume_pointer=False)),
        required_files=(_DEEPSPEED_FILES,),
        payload_files=("*_states.pt",),
        loader_takes="root",
    ),
    Layout(
        "megatron",
        (Name(r"iter_(?P<step>[0-9]{7,18})", waits_for_pointer=True), Name("(?P<keep>release)", may_be_latest=True)),
        pointers=(Pointer(r"latest_checkpointed_iteration\.txt", holds_step=True),),
        needs_pointer=True,
        required_if=DCP,
        optional_files=(".metadata", "metadata.json", "*/model_optim_rng.pt"),
        payload_files=("*/model_optim_rng.pt", "common.pt", "*.distcp"),
        loader_takes="root",
    ),
    Layout(
        "torchtitan",
        (Name(rf"step-{STEP}"), Name(rf"tmp_step-{STEP}", is_staging=True)),
        required_files=((".metadata", "metadata.pkl", "model.safetensors.index.json"),),
        completion_marker=(".metadata", "metadata.pkl", "model.safetensors.index.json"),
        payload_files=("*.distcp", "model-*.safetensors"),
        weight_files=("model.safetensors.index.json",),
        optimizer_files=(".metadata", "metadata.pkl"),
        weights_only_by_size=True,
    ),
    replace(
        LIGHTNING_CUSTOM,
        name="lightning",
        names=(Name(_lightning("step"), EITHER), Name(_lightning("epoch"), EITHER, unit="epoch"), *LIGHTNING_OWN_NAMES),
    ),
    Layout(
        "nemo",
        (Name(_nemo("step"), EITHER), Name(_nemo("epoch"), EITHER, unit="epoch")),
        payload_files=("*common.pt", "*.distcp", "*model_weights.ckpt"),
        weights_only_by_size=True,  # by default, NeMo 2 leaves the optimizer out at max_steps
    ),
    Layout(
        "composer",
        (
            Name(_COMPOSER_FILE, FILE, waits_for_pointer=True, waits_to_settle=True),
            Name(rf"ep[0-9]+-ba{STEP}"),
        ),
        pointers=(Pointer(rf"latest-rank[0-9]+{_COMPOSER_ENDING}"),),
        required_files=((".metadata",),),
        completion_marker=(".metadata",),
        payload_files=("*.distcp",),
        part_placeholder="{rank}",
    ),
    Layout(
        "orbax",
        (
            Name(STEP, detect_files=_ORBAX_FILES, skips_detection_if_named=True),
            Name(_ORBAX_NAME, detect_files=_ORBAX_FILES),
            Name(rf"{_ORBAX_NAME}\.orbax-checkpoint-tmp(?:-[0-9]+)?", is_staging=True),
        ),
        detect_files=("_CHECKPOINT_METADATA", "commit_success.txt"),
        commit_record=("_CHECKPOINT_METADATA", "init_timestamp_nsecs", "commit_timestamp_nsecs"),
        payload_files=("_CHECKPOINT_METADATA", "*/_METADATA", "*.ocdbt"),
        metrics_files=("metrics/metrics",),
    ),
    Layout(
        "olmo",
        (
            Name(rf"step{STEP}(?P<series>-unsharded)?"),
            Name(rf"step{STEP}(?P<series>-unsharded)?-tmp", is_staging=True),
        ),
        pointers=(Pointer("latest"), Pointer("latest-unsharded")),
        # OLMo-core gives a save its name before it writes the weights. Only the first OLMo writes config.yaml.
        required_if={
            "model_and_optim/*": (".metadata.json", "config.yaml"),
            **DCP,
            ".metadata.json": ("train/rank0.pt",),
        },
        payload_files=("*rank[0-9]*.pt", "model.pt", "optim.pt", "train.pt", "*.distcp", "*.model"),
    ),
)

LAYOUTS = {layout.name: layout for layout in (*_ALL, *ADDED)}
