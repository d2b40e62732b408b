"""A small git repository with a passing branch, a failing commit and a pull request."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ckpt_provider._sandbox.daemons import program, run

_TESTS = """import pytest
from tiny import area


def test_square():
    assert area(2, 2) == 4


@pytest.mark.gpu
def test_oblong():
    assert area(2, 3) == 6
"""
_SOURCE = "def area(a, b):\n    return a {} b\n\n\ndef unused():\n    return 0\n"
_SETTINGS = "[pytest]\npythonpath = .\nmarkers = gpu\n"


@dataclass(frozen=True)
class Repository:
    """``main`` passes. ``failing_commit`` is the tip of ``broken``. Pull request 7 adds a third test, which passes."""

    path: Path
    failing_commit: str

    @classmethod
    def create(cls, path: Path) -> Self:
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

        def git(*arguments: str) -> str:
            identity = ["-c", "user.name=sandbox", "-c", "user.email=sandbox@localhost"]
            return run([program("git"), "-C", path, *identity, *arguments], env).strip()

        def commit(ref: str, files: dict[str, str]) -> str:
            for name, text in files.items():
                (path / name).write_text(text)
            git("add", ".")
            git("commit", "--message", ref)
            git("update-ref", ref, "HEAD")
            made = git("rev-parse", "HEAD")
            git("checkout", "--detach", "main")
            return made

        path.mkdir(parents=True)
        git("init", "--initial-branch=main")
        commit("refs/heads/main", {"tiny.py": _SOURCE.format("*"), "test_tiny.py": _TESTS, "pytest.ini": _SETTINGS})
        failing = commit("refs/heads/broken", {"tiny.py": _SOURCE.format("+")})
        commit("refs/pull/7/head", {"test_more.py": "def test_from_the_pull_request():\n    assert 6 * 7 == 42\n"})
        git("checkout", "main")
        return cls(path, failing)
