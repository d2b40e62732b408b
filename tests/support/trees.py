"""Checkpoint trees as each trainer leaves them."""

import functools
import io
import json
import os
import pickle
import struct
import time
import zipfile
from pathlib import Path

from tests.support import added_trees

DAY = 86400
M4_EVALS = [
    "run_evals_0_shots_done",
    "run_evals_4_shots_done",
    "run_evals_perplexity_validation_done",
    "run_evals_0_shots_a_la_flamingo_done",
]
M4_READY = [*M4_EVALS, "finished-upload-checkpoint"]
_BEGAN = time.time() - 10 * DAY


def when(step):
    """Long ago, and a minute later for each step."""
    return _BEGAN + 60 * step


def torch_file(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), text)
    return buffer.getvalue()


def _safetensors_header(size):
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return struct.pack("<Q", len(header)) + header


def safetensors_file(data):
    return _safetensors_header(len(data)) + data


def fake(name, text):
    """A whole file of the format that its name calls for, with ``text`` in it."""
    data = text if isinstance(text, bytes) else text.encode()
    if name.endswith(".safetensors"):
        return safetensors_file(data)
    if name.endswith((".pt", ".pth", ".ckpt", ".bin", ".distcp", ".pth.tar")):
        return torch_file(data)
    if name.endswith((".pkl", ".metadata")):
        return pickle.dumps({"data": data}, 4)
    return json.dumps({"text": text}).encode() if name.endswith((".json", "_METADATA")) else data


def fakes(files):
    return {name: fake(name, text) for name, text in files.items()}


def write(root, files, at):
    """Write files by their paths below ``root``, and date them and their folders."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        for each in (path, *(Path(root, folder) for folder in Path(name).parents[:-1])):
            os.utime(each, (at, at))


def enlarge(root, size, *steps):
    """Give saves of hf weights of this size, which take no room. Beside a large save, tiny ones would be in doubt."""
    for step in steps:
        path = Path(root, f"checkpoint-{step}/model.safetensors")
        with open(path, "wb") as file:
            file.write(_safetensors_header(size))
            file.seek(size - 1, os.SEEK_CUR)
            file.write(b"x")
        os.utime(path, (when(step),) * 2)


def _inside(folder, *names, **texts):
    return {f"{folder}/{name}": fake(name, f"{name} of {folder}") for name in names} | {
        f"{folder}/{k}": v for k, v in texts.items()
    }


def _shards(step, *more):
    shards = (f"actor/{kind}_world_size_1_rank_0.pt" for kind in ("model", "optim", "extra_state"))
    return _inside(f"global_step_{step}", *shards, *more)


def hf_state(step, best=None, **metrics):
    history = [{"step": step - 1, "eval_loss": -1}, {"step": step, **metrics}]
    return json.dumps({"global_step": step, "best_model_checkpoint": best, "log_history": history})


# For each layout: a whole save of a step; the same cut short; and what the trainer then points at it with.
SAVES = {
    "m4": lambda n: _inside(
        f"opt_step-{n}", "accelerator_state/states.pt", "unwrapped_model/config.json", **{"finished-saving": ""}
    ),
    "easyr1": lambda n: _shards(n, "dataloader.pt"),
    "verl": lambda n: _shards(n, "data.pt"),
    "hulk": lambda n: {f"ckpt_task{task}_iter_{n}.pth.tar": torch_file(f"{task} {n}") for task in range(3)},
    "hf": lambda n: _inside(
        f"checkpoint-{n}", "model.safetensors", "optimizer.pt", **{"trainer_state.json": hf_state(n)}
    ),
    "deepspeed": lambda n: _inside(
        f"global_step{n}", "mp_rank_00_model_states.pt", "zero_pp_rank_0_mp_rank_00_optim_states.pt"
    ),
    "megatron": lambda n: _inside(f"iter_{n:07}", "mp_rank_00/model_optim_rng.pt"),
    "torchtitan": lambda n: _inside(f"step-{n}", "__0_0.distcp", ".metadata"),
    "lightning": lambda n: {f"epoch={n // 10}-step={n}.ckpt": torch_file(str(n))},
    "nemo": lambda n: {f"gpt--val_loss=1.5000-step={n}{ema}.ckpt": torch_file(str(n)) for ema in ("", "-EMA")},
    "composer": lambda n: {f"ep0-ba{n}-rank{rank}.pt": torch_file(str(n)) for rank in range(2)},
    "orbax": lambda n: _inside(
        str(n), "default/_METADATA", "default/d/0123456789abcdef0123456789abcdef", _CHECKPOINT_METADATA=_COMMITTED
    ),
    "olmo": lambda n: _inside(f"step{n}", "rank0.pt", "config.yaml"),
}
_COMMITTED = json.dumps({"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": 2})
CRASHES = {
    "m4": lambda n: _inside(f"opt_step-{n}", "accelerator_state/states.pt"),
    "easyr1": _shards,
    "verl": SAVES["verl"],
    "hulk": lambda n: dict(list(SAVES["hulk"](n).items())[:2]),
    "hf": lambda n: _inside(f"checkpoint-{n}", "model.safetensors", **{"trainer_state.json": hf_state(n)[:20]}),
    "deepspeed": SAVES["deepspeed"],
    "megatron": SAVES["megatron"],
    "torchtitan": lambda n: _inside(f"step-{n}", "__0_0.distcp"),
    "lightning": lambda n: {name: content[:-30] for name, content in SAVES["lightning"](n).items()},
    "nemo": lambda n: SAVES["nemo"](n) | {f"gpt--val_loss=1.5000-step={n}-unfinished": ""},
    "composer": SAVES["composer"],
    "orbax": lambda n: _inside(f"{n}.orbax-checkpoint-tmp-0", "default/_METADATA"),
    "olmo": lambda n: _inside(f"step{n}-tmp", "rank0.pt"),
}
_POINTERS = {
    "m4": lambda n: {"latest_opt_step_dir": f"/another/mount/opt_step-{n}"},
    "easyr1": lambda n: {"checkpoint_tracker.json": json.dumps({"last_global_step": n, "best_global_step": None})},
    "verl": lambda n: {"latest_checkpointed_iteration.txt": str(n)},
    "deepspeed": lambda n: {"latest": f"global_step{n}"},
    "megatron": lambda n: {"latest_checkpointed_iteration.txt": str(n)},
}
_LINKS = {"composer": lambda n: ("latest-rank0.pt", f"ep0-ba{n}-rank0.pt"), "olmo": lambda n: ("latest", f"step{n}")}


def _added_save(layout, step, *, crashed=False):
    files = fakes({path: f"{path} of {step}" for path in added_trees.PATHS[layout](step)})
    if crashed and layout in added_trees.CUT_IN_THEIR_FIRST_FILE:
        return {path: content[:-30] for path, content in list(files.items())[:1]}
    marks = added_trees.UNFINISHED[layout](step) if layout in added_trees.UNFINISHED else ()
    return dict(list(files.items())[:-1]) | dict.fromkeys(marks, "") if crashed else files


SAVES |= {layout: functools.partial(_added_save, layout) for layout in added_trees.PATHS}
CRASHES |= {layout: functools.partial(_added_save, layout, crashed=True) for layout in added_trees.PATHS}
_POINTERS |= added_trees.POINTERS
_LINKS |= added_trees.LINKS


def point(root, layout, step):
    if layout in _POINTERS:
        write(root, _POINTERS[layout](step), when(step))
    if layout in _LINKS:
        name, target = _LINKS[layout](step)
        Path(root, name).unlink(missing_ok=True)
        Path(root, name).symlink_to(target)


def save(root, layout, *steps, markers=(), at=None):
    for step in steps:
        files = SAVES[layout](step)
        folder = next(iter(files)).partition("/")[0]
        write(root, files | {f"{folder}/{marker}": "" for marker in markers}, at or when(step))
        point(root, layout, step)


def crash(root, layout, *steps):
    for step in steps:
        write(root, CRASHES[layout](step), when(step))


def contents(root):
    """Every file outside .ckpt, by its path."""
    paths = (path for path in Path(root).rglob("*") if path.is_file() and ".ckpt" not in path.relative_to(root).parts)
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def flip_a_byte(path):
    """As bit rot or a careless tool would: the size and the mtime stay."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(before.st_size // 2)
        byte = file.read(1)
        file.seek(before.st_size // 2)
        file.write(bytes([byte[0] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
