"""``@task.slurm``."""

import asyncio
import functools
import json
import math
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
from airflow.providers.common.compat.sdk import task

from ckpt_provider._engine.jobs import function
from ckpt_provider._engine.jobs.job import Job
from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.slurm.script import Script
from ckpt_provider.errors import GaveUpError, InputError, JobFailedError
from tests.support.driver import Run
from tests.support.local_site import InProcessHost
from tests.support.site import OLD_PYTHON

LIMIT = 3


def test_values_go_there_and_back_in_airflow(inline, site, capfd):
    outcome = inline.run("functions", workdir=str(site.work))
    assert outcome.states == {"describe": "success", "nothing": "success"}
    path, params, run_id = outcome.xcoms["describe", "got"]
    assert (path, params["rate"], run_id.startswith("manual")) == ("/a", 0.5, True)
    assert site.read("seen") == "123 me\n"
    assert outcome.xcoms["describe", "job"]["state"] == "COMPLETED"
    assert "hello from the node" in capfd.readouterr().out


def test_an_exception_fails_the_task_with_its_traceback_and_a_retry_runs_it_again(inline, site, capfd):
    outcome = inline.run("failing_function", workdir=str(site.work))
    assert (outcome.state, site.read("runs")) == ("failed", "ran\nran\n")
    assert "ZeroDivisionError: division by zero" in capfd.readouterr().out


def test_a_retry_runs_again_a_job_that_exited_0_with_no_value(site, monkeypatch):
    def leave_once():
        import os

        if not os.path.exists("left"):
            os.mkdir("left")
            os._exit(0)
        return 7

    class Call(Job):
        async def step(self, request):
            return await function.step(Job(self.host, self.memory, self.log), request)

    def attempt(number):
        request = JobRequest.read(workdir=site.work, **function.script_arguments(leave_once, (), {}, sys.executable))
        return Run(site.portal, site.host(), Call, request, caller=TaskAttempt(name="call", try_number=number)).finish()

    monkeypatch.setattr(function, "_NFS_PAUSES", (0,))
    with pytest.raises(JobFailedError, match="its function did not return"):
        attempt(1)
    assert attempt(2).value == 7


@pytest.fixture
def call(tmp_path):
    """Runs the script here, as a job would."""

    def run(target, *args, python=sys.executable, **kwargs):
        made = function.script_arguments(target, args, kwargs, python)
        script, folder = Script.of_command(made["command"]), tmp_path / "job"
        folder.mkdir(exist_ok=True)
        (folder / "script").write_text(script.text)
        argv = [*script.interpreter, folder / "script", *made["script_args"]]
        env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        if done.returncode:
            raise JobFailedError(done.stderr)
        return asyncio.run(function.returned(InProcessHost(), JobSubmission(name="", job_id="1", folder=str(folder))))

    return run


@pytest.mark.parametrize("python", [sys.executable, pytest.param(OLD_PYTHON, marks=pytest.mark.service)])
def test_text_and_values_arrive_unchanged(call, python):
    def echo(first: Path, *rest: date, last: "unknown" = 4) -> Path:  # noqa: F821
        lines = """a
    é"""
        return [first, rest, last, lines, float("nan")]

    text = "\r\n#SBATCH --wrap\nsbatch $0 '\"\\ {{ x }} \0 é \U0001f600"
    assert call(echo, text, (1, 2.5), {3: None}, python=python) == [text, [[1, 2.5], {"3": None}], 4, "a\n    é", None]


def test_it_may_recurse_be_async_exit_early_and_import_from_its_folder(call, tmp_path):
    async def factorial(n):
        import mine

        return n * await factorial(n - 1) if n else mine.ONE

    def leave():
        raise SystemExit

    (tmp_path / "mine.py").write_text("ONE = 1")
    assert call(factorial, 4) == 24
    assert call(leave) is None


def test_the_interpreter_may_be_in_the_home_folder_or_several_words(call, tmp_path):
    def flags():
        import sys

        return sys.flags.optimize

    (tmp_path / "my $python").symlink_to(Path(sys.executable).resolve())
    assert (call(flags, python="~/my $python"), call(flags, python=[sys.executable, "-O"])) == (0, 1)


def test_a_traceback_has_this_files_lines_and_none_of_ours(call):
    def divide(by):
        return 1 / by

    with pytest.raises(JobFailedError) as raised:
        call(divide, 0)
    assert str(raised.value).splitlines()[1:3] == [
        f'  File "{__file__}", line {divide.__code__.co_firstlineno + 1}, in divide',
        "    return 1 / by",
    ]


def test_a_return_value_that_cannot_travel_is_named(call, monkeypatch):
    def make(kind):
        import array
        import os

        return {"set": set, "array": lambda: array.array("i", [1]), "large": lambda: "x" * (3 << 20)}.get(
            kind, lambda: os._exit(0)
        )()

    monkeypatch.setattr(function, "_NFS_PAUSES", (0,))
    with pytest.raises(JobFailedError, match="exited 0, but its function did not return"):
        call(make, "nothing")
    assert call(make, "array") == [1]
    with pytest.raises(JobFailedError, match="the type set cannot travel as JSON"):
        call(make, "set")
    with pytest.raises(GaveUpError, match=r"more than 2 MiB of JSON. It is in /.*/returned.json"):
        call(make, "large")


def test_what_would_fail_on_the_node_is_refused_here():
    outer = 1

    def leaky(n=LIMIT):
        return [math.sqrt(each) + outer + len(json.dumps(n)) for each in n]

    def fine(*args, **kwargs):
        class Point:
            x: int = 1
            y = x

        return Point.y

    for target, args, kwargs, cause in (
        (leaky, (), {}, "leaky uses LIMIT, json, math, outer from outside itself"),
        (lambda: 1, (), {}, "directly above a def"),
        (functools.wraps(fine)(lambda: 1), (), {}, "directly above a def"),
        (functools.partial(fine), (), {}, "directly above a def"),
        (fine, (1, b"x"), {}, "argument 2: a value of the type bytes"),
        (fine, (), {"day": [date.min]}, "argument day: a value of the type date"),
        (fine, ("x" * (2 << 20),), {}, "more than 2 MiB"),
    ):
        with pytest.raises(InputError, match=cause):
            function.script_arguments(target, args, kwargs, "python3")
    with pytest.raises(TypeError, match="takes no array"):
        task.slurm(array="1-2")
