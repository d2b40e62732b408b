"""The documentation's examples run, and the wheel holds what it must."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest

from ckpt_provider._sandbox import daemons

ROOT = Path(__file__).parents[1]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)[1]


@pytest.fixture
def run_example(inline, site, dags_folder):
    def start(page, dag_id):
        site.connect(setup=f"{site.setup} HOME={site.work}")
        dag = dags_folder / "example.py"
        dag.write_text(example(page, "python") + "for task in dag.tasks: task.poll_interval = 0.3\n")
        dag.write_text(dag.read_text().replace("):\n", ") as dag:\n", 1))
        site.callback(dag.unlink, missing_ok=True)
        return set(inline.run(dag_id).states.values())

    return start


def test_the_readmes_dag_runs_the_manuals_script(run_example, site):
    site.write("run/tile.sh", example("docs/tiles.md", "sh"))
    Path(site.write("run/simulate", '#!/bin/sh\necho "$2" > "$4"\n')).chmod(0o755)
    (site.work / "run/out").mkdir()
    assert run_example("README.md", "my_tiles") == {"success"}
    assert site.read("run/out/tile64.h5") == "64\n"


def test_the_jobs_example_runs(run_example, site):
    assert run_example("docs/jobs.md", "my_jobs") == {"success"}
    assert site.read("all.txt").splitlines() == [f"seed 7, task {task}" for task in range(10)]


def test_the_checkpoint_examples_run(run_example, run, site, bucket):
    bucket.client.create_bucket(Bucket="my-bucket")
    Path(site.write("bin/python", '#!/bin/sh\necho "$@" > trained\n')).chmod(0o755)
    site.setup += f"; export PATH={site.work}/bin:$PATH"
    run.save("hf", 500, 1000, 1500, 2000)
    for page, dag_id in (("lifecycle", "my_lifecycle"), ("s3", "my_sync"), ("checkpoints", "my_gc")):
        assert run_example(f"docs/{page}.md", dag_id) == {"success"}
    assert run.names() == {f"checkpoint-{step}" for step in (1000, 1500, 2000)}
    assert run.plan().row(1000)["metrics"]["size.kib"] > 0
    assert run_example("docs/resume.md", "my_training") == {"success"}
    assert site.read("trained").split()[-2:] == ["--resume_from_checkpoint", f"{run.root}/checkpoint-2000"]


@pytest.mark.parametrize("page", ["README.md", "docs/checkpoints.md", "docs/lifecycle.md"])
def test_the_manuals_configs_are_valid(page, inline, site, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CKPT__CHECKPOINTS_CONFIG", site.write("c.yaml", example(page, "yaml")))
    assert not inline.bag.import_errors
    assert "big" in inline.bag.dags["checkpoint_admin"].params.get_param("run").schema["enum"]


def test_the_mcli_example_runs(run_example, platform):
    assert run_example("docs/mcli.md", "my_run") == {"success"}
    assert platform.runs[0].log() == b"hello from the cluster\n"


def test_the_wheel_holds_every_file_of_the_package_and_the_dags(tmp_path):
    daemons.run([shutil.which("uv", path=ROOT / ".venv/bin"), "build", "--wheel", "--out-dir", tmp_path, ROOT])
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    files = [path for path in (ROOT / "ckpt_provider").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {str(path.relative_to(ROOT)) for path in files} <= names
    assert {f"ckpt_provider/dags/{path.name}" for path in ROOT.glob("dags/*.py")} <= names
    plugin = [path for path in ROOT.glob("plugins/ckpt_ui/**/*") if path.is_file() and path.suffix != ".pyc"]
    assert {"ckpt_ui/static/tiles/index.html", *(str(path.relative_to(ROOT / "plugins")) for path in plugin)} <= names
