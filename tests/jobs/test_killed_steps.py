"""Slurm ends a job as FAILED when the kernel kills one of its steps for memory. `make test-sites` has real kills."""

import pytest

from ckpt_provider.errors import JobFailedError


def killed_step(job="$SLURM_JOB_ID"):
    """What srun prints for the step, and then the pages that the other ranks print."""
    return f'{{ echo "slurmstepd: error: Detected 1 oom-kill event(s) in StepId={job}.0."; seq 9999; exit 1; }} >&2'


@pytest.mark.parametrize(("job", "words"), [("$SLURM_JOB_ID", "ran out of memory"), ("9$SLURM_JOB_ID", "failed")])
def test_the_kill_is_found_far_from_the_end_of_the_log_if_it_is_this_jobs(site, job, words):
    with pytest.raises(JobFailedError, match=rf"job \d+ {words} \("):
        site.job(command=killed_step(job)).finish()


def test_only_the_tile_of_a_pack_that_was_killed_gets_more_memory(site):
    body = f"""
        echo "BOX $SLURM_MEM_PER_NODE" >> memory
        (( BOX == 1 )) && once kill && {killed_step()}
        (( BOX == 2 )) && once fail && exit 1
    """
    site.tile_script(body, "#SBATCH --mem=100M")
    assert site.campaign(tiles="1-3", tiles_per_job=3).finish()["complete"]
    assert sorted(site.read("memory").splitlines()) == ["1 100", "1 200", "2 100", "2 100", "3 100"]
