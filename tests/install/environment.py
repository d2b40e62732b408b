"""A new environment outside the checkout, and what a stranger does in it."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
UV = Path(sys.executable).with_name("uv")

_LOAD = """
import importlib, json, pathlib, pkgutil

import ckpt_provider, ckpt_ui
from airflow import plugins_manager
from airflow.dag_processing.dagbag import DagBag
from airflow.providers_manager import ProvidersManager

bag = DagBag("dags")
unloadable = {}
for package in (ckpt_provider, ckpt_ui):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            unloadable[module.name] = error.name
(plugin,) = [each for each in plugins_manager.get_plugin_info() if each["name"] == "ckpt"]
pathlib.Path("found.json").write_text(json.dumps({
    "file": ckpt_provider.__file__,
    "provider": "airflow-provider-ckpt" in ProvidersManager().providers,
    "connection types": list(ProvidersManager().hooks),
    "tabs": [view["name"] for view in plugin["external_views"]],
    "dags": sorted(bag.dags),
    "errors": bag.import_errors,
    "unloadable": unloadable,
}))
"""


class Environment:
    def __init__(self, folder):
        self.folder, self.prefix = folder, folder / "venv"
        self.python = self.prefix / "bin/python"
        ours = ("AIRFLOW", "COVERAGE", "PYTEST", "PYTHON", "VIRTUAL_ENV")
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self._env |= {"AIRFLOW_HOME": str(folder / "airflow"), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}

    @contextlib.contextmanager
    def started(self, *argv, cwd=None):
        """Gives the process, and the file with its output. It must exit 0."""
        env = self._env | {"PATH": f"{self.prefix}/bin:{os.environ['PATH']}"}
        with (
            tempfile.NamedTemporaryFile("w+", suffix=".log", dir=self.folder, delete=False) as log,
            subprocess.Popen(argv, cwd=cwd or self.folder, env=env, stdout=log, stderr=log) as process,
        ):
            try:
                yield process, Path(log.name)
                process.wait()
            finally:
                process.terminate()  # when the test is cut short; a killed demo would leave its daemons running
                process.wait()
        assert process.returncode == 0, Path(log.name).read_text()[-8000:]

    def run(self, *argv, cwd=None):
        with self.started(*argv, cwd=cwd) as (_, log):
            pass
        return log.read_text()

    def build(self):
        """The wheel, by way of the sdist."""
        self.run(UV, "build", "--python", sys.executable, "--out-dir", "dist", ROOT)
        return next(self.folder.glob("dist/*.whl"))

    def install_with_uv(self, *arguments):
        if not self.prefix.exists():
            self.run(UV, "venv", "--python", sys.executable, self.prefix)
        self.run(UV, "pip", "install", "--python", self.python, *arguments)

    def check_that_everything_loads(self):
        self.run("ckpt", "init", "dags")
        shown = self.run(self.python, "-c", _LOAD)
        found = json.loads((self.folder / "found.json").read_text())
        assert Path(found["file"]).is_relative_to(self.prefix)
        assert (found["provider"], found["tabs"], found["errors"]) == (True, ["Tiles", "Checkpoints", "ckpt runs"], {})
        assert found["dags"] == sorted(path.stem for path in (*ROOT.glob("dags/*.py"), *ROOT.glob("examples/*.py")))
        assert {"mcli", "ssh", "aws"} <= set(found["connection types"])
        only_with_the_extra = {f"ckpt_provider._engine.mcli.{name}" for name in ("config", "sdk")}
        assert set(found["unloadable"]) <= only_with_the_extra, found["unloadable"]
        assert "DSA is deprecated" not in shown

    def check_the_demo(self, shown=None):
        shown = shown or self.run("ckpt", "demo")
        assert "tile 17 exited with code 3" in shown
        assert "64/64 tiles done, 3 resubmitted" in shown
        assert re.search(r"Array tasks that ran\W+(\d+)_3, \1_5, \1_6 ", shown)
        assert "oak, elm, ash, fir, yew, larch" in shown
        assert "opt_step-300" in shown
        assert shown.index("m4, which is Hugging Face's") < shown.index("(m4)")
        assert "test_tiny.py::test_oblong" in shown
