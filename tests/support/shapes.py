"""Saves of a useful size, on several ranks and in each format, and a dry run of a collection that needs no cluster."""

import asyncio
import io
import json
import pickle
import random
import struct

from ckpt_provider._engine.agent import server
from ckpt_provider._engine.checkpoints.resume import latest
from ckpt_provider._engine.checkpoints.retention import decisions
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider.errors import InputError
from tests.support import trees

SIZE = 4000
_random = random.Random(0)


def noise(size=SIZE):
    """Bytes of no format."""
    return b"?" + _random.randbytes(size - 2) + b"?"


def sized(folder, sizes):
    """Whole files of about these sizes, by their names."""
    return {f"{folder}/{name}".lstrip("/"): trees.fake(name, noise(size)) for name, size in sizes.items()}


def legacy_torch_file(elements=SIZE // 4):
    """What torch.save wrote before 1.6, for two tensors of floats."""

    def storage(key):
        text = b"X\x07\x00\x00\x00storage" + b"ctorch\nFloatStorage\n" + b"X\x01\x00\x00\x00" + key
        return b"(" + text + b"X\x03\x00\x00\x00cpu" + b"J" + struct.pack("<i", elements) + b"NtQ"

    file = io.BytesIO()
    for value in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}):
        pickle.dump(value, file, 2)
    file.write(b"\x80\x02(" + storage(b"0") + storage(b"1") + b"l.")
    pickle.dump(["0", "1"], file, 2)
    return file.getvalue() + 2 * (struct.pack("<q", elements) + noise(4 * elements))


def dcp(folder, ranks, size=4 * SIZE):
    """PyTorch's distributed checkpoint: each file is several zip files, and a pickle lists them."""
    names = [f"__{rank}_0.distcp" for rank in range(ranks)]
    shards = {name: trees.torch_file(noise(size // ranks)) + trees.torch_file("a small tensor") for name in names}
    files = shards | {".metadata": pickle.dumps({"storage_data": names}, 4)}
    return {f"{folder}/{name}": data for name, data in files.items()}


def zero(folder, ranks, size=8 * SIZE):
    """DeepSpeed's ZeRO-3, which divides the optimizer among the ranks."""
    sizes = {f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt": size // ranks for rank in range(ranks)}
    return sized(folder, sizes | {f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt": 900 for rank in range(ranks)})


def hf(step, sizes=None, **more):
    sizes = {"model.safetensors": SIZE, "optimizer.pt": 2 * SIZE, "scheduler.pt": 100} if sizes is None else sizes
    texts = {"config.json": '{"a": 1}', "trainer_state.json": trees.hf_state(step), **more}
    return sized(f"checkpoint-{step}", sizes) | {f"checkpoint-{step}/{name}": text for name, text in texts.items()}


def hf_sharded(step, shards=3):
    names = [f"model-{number + 1:05}-of-{shards:05}.safetensors" for number in range(shards)]
    index = json.dumps({"weight_map": {f"layer.{number}": name for number, name in enumerate(names)}})
    sizes = dict.fromkeys(names, 3 * SIZE // shards) | {"optimizer.pt": 6 * SIZE, "rng_state.pth": 100}
    return hf(step, sizes, **{"model.safetensors.index.json": index})


def hf_with_deepspeed(step, ranks=4):
    sizes = {"model.safetensors": SIZE} | {f"rng_state_{rank}.pth": 100 for rank in range(ranks)}
    return hf(step, sizes) | zero(f"checkpoint-{step}/global_step{step}", ranks)


def verl(step, ranks=4):
    kinds = {"model": 4 * SIZE // ranks, "optim": 8 * SIZE // ranks, "extra_state": 100}
    sizes = {f"actor/{k}_world_size_{ranks}_rank_{rank}.pt": size for k, size in kinds.items() for rank in range(ranks)}
    return sized(f"global_step_{step}", sizes | {"data.pt": 100})


def megatron(step):
    sizes = {f"mp_rank_{tp:02}_{pp:03}/model_optim_rng.pt": SIZE for tp in range(2) for pp in range(2)}
    return sized(f"iter_{step:07}", sizes)


def olmo_core(step, ranks=2):
    files = sized(f"step{step}", {"train/rank0.pt": 100}) | dcp(f"step{step}/model_and_optim", ranks)
    return files | {f"step{step}/.metadata.json": '{"version": "3"}'}


def composer(step, ranks=4):
    return sized("", {f"ep0-ba{step}-rank{rank}.pt": 4 * SIZE // ranks for rank in range(ranks)})


def _plain(layout):
    """The save that all tests use, with more data in its files."""

    def save(step):
        files = trees.SAVES[layout](step)
        return {name: trees.fake(name, noise()) if data and is_data(name) else data for name, data in files.items()}

    return save


def is_data(name):
    return not name.endswith((".json", ".yaml", ".txt", "_METADATA", "COMPLETED"))


# By a name for the test: the layout, and the files of a save.
SHAPES = {layout: (layout, _plain(layout)) for layout in trees.SAVES} | {
    "hf in shards": ("hf", hf_sharded),
    "hf with deepspeed": ("hf", hf_with_deepspeed),
    "hf with fsdp": ("hf", lambda n: hf(n, {"optimizer.bin": SIZE}) | dcp(f"checkpoint-{n}/pytorch_model_fsdp_0", 2)),
    "hf with lora": ("hf", lambda n: hf(n, {"adapter_model.safetensors": 300, "optimizer.pt": 600})),
    "verl on 4 ranks": ("verl", verl),
    "deepspeed on 4 ranks": ("deepspeed", lambda n: zero(f"global_step{n}", 4)),
    "megatron on 4 ranks": ("megatron", megatron),
    "torchtitan on 4 ranks": ("torchtitan", lambda n: dcp(f"step-{n}", 4)),
    "nemo in folders": ("nemo", lambda n: dcp(f"gpt--val_loss=1.5-step={n}/weights", 2)),
    "olmo-core": ("olmo", olmo_core),
    "composer on 4 ranks": ("composer", composer),
    "hulk with an old torch": (
        "hulk",
        lambda n: {f"ckpt_task{task}_iter_{n}.pth.tar": legacy_torch_file() for task in range(2)},
    ),
    "a pattern of files": ("net_{step}.pt", lambda n: sized("", {f"net_{n}.pt": SIZE})),
    "a pattern of no format": ("net_{step}.dat", lambda n: {f"net_{n}.dat": noise()}),
    "a pattern of parts": ("net_{step}.{part}.dat", lambda n: {f"net_{n}.{part}.dat": noise() for part in range(3)}),
    "a pattern of folders": (
        "net_{step}/",
        lambda n: sized(f"net_{n}", {"gen.pt": SIZE, "disc.pt": SIZE, "buffer.dat": SIZE, "optim.pt": SIZE}),
    ),
    "a pattern with a marker": (
        {"pattern": "net_{step}", "complete": "DONE"},
        lambda n: sized(f"net_{n}", {"w/0.safetensors": SIZE, "w/1.safetensors": SIZE}) | {f"net_{n}/DONE": ""},
    ),
}


class _ThisProcess:
    now = 0.0

    async def call(self, *operations):
        reply = json.loads(json.dumps(server.answer(json.loads(json.dumps({"id": 1, "operations": operations})))))
        assert "results" in reply, reply
        self.now = reply["now"]
        return reply["results"]


class DryRun:
    """What a collection would do with a folder, and where training would resume. By default, it keeps one."""

    def __init__(self, root, **arguments):
        request = RetentionRequest.read(**{"path": root, "keep_last": 1, **arguments})
        self.folder = RunFolder(_ThisProcess(), str(root), request.layout)
        asyncio.run(self.folder.scan())
        self.snapshot = self.folder.snapshot
        self.decisions = decisions.decide(self.snapshot, self.folder.catalog, request, {})
        self.to_delete = [each.checkpoint.step for each in self.decisions if each.verdict is decisions.Verdict.DELETE]

    def __getitem__(self, step):
        return next(each for each in self.snapshot.checkpoints if each.step == step)

    def why(self, step):
        return "; ".join(next(each.reasons for each in self.decisions if each.checkpoint.step == step))

    @property
    def resumed(self):
        """The step, or None if it is refused."""
        try:
            chosen = latest.choose(self.snapshot, None)
        except InputError:
            return None
        return chosen and chosen.step
