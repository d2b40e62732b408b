"""Scripts that are not on the cluster: a file on this machine, or a command."""

import os

import pytest

from ckpt_provider._engine.checkpoints import config_file
from ckpt_provider._engine.slurm import local_script
from ckpt_provider.errors import InputError


def test_every_kind_of_task_sends_a_file_beside_its_dag_untemplated(inline, site, run):
    run.save("hf", 10)
    outcome = inline.run("local_scripts", workdir=str(site.work), path=str(run.root))
    assert set(outcome.states.values()) == {"success"}
    site.await_empty_queue()
    said = {name: site.read(f"out/{name}").split(" 123 ") for name in ("job", "tile7", "train", "hook", "eval1")}
    assert {first for first, _ in said.values()} == {"2 {{ ds }} {% raw"}
    assert [name for _, name in said.values()] == ["note.sh\n"] * 4 + ["eval-qa\n"]


def test_a_campaign_runs_a_command(site):
    command = '#SBATCH --array=1-2\necho "tile BOX" > "$TILE_OUTPUT"'
    assert site.campaign(script_path=None, command=command).finish()["complete"]
    assert site.outputs() == {1: "tile 1\n", 2: "tile 2\n"}


def test_a_campaign_waits_while_its_file_is_away_and_retries_with_the_new_text(site, tmp_path):
    script = tmp_path / "tile.sh"
    script.write_text("#!/bin/sh\nexit 1\n")
    run = site.campaign(script_path=None, local_script=script, tiles="1")
    run.step()
    script.unlink()
    run.until_logged("Waiting, and changing nothing: local_script")
    script.write_text('#!/bin/sh\necho mended > "$TILE_OUTPUT"\n')
    assert run.finish()["resubmits"] == 1
    assert site.outputs() == {1: "mended\n"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "exactly one of script_path, local_script and command"),
        ({"local_script": "again.sh", "command": "true"}, "exactly one of"),
        ({"local_script": "absent.sh"}, r"local_script /.*/absent.sh does not exist on this Airflow machine"),
        ({"local_script": "work"}, "work is not a file"),
        ({"local_script": "pipe"}, "pipe is not a file"),
        ({"local_script": "empty.sh"}, "empty.sh must begin with a line that names its interpreter"),
        ({"local_script": "again.sh"}, "line 2 of .*again.sh.* submits the script again"),
    ],
)
def test_mistakes_are_named_before_anything_is_submitted(site, tmp_path, arguments, cause):
    (tmp_path / "again.sh").write_text("#!/bin/sh\nsbatch again.sh\n")
    (tmp_path / "empty.sh").touch()
    os.mkfifo(tmp_path / "pipe")
    with local_script.beside(str(tmp_path / "dag.py")), pytest.raises(InputError, match=cause):
        site.job(**arguments).finish()
    assert not site.calls("sbatch")


def test_in_the_config_file_a_path_starts_at_that_file(tmp_path):
    file = tmp_path / "checkpoints.yaml"
    file.write_text("defaults: {evals: {a: {local_script: e/a.sh}, b: {local_script: /b.sh}}}\nruns: {r: {path: /r}}")
    evals = config_file.load(str(file)).runs["r"].arguments("eval")["evals"]
    assert evals == {"a": {"local_script": f"{tmp_path}/e/a.sh"}, "b": {"local_script": "/b.sh"}}
