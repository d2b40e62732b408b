"""What can be checked of the images, the workflow and the package's metadata without running them."""

import ast
import re
import sys
from importlib import metadata

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ckpt_provider._sandbox import demo_system
from ckpt_provider._sandbox.daemons import run
from ckpt_provider.errors import SetupError
from tests.install import compose
from tests.install.compose import DOCKERFILE
from tests.install.environment import PROJECT, ROOT

SYSTEM_PACKAGES = {*demo_system.PROGRAMS.values(), *demo_system.LIBRARIES.values()}


@pytest.mark.parametrize(("env", "port"), [({}, "8080"), ({"AIRFLOW_PORT": "8123"}, "8123")])
def test_only_airflow_is_published_and_on_loopback(env, port):
    services = compose.config(**env)["services"]
    ports = [
        (name, each["host_ip"], each["published"]) for name in services for each in services[name].get("ports", [])
    ]
    assert ports == [("airflow", "127.0.0.1", port)]


def test_the_images_have_what_the_services_use():
    stages = set(re.findall(r"^FROM \S+ AS (\S+)", DOCKERFILE, re.M))
    words = set(DOCKERFILE.split())
    for service in compose.config()["services"].values():
        assert {volume["type"] for volume in service["volumes"]} == {"volume"}  # nothing of the host's
        if "build" in service:
            assert service["build"]["target"] in stages
            assert {volume["target"] for volume in service["volumes"]} <= words  # or else it would be root's
    assert words >= SYSTEM_PACKAGES


def test_the_build_context_holds_all_that_the_wheel_is_made_of():
    wheel, project = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"], PROJECT["project"]
    needed = [*wheel["packages"], *wheel["force-include"], project["readme"], *project["license-files"]]
    assert {f"!{path.split('/')[0]}" for path in needed} <= set(
        (ROOT / "docker/Dockerfile.dockerignore").read_text().split()
    )


def test_the_workflow_is_valid_and_runs_the_tests():
    workflow = ROOT / ".github/workflows/test.yml"
    assert run([compose.TOOLS / "actionlint", workflow]) == ""
    assert yaml.safe_load(workflow.read_text())["jobs"]["test"]["steps"][-1] == {"run": "make test"}


def test_missing_system_packages_are_named_together(monkeypatch):
    demo_system.check()
    monkeypatch.setitem(demo_system.PROGRAMS, "no-such-daemon", "daemon-package")
    monkeypatch.setitem(demo_system.LIBRARIES, "libno_such.so", "library-package")
    with pytest.raises(SetupError, match="apt-get install --no-install-recommends daemon-package library-package\n"):
        demo_system.check()


def test_the_manual_names_the_system_packages():
    assert set((ROOT / "docs/install.md").read_text().split()) >= SYSTEM_PACKAGES


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_import_is_declared():
    project, providers = PROJECT["project"], metadata.packages_distributions()
    extras = {"_sandbox": "demo", "mcli": "mcli"}
    # Half of pydantic; what only Airflow 3 brings and needs; and what the agent uses if the cluster has it.
    exempt = {"pydantic_core", "fastapi", "starlette", "awscrt", "ckpt_provider", "ckpt_ui", *sys.stdlib_module_names}
    undeclared = set()
    for file in (file for folder in ("ckpt_provider", "dags", "plugins") for file in (ROOT / folder).rglob("*.py")):
        lines = project["dependencies"] + project["optional-dependencies"].get(extras.get(file.parent.name), [])
        declared = {canonicalize_name(Requirement(line).name) for line in lines}
        for module in set(imported_by(file)) - exempt:
            if declared.isdisjoint(map(canonicalize_name, providers.get(module, []))):
                undeclared.add((str(file.relative_to(ROOT)), module))
    assert undeclared == set()
