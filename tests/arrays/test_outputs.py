"""Done means done: sizes, validation, and outputs that go away."""

import os
from collections import Counter

import pytest

from ckpt_provider._engine.arrays import report

VALIDATE = 'echo "$TILE ${SLURM_JOB_ID:+on a node}" >> validated; grep -qr "tile $TILE" "$TILE_OUTPUT"'


def aside(site):
    return sorted(path.read_text() for path in site.work.glob("out/.ckpt/tiles/*/aside/*/*"))


def validations(site):
    assert all(line.endswith("on a node") for line in site.read("validated").splitlines())
    return Counter(int(line.split()[0]) for line in site.read("validated").splitlines())


@pytest.mark.parametrize("check", [{"min_size": "5B"}, {"validate": VALIDATE}], ids=str)
@pytest.mark.parametrize("pack", [1, 3])
def test_a_bad_output_is_moved_aside_and_made_again_whether_old_or_new(site, check, pack):
    site.tile_script("(( BOX == 3 )) && once short && { echo new > out/tileBOX.h5; exit 0; }")
    site.write("out/tile1.h5", "tile 1, old")
    site.write("out/tile2.h5", "old")
    result = site.campaign(tiles="1-4", tiles_per_job=pack, max_attempts=2, **check).finish()
    assert (result["complete"], result["skipped"], result["resubmits"]) == (True, 1, 1)
    assert site.outputs() == {1: "tile 1, old", 2: "tile 2\n", 3: "tile 3\n", 4: "tile 4\n"}
    assert (aside(site), site.starts()) == (["new\n", "old"], {2: 1, 3: 2, 4: 1})


def test_an_unchanged_output_is_validated_once_for_each_command(site):
    site.tile_script()
    site.write("out/tile1.h5", "tile 1")
    for name in ("first", "second"):
        site.campaign(name, tiles="1-3", validate=VALIDATE).finish()
    assert (validations(site), len(site.calls("sbatch"))) == ({1: 1, 2: 1, 3: 1}, 2)
    site.write("out/tile2.h5", "tile 9\n")
    site.campaign("changed", tiles="1-3", validate=VALIDATE).finish()
    assert (validations(site), site.starts()) == ({1: 1, 2: 3, 3: 1}, {2: 2, 3: 1})
    site.campaign("stricter", tiles="1-3", validate=f"{VALIDATE} # now stricter").finish()
    assert validations(site) == {1: 2, 2: 4, 3: 2}


def test_a_folder_is_measured_and_validated_by_the_files_in_it(site):
    site.write("t.sh", "#!/bin/sh\nmkdir -p out/$TILE/a; echo tile $TILE | tee out/$TILE/a/x > out/$TILE/y")
    (site.work / "out/2").mkdir()
    arguments = {"script_path": "t.sh", "tiles": "1-2", "tile_output": "out/{tile}", "validate": VALIDATE}
    for name in ("first", "second"):
        assert site.campaign(name, min_size="14B", **arguments).finish()["complete"]
    assert validations(site) == {1: 1, 2: 1}


def test_many_old_outputs_are_validated_in_few_jobs_and_a_backfill_knows_what_is_not(site):
    site.tile_script()
    for tile in range(1, 41):
        site.write(f"out/tile{tile}.h5", f"tile {tile}")
    result = site.campaign(tiles="1-30", all_tiles="1-40", max_running=2, validate=VALIDATE).finish()
    assert (result["done"], result["missing_tiles"], site.starts()) == (30, "31-40", {})
    (call,) = site.calls("sbatch")
    assert "--array=0-1%2" in call


def test_a_validate_that_cannot_run_fails_the_run_and_costs_no_output(site):
    site.tile_script()
    site.write("out/tile1.h5", "tile 1")
    text = report.failure_text(site.campaign(tiles="1-2", validate="h5chekc", max_attempts=1).finish())
    assert "exited with code 127: 1-2" in text
    assert "h5chekc: command not found" in text
    assert site.campaign("mended", tiles="1-2", validate=VALIDATE).finish()["complete"]
    assert (aside(site), site.starts()) == ([], {2: 1})


def test_errors_name_the_file_and_the_log_where_it_now_is(site):
    site.write("t.sh", "#!/bin/sh\n#SBATCH -o out/%a/log\necho ran $TILE; [ $TILE = 2 ]")
    arguments = {"script_path": "t.sh", "max_attempts": 1, "output_wait": 0}
    result = site.campaign(
        tiles="1-2", tile_output="out/{tile}", validate="echo no result; false", **arguments
    ).finish()
    text = report.failure_text(result)
    assert f"{site.work}/out/2 failed validate with code 1: no result" in text
    logs = {tile: log for group in result["failures"] for tile, log in group["logs"].items()}
    assert [site.read(logs[tile])[:5] for tile in "12"] == ["ran 1", "ran 2"]
    assert all("/aside/" in log and f"log: {log}" in text for log in logs.values())
    text = report.failure_text(site.campaign("typo", tiles="2", tile_output="out/{tile:03d}.h5", **arguments).finish())
    assert f"looked for {site.work}/out/002.h5" in text


@pytest.mark.parametrize(("full", "empty"), [("tile", "2-3"), ("", "")])
def test_empty_outputs_count_and_are_warned_of_among_full_ones(site, full, empty):
    site.write("t.sh", "#!/bin/sh\n: > out/$TILE")
    site.write("out/1", full)
    site.write("out/2", "")
    run = site.campaign(script_path="t.sh", tiles="1-3", tile_output="out/{tile}")
    result = run.finish()
    assert (result["complete"], result["empty_tiles"], "tiles 2-3 are empty" in run.log) == (True, empty, bool(empty))


def test_a_link_to_nothing_is_warned_of_as_empty(site):
    site.tile_script()
    (site.work / "out/tile2.h5").symlink_to(site.work / "purged")
    assert site.campaign(tiles="1-2").finish()["empty_tiles"] == "2"


def test_an_output_that_goes_during_the_run_is_made_again(site):
    site.tile_script("(( BOX == 3 )) && gate")
    site.write("out/tile1.h5", "old")
    run = site.campaign(tiles="1-3", output_wait=0)
    run.until(lambda: run.published["progress"]["done"] == 2)
    for tile in (1, 2):
        os.remove(site.work / f"out/tile{tile}.h5")
    site.open_gate()
    assert run.finish()["complete"]
    assert (len(site.outputs()), site.starts()) == (3, {1: 1, 2: 2, 3: 1})
    assert f"tile 1 lost its output; {site.work}/out/tile1.h5 is gone" in run.log


def test_tiles_that_remove_each_others_outputs_do_not_run_for_ever(site):
    site.tile_script("rm -f out/tile*")
    site.write("out/tile1.h5", "old")
    result = site.campaign(tiles="1-2", max_attempts=2).finish()
    assert ([each["cause"] for each in result["failures"]], result["complete"]) == (["lost its output"], False)


def test_a_wrong_full_set_can_be_corrected(site):
    site.tile_script()
    assert site.campaign(tiles="0-2", all_tiles="0-8").finish()["missing_tiles"] == "3-8"
    unchanged = site.campaign("unchanged", all_tiles="0-2")
    assert not unchanged.finish()["complete"]
    assert "run once with reset_all_tiles" in unchanged.log
    assert site.campaign("reset", all_tiles="0-2", reset_all_tiles=True).finish()["complete"]
    assert site.campaign("later", tiles="1").finish()["complete"]
