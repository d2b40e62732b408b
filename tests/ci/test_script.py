"""The script of a CI run, executed here with real git and pytest."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckpt_provider._dag_tasks.ci_tests import _cells
from ckpt_provider._engine.ci import backends, script, verdict
from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._engine.operation import RESULT_MARK
from ckpt_provider.errors import InputError
from ckpt_provider.forms import ci_tests

ROOT = Path(__file__).parents[2]
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
SHOW = shlex.join(["python", "-c", "import sys, json; print('argv', json.dumps(sys.argv[1:]))"])


@pytest.fixture
def execute(repository, tmp_path, tmp_path_factory):
    def run(**fields):
        text = script.build(CiRun.read(**{"repository": repository.path, **fields}))
        env = {"PATH": PATH, "HOME": str(tmp_path_factory.mktemp("home")), "TMPDIR": str(tmp_path)}
        done = subprocess.run(["bash", "-c", text], cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        done.result = json.loads(done.stdout.rpartition(RESULT_MARK)[2])
        done.argvs = [json.loads(argv) for argv in re.findall(r"(?m)^argv (.*)", done.stdout)]
        assert not list(tmp_path.iterdir()), "something was left behind, or a value was executed"
        return done

    return run


def test_a_pull_request_wins_over_a_commit_and_a_commit_over_a_branch(execute, repository):
    refs = {"git_branch": "main", "git_commit": repository.failing_commit[:8], "pr_number": 7}
    assert execute(**refs).result["counts"]["passed"] == 3
    failed = execute(**refs | {"pr_number": None})
    assert (failed.returncode, failed.result["commit"]) == (1, repository.failing_commit)
    assert failed.result["failed_tests"] == ["test_tiny.py::test_oblong"]
    assert execute(git_branch="broken").returncode == 1
    assert execute().result["counts"] == {"passed": 2, "failed": 0, "error": 0, "skipped": 0}


@pytest.mark.parametrize("markers", ['gpu and not "slow"', "$(touch $TMPDIR/x)", "'; touch $TMPDIR/x; '`id`\n*"])
def test_markers_arrive_as_text(execute, markers):
    assert execute(pytest_command=SHOW, pytest_markers=markers).argvs == [["-m", markers]]


@pytest.mark.parametrize("omitted", [None, "", "  ", "None"])
def test_omitted_values_vanish(execute, omitted):
    assert execute(pytest_command=SHOW, pytest_markers=omitted, pytest_args=omitted, git_branch=omitted).argvs == [[]]


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        ({"repository": "/no/such/repository"}, "checkout"),
        ({"git_branch": "$(touch${IFS}$TMPDIR/x)"}, "checkout"),
        ({"git_commit": "abcdef12"}, "checkout"),
        ({"pr_number": 8}, "checkout"),
        ({"install": "false\ntrue"}, "install"),
        ({"pytest_command": "false"}, "tests"),
        ({"pytest_command": "pytest", "pytest_markers": "nothing"}, "tests"),
    ],
)
def test_the_first_failing_step_fails_the_run(execute, fields, step):
    done = execute(**{"pytest_command": "true", "launcher": SHOW, **fields})
    assert (bool(done.returncode), done.result["failed_step"], done.argvs) == (True, step, [])


@pytest.mark.parametrize(("gpus", "argvs"), [(8, [["-n=8", "true"]]), (1, [])])
def test_the_world_size_is_the_number_of_gpus(execute, gpus, argvs):
    assert execute(pytest_command="true", launcher=SHOW + " -n={world_size}", gpu_num=gpus).argvs == argvs


def test_ranks_count_a_test_once_and_their_coverage_is_combined(execute):
    ranks = shlex.join(["sh", "-c", '"$@" & "$@" && wait $!', "launcher"])
    done = execute(pytest_command="coverage run -p --include=tiny.py -m pytest", launcher=ranks)
    assert (done.returncode, done.result["counts"]["passed"], done.result["coverage"]) == (0, 4, 75.0)


def test_a_file_that_cannot_be_collected_is_named(execute):
    done = execute(install="sh -c 'echo import nothing > test_bad.py'")
    assert (done.result["counts"]["error"], done.result["failed_tests"]) == (1, ["test_bad.py"])


def test_on_slurm_the_tests_run_in_the_environment_that_install_filled(execute):
    test = "import sys\ndef test_where(): assert sys.prefix.endswith('/venv') and '.venv' not in sys.prefix"
    done = execute(backend="slurm", install=[["python", "-c", f"open('test_where.py', 'w').write({test!r})"]])
    assert (done.returncode, done.result["counts"]["passed"]) == (0, 3)


@pytest.mark.parametrize("pytest_line", ["pytest", "pytest --no-such-flag", "pytest -k nothing"])
def test_a_swallowed_exit_code_does_not_pass(execute, pytest_line):
    done = execute(git_branch="broken", pytest_command=f"sh -c '{pytest_line}; true'")
    assert done.returncode == 0
    assert not verdict.verdict([CiRun(repository="r")], ["success"], [done.result])["passed"]


def test_no_result_is_no_pass():
    assert not verdict.verdict([CiRun(repository="r")], ["success"], [None])["passed"]


def test_a_command_may_set_its_own_pythonpath(execute):
    assert execute(pytest_command="env PYTHONPATH=. pytest").result["counts"]["passed"] == 2


def test_the_second_pass_adds_to_the_firsts_coverage(execute):
    only_collect = shlex.join(["sh", "-c", '"$@" --collect-only', "launcher"])
    done = execute(pytest_command="coverage run --include=tiny.py -m pytest", launcher=only_collect)
    assert done.result["coverage"] == 75.0


def test_one_value_narrows_a_default_matrix():
    cells = CiRun.read(repository="r", images=["a", "b"], marker_sets=["x", "y"], pytest_markers="gpu").matrix()
    assert [(cell.image, cell.pytest_markers) for cell in cells] == [("a", "gpu"), ("b", "gpu")]


@given(
    name=st.text(min_size=1),
    branch=st.from_regex(r"\w[\w/.]{0,90}", fullmatch=True),
    pr=st.none() | st.integers(1, 10**9),
)
def test_names_fit_the_platform_and_keep_the_pull_request(name, branch, pr):
    made = CiRun(repository="r", name=name * 9, git_branch=branch, pr_number=pr).run_name
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,54}[a-z0-9])?", made)
    assert not pr or made.endswith(f"-pr-{pr}")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"repository": None}, "repository: Field required"),
        ({"repository": "--upload-pack=x"}, "must not begin with -"),
        ({"repository": "https://token@example.org/r.git"}, "a credential in the URL"),
        ({"git_branch": "a:b"}, "not the name of a branch"),
        ({"git_commit": "main"}, "git_commit"),
        ({"install": "pip install . && make"}, "one command a line"),
        ({"install": "# a comment\nexport A=1"}, "export cannot work"),
        ({"pytest_command": "A=1 pytest"}, "use `env NAME=value command`"),
        ({"pytest_command": "bash -c pytest", "pytest_markers": "gpu"}, "would drop the markers"),
        ({"pytest_command": "pytest 'open"}, "No closing quotation"),
    ],
)
def test_bad_descriptions(fields, cause):
    with pytest.raises(InputError, match=cause):
        CiRun.read(**{"repository": "r", **fields})


def test_the_llm_foundry_example_is_the_old_recipe():
    form = ci_tests.form(str(ROOT / "examples/llm_foundry.yaml"))
    old_flags = {"name", "cluster", "gpu_type", "gpu_num", "image", "git_branch", "git_commit", "pr_number"}
    assert old_flags | {"pytest_markers", "pytest_command", "timeout"} <= form.keys()
    (run,) = _cells({name: param.resolve() for name, param in form.items()} | {"pytest_markers": "gpu"})
    tests = "coverage run -m pytest -v --durations=20 -m gpu"
    assert {name: " ".join(words) for name, words in script.passes(run).items()} == {
        "tests": f"env LOCAL_WORLD_SIZE=1 python3 -m {tests} --codeblocks",
        "distributed": f"python3 -m composer.cli.launcher -n 2 --master_port 26000 -m {tests}",
    }
    assert run.repository == "https://github.com/mosaicml/llm-foundry.git"
    assert run.install == [["pip", "install", "--upgrade", "--user", ".[all]"]]
    arguments = backends.arguments(run)
    assert (arguments["name"], arguments["image"], arguments["run_timeout"]) == (
        "mcp-pytest",
        "mosaicml/pytorch:latest",
        1800,
    )
    assert arguments["compute"] == {"cluster": "r1z4", "gpu_type": "a100_40gb", "gpus": 2}


def test_a_command_pasted_from_a_web_page_is_split_too():
    assert CiRun.read(repository="r", install="pip\xa0install .\r\n\r\n").install == [["pip", "install", "."]]
