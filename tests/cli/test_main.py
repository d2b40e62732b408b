"""What all commands share, and the two that need no cluster."""

import os
import re
import runpy
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from ckpt_provider import __version__, _shipped_files
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.main import app
from ckpt_provider._sandbox import demo
from ckpt_provider._sandbox.daemons import run

ROOT = Path(__file__).parents[2]
SHIPPED = {path.name: path for path in (*ROOT.glob("dags/*.py"), *ROOT.glob("examples/*.*"))}


@pytest.mark.parametrize("words", [[], ["tiles", "run"], ["gc"]])
def test_help_imports_nothing_slow(start, words):
    ended = start(*words, "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).wait()
    imported = set(re.findall(r"\| +(\w+)[\w.]*$", ended.err, re.M))
    assert (ended.code, "Usage: ckpt" in ended.out, "typer" in imported) == (0, True, True)
    assert not imported & {"airflow", "asyncio", "asyncssh", "boto3", "httpx", "pydantic", "pydantic_core", "rich"}


def test_the_version(ckpt):
    assert ckpt("--version").out == f"ckpt {__version__}\n"


def test_the_manual_names_every_exit_code():
    manual = (ROOT / "docs/cli.md").read_text()
    assert all(f"\n| {code} |" in manual for code in Exit)


def test_a_bug_keeps_its_traceback_and_has_a_code_of_its_own(monkeypatch, capsys):
    monkeypatch.setattr(_shipped_files, "folder", lambda name: 1 / 0)
    assert app(["init", "."], standalone_mode=False) == Exit.BUG
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_init_copies_everything_and_spares_what_was_changed(ckpt, tmp_path):
    folder = tmp_path / "new/dags"
    first = ckpt("init", folder, "--json")
    assert first.code == 0
    assert first.json["files"].items() >= dict.fromkeys(SHIPPED, "written").items()
    assert all((folder / name).read_bytes() == path.read_bytes() for name, path in SHIPPED.items())
    assert set(ckpt("init", folder, "--json").json["files"].values()) == {"unchanged"}

    (folder / "tiled_array.py").write_text("mine")
    (folder / "ci_tests.py").unlink()
    again = ckpt("init", folder)
    assert (again.code, (folder / "tiled_array.py").read_text()) == (1, "mine")
    assert re.search(r"ci_tests.py +written.*tiled_array.py +kept.*--force", again.out, re.S)

    assert ckpt("init", folder, "--force").code == 0
    assert (folder / "tiled_array.py").read_bytes() == SHIPPED["tiled_array.py"].read_bytes()
    assert not list(folder.glob(".*"))


def test_init_leaves_dags_that_load_before_and_after_its_next_step(ckpt, tmp_path):
    def runs():
        return [list(runpy.run_path(str(dag))["RUNS"]._config.runs) for dag in tmp_path.glob("checkpoint_*.py")]

    examples, config = re.search(r"copy one of (.+) to (\S+),", ckpt("init", tmp_path).out).groups()
    assert (examples, runs()) == ("easyr1.yaml, huggingface.yaml, hulk.yaml, lightning.yaml, m4.yaml", [[]] * 3)
    for example in examples.split(", "):
        shutil.copy(tmp_path / example, config)
        assert runs() == [[Path(example).stem]] * 3
    again = ckpt("init", tmp_path, "--force")
    assert (again.code, "is valid. Its runs: m4" in again.out, "copy one of" in again.out) == (0, True, False)

    Path(config).write_text("runs:\n  a: {path: /a, keep_lats: 1}\n")
    broken = ckpt("init", tmp_path)
    assert (broken.code, "Mend the config" in broken.out, "keep_lats" in broken.out) == (Exit.FAILED, True, True)


def test_init_explains_a_folder_that_cannot_be(ckpt, tmp_path):
    (tmp_path / "file").touch()
    assert ckpt("init", tmp_path / "file").code == Exit.MISTAKE
    below = ckpt("init", tmp_path / "file/dags")
    assert (below.code, below.err) == (Exit.MISSING, f"ckpt: Not a directory: {tmp_path}/file/dags\n")


def test_init_works_from_the_wheel(start, tmp_path):
    run([Path(sys.executable).with_name("uv"), "build", "--wheel", "--out-dir", tmp_path, ROOT])
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "site/ckpt_provider/examples/later.yaml").touch()
    ended = start("init", tmp_path / "dags", env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}).wait()
    assert ended.code == 0
    assert {path.name for path in (tmp_path / "dags").iterdir()} >= {*SHIPPED, "later.yaml"}


def test_demo_hands_on_ui(ckpt, monkeypatch):
    calls = []
    monkeypatch.setattr(demo, "main", calls.append)
    assert (ckpt("demo").code, ckpt("demo", "--ui").code, calls) == (0, 0, [False, True])


def test_demo_says_what_to_install(ckpt, tmp_path, monkeypatch):
    advice = "Install its extra: pip install 'airflow-provider-ckpt[demo]'"
    monkeypatch.setitem(sys.modules, "ckpt_provider._sandbox.demo", None)
    assert advice in ckpt("demo").err

    record = tmp_path / "airflow_provider_ckpt-1.dist-info/METADATA"
    record.parent.mkdir()
    record.write_text("Requires-Dist: absent[s3]>=1; extra == 'demo'\nRequires-Dist: other; extra == 'mcli'\n")
    monkeypatch.syspath_prepend(tmp_path)
    ended = ckpt("demo")
    assert (ended.code, ended.err) == (Exit.MISSING, f"ckpt: the demo needs absent. {advice}\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["tiles", "cancel", "--tile-output", ""], "--tile-output has no value"),
        (["tiles", "cancel", "-d", ""], "--directory has no value"),
        (["gc", ".", "--allowed-paths", ""], "--allowed-paths has no value"),
        (["gc", "run ", "--delete"], "ends with a space"),
    ],
)
def test_a_value_that_would_name_another_place_is_refused(ckpt, words, cause):
    ended = ckpt(*words)
    assert (ended.code, cause in ended.err) == (2, True)
