import contextlib
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from ckpt_provider._engine.arrays import report
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError
from tests.support.site import GATE, refuse


def whole(*tiles):
    return {tile: f"tile {tile}\n" for each in tiles for tile in (each if isinstance(each, range) else [each])}


def moved_aside(site):
    return sorted(path.read_text() for path in site.work.glob("out/.ckpt/tiles/*/aside/*/*"))


class TestTheScript:
    def test_an_existing_script_works_unchanged(self, site):
        header = "#SBATCH -J sCOLA_BOX\n#SBATCH -c 2\n#SBATCH -o logs/BOX/%x-%4a%%.out\n#SBATCH --error=logs/BOX.err"
        site.tile_script('echo "BOX $TILE $SLURM_CPUS_PER_TASK $SLURM_JOB_NAME $SEED"; echo "err BOX" >&2', header)
        result = site.campaign(tiles="3,1017-1018", env={"SEED": "BOX & $HOME"}).finish()
        assert site.outputs() == whole(3, 1017, 1018)
        assert site.read("logs/1017/sCOLA_1017-1017%.out") == "1017 1017 2 sCOLA_1017 BOX & $HOME\n"
        assert site.read("logs/3/sCOLA_3-0003%.out") == "3 3 2 sCOLA_3 BOX & $HOME\n"
        assert site.read("logs/1018.err") == "err 1018\n"
        assert os.listdir(site.work / "scripts") == ["tile.sh"]
        assert (result["done"], result["complete"], result["failures"]) == (3, True, [])
        assert [path.suffix for path in site.work.glob("out/.ckpt/tiles/*/arrays/*")] == [".json"]

    def test_a_script_saved_on_windows_works(self, site):
        path = site.work / site.tile_script(header="#SBATCH --output=BOX.log")
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
        site.campaign(tiles="1").finish()
        assert site.outputs() == whole(1)
        assert (site.work / "1.log").exists()

    def test_paths_stay_text(self, site):
        odd = site.work / "SANDBOX é %j $(touch pwned) 'q' [a] {b}"
        site.write(
            f"{odd}/t.sh", "#!/bin/sh\n#SBATCH -o logs/BOX.log\nmkdir d$TILE; printf x > d$TILE/$(printf %03d BOX)%s\n"
        )
        arguments = {"workdir": odd, "script_path": "t.sh", "tile_output": "d{tile}/{tile:03d}%s", "tiles": "7-8"}
        assert site.campaign(**arguments).finish()["done"] == 2
        assert sorted(os.listdir(odd / "logs")) == ["7.log", "8.log"]
        assert site.campaign("again", **arguments).finish()["skipped"] == 2
        assert not list(site.work.rglob("pwned"))

    def test_each_tile_may_have_its_own_folder(self, site):
        for tile in (1, 2):
            site.write(f"cells/{tile}/input", f"in {tile}")
        site.write("t.sh", "#!/bin/bash\n#SBATCH -D cells/@@ -o log\ncp input result; echo ok")
        site.campaign(script_path="t.sh", placeholder="@@", tiles="1-2", tile_output="cells/{tile}/result").finish()
        assert (site.read("cells/2/result"), site.read("cells/1/log")) == ("in 2", "ok\n")

    @pytest.mark.parametrize(
        ("header", "arguments", "message"),
        [
            ("#SBATCH --mem=BOXG", {}, "--mem=BOXG holds BOX, but all tiles share one request"),
            ("#SBATCH -w nodeBOX", {}, "--nodelist=nodeBOX holds BOX"),
            ("#SBATCH --array=1-x", {}, "cannot read '1-x'"),
            ("", {"tiles": None}, "say which tiles there are"),
            ("", {"validate": "if true"}, "validate is not valid bash"),
            ("", {"min_size": "big"}, "cannot read the size 'big'"),
            ("", {"reset_all_tiles": True}, "reset_all_tiles needs all_tiles"),
            ("#SBATCH -d aftercorr:1", {"tiles_per_job": 2}, "aftercorr would pair the wrong tasks"),
            ("#SBATCH -p gpu", {}, "invalid partition specified: gpu"),
            ("#SBATCH -t 10:00:00", {"tiles_per_job": 3}, "set tiles_per_job to 2 or less"),
            ("", {"script_path": "gone.sh"}, "gone.sh does not exist"),
            ("", {"tile_output": "gone/t{tile}"}, "the output folder .*/gone does not exist"),
            ("", {"tile_output": "out/tileBOX.h5"}, "must hold {tile}"),
            ("", {"tiles": "1-x"}, "tiles: cannot read '1-x'"),
            ("", {"tiles": "1-99999999999"}, "more than 10,000,000"),
            ("", {"redo": "9"}, "redo names 9"),
            ("", {"all_tiles": "1-3"}, "tile 4 is not in the campaign"),
            ("", {"max_running": "0"}, "max_running: Input should be greater than or equal to 1"),
            ("", {"max_memory": "lots"}, "cannot read the size 'lots'"),
        ],
    )
    def test_bad_input_fails_at_once(self, site, header, arguments, message):
        site.tile_script(header=header)
        with pytest.raises(InputError, match=message):
            site.campaign(**{"tiles": "1-4", **arguments}).step()
        assert not site.queue()


class TestWhatIsDone:
    def test_outputs_are_skipped_unless_named_in_redo(self, site):
        site.tile_script()
        for tile in (1, 2, 3):
            site.write(f"out/tile{tile}.h5", f"old {tile}")
        site.campaign(tiles="1-4", redo="2").finish()
        assert site.outputs() == {1: "old 1", 3: "old 3"} | whole(2, 4)
        assert moved_aside(site) == ["old 2"]

    def test_a_retry_does_not_redo_again_but_a_clear_does(self, site):
        site.tile_script()
        for later, starts in (({}, 1), ({"try_number": 2}, 1), ({"try_number": 3, "clear_number": 1}, 2)):
            site.campaign(tiles="1", redo="1", **later).finish()
            assert site.starts() == {1: starts}

    def test_a_running_attempts_file_is_not_done(self, site):
        site.tile_script("echo half > out/tileBOX.h5; gate")
        site.campaign(tiles="1-2").until(lambda: len(site.outputs()) == 2)
        second = site.campaign("second", tiles="1-2")
        second.stays_unfinished()
        assert second.published["progress"]["done"] == 0
        site.open_gate()
        second.finish()
        assert site.starts() == {1: 1, 2: 1}

    def test_a_killed_attempts_file_is_not_done_in_a_later_run_but_a_repair_is(self, site):
        site.tile_script("once kill && { echo half > out/tileBOX.h5; kill -9 $PPID $$; }")
        assert site.campaign(tiles="1-2", max_attempts=1).finish()["failed_tiles"] == "1-2"
        assert site.outputs() == {1: "half\n", 2: "half\n"}
        repaired = site.write("out/tile2.h5", "by hand")
        os.utime(repaired, (time.time() + 60,) * 2)
        site.campaign("later", tiles="1-2").finish()
        assert site.outputs() == whole(1) | {2: "by hand"}
        assert moved_aside(site) == ["half\n"]

    def test_exit_0_with_no_output_is_a_failure(self, site):
        site.tile_script("(( BOX == 2 )) && exit 0")
        result = site.campaign(tiles="1-3", output_wait=0.5, max_attempts=2).finish()
        assert [(each["cause"], each["tiles"]) for each in result["failures"]] == [
            ("exited 0 but wrote no output", "2")
        ]
        assert site.starts() == {1: 1, 2: 2, 3: 1}

    def test_a_backfill_of_a_part_remembers_the_whole(self, site):
        site.tile_script()
        first = site.campaign(tiles="1-2", all_tiles="1-4").finish()
        assert (first["complete"], first["missing_tiles"], first["unfinished_tiles"]) == (False, "3-4", "")
        assert not site.campaign("second", tiles="3").finish()["complete"]
        (site.work / "link").symlink_to("out")
        assert site.campaign("third", tiles="4", all_tiles="1-64", tile_output="./link//tile{tile}.h5").finish()[
            "complete"
        ]


class TestWhatARunLeavesBehind:
    def test_a_larger_grid_counts_whole_even_if_a_part_of_it_is_run(self, site):
        site.tile_script()
        site.campaign(tiles="1-2", all_tiles="1-2").finish()
        assert site.campaign("larger", tiles="3", all_tiles="1-8").finish()["missing_tiles"] == "4-8"

    def test_a_refused_run_changes_nothing(self, site):
        site.tile_script()
        site.campaign(tiles="1-3").finish()
        with pytest.raises(InputError, match="invalid partition"):
            site.campaign("typo", tiles="1-64", redo="1-3", options={"partition": "gpu"}).step()
        assert site.campaign("next", tiles="1-3").finish()["complete"]
        assert site.starts().total() == 3

    def test_redo_outlives_a_try_even_for_a_tile_that_once_failed(self, site):
        site.tile_script("once fail && exit 1")
        site.campaign(tiles="1").finish()
        os.utime(site.work / "out/tile1.h5", (time.time() + 60,) * 2)
        site.fault("sbatch", refuse("sbatch: error: AssocMaxSubmitJobLimit"))
        site.campaign("redo", tiles="1", redo="1").step()
        site.mend("sbatch")
        site.campaign("redo", tiles="1", redo="1", try_number=2).finish()
        assert site.starts() == {1: 3}


class TestTheCap:
    def test_another_runs_higher_cap_does_not_raise_it(self, site):
        site.tile_script("gate")
        site.write("out/tile9.h5", "")
        run = site.campaign(tiles="1-8", max_running=2)
        run.step()
        site.campaign("other", tiles="9").finish()
        site.await_starts(2)
        run.stays_unfinished()
        site.open_gate()
        run.finish()
        assert site.audit() == 2

    def test_a_site_that_forbids_raising_a_throttle_still_gets_its_retries(self, forgetful_site):
        site = forgetful_site
        site.tile_script("(( BOX > 10 )) && gate; (( BOX == 10 )) && once fail && exit 1")
        site.fault("scontrol", f'[ "$1" = update ] && {{ {refuse("Access/permission denied for job 2")}; }}')
        run = site.campaign(tiles="1-20", max_running=6)
        run.until(lambda: len(site.outputs()) == 10 and "does not let us raise" in run.log)
        site.open_gate()
        assert run.finish()["complete"]
        assert len(site.calls("scontrol update")) <= 2

    def test_it_holds_across_arrays_and_retries(self, forgetful_site):
        site = forgetful_site
        site.tile_script("crowd 4; sleep 0.2; (( BOX % 9 == 0 )) && once fail && exit 1")
        site.campaign(tiles="1-45", max_running=4).finish()
        assert site.outputs() == whole(range(1, 46))
        assert site.audit() == 4

    def test_a_slow_tile_holds_up_no_other_array(self, forgetful_site):
        site = forgetful_site
        site.tile_script("(( BOX == 1 )) && gate")
        run = site.campaign(tiles="1-40", max_running=3)
        run.until(lambda: len(site.outputs()) == 39)
        site.open_gate()
        run.finish()
        assert site.audit() <= 3

    def test_the_slots_of_a_drained_array_go_to_the_others(self, forgetful_site):
        site = forgetful_site
        site.tile_script("(( BOX > 10 )) && gate")
        run = site.campaign(tiles="1-20", max_running=6)
        run.until(lambda: site.starts().total() == 16, "six tiles of the second array to run")
        run.stays_unfinished()
        site.open_gate()
        run.finish()
        assert site.audit() == 6

    def test_a_later_run_lowers_it(self, site):
        site.tile_script("gate; (( BOX > 6 )) && crowd 8; sleep 0.1")
        site.campaign(tiles="1-14", max_running=6).step()
        site.await_starts(6)
        second = site.campaign(tiles="1-14", max_running=2, try_number=2)
        second.until(lambda: not site.queue("--states=PD"))
        site.open_gate()
        second.finish()
        events = site.read("events").splitlines(keepends=True)
        site.write("events", "".join(line for line in events if int(line.split()[1]) > 6))
        assert (site.audit(), len(site.starts())) == (2, 8)


class TestFailures:
    def test_it_gives_up_on_a_tile_and_finishes_the_rest(self, site):
        site.tile_script("echo half > out/tileBOX.h5; case BOX in 2|3|7) echo diverged; exit 3;; 5) exit 9;; esac")
        result = site.campaign(tiles="1-8", max_attempts=2).finish()
        assert site.outputs() == whole(1, 4, 6, 8)
        assert site.starts() == Counter([*range(1, 9), 2, 3, 5, 7])
        text = report.failure_text(result)
        assert "4 of 8 tiles are not done" in text
        assert "exited with code 3: 2-3,7" in text
        assert "tile 5 exited with code 9, 2 times (last: job" in text
        log = result["failures"][0]["logs"]["7"]
        assert f"log: {log}; it ends: diverged" in text
        assert site.read(log).count("diverged") == 2

        site.tile_script()
        site.write("events", "")
        assert site.campaign("backfill", tiles="1-8").finish()["complete"]
        assert sorted(site.starts()) == [2, 3, 5, 7]

    def test_a_broken_script_cannot_burn_the_allocation(self, site):
        site.tile_script("sleep 0.5; exit 1")
        result = site.campaign(tiles="1-500", max_running=4, max_resubmits=3).finish()
        assert (result["halted"], result["resubmits"]) == ("max_resubmits (3) is spent", 3)
        assert site.starts().total() - len(site.starts()) == 3
        assert len(site.starts()) < 100
        assert "not run: " in report.failure_text(result)
        assert not site.queue()

    def test_max_errors_ends_submitting(self, site):
        site.tile_script()
        site.fault("sbatch", refuse("the filter plugin crashed"))
        result = site.campaign(tiles="1-4", max_errors=3).finish()
        assert result["halted"] == "max_errors (3) is spent; the last: sbatch said: the filter plugin crashed"
        assert len(site.calls("sbatch")) == 3
        site.mend("sbatch")
        assert site.campaign("next", tiles="1-4", max_errors=3).finish()["complete"]

    def test_preemption_uses_no_attempt(self, site):
        site.tile_script("once wait && gate")
        run = site.campaign(tiles="1", max_attempts=1, max_resubmits=0)
        run.until((site.work / "once-wait-1").exists)
        site.sbatch("true", "--partition=urgent", "--exclusive")
        assert run.finish()["complete"]
        assert "tile 1 was preempted" in run.log

    def test_node_failure_uses_no_attempt(self, site):
        site.tile_script("once wait && gate", "#SBATCH --no-requeue")
        run = site.campaign(tiles="1", max_attempts=1)
        run.until((site.work / "once-wait-1").exists)
        site.slurm.fail_node("n1")
        site.slurm.restore_nodes()
        assert run.finish()["complete"]
        assert "tile 1 lost its node" in run.log

    def test_tiles_that_a_person_cancels_are_not_lost(self, site):
        site.tile_script("gate")
        run = site.campaign(tiles="1-6", max_running=2, output_wait=0)
        run.until(lambda: len(site.starts()) == 2)
        site.slurm.cancel_all()
        site.open_gate()
        result = run.finish()
        assert site.starts() == {1: 2, 2: 2, 3: 1, 4: 1, 5: 1, 6: 1}
        assert (result["complete"], result["resubmits"], result["errors"]) == (True, 2, 1)

    def test_an_ended_attempt_that_a_person_requeues_runs_nothing(self, site):
        site.tile_script("(( BOX == 2 )) && gate")
        run = site.campaign(tiles="1-2")
        run.until(site.outputs)
        array = site.queue(fields="%F")[0]
        wait_until(lambda: run.step() or run.published["progress"]["done"], "tile 1 to be closed")
        site.slurm.run("scontrol", "requeue", f"{array}_1")
        site.hurry(f"{array}_1")
        wait_until(lambda: site.state(f"{array}_1") == "FAILED", "the requeued task to leave")
        site.open_gate()
        assert run.finish()["complete"]
        assert site.starts() == {1: 1, 2: 1}


class TestRequeue:
    def test_requeueing_the_whole_array_reruns_no_tile_that_had_succeeded(self, site):
        site.tile_script("(( BOX == 3 )) && once wait && gate")
        run = site.campaign(tiles="1-3")
        run.until(lambda: run.published["progress"]["done"] == 2 and (site.work / "once-wait-3").exists())
        (array,) = site.queue(fields="%F")
        site.slurm.run("scontrol", "requeue", array)
        wait_until(lambda: len(site.queue("--states=PD")) == 3, "the requeue")
        site.hurry(array)
        site.await_empty_queue()
        assert run.finish()["complete"]
        assert (site.starts(), moved_aside(site)) == ({1: 1, 2: 1, 3: 2}, [])

    @pytest.mark.parametrize("pack", [1, 2])
    def test_a_script_that_requeues_itself_and_exits_0_is_not_done_however_late_the_signal(self, site, pack):
        leave = "gate; echo half > out/tileBOX.h5; scontrol requeue $SLURM_JOB_ID; exit 0"
        site.tile_script(f"if (( BOX == 1 )) && once again; then {leave}; fi")
        run = site.campaign(tiles=f"1-{pack}", tiles_per_job=pack)
        run.until(site.starts)
        (record,) = site.work.glob("out/.ckpt/tiles/*/arrays/*/*.rec")
        slurmd = site.slurm.daemons["slurmd"].process
        slurmd.send_signal(signal.SIGSTOP)
        try:
            site.open_gate()
            wait_until(lambda: "\nend " in record.read_text(), "the job to end")
        finally:
            slurmd.send_signal(signal.SIGCONT)
        run.until(lambda: site.queue("--states=PD"))
        site.hurry(site.queue()[0])
        run.finish()
        assert site.outputs() == whole(range(1, pack + 1))


class TestPacks:
    def test_status_logs_and_retries_stay_per_tile(self, site):
        site.tile_script("echo log BOX; (( BOX == 5 )) && once fail && exit 1", "#SBATCH -t 2 -o logs/BOX")
        run = site.campaign(tiles="1-6,20-23", tiles_per_job=4)
        assert run.finish()["resubmits"] == 1
        assert site.starts() == Counter([*range(1, 7), *range(20, 24), 5])
        assert site.read("logs/21") == "log 21\n"
        packed, retry = site.calls("sbatch")
        assert "--array=0-2%3" in packed
        assert "--time=00:08:00" in packed
        assert "--time" not in retry

    def test_only_the_running_tile_is_charged(self, site):
        site.tile_script("(( BOX == 2 )) && gate")
        run = site.campaign(tiles="1-4", tiles_per_job=4, max_attempts=1)
        run.until(lambda: 2 in site.starts())
        site.slurm.cancel_all()
        assert run.finish()["failed_tiles"] == "2"
        assert site.starts() == {1: 1, 2: 1, 3: 1, 4: 1}


class TestAdoption:
    def test_the_old_scripts_jobs_are_adopted_and_count_toward_the_cap(self, site):
        site.tile_script()
        site.sbatch(f"echo half > out/tile1.h5; {GATE}; echo old > out/tile1.h5", "--job-name=sCOLA_1")
        site.sbatch(f"echo half > out/tile2.h5; {GATE}; exit 1", "--job-name=sCOLA_2")
        site.sbatch("sleep 600", "--job-name=sCOLA_3x")
        wait_until(lambda: len(site.outputs()) == 2, "the old jobs to start")
        run = site.campaign(tiles="1-3", adopt_name="sCOLA_{tile}", max_running=2, max_attempts=1)
        run.stays_unfinished()
        assert not site.calls("sbatch")
        site.open_gate()
        run.finish()
        assert site.outputs() == {1: "old\n"} | whole(2, 3)
        assert site.starts() == {2: 1, 3: 1}

    def test_a_running_old_job_outside_the_backfill_keeps_the_campaign_incomplete(self, site):
        site.tile_script()
        site.sbatch(f"echo half > out/tile2.h5; {GATE}", "--job-name=part2")
        wait_until(site.outputs, "the old job to start")
        assert site.campaign(tiles="1", all_tiles="1-2", adopt_name="part{tile}").finish()["missing_tiles"] == "2"

    def test_the_file_of_an_old_job_that_has_just_failed_is_not_done(self, site):
        site.tile_script()
        site.sbatch("echo half > out/tile1.h5; exit 1", "--job-name=old1")
        site.await_empty_queue()
        for name in ("first", "second"):
            site.campaign(name, tiles="1", adopt_name="old{tile}").finish()
        assert (site.outputs(), site.starts()) == (whole(1), {1: 1})


class TestTwoRuns:
    def test_racing_runs_never_both_submit_a_tile(self, site):
        site.tile_script("sleep 0.1; (( BOX % 10 == 0 )) && once fail && exit 1")
        runs = [
            site.campaign(f"run{n}", tiles=tiles, max_running=5) for n, tiles in enumerate(["1-40", "1-40", "21-60"])
        ]
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(lambda run: run.finish(), runs))
        assert [result["done"] for result in results] == [40, 40, 40]
        assert site.starts() == Counter([*range(1, 61), *range(10, 61, 10)])
        assert site.audit() <= 5

    def test_cancelling_one_spares_what_the_other_waits_for(self, site):
        site.tile_script("gate")
        one, two = site.campaign("one", tiles="1-2"), site.campaign("two", tiles="1-4")
        one.step()
        two.step()
        site.await_starts(4)
        two.cancel()
        wait_until(lambda: len(site.queue()) == 2, "two's own tiles to end")
        site.open_gate()
        one.finish()
        assert (site.outputs(), site.starts().total()) == (whole(1, 2), 4)

    def test_cancelling_spares_no_more_of_an_array_than_the_other_waits_for(self, site):
        site.tile_script("gate")
        one, two = site.campaign("one", tiles="1-8", max_running=3), site.campaign("two", tiles="2,7")
        one.step()
        two.step()
        site.await_starts(3)
        one.cancel()
        wait_until(lambda: len(site.queue()) == 1, "all but tile 2 to end")
        site.open_gate()
        two.finish()
        assert (site.outputs(), site.starts()) == (whole(2, 7), {1: 1, 2: 1, 3: 1, 7: 1})

    def test_a_cancelled_run_leaves_no_job_and_charges_no_tile(self, site):
        site.tile_script("gate")
        first = site.campaign(tiles="1-5", max_running=2)
        first.until(lambda: len(site.starts()) == 2)
        first.cancel()
        site.await_empty_queue()
        site.open_gate()
        result = site.campaign(tiles="1-5", try_number=2, max_attempts=1, max_errors=1).finish()
        assert (result["complete"], result["errors"]) == (True, 0)


class TestOutages:
    @contextlib.contextmanager
    def stopped(self, daemon):
        daemon.stop(children=False)
        try:
            yield
        finally:
            daemon.start()

    def test_a_controller_outage_is_waited_out(self, site):
        site.tile_script("gate")
        run = site.campaign(tiles="1-4", max_running=2, output_wait=0)
        run.until(lambda: len(site.starts()) == 2)
        with self.stopped(site.slurm.daemons["slurmctld"]):
            run.until_logged("Unable to contact slurm controller")
        site.open_gate()
        result = run.finish()
        assert (result["complete"], result["errors"], site.starts().total()) == (True, 0, 4)

    def test_a_login_node_that_goes_down_is_waited_out(self, site):
        site.tile_script("gate")
        run = site.campaign(tiles="1-2")
        run.until(site.starts)
        site.sshd.daemons["sshd"].stop()
        try:
            run.until_logged("cannot reach")
        finally:
            site.sshd.daemons["sshd"].start()
        site.open_gate()
        assert run.finish()["complete"]
        assert site.starts().total() == 2

    def test_an_unmounted_file_system_is_waited_out(self, site):
        site.tile_script(header="#SBATCH --hold")
        run = site.campaign(tiles="1-2")
        run.step()
        (site.work / "out").rename(site.work / "away")
        run.until_logged("Waiting, and changing nothing")
        (site.work / "away").rename(site.work / "out")
        site.slurm.run("scontrol", "release", site.queue(fields="%F")[0])
        assert run.finish()["complete"]
        assert len(site.calls("sbatch")) == 1

    def test_a_removed_ledger_stops_everything_while_its_jobs_live(self, site):
        site.tile_script("echo half > out/tileBOX.h5; gate")
        run = site.campaign(tiles="1")
        run.until(site.outputs)
        (site.work / "out/.ckpt").rename(site.work / "removed")
        with pytest.raises(InputError, match="was removed while in use"):
            run.step()
        with pytest.raises(InputError, match="are in the queue, but their ledger"):
            site.campaign("next", tiles="1").step()
