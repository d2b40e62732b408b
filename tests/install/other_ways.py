"""`make test-install`: the installs that take minutes, or whose versions are not pinned."""

import re
import shlex
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from tests.install.compose import DOCKERFILE, Stack
from tests.install.environment import PROJECT, ROOT, Environment
from tests.versions.test_oldest import check_that_it_loads_on_airflow_2

pytestmark = pytest.mark.timeout(3600)

SLICE = [
    "tests/cli",
    "tests/checkpoints/test_config_file.py",
    "tests/mcli",
    "tests/operators",
    "tests/storage",
    "tests/transport",
]


def test_pip_installs_the_last_commit_with_the_newest_dependencies(tmp_path):
    environment = Environment(tmp_path)
    environment.run(sys.executable, "-m", "venv", environment.prefix)
    url = ROOT.as_uri().replace("//", "//localhost", 1)  # pip 23 takes no URL without a host
    environment.run("pip", "install", "--no-compile", f"airflow-provider-ckpt[demo] @ git+{url}")
    environment.run("pip", "check")
    environment.check_that_everything_loads()
    environment.check_the_demo()


def test_the_packages_of_the_image_are_enough_for_the_stack(tmp_path):
    environment = Environment(tmp_path)
    (arguments,) = re.findall(r"pip install (.*)", DOCKERFILE)
    environment.install_with_uv("--directory", ROOT, *shlex.split(arguments))
    with Stack(tmp_path / "stack", environment.python) as stack:
        # The image's programs are in /usr/local/bin, which is on a login's PATH.
        (stack.folder / "cluster/home/.bash_profile").write_text(f"PATH={environment.prefix}/bin:$PATH\n")
        repository = str(stack.folder / "cluster/home/repository")
        form = {"backend": "slurm", "ssh_conn_id": "sandbox", "repository": repository, "pr_number": 7}
        stack.trigger("ci_tests", **form, poll_interval=2)
        assert stack.ended("ci_tests")["state"] == "success"


def floors(*extras):
    project = PROJECT["project"]
    for lines in (project["dependencies"], *(project["optional-dependencies"][name] for name in extras)):
        for requirement in map(Requirement, lines):
            yield from (
                f"{requirement.name}=={each.version}" for each in requirement.specifier if each.operator == ">="
            )


def floors_beside_airflow_3_3():
    """The demo and the tests need it, and it chooses its own common.compat."""
    return [
        "apache-airflow==3.3.0",
        *(each for each in floors("demo", "mcli") if not each.startswith("apache-airflow")),
    ]


def test_the_lowest_declared_versions_load_on_the_lowest_airflow(tmp_path):
    environment = Environment(tmp_path)
    environment.install_with_uv(environment.build(), *floors())
    check_that_it_loads_on_airflow_2(environment.python, {}, tmp_path)
    refusal = subprocess.run([environment.prefix / "bin/ckpt", "demo"], capture_output=True, text=True, check=False)
    assert "the demo needs Airflow 3" in refusal.stderr


@pytest.fixture(scope="module")
def lowest(tmp_path_factory):
    """Exactly the floors, so one that cannot be installed beside the others fails."""
    environment = Environment(tmp_path_factory.mktemp("lowest"))
    environment.install_with_uv(f"{environment.build()}[demo,mcli]", *floors_beside_airflow_3_3())
    return environment


def test_the_lowest_declared_versions_run_the_demo(lowest):
    lowest.check_that_everything_loads()
    lowest.check_the_demo()


def test_the_lowest_declared_versions_pass_the_tests_that_lean_on_them(lowest):
    lowest.install_with_uv("awscrt", "hypothesis", "pytest-timeout", "pytest-xdist", "uv", *floors_beside_airflow_3_3())
    lowest.run("pytest", "--numprocesses=3", *SLICE, cwd=ROOT)
