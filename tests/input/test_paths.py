"""Folders with every awkward character in their names, on a real Slurm."""

import os

import pytest

from tests.support import trees
from tests.support.training_run import TrainingRun

ODD = """été 50%j [a] it's "so" $x"""


@pytest.fixture
def odd(site):
    site.work = site.work / ODD
    (site.work / "out").mkdir(parents=True)
    return site


def from_home(site, path):
    return f"~/{os.path.relpath(path, site.sshd.home)}"


@pytest.mark.parametrize("options", [{}, {"output": "my logs/é.out"}], ids=["our log", "own log"])
def test_a_job(odd, options):
    odd.write(f"{ODD}.sh", '#!/bin/bash\necho "in $PWD with $1 and $WORD"')
    arguments = {"workdir": f"{odd.work}/", "script_args": [ODD], "env": {"WORD": ODD}, "options": options}
    run = odd.job(script_path=f"{ODD}.sh", **arguments)
    run.finish()
    line = f"in {odd.work} with {ODD} and {ODD}"
    assert line in run.log
    assert [log.read_text() for log in odd.work.rglob("*.out") if log.stat().st_size] == [f"{line}\n"]


def test_a_campaign(odd):
    odd.write("t BOX.sh", '#!/bin/bash\n#SBATCH -o "my logs/BOX.log"\necho "tile BOX" | tee "out/é [BOX] 5%d"')
    arguments = {"script_path": "t BOX.sh", "tile_output": "out/é [{tile}] 5%d", "tiles_per_job": "2"}
    odd.campaign(workdir=f"{from_home(odd, odd.work)}/", tiles="1 - 2, 9", **arguments).finish()
    for tile in (1, 2, 9):
        assert odd.read(f"out/é [{tile}] 5%d") == odd.read(f"my logs/{tile}.log") == f"tile {tile}\n"


def test_a_tilde_in_a_directive_is_the_home_folder(site):
    home = from_home(site, site.work)
    site.job(command=f"#SBATCH --output={home}/logs/a.log\npwd -P", options={"chdir": f"{home}/out/"}).finish()
    assert site.read("logs/a.log") == f"{site.work}/out\n"
    assert not list(site.work.rglob("~"))


def test_an_eval_and_a_collection(odd):
    run = TrainingRun(odd)
    run.save("hf", 10, 20)
    evals = {"qa": {"command": 'ls "$CKPT_PATH" > listing', "workdir": odd.work}}
    run.evals(path=f"{from_home(odd, run.root)}/", evals=evals, checkpoint=" 10 ").finish()
    assert odd.read("listing").split() == sorted(name.partition("/")[2] for name in trees.SAVES["hf"](10))
    assert run.collect(path=f"{run.root}/", keep_last="1", require_evals="{'qa': '1'}")["deleted"] == ["checkpoint-10"]
