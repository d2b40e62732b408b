"""What is found before a campaign's prepare job, and which tiles its form stands for."""

import pytest

from ckpt_provider._engine.arrays import preflight
from ckpt_provider._engine.arrays.scola import CampaignRequest, Cube
from ckpt_provider.errors import InputError


class Lines(list):
    def info(self, message, *arguments):
        self.append(message % arguments)

    warning = info


@pytest.fixture
def check(site):
    def run(tile="", prepare="", merge="", *, cancel_with=True, **arguments):
        site.tile_script(header=tile)
        site.write("prepare.sh", f"#!/bin/sh\n{prepare}\n")
        site.write("merge.sh", f"#!/bin/sh\n{merge}\n")
        usual = {"workdir": site.work, "script_path": "scripts/tile.sh", "tile_output": "out/tile{tile}.h5"}
        merge_script, log = arguments.pop("merge_script", "merge.sh"), Lines()
        request = CampaignRequest.read(**usual | {"all_tiles": "1-8"} | arguments)
        before = site.queue("--states=all")
        try:
            site.run(preflight.check(site.host(), request, "prepare.sh", merge_script, log, cancel_with=cancel_with))
        finally:
            assert set(site.queue("--states=all")) <= set(before), "nothing is submitted"
        return "\n".join(log)

    return run


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"tiles": "7-9"}, "tile 9 is not in the campaign, which is 1-8. If they belong to it, give the whole"),
        ({"all_tiles": None}, "say which tiles there are"),
        ({"redo": "9"}, "redo names 9"),
        ({"tile_output": "nowhere/{tile}"}, "the output folder .*nowhere does not exist"),
        ({"validate": "if"}, "validate is not valid bash"),
        ({"options": {"partition": "nope"}}, "would refuse .*tile.sh.*[Ii]nvalid partition"),
        ({"options": {"mem": "lots"}}, "would refuse .*tile.sh.*--mem"),
        ({"options": {"mem": "9T"}}, "would refuse .*tile.sh.*not available"),
        ({"options": {"time": "20:00:00"}, "tiles_per_job": 2}, "exceed the partition's"),
        ({"tile": "#SBATCH --account=nobody"}, "would refuse .*tile.sh.*Invalid account"),
        ({"tile": 'sbatch "$0"'}, "submits the script again"),
        ({"prepare": "#SBATCH --wait"}, "remove --wait from .*prepare.sh"),
        ({"prepare": 'sbatch "$0"'}, "prepare.sh.*submits the script again"),
        ({"merge": 'sbatch "$0"'}, "merge.sh.*submits the script again"),
        ({"merge": "#SBATCH --array=1-2\n/usr/bin/scancel $SLURM_JOB_ID"}, "merge.sh.*can reach every task"),
        ({"merge": "#SBATCH --array=x"}, "cannot read"),
        ({"merge": "#SBATCH --partition=nope"}, "would refuse .*merge.sh"),
        ({"script_path": "made.sh", "prepare": "touch remade.sh made.sh.bak"}, "made.sh does not exist.*name it in"),
        ({"merge_script": "made.sh"}, "made.sh does not exist"),
        ({"script_path": "made.sh", "prepare": "touch made.sh", "tiles": "9"}, "tile 9 is not in the campaign"),
    ],
)
def test_a_mistake_is_found(check, mistake, message):
    with pytest.raises(InputError, match=message):
        check(**mistake)


def test_tiles_that_earlier_runs_gave_the_campaign_are_in_it(check, site):
    site.tile_script()
    site.write("out/tile9.h5", "")
    site.campaign(tiles="9").finish()
    assert check(tiles="9") == ""


def test_scripts_that_the_prepare_job_names_may_be_missing(check):
    said = check(script_path="made.sh", merge_script="later.sh", prepare="cp x ./made.sh # and later.sh.")
    assert said.count("does not exist yet") == 2


def test_a_released_dag_may_have_a_merge_job_that_submits_itself_again(check):
    assert check(merge='sbatch "$0"', cancel_with=False) == ""


def test_what_may_be_only_a_node_that_is_down_is_a_warning(check):
    assert "could not start" in check(options={"gres": "gpu:9"})


@pytest.mark.parametrize(
    ("form", "array", "tiles", "all_tiles"),
    [
        ({}, None, "1-64", "1-64"),
        ({"tiles": "3"}, None, "3", "1-64"),
        ({"tiles_per_dim": 2}, None, "1-8", "1-8"),
        ({"all_tiles": " 0-99", "tiles_per_dim": 5}, None, "0-99", "0-99"),
        ({}, "0-9", "0-9", "None"),
        ({"tiles": "3"}, "0-9%2", "3", "0-9"),
        ({"tiles_per_dim": 2}, "0-9", "1-8", "1-8"),
        ({"all_tiles": "1-64"}, "0-9", "1-64", "1-64"),
    ],
)
def test_the_tiles_of_a_form(form, array, tiles, all_tiles):
    cube = Cube({"all_tiles": None, "tiles_per_dim": 4} | form)
    sets = {"tiles": form.get("tiles"), "all_tiles": cube.given_all_tiles, "default_all_tiles": cube.default_all_tiles}
    request = CampaignRequest.read(script_path="s", tile_output="{tile}", **sets).completed_by(array)
    assert (str(request.tiles), str(request.all_tiles)) == (tiles, all_tiles)


def test_a_default_never_resets_the_full_set():
    request = CampaignRequest.read(
        script_path="s", tile_output="{tile}", default_all_tiles="1-64", reset_all_tiles=True
    )
    with pytest.raises(InputError, match="reset_all_tiles needs all_tiles"):
        request.completed_by(None)
