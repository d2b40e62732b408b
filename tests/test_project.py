"""The wheel holds what it must."""

import shutil
import zipfile
from pathlib import Path

from ckpt_provider._sandbox import daemons

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package_and_the_dags(tmp_path):
    daemons.run([shutil.which("uv", path=ROOT / ".venv/bin"), "build", "--wheel", "--out-dir", tmp_path, ROOT])
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    files = [path for path in (ROOT / "ckpt_provider").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {str(path.relative_to(ROOT)) for path in files} <= names
    assert {f"ckpt_provider/dags/{path.name}" for path in ROOT.glob("dags/*.py")} <= names
    plugin = [path for path in ROOT.glob("plugins/ckpt_ui/**/*") if path.is_file() and path.suffix != ".pyc"]
    assert {"ckpt_ui/static/tiles/index.html", *(str(path.relative_to(ROOT / "plugins")) for path in plugin)} <= names
