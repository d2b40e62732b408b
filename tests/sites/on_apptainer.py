"""Apptainer from conda-forge, run by an ordinary user in real jobs. The image is a folder that holds a Debian."""

import shutil

import pytest

from ckpt_provider._engine.checkpoints.resume.training import Training, TrainingRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._sandbox.repository import Repository
from ckpt_provider.errors import JobFailedError
from tests.support.driver import Run
from tests.support.training_run import TrainingRun

INSIDE = "[ $APPTAINER_CONTAINER ] && [ $(id -u) != 0 ] || exit 99"
"""Fails outside a container, and for root."""


@pytest.fixture
def site(apptainer_site):
    return apptainer_site


class TestScriptsThatCallApptainer:
    def command(self, site, inner, *options):
        return f"apptainer exec {' '.join(options)} {site.image} bash -c '{INSIDE}; {inner}'"

    def test_a_job_gives_its_result_and_its_exit_code(self, site):
        job = site.job(command=self.command(site, 'echo "::ckpt-result::$ANSWER"; exit 7'), env={"ANSWER": "42"})
        with pytest.raises(JobFailedError, match="exit code 7"):
            job.finish()
        assert job.memory.reading.result == 42

    def test_a_cancelled_job_ends_its_container(self, site):
        job = site.job(command=self.command(site, 'trap "touch stopped; exit" TERM; touch started; sleep 600 & wait'))
        job.until((site.work / "started").exists)
        job.cancel()
        site.await_empty_queue()
        assert (site.work / "stopped").exists()

    def test_a_campaign_retries_the_tile_that_failed(self, site):
        inner = 'echo "start $TILE" >> events; [ BOX = 2 ] && mkdir once && exit 1; echo "tile BOX" > "$TILE_OUTPUT"'
        site.write("scripts/tile.sh", f"#!/bin/bash\nsrun {self.command(site, inner)}\n")
        assert site.campaign(tiles="1-3", tiles_per_job=2).finish()["complete"]
        assert (site.outputs(), site.starts()) == ({n: f"tile {n}\n" for n in (1, 2, 3)}, {1: 1, 2: 2, 3: 1})

    def test_a_collection_goes_by_the_metrics_of_evals(self, site):
        run = TrainingRun(site)
        run.save("hf", 10, 20, 30)
        site.hand_over()
        inner = r'[ -s "$CKPT_PATH/optimizer.pt" ] && echo {\"loss\": $CKPT_STEP} > "$CKPT_METRICS"'
        spec = {"command": self.command(site, inner), "workdir": str(site.work)}
        assert run.evals(evals={"qa": spec}).finish()["errors"] == []
        run.collect(keep_last=1, keep_best="loss:min:1", require_evals={"qa": 1})
        assert run.names() == {"checkpoint-10", "checkpoint-30"}


class TestTheArgumentImage:
    @pytest.fixture
    def elsewhere(self, site):
        """A folder that Apptainer does not mount by itself."""
        folder = site.work.with_name("elsewhere")
        (folder / "data").mkdir(parents=True)
        (folder / "data/input").write_text("42")
        site.hand_over()
        return folder

    def test_a_job_keeps_its_folder_arguments_and_variables_and_sees_only_what_is_mounted(self, site, elsewhere):
        command = f"""{INSIDE}
            [ ! -e {elsewhere} ] && ! touch /data/new || exit 98
            printf '%s\\n' "$PWD" "$1" "$ODD" "$(cat /data/input)" > seen
            exit 7
        """
        odd = "a, b $(touch x) `touch x` 'c\""
        arguments = {"script_args": [odd], "env": {"ODD": odd}, "mounts": [f"{elsewhere}/data:/data:ro"]}
        with pytest.raises(JobFailedError, match="exit code 7"):
            site.job(command=command, image=site.image, **arguments).finish()
        assert site.read("seen").splitlines() == [str(site.work), odd, odd, "42"]
        assert not (site.work / "x").exists()

    def test_a_campaign_writes_and_validates_outside_its_workdir(self, site, elsewhere):
        command = f"""{INSIDE}
            echo "start $TILE" >> events
            (( TILE == 2 )) && mkdir once && echo bad > "$TILE_OUTPUT" || echo good > "$TILE_OUTPUT"
        """
        site.write("scripts/tile.sh", f"#!/bin/bash\n{command}")
        arguments = {"tile_output": f"{elsewhere}/{{tile}}.txt", "validate": f'{INSIDE}; grep good "$TILE_OUTPUT"'}
        assert site.campaign(tiles="1-3", tiles_per_job=2, image=site.image, **arguments).finish()["complete"]
        assert site.starts() == {1: 1, 2: 2, 3: 1}
        assert [path.read_text() for path in elsewhere.glob("*.txt")] == ["good\n"] * 3

    def test_an_eval_sees_its_checkpoint_and_its_results(self, site, elsewhere):
        run = TrainingRun(site)
        run.save("hf", 10)
        site.hand_over()
        command = rf'{INSIDE}; [ -s "$CKPT_PATH/optimizer.pt" ] && echo {{\"loss\": 3}} > "$CKPT_METRICS"'
        spec = {"command": command, "workdir": str(site.work / "out"), "image": site.image}
        (done,) = run.evals(evals={"qa": spec}, results_dir=str(elsewhere)).finish()["evals"]
        assert done["metrics"] == {"loss": 3}

    def test_training_hears_its_warning_and_resumes(self, site, elsewhere):
        shutil.rmtree(elsewhere / "data")
        command = f"""{INSIDE}
            (( CKPT_STEP )) && exec cp "$CKPT_LOAD/__0_0.distcp" loaded
            trap 'cd "$CKPT_ROOT"; mkdir step-1; echo saved | tee step-1/__0_0.distcp step-1/.metadata; kill $!' USR1
            sleep 600 & touch started; wait; exit 0
        """
        arguments = {"path": elsewhere, "workdir": site.work, "start_fresh": True, "image": site.image}
        request = TrainingRequest.read(command=command, warning_signal="B:USR1@60", **arguments)
        training = Run(site.portal, site.host(), Training, request, caller=TaskAttempt(name="train"))
        training.until((site.work / "started").exists)
        site.slurm.run("scancel", "--batch", "--signal=USR1", *site.queue())
        assert (training.finish()["jobs"], site.read("loaded")) == (2, "saved\n")


@pytest.mark.parametrize("variables", ["", "TMPDIR=${HOME%/*}/scratch"], ids=["plain", "TMPDIR outside the image"])
def test_ci_tests_runs_in_the_image(site, inline, variables):
    repository = Repository.create(site.home / "repository")
    (site.home.parent / "scratch").mkdir()
    site.hand_over()
    site.connect(setup=f"{site.setup}; export CI=1 {variables}")
    form = {"backend": "slurm", "ssh_conn_id": "cluster", "workdir": str(site.work), "poll_interval": 0.3}
    form |= {"repository": str(repository.path), "git_branch": "broken", "marker_sets": ["gpu", "not gpu"]}
    command = f"""sh -c '{INSIDE}; python3 -m pytest "$@"' sh"""
    outcome = inline.run("ci_tests", **form, image=site.image, pytest_command=command)
    print(*(path.read_text() for path in site.work.glob("ci-logs/*.out")))
    cells = outcome.xcoms["verdict", "verdict"]["cells"]
    assert [(cell["passed"], cell["failed_tests"]) for cell in cells] == [
        (False, ["test_tiny.py::test_oblong"]),
        (True, []),
    ]
