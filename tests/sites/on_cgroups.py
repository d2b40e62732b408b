"""The kernel kills for memory, by cgroup v2 limits. The files are on NFS here too."""

import pytest

from ckpt_provider.errors import JobFailedError

HOG = "dd if=/dev/zero of=/dev/null bs=100M count=1 status=none"
SMALL = {"mem": "80M"}
"""Too little for the hog, which fits in twice as much."""


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(HOG, id="the script"),
        pytest.param(f"{HOG}; exit 0", id="a child of a script that exits 0"),
        pytest.param(f"srun {HOG}", id="a step"),
        pytest.param(f"srun {HOG} 2>own.log", id="a step with a log of its own"),
    ],
)
def test_a_job_ran_out_of_memory_whichever_of_its_processes_was_killed(guest_site, command):
    with pytest.raises(JobFailedError, match="ran out of memory"):
        guest_site.job(command=command, options=SMALL).finish()


def test_a_job_may_recover_from_a_killed_step_as_under_sbatch(guest_site):
    job = guest_site.job(command=f"srun {HOG} || srun echo a smaller batch", options=SMALL)
    job.finish()
    assert "a smaller batch" in job.log


def attempts(site):
    """The megabytes that each tile had, in each attempt."""
    found = {}
    for tile, megabytes in map(str.split, site.read("events").splitlines()):
        found.setdefault(int(tile), []).append(int(megabytes))
    return found


@pytest.mark.parametrize("tiles_per_job", [1, 6])
def test_a_campaign_gives_more_memory_to_the_tiles_that_were_killed_and_no_others(guest_site, tiles_per_job):
    script = f"""\
        #!/bin/bash
        echo "$TILE $SLURM_MEM_PER_NODE" >> events
        case $TILE in
        1) srun {HOG} || exit ;;
        2) echo half > "$TILE_OUTPUT"; {HOG} || exit 0 ;;
        3) srun {HOG} || exit 0 ;;
        4) mkdir once && exit 1 ;;
        5) {HOG} || exit ;;
        esac
        echo whole > "$TILE_OUTPUT"
        """
    guest_site.write("scripts/tile.sh", script)
    result = guest_site.campaign(tiles="1-6", options=SMALL, tiles_per_job=tiles_per_job, output_wait=0).finish()
    assert result["complete"]
    assert attempts(guest_site) == {1: [80, 160], 2: [80, 160], 3: [80, 160], 4: [80, 80], 5: [80, 160], 6: [80]}
    assert guest_site.read("out/tile2.h5") == "whole\n"


def test_a_collection_keeps_the_checkpoint_whose_eval_was_killed(guest_site, guest_run):
    guest_run.save("hf", 10, 20, 30)
    spec = {"command": f"(( CKPT_STEP != 20 )) || srun {HOG}", "workdir": str(guest_site.work), "options": SMALL}
    (error,) = guest_run.evals(evals={"qa": spec}, max_attempts=1).finish()["errors"]
    assert "ran out of memory" in error
    guest_run.collect(keep_last=1, require_evals={"qa": 1})
    assert guest_run.names() == {"checkpoint-20", "checkpoint-30"}
