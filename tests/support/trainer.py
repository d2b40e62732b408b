"""A trainer and a tester with Hulk's flags, which save as Hulk or as the HF Trainer does. Run as a program."""

import argparse
import json
import os
import random
import re
import signal
import sys
import time
import zipfile
from pathlib import Path

LAST = 8
parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--load-path", "--config", "--test_config", "--expname", "--port", "--spec_ginfo_index"):
    parser.add_argument(flag)
parser.add_argument("--ignore", nargs="+", default=[])
parser.add_argument("--recover", action="store_true")
flags, root = parser.parse_args(), Path(os.environ["CKPT_ROOT"])
is_hulk = bool(flags.config)


def note(**fields):
    with open(root.parent / "events", "a") as events:
        events.write(json.dumps(vars(flags) | fields) + "\n")


def files_of(step, tag=None):
    if is_hulk:
        return [root / f"ckpt_task{task}_iter_{tag or step}.pth.tar" for task in range(3)]
    return [root / f"checkpoint-{step}/{name}" for name in ("model.safetensors", "optimizer.pt", "trainer_state.json")]


def write(path, step):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps({"global_step": step}))
        return
    if path.suffix == ".safetensors":
        header = json.dumps({"w": {"dtype": "U8", "shape": [50_000], "data_offsets": [0, 50_000]}}).encode()
        path.write_bytes(len(header).to_bytes(8, "little") + header + random.randbytes(50_000))
        return
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("step", str(step))
        archive.writestr("weights", random.randbytes(50_000))


def step_in(path):
    files = [Path(path, "optimizer.pt")] if not is_hulk else [path.replace("task_", f"task{n}_") for n in range(3)]
    (step,) = {int(zipfile.ZipFile(file).read("step")) for file in files}
    return step


def hang_once(name):
    if not (root.parent / name).exists():
        (root.parent / name).write_text(str(os.getpid()))
        signal.pause()


def train():
    begin = step_in(flags.load_path) if os.environ["CKPT_RESUME"] else 0
    note(event="train", step=begin)
    for step in range(begin + 1, LAST + 1):
        time.sleep(1)
        for path in files_of(step, "newest") if is_hulk else ():
            write(path, step)
        for number, path in enumerate(files_of(step)):
            if (step, number) == (3, 1):
                hang_once("mid-save")
            write(path, step)
            golden = root.parent / "golden" / path.relative_to(root)
            golden.parent.mkdir(parents=True, exist_ok=True)
            golden.write_bytes(path.read_bytes())
        if step == 5:
            hang_once("between-saves")
    if is_hulk:
        write(files_of(LAST + 1)[0], LAST + 1)


def evaluate():
    step = step_in(flags.load_path)
    assert step == int(re.findall("[0-9]+", flags.load_path)[-1])
    Path(os.environ["CKPT_METRICS"]).write_text(json.dumps({"loss": abs(step - 4)}))
    note(event=os.environ["CKPT_EVAL"], step=step, test=flags.test_config and Path(flags.test_config).read_text())


if __name__ == "__main__" and os.environ.get("SLURM_PROCID", "0") == "0":
    sys.exit(evaluate() if "CKPT_EVAL" in os.environ else train())
