"""Packs that steal from each other, on a real Slurm. test_state_machine.py has them under random faults."""

import contextlib
import random
from collections import Counter

import pytest

from ckpt_provider._engine.arrays import ui_models
from ckpt_provider._sandbox.daemons import SandboxError, wait_until

ONCE = dict.fromkeys(range(1, 9), 1)
# Two jobs. The first is held up at tile 1, so the second runs its own 5 to 8, and then takes 4, 3 and 2.
TWO_PACKS = {"tiles": "1-8", "tiles_per_job": 4}
NOTE_JOB = "echo ${SLURM_ARRAY_JOB_ID}_$(cut -d' ' -f2 <<< $CKPT_SLURM_JOB) > job-BOX; (( BOX == 1 )) && gate"
# The script outlives its job's signal by a moment, so that the wrapper has had its own before it can go on.
LINGER = "trap 'sleep 1; exit 143' TERM"
# Not $SLURM_JOB_ID, which Slurm 22.05's scancel may call invalid once other tasks of the array have ended.
OWN_JOB = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
CANCEL = f"{LINGER}; scancel {OWN_JOB}; gate never"
REQUEUE = f"{LINGER}; scontrol requeue {OWN_JOB}; gate never"
KILL = "kill -9 $PPID $$"


def job_of(site, tile):
    return wait_until(lambda: site.read(f"job-{tile}").strip(), f"tile {tile} to start")


def has_ended(site, tile):
    return job_of(site, tile) not in site.queue()


def test_slow_neighbours_run_side_by_side(site):
    """Each of the slow tiles waits until all four have started, which one pack could never do."""
    site.tile_script(f"{NOTE_JOB} open-1; (( BOX <= 4 )) && gate job-2 && gate job-3 && gate job-4")
    run = site.campaign(tiles="1-16", tiles_per_job=4)
    run.until(lambda: all(site.read(f"job-{tile}") for tile in (1, 2, 3, 4)))
    site.open_gate("open-1")
    assert run.finish()["resubmits"] == 0
    assert site.starts() == dict.fromkeys(range(1, 17), 1)
    assert len({job_of(site, tile) for tile in (1, 2, 3, 4)}) == 4
    history = ui_models.TileHistory.model_validate(run.published["tile_history"])
    for tile in range(1, 17):
        assert [each.job for each in ui_models.attempts(tile, "done", history, ui_models.TileJobs())] == [
            job_of(site, tile)
        ]


def test_many_jobs_that_race_for_tiny_tiles_run_each_once(site):
    site.tile_script(f"{NOTE_JOB} job-2")
    result = site.campaign(tiles="1-200,1000-1399:2", tiles_per_job=40, max_running=8).finish()
    assert (result["done"], result["resubmits"], set(site.starts().values())) == (400, 0, {1})
    assert len(site.calls("sbatch")) == 1


def test_a_tile_is_not_submitted_again_while_a_thief_has_it_or_may_take_it(site):
    site.tile_script(f"{NOTE_JOB}; (( BOX == 4 )) && gate")
    run = site.campaign(**TWO_PACKS)
    run.until(lambda: {1, 4} <= set(site.starts()))
    site.slurm.run("scancel", job_of(site, 1))
    run.until(lambda: site.starts()[1] == 2)
    run.stays_unfinished()
    assert run.published["tile_map"]["states"]["queued"] == "2-3"
    site.open_gate()
    assert run.finish()["resubmits"] == 1
    assert site.starts() == ONCE | {1: 2}
    assert job_of(site, 2) == job_of(site, 5)


@pytest.mark.parametrize("kill", [CANCEL, KILL], ids=["scancel", "kill -9"])
def test_a_thief_that_is_killed_costs_only_the_tile_that_it_was_at(site, kill):
    site.tile_script(f"{NOTE_JOB}; (( BOX == 3 )) && once kill && {{ echo half > out/tile3.h5; {kill}; }}")
    run = site.campaign(**TWO_PACKS)
    run.until_logged("tile 3 ")
    site.open_gate()
    assert run.finish()["resubmits"] == 1
    assert site.starts() == ONCE | {3: 2}
    assert site.outputs()[3] == "tile 3\n"


def test_a_requeued_thief_goes_on_with_its_stolen_tile_which_nobody_else_takes(site):
    site.tile_script(f"{NOTE_JOB}; (( BOX == 3 )) && once again && {{ {REQUEUE}; }}")
    run = site.campaign(**TWO_PACKS)
    run.until(lambda: 3 in site.starts() and job_of(site, 3) in site.queue("--states=PD"))
    site.open_gate()
    run.until(lambda: run.published["progress"]["done"] == 2)
    run.stays_unfinished()
    assert site.starts() == ONCE
    site.hurry(job_of(site, 3))
    assert run.finish()["resubmits"] == 0
    assert site.starts() == ONCE | {3: 2}
    site.audit()


@pytest.mark.parametrize("code", [1, 0], ids=["exit code", "no output"])
def test_a_job_steals_nothing_after_a_failure_or_a_warning(site, code):
    warn = "trap ': > warned' USR1; kill -USR1 $PPID; gate warned"
    site.tile_script(f"{NOTE_JOB}; (( BOX == 8 )) && exit {code}; (( BOX == 12 )) && {{ {warn}; }}")
    run = site.campaign(tiles="1-12", tiles_per_job=4, max_attempts=1, output_wait=0)
    run.until(lambda: {8, 12} <= set(site.starts()) and has_ended(site, 8) and has_ended(site, 12))
    assert not {2, 3, 4} & set(site.starts())
    site.open_gate()
    assert run.finish()["failed_tiles"] == "8"
    assert set(site.starts().values()) == {1}


def test_a_job_steals_nothing_that_might_not_fit_in_its_time_limit(site):
    """The jobs are told that their four minutes are four seconds, and the second uses them up."""
    site.fault("sbatch", """sed -i 's/^ckpt_seconds=240$/ckpt_seconds=4/' "${@: -1}" """)
    site.tile_script(f"{NOTE_JOB}; (( BOX == 8 )) && sleep 4", "#SBATCH --time=1")
    run = site.campaign(**TWO_PACKS)
    run.until(lambda: 8 in site.starts() and has_ended(site, 8))
    assert not {2, 3, 4} & set(site.starts())
    site.open_gate()
    run.finish()
    assert site.starts() == ONCE


@pytest.mark.slow
def test_a_stolen_tile_is_not_charged_for_a_time_limit_that_was_lowered(site):
    site.tile_script(
        f"{NOTE_JOB}; (( BOX == 4 )) && once slow && gate never; (( BOX == 8 )) && gate go", "#SBATCH -t 5"
    )
    run = site.campaign(**TWO_PACKS, max_attempts=1)
    run.until(lambda: 8 in site.starts())
    site.slurm.run("scontrol", "update", f"JobId={job_of(site, 8)}", "TimeLimit=1")
    site.open_gate("go")
    wait_until(lambda: has_ended(site, 8), "the time limit", seconds=180, every=1)
    run.until_logged("tile 4 ran out of time")
    site.open_gate()
    assert run.finish()["complete"]
    assert site.starts() == ONCE | {4: 2}


def test_if_the_records_are_lost_the_claims_say_who_ran_what(site, monkeypatch):
    monkeypatch.setattr("ckpt_provider._engine.arrays.poller._LEAST_GRACE_SECONDS", 0.5)
    site.tile_script(f"{NOTE_JOB}; (( BOX == 3 )) && gate job-2; (( BOX == 2 )) && gate")
    run = site.campaign(**TWO_PACKS, output_wait=0)
    run.step()
    job_of(site, 3)
    site.open_gate()
    site.await_empty_queue()
    own, thief = sorted(site.work.glob("out/.ckpt/tiles/*/arrays/*/*.rec"))
    own.unlink()
    thief.write_text(thief.read_text().partition("start 7")[0])
    assert run.finish()["complete"]
    assert site.starts() == ONCE


def test_a_cancelled_runs_tiles_are_not_stolen_by_the_job_that_another_run_keeps(site):
    site.tile_script(f"{NOTE_JOB}; (( BOX == 5 )) && gate")
    first, second = site.campaign(**TWO_PACKS), site.campaign("second", tiles="5-8")
    first.until(lambda: {1, 5} <= set(site.starts()))
    second.step()
    first.cancel()
    wait_until(lambda: has_ended(site, 1), "the first job to end")
    site.open_gate()
    assert second.finish()["done"] == 4
    assert site.starts() == dict.fromkeys([1, 5, 6, 7, 8], 1)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_under_kills_and_requeues_only_the_tiles_that_were_hit_run_again(site, seed):
    rng = random.Random(seed)
    blows = [CANCEL, REQUEUE, KILL, "exit 1"]
    hit = dict(zip(rng.sample(range(1, 61), 8), blows * 2, strict=True))
    cases = " ".join(f"{tile}) once hit && {{ echo half > out/tileBOX.h5; {blow}; }};;" for tile, blow in hit.items())
    site.tile_script(f"(( BOX <= 10 )) && sleep 0.3; case BOX in {cases} esac")
    run = site.campaign(tiles="1-60", tiles_per_job=10, max_running=rng.choice([3, 6]), max_resubmits=100)

    def poll():
        for line in site.queue("--states=PD", fields="%i/%r"):
            if line.endswith("/BeginTime") and (line, site.read("events")) not in hurried:
                hurried.add((line, site.read("events")))
                with contextlib.suppress(SandboxError):  # it has just started
                    site.hurry(line.partition("/")[0])
        return run.poll()

    hurried = set()
    assert wait_until(poll, "the campaign to end", seconds=240, every=0.5)["complete"]
    assert site.starts() == Counter([*range(1, 61), *hit])
    assert site.outputs() == {tile: f"tile {tile}\n" for tile in range(1, 61)}
