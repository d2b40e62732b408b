"""The ready DAG on both back ends, with ``dag.test()``."""

import shutil
import sys
from pathlib import Path

import pytest

both_backends = pytest.mark.parametrize("backend", ["mcli", "slurm"])


@pytest.fixture
def trigger(inline, site, platform, repository, monkeypatch):
    tools = Path(sys.executable).parent
    monkeypatch.setenv("PATH", str(tools), prepend=":")
    site.connect(setup=site.setup.replace("PATH=", f"PATH={tools}:"))
    form = {
        "repository": str(repository.path),
        "ssh_conn_id": "cluster",
        "workdir": str(site.work),
        "poll_interval": 0.3,
    }

    def run(**conf):
        outcome = inline.run("ci_tests", **form | conf)
        verdict = outcome.xcoms["verdict", "verdict"]
        assert outcome.states["verdict"] == ("success" if verdict["passed"] else "failed")
        return verdict["cells"]

    return run


def job_log(site):
    return "".join(path.read_text() for path in site.work.glob("ci-logs/*.out"))


@both_backends
def test_a_branch_a_commit_and_a_pull_request_get_their_verdicts(trigger, repository, backend):
    (branch,) = trigger(backend=backend, git_branch="main", pytest_command="coverage run --include=tiny.py -m pytest")
    assert (branch["passed"], branch["counts"]["passed"], branch["coverage"]) == (True, 2, 75.0)
    (commit,) = trigger(backend=backend, git_commit=repository.failing_commit)
    assert (commit["passed"], commit["failed_tests"]) == (False, ["test_tiny.py::test_oblong"])
    (pull,) = trigger(backend=backend, pr_number=7, git_commit=repository.failing_commit)
    assert (pull["passed"], pull["counts"]["passed"]) == (True, 3)


def test_the_matrix_is_images_by_markers(trigger, platform):
    cells = trigger(git_branch="broken", images=["a:1", "b:2"], marker_sets=["gpu", "not gpu"])
    expected = [("a:1", "gpu", False), ("a:1", "not gpu", True), ("b:2", "gpu", False), ("b:2", "not gpu", True)]
    assert [(cell["image"], cell["markers"], cell["passed"]) for cell in cells] == expected
    assert sorted(run.given["image"] for run in platform.runs) == ["a:1", "a:1", "b:2", "b:2"]


@both_backends
def test_markers_pass_through_airflow_as_text(trigger, site, platform, backend):
    markers = f'gpu and not "slow" $(touch {site.work}/x) {{{{ 6 * 7 }}}}'
    trigger(backend=backend, pytest_command="printf <%s>", pytest_markers=markers)
    assert f"<-m><{markers}>" in (platform.runs[0].log().decode() if backend == "mcli" else job_log(site))
    assert not (site.work / "x").exists()


@both_backends
def test_a_silent_run_is_stopped(trigger, site, platform, backend):
    (cell,) = trigger(backend=backend, pytest_command="sleep 600", timeout=2, queue_timeout=600)
    assert not cell["passed"]
    assert [run.status for run in platform.runs] == (["STOPPED"] if backend == "mcli" else [])
    site.await_empty_queue()


def test_slurm_gives_the_gpus_that_set_the_world_size(trigger, site):
    launcher = "sh -c 'echo {world_size} ranks on $SLURM_GPUS_ON_NODE'"
    assert trigger(backend="slurm", gpu_num=3, gpu_type="toy", pytest_command="true", launcher=launcher)[0]["passed"]
    assert "3 ranks on 3" in job_log(site)


class TestImagesOnSlurm:
    """Neither runtime is installed. These stand-ins note their arguments, and run the command outside any image."""

    def mount(self, repository):
        """The repository's own name holds a space."""
        return f"{repository.path.parent}:{repository.path.parent}"

    def stand_in(self, site, name, text):
        (site.bin / name).write_text(f'#!/bin/bash\n{text}\necho "{name} ${{*:1:$#-3}}"\nexec "${{@: -3}}"\n')
        (site.bin / name).chmod(0o755)

    def test_with_no_runtime_it_is_refused(self, trigger, site):
        assert not trigger(backend="slurm", image="python:3.11")[0]["passed"]
        assert "the image python:3.11 needs Apptainer or Pyxis, which this node lacks" in job_log(site)

    def test_apptainer(self, trigger, site, repository):
        self.stand_in(site, "apptainer", "")
        assert trigger(backend="slurm", image="python:3.11", gpu_num=1)[0]["counts"]["passed"] == 2
        assert f"apptainer exec --nv --bind {self.mount(repository)} docker://python:3.11\n" in job_log(site)

    def test_pyxis(self, trigger, site, repository):
        self.stand_in(site, "srun", '[ "$1" = --help ] && exec echo --container-image=IMAGE')
        assert trigger(backend="slurm", image="registry.example.org/team/torch:2", cpus=2)[0]["passed"]
        options = f"--ntasks=1 --cpus-per-task=2 --container-mounts={self.mount(repository)}"
        assert f"srun {options} --container-image=registry.example.org#team/torch:2\n" in job_log(site)


@pytest.mark.parametrize("written", ["~/src/model", "src/model"])
def test_a_folder_on_the_cluster_is_not_taken_for_a_name_on_github(trigger, site, repository, written):
    site.connect(
        setup=f"{site.setup} HOME={site.work} GIT_ALLOW_PROTOCOL=file PATH={Path(sys.executable).parent}:$PATH"
    )
    shutil.copytree(repository.path, site.work / "src/model")
    assert trigger(backend="slurm", repository=written, pytest_command="test -e tiny.py")[0]["passed"]
    assert f" of {site.work}/src/model\n" in job_log(site)


def test_the_schedule_and_the_defaults_come_from_airflows_config(inline, monkeypatch, tmp_path):
    assert inline.bag.dags["ci_tests"].schedule is None
    (tmp_path / "ci.yaml").write_text("repository: a/b\ninstall: [make, make install]\nimages: [x, y]\n")
    monkeypatch.setenv("AIRFLOW__CKPT__CI_TESTS_SCHEDULE", "0 3 * * *")
    monkeypatch.setenv("AIRFLOW__CKPT__CI_TESTS_DEFAULTS", str(tmp_path / "ci.yaml"))
    dag = inline.bag.dags["ci_tests"]
    assert (dag.schedule, dag.params["install"], dag.params["images"]) == (
        "0 3 * * *",
        "make\nmake install",
        ["x", "y"],
    )
