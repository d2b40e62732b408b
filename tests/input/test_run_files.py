"""An mcli run file, and the defaults of ci_tests."""

import pytest

from ckpt_provider._engine.mcli.config import run_input
from ckpt_provider._engine.mcli.model import RunRequest
from ckpt_provider.errors import InputError
from ckpt_provider.forms import ci_tests

RUN = """\
name: probe
image: python:3.10
compute:
  gpus: 8
  cluster: r1z4
scheduling:
  preemptible: false
env_variables:
  VERSION: 3.10
  DEBUG: no
integrations:
  - integration_type: git_repo
    git_repo: a/b
    git_branch: 1.10
parameters:
  lr: 1e-4
  amp: true
  title: été
command: |
  echo one
  echo two
"""
DEFAULTS = """\
repository: a/b
git_commit: 0123456
backend: Slurm
gpu_num: "4"
timeout: 1h
poll_interval: 1m
coverage: "No"
install: [pip install ., make all]
pytest_args: [-k, a b]
marker_sets: gpu
image:
"""


@pytest.fixture
def sent(file):
    return lambda content: run_input(RunRequest.read(config_file=file(content)), {})["runInput"]


def test_values_keep_their_meaning(sent):
    run = sent(RUN)
    assert (run["compute"]["gpus"], run["scheduling"]["preemptible"]) == (8, False)
    assert run["parameters"] == {"lr": 0.0001, "amp": True, "title": "été"}
    assert [list(pair.values()) for pair in run["envVariables"]] == [["VERSION", "3.10"], ["DEBUG", "no"]]
    assert "'1.10'" in str(run["integrations"])


def test_every_editor_gives_the_same_run(sent, saved):
    run, clean = sent(saved(RUN)), sent(RUN)
    assert [line.rstrip(" \t") for line in run.pop("command").strip().split("\n")] == ["echo one", "echo two"]
    assert run == {key: value for key, value in clean.items() if key != "command"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("gpus: 8", "gpus: '8'"),
        ("gpus: 8", "gpus: 8\n  gpu_type:"),
        ("name: probe", "name: ' probe '"),
        ("false", "'False'"),
        ("compute:\n  gpus: 8\n  cluster: r1z4", "gpu_num: 8\ncluster: r1z4"),
        ("  VERSION: 3.10\n  DEBUG: no", "  - {key: VERSION, value: 3.10}\n  - {key: DEBUG, value: no}"),
    ],
)
def test_every_spelling_gives_the_same_run(sent, old, new):
    assert old in RUN
    assert sent(RUN.replace(old, new)) == sent(RUN)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("image:", "Image:", "line 2; did you mean image"),
        ("gpus:", "gpu:", "line 4; did you mean gpus"),
        ("preemptible", "preemptable", "line 7; did you mean preemptible"),
        ("  DEBUG: no", "  VERSION: 4", "VERSION is given twice, on line 9 and on line 10"),
        ("  amp: true", "  lr: 1", "lr is given twice, on line 16 and on line 17"),
        ("gpus: 8", "gpus: yes", "compute.gpus: .*integer"),
        ("name: probe", "name: probe\ngpu_num: 4", "line 2: gpu_num and compute.gpus"),
        ("  VERSION: 3.10\n  DEBUG: no", "  - A=1", "NAME: value"),
        ("  VERSION: 3.10\n  DEBUG: no", "  - {key: A, value: 1}\n  - {key: A, value: 2}", "line 10: .* of its own"),
    ],
)
def test_a_mistake_in_a_run_file_is_named(sent, old, new, cause):
    with pytest.raises(InputError, match=cause):
        sent(RUN.replace(old, new))


def test_a_sites_defaults_suit_the_forms_fields(file, saved):
    usual = {name: param.resolve() for name, param in ci_tests.form().items()}
    own = {name: param.resolve() for name, param in ci_tests.form(file(saved(DEFAULTS))).items()}
    assert {name: value for name, value in own.items() if value != usual[name]} == {
        "repository": "a/b",
        "git_commit": "0123456",
        "backend": "slurm",
        "gpu_num": 4,
        "timeout": 3600,
        "poll_interval": 60,
        "coverage": False,
        "install": "pip install .\nmake all",
        "pytest_args": "-k 'a b'",
        "marker_sets": ["gpu"],
    }


def test_each_field_of_the_form_may_have_a_default(file):
    assert ci_tests.form(file("".join(f"{name}:\n" for name in ci_tests.form()))).keys() == ci_tests.form().keys()


@pytest.mark.parametrize(
    ("line", "cause"),
    [("gpus: 2", "line 2; did you mean"), ("gpu_num: two", "line 2: gpu_num"), ("name: b", "given twice")],
)
def test_a_mistake_in_a_sites_defaults_is_named(file, line, cause):
    with pytest.raises(InputError, match=cause):
        ci_tests.form(file(f"name: a\n{line}"))
