"""What is public is listed, and stays."""

import inspect
import re
from importlib import import_module
from pathlib import Path

from ckpt_provider._engine.checkpoints import config_file
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.stages.evals import Eval
from ckpt_provider._runtime.ssh_connection import _Extras
from ckpt_provider.hooks.slurm import SlurmHook
from ckpt_provider.provider_info import get_provider_info
from ckpt_provider.triggers.checkpoints import NewCheckpointTrigger
from scripts import reference
from tests.support.manual import ROOT

PROMISED = Path(__file__).with_name("promised.txt")


def exported():
    """By module, the names of each one that has no ``_`` before a part of its name."""
    found = {}
    for package in (ROOT / "ckpt_provider", ROOT / "plugins/ckpt_ui"):
        for path in package.rglob("*.py"):
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
            if "._" not in name:
                module = import_module(name)
                assert all(hasattr(module, each) for each in module.__all__)
                found[name] = set(module.__all__)
    return {name: names for name, names in found.items() if names}


def surface():
    """Each name that a user's DAG, config or command line may hold, by where it belongs."""
    found = exported()
    found |= {kind.__name__: reference.arguments(kind) for kind in (*reference.operators(), NewCheckpointTrigger)}
    found["SlurmHook"] = [
        *inspect.signature(SlurmHook).parameters,
        *(name for name in vars(SlurmHook) if name[0] != "_"),
    ]
    found["SlurmHook.submit"] = inspect.signature(SlurmHook().submit).parameters
    found |= {f"DAG {dag.dag_id}": list(dag.params) for dag in reference.dags()}
    for name, command in reference.commands().items():
        found[name] = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"]
    found |= {
        "a run": config_file._RUN_KEYS,
        "upload": config_file._UPLOAD_KEYS,
        "an eval": Eval.model_fields,
        "layouts": LAYOUTS,
        "extras": _Extras.model_fields,
        "[ckpt]": get_provider_info()["config"]["ckpt"]["options"],
    }
    return {(place, name) for place, names in found.items() for name in names}


def test_the_manual_lists_what_the_public_modules_export():
    listed = {}
    for module, names in re.findall(r"^\| `(ckpt_[\w.]+)` \| (.+) \|$", (ROOT / "docs/public.md").read_text(), re.M):
        listed.setdefault(module, set()).update(re.findall(r"\w+", names))
    assert listed == exported()


def test_nothing_public_goes_or_comes_unnoticed():
    rows = (line.split(": ") for line in PROMISED.read_text().splitlines() if not line.startswith("#"))
    promised, present = {(place, name) for place, names in rows for name in names.split()}, surface()
    assert promised - present == set(), "users rely on these"
    assert present - promised == set(), f"add these to {PROMISED.name}, or make them private"
