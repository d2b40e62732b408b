"""A tile is an array task to its script, whatever Slurm calls the job that runs it."""

import pytest

from ckpt_provider._engine.arrays import report
from ckpt_provider._sandbox.daemons import wait_until

ADDRESSES = ["$SLURM_JOB_ID", "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"]


def test_slurms_indices_are_the_tiles_where_they_fit_and_the_variable_always_is(forgetful_site):
    site = forgetful_site
    site.tile_script("echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_MAX >> seen-BOX; once fail && exit 1")
    site.campaign(tiles="3,7", all_tiles="0-12,500").finish()
    assert "--array=3,7%2" in site.calls("sbatch")[0]
    site.campaign("past the limit", tiles="12,500").finish()
    assert [site.read(f"seen-{tile}") for tile in (3, 7, 12, 500)] == [f"{n} 500\n" * 2 for n in (3, 7, 12, 500)]


@pytest.mark.parametrize(
    ("arguments", "array"),
    [({}, "2,4,6,8%2"), ({"tiles": "4-6"}, "4-6%2"), ({"all_tiles": "1-3", "max_running": 3}, "1-3%3")],
)
def test_the_array_line_gives_what_the_user_does_not(site, arguments, array):
    site.tile_script(header="#SBATCH -a 2-8:2%2")
    assert site.campaign(**arguments).finish()["complete"]
    assert f"--array={array} " in site.calls("sbatch")[0]


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("first", [1, 5000], ids=["indices are tiles", "past MaxArraySize"])
def test_a_task_that_requeues_itself_leaves_its_neighbours_alone(site, address, first):
    requeue = f"crowd 3; PATH=/usr/bin:/bin; scontrol requeue {address}; sleep 600"
    site.tile_script(f"if (( BOX == {first + 2} )) && once again; then {requeue}; fi; gate")
    run = site.campaign(tiles=f"{first}-{first + 2}")
    run.until(lambda: site.starts().total() == 3 and site.queue("--states=PD"))
    (requeued,) = site.queue("--states=PD")
    site.hurry(requeued)
    site.open_gate()
    assert run.finish()["resubmits"] == 0
    assert site.starts() == {first: 1, first + 1: 1, first + 2: 2}


def test_a_program_in_a_pack_can_cancel_its_own_job_and_no_other(site):
    cancel = "import os, subprocess; subprocess.run(['scancel', os.environ['SLURM_JOB_ID']])"
    site.tile_script(f'(( BOX == 3 )) && once cancel && {{ crowd 2; python3 -c "{cancel}"; sleep 600; }}; gate')
    run = site.campaign(tiles="1-4", tiles_per_job=2)
    run.until_logged("tile 3 was cancelled")
    site.open_gate()
    run.finish()
    assert site.starts() == {1: 1, 2: 1, 3: 2, 4: 1}


def test_a_resubmission_that_the_text_hides_is_stopped_and_fails_the_tile(site):
    site.write("again.sh", 'sbatch "$1"')
    site.tile_script('bash again.sh "$0"')
    text = report.failure_text(site.campaign(tiles="1", max_attempts=1).finish())
    assert "it ends: " in text
    assert "write `scontrol requeue $SLURM_JOB_ID`" in text
    assert (len(site.calls("sbatch")), site.outputs()) == (1, {})


def test_a_script_may_submit_another(site):
    site.write("next.sh", "#!/bin/sh\nscontrol show job $SLURM_JOB_ID | grep Command= > shown")
    site.tile_script("sbatch next.sh")
    site.campaign(tiles="1").finish()
    site.await_empty_queue()
    assert site.read("shown").strip() == f"Command={site.work}/next.sh"


def test_a_hidden_resubmission_is_stopped_in_a_script_that_sets_its_own_path(site):
    site.tile_script('PATH=/usr/bin:/bin; again=sbatch; once again && $again "$0"')
    result = site.campaign(tiles="1", max_attempts=1).finish()
    assert "was not submitted again" in report.failure_text(result)


def test_a_log_that_is_opened_with_truncate_holds_only_the_last_attempt(site):
    site.tile_script("once fail && { echo first; exit 1; }; echo second", "#SBATCH -o BOX.log --open-mode=truncate")
    site.campaign(tiles="1").finish()
    assert site.read("1.log") == "second\n"


def test_renamed_jobs_are_cancelled(site):
    site.tile_script("scontrol update JobId=$SLURM_JOB_ID JobName='mine|BOX'; gate")
    run = site.campaign(tiles="1-3", max_running=2)
    run.until(lambda: {"mine|1", "mine|2"} <= set(site.queue(fields="%j")))
    run.cancel()
    site.await_empty_queue()


@pytest.mark.parametrize(
    ("body", "arguments", "made", "warning"),
    [
        ("echo BBOX_head.yaml > out/$TILE", {}, "B7_head.yaml", "`echo BBOX_head.yaml > out/$TILE`, holds BOX, which"),
        ("echo BBOX_head.yaml > out/$TILE", {"placeholder": "off"}, "BBOX_head.yaml", ""),
        ("echo BOX > out/$TILE", {"placeholder": False}, "BOX", ""),
        ("echo BBOX > out/$SLURM_ARRAY_TASK_ID", {}, "BBOX", "holds BOX. It is part of a name"),
        ("echo BBOX > out/7", {}, "B7", "`echo BBOX > out/7`, holds BOX, which"),
        ("echo BBOX > out/BOX", {}, "B7", ""),
    ],
)
def test_the_placeholder(site, body, arguments, made, warning):
    site.write("t.sh", f"#!/bin/sh\n{body}\n")
    run = site.campaign(script_path="t.sh", tiles="7", tile_output="out/{tile}", **arguments)
    run.finish()
    assert site.read("out/7") == f"{made}\n"
    assert warning in run.log if warning else "holds" not in run.log


class TestTheEnvironment:
    def test_the_variables_of_a_job_around_us_stay_out(self, site):
        parent = "SLURM_JOB_ID=999 SLURM_MEM_PER_CPU=300 SLURM_NTASKS=9 SLURM_CPU_BIND=mask_cpu:0xF00 SRUN_X=1"
        site.connect(setup=f"{site.setup} {parent} CUDA_VISIBLE_DEVICES=3 SLURM_HOME=site MINE=kept")
        shown = "$SLURM_MEM_PER_CPU$SRUN_X$CUDA_VISIBLE_DEVICES$SLURM_HOME $MINE"
        site.tile_script(f"srun sh -c 'echo {shown}' > seen || exit", "#SBATCH --mem=200")
        site.campaign(tiles="1", max_attempts=1).finish()
        assert site.read("seen") == "site kept\n"

    @pytest.mark.parametrize(
        ("header", "flags"),
        [("#SBATCH --export=NONE", ""), ("#SBATCH --export=HOME", ""), ("", "--export=NONE"), ("", "--export HOME")],
    )
    def test_ours_reach_steps_that_are_given_few_or_none(self, site, header, flags):
        step = f"srun -n 1 {flags} /bin/sh -c 'echo $TILE $SEED $OTHER $1' sh --export=NONE"
        site.tile_script(f"export SLURM_CONF={site.slurm.conf} OTHER=x; {step} > seen", header)
        site.campaign(tiles="4", env={"SEED": "7,a=b"}).finish()
        assert site.read("seen") == "4 7,a=b --export=NONE\n"

    def test_a_logins_tmout_swallows_no_signal(self, site):
        site.connect(setup=f"{site.setup} TMOUT=1")
        site.tile_script("trap 'echo saved > out/tileBOX.h5; exit 0' TERM; read < <(sleep 5); sleep 1; : > up; gate")
        run = site.campaign(tiles="1", max_attempts=1)
        run.step()
        wait_until((site.work / "up").exists, "TMOUT to pass")
        site.slurm.run("scancel", "--batch", "--signal=TERM", *site.queue())
        assert run.finish()["complete"]
        assert site.outputs() == {1: "saved\n"}
