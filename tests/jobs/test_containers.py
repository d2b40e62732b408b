"""``image``, with stand-ins for the two programs. `make test-sites` has a real Apptainer."""

import subprocess

import pytest

from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.slurm import script_checks
from ckpt_provider._engine.slurm.container import Container
from ckpt_provider._engine.slurm.script import Script
from ckpt_provider.errors import InputError, JobFailedError
from tests.support import containers


class Node:
    """Runs a launcher here, as a job in ``work`` would."""

    def __init__(self, folder):
        self.bin, self.work = folder / "bin", folder / "work"
        self.bin.mkdir()
        self.work.mkdir()

    def call(self, programs, container, shared="", **variables):
        calls = containers.install(self, *programs)
        env = {"PATH": f"{self.bin}:/usr/bin:/bin", "HOME": "/home/me", "SLURM_SUBMIT_DIR": "/w", **variables}
        argv = [*container.launcher(shared), "sh", "-c", 'echo "${TMPDIR-unset}"']
        self.said = subprocess.run(argv, env=env, cwd=self.work, capture_output=True, text=True, check=True).stdout
        return calls()[-1]


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize(
    ("image", "for_apptainer", "for_pyxis"),
    [
        ("python:3.12", "docker://python:3.12", "python:3.12"),
        ("team/torch", "docker://team/torch", "team/torch"),
        ("nvcr.io/nvidia/torch:2", "docker://nvcr.io/nvidia/torch:2", "nvcr.io#nvidia/torch:2"),
        ("nvcr.io#nvidia/torch:2", "docker://nvcr.io/nvidia/torch:2", "nvcr.io#nvidia/torch:2"),
        ("docker://localhost:5000/a", "docker://localhost:5000/a", "localhost:5000#a"),
        ("oras://r.example/a.sif", "oras://r.example/a.sif", "oras://r.example/a.sif"),
        ("~/a $(b)", "/home/me/a $(b)", "/home/me/a $(b)"),
        ("./box", "/w/box", "/w/box"),
        ("images/a.sif", "/w/images/a.sif", "/w/images/a.sif"),
    ],
)
def test_each_program_gets_the_image_in_its_own_spelling(node, image, for_apptainer, for_pyxis):
    both = ("apptainer", "srun")
    assert node.call(both, Container(image)) == f"apptainer exec {for_apptainer}"
    assert node.call(both, Container(image, "pyxis")) == f"srun --ntasks=1 --container-image={for_pyxis}"


def test_a_squashfs_file_goes_to_pyxis_with_the_jobs_cpus_and_mounts(node):
    container = Container("/a.sqsh", mounts=["/data", "~/in:/in:ro", "ref:ro"])
    call = node.call(("apptainer", "srun"), container, SLURM_CPUS_PER_TASK="6", SLURM_JOB_NUM_NODES="2")
    mounts = "--container-mounts=/data:/data,/home/me/in:/in:ro,/w/ref:/w/ref:ro"
    assert call == f"srun --ntasks=1 --nodes=1 --cpus-per-task=6 {mounts} --container-image=/a.sqsh"


def test_tmpdir_comes_with_its_folder_or_not_at_all(node):
    work = node.work
    assert node.call(["apptainer"], Container("/a"), TMPDIR=str(work)) == f"apptainer exec --bind {work}:{work} /a"
    assert node.said == f"{work}\n"
    assert node.call(["apptainer"], Container("/a"), TMPDIR=f"{work}/gone") == "apptainer exec /a"
    assert node.said == "unset\n"


def test_each_folder_is_mounted_once_by_a_path_that_the_programs_can_take(node, tmp_path):
    for folder in ("work/a,b/c", "work/inner", "real"):
        (tmp_path / folder).mkdir(parents=True)
    (node.work / "link").symlink_to(tmp_path / "real")
    paths = {"A": "a,b/c", "B": "inner/.ckpt/jobs/1", "C": "link/model.pt"}
    call = node.call(["apptainer"], Container("/a"), "A B C D", **{k: f"{node.work}/{v}" for k, v in paths.items()})
    assert call == f"apptainer exec --bind {node.work}:{node.work} --bind {tmp_path}/real:{tmp_path}/real /a"


@pytest.mark.parametrize("program", ["apptainer", "srun"])
def test_a_job_keeps_its_folder_arguments_and_variables(site, program):
    calls = containers.install(site, program)
    text = "$(touch x) 'a,b'\n\"c\""
    command = 'printf "%s|" "$IN_IMAGE" "$LANG" "$TEXT" "$1" > said'
    arguments = {"env": {"LANG": "C", "TEXT": text}, "script_args": [text], "options": {"gres": "gpu:1"}}
    site.job(command=command, image="python:3.12", **arguments).finish()
    assert site.read("said") == f"yes|C|{text}|{text}|"
    (call,) = calls()
    assert f"{site.work}:{site.work}" in call
    assert ("--nv" in call) == (program == "apptainer")


def test_what_the_node_or_the_image_lacks_is_named(site):
    with pytest.raises(JobFailedError, match=r"the image a\.sif needs Apptainer, which this node lacks"):
        site.job(command="true", image="a.sif").finish()
    containers.install(site, "apptainer")
    with pytest.raises(JobFailedError, match="the image has no /bin/nosh"):
        site.job("other", command="#!/bin/nosh\ntrue", image="a.sif").finish()


def test_tiles_and_their_validation_run_in_the_image(site):
    calls = containers.install(site, "apptainer")
    site.write("out/tile1.h5", "bad")
    arguments = {"script_path": None, "command": 'echo "$IN_IMAGE $TILE" > "$TILE_OUTPUT"', "tiles": "1-2"}
    site.campaign(**arguments, image="a.sif", validate='grep -q "^$IN_IMAGE " "$TILE_OUTPUT"').finish()
    assert site.outputs() == {1: "yes 1\n", 2: "yes 2\n"}
    assert len(calls()) == 5


def test_a_sweeps_item_brings_its_values_and_its_folder_and_is_billed(site, tmp_path):
    calls = containers.install(site, "apptainer")
    site.write(tmp_path / "raw/a $b.txt", "sample")
    command = 'echo "$IN_IMAGE $ITEM_STEM $(<"$ITEM_PATH")" > "$ITEM_OUTPUT"'
    run = site.sweep(items_glob=f"{tmp_path}/raw/*", item_output="out/{stem}", command=command, image="a.sif")
    assert run.finish()["cost"]["jobs"] == 1
    assert site.read("out/a $b") == "yes a $b sample\n"
    assert f"--bind {tmp_path}/raw:{tmp_path}/raw " in calls()[0]


def test_a_sweep_sees_the_outputs_of_the_one_before(site, tmp_path):
    calls = containers.install(site, "apptainer")
    site.write(tmp_path / "models/a.pt", "model")
    listed = [{"name": "a", "previous_output": f"{tmp_path}/models/a.pt"}]
    command = 'cp "$ITEM_PREVIOUS_OUTPUT" "$ITEM_OUTPUT"'
    assert site.sweep(items=listed, item_output="out/{name}", command=command, image="a.sif").finish()["complete"]
    assert f"--bind {tmp_path}/models:{tmp_path}/models " in calls()[0]


def test_an_image_that_cannot_start_condemns_no_output(site):
    containers.install(site, "apptainer")
    site.tile_script()
    site.write("out/tile1.h5", "good")
    result = site.campaign(tiles="1", image="broken.sif", validate="true", max_attempts=1).finish()
    assert (site.outputs(), result["unfinished_tiles"]) == ({1: "good"}, "1")
    assert "could not open image" in result["failures"][0]["examples"][0]


def test_an_eval_sees_its_checkpoint_and_its_results(site, run, tmp_path):
    calls = containers.install(site, "apptainer")
    run.save("hf", 10)
    (tmp_path / "results").mkdir()
    spec = {"command": 'echo "{\\"$IN_IMAGE\\": $CKPT_STEP}" > "$CKPT_METRICS"', "workdir": site.work / "out"}
    result = run.evals(evals={"qa": spec | {"image": "a.sif"}}, results_dir=str(tmp_path / "results")).finish()
    (done,) = result["evals"]
    assert done["metrics"] == {"yes": 10}
    assert all(f"--bind {folder}:{folder} " in calls()[0] for folder in (run.root, done["results"]))


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        ("srun python train.py", True),
        ("A=1 /usr/bin/srun -n2 a", True),
        ('head="$(scontrol show hostnames | head -1)"', True),
        ("if x; then scontrol requeue 1; fi", True),
        ("echo 'first; srun it'  # srun a", False),
        ('echo "submit with; sbatch a"', False),
        ("command -v srun >/dev/null", False),
        ("squeue = []", False),
    ],
)
def test_slurms_commands_are_refused_inside_an_image(line, is_refused):
    if is_refused:
        with pytest.raises(InputError, match="would run inside the image"):
            script_checks.refuse_slurm_commands(Script.of_command(line))
    else:
        script_checks.refuse_slurm_commands(Script.of_command(line))


@pytest.mark.parametrize(
    "arguments", [{"image": "--fakeroot"}, {"container": "docker"}, {"mounts": "/a:b"}, {"mounts": [":/a", "/a,b"]}]
)
def test_bad_arguments(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        JobRequest.read(**{"command": "true", "image": "a"} | arguments)
