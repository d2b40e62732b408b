import contextlib
import os
import pty
import re
import signal

import pytest
from typer.main import get_command

from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.main import app
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.forms.tiled_array import FORM
from tests.support.site import refuse

PLACE = ["--tile-output", "out/tile{tile}.h5"]
FAST = ["--poll-interval", 0.2]
RUN = ["tiles", "run", *PLACE, "--script-path", "scripts/tile.sh", *FAST]
STATUS = ["tiles", "status", *PLACE]


def test_the_options_are_the_operators_arguments_with_the_forms_defaults():
    options = {name: each for each in get_command(app).commands["tiles"].commands["run"].params for name in each.opts}

    def spelled(name):
        return "--" + name.replace("_", "-")

    assert set(map(spelled, TileRequest.names())) <= options.keys()
    only_the_dags = {"ssh_conn_id", "prepare_script", "merge_script"}
    unless_tile_output = {"tiles_per_dim", "jobname"}
    shared = FORM.keys() - only_the_dags - unless_tile_output
    assert {name: options[spelled(name)].default for name in shared} == {name: FORM[name].value for name in shared}


def test_the_old_scripts_folders_and_jobs_work_with_no_option_and_no_airflow(here, start):
    here.write("slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\necho BOX > work/scola_tileBOX.h5\n")
    for tile in range(5, 65):
        here.write(f"work/scola_tile{tile}.h5", "old")
    here.sbatch("until [ -e open ]; do sleep 0.1; done; echo theirs > work/scola_tile1.h5", "--job-name=sCOLA_1")
    process = start("tiles", "run", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    process.await_saying("Submitted tiles 2-4 ")
    here.open_gate()
    ended = process.wait()
    assert ended.code == 0
    assert re.search(r"Total +Done +Skipped +Failed +Resubmits\n.*\n +64 +64 +60 +0 +0", ended.out)
    assert [here.read(f"work/scola_tile{tile}.h5") for tile in (1, 2, 5)] == ["theirs\n", "2\n", "old"]
    assert not re.search(r"\| +airflow|Warning", ended.err)


def test_an_interrupted_campaign_is_finished_by_the_dag_with_no_tile_run_twice(site, ssh, start, inline):
    site.tile_script("(( BOX > 2 )) && gate")
    flags = ["-d", f"{site.work}/", "-sd", "scripts", "-wd", "out", "-sf", "tile.sh", "-tf", "tile", "-Nt", 2]
    process = start("tiles", "run", *flags, "--jobname", "j", "--sleep", 0, "--max_running", 3, *FAST, *ssh())
    process.await_saying("Submitted tiles 1-8")
    site.await_starts(5)
    ended = process.interrupt()
    assert (ended.code, "Queued jobs go on" in ended.err) == (130, True)
    assert len(site.queue()) >= 6

    site.fault("sinfo", f"touch {site.work}/open")  # the DAG's first question, so it meets the jobs still queued
    form = {"directory": f"{site.work}/", "slurmdir": "scripts", "output_dir": "out", "slurmfile": "tile.sh"}
    outcome = inline.run(
        "tiled_array", ssh_conn_id="cluster", tilefile="tile", tiles_per_dim=2, poll_interval=1, **form
    )
    assert outcome.states["publish"] == "success"
    assert site.starts() == dict.fromkeys(range(1, 9), 1)
    assert (len(site.calls("sbatch")), site.calls("scancel")) == (1, [])
    assert len(list(site.work.glob("out/.ckpt/tiles/*"))) == 1


def test_status_follows_a_run_and_cancel_ends_it_and_a_later_run_finishes(here, ckpt, start):
    here.tile_script("(( BOX == 2 )) && once fail && exit 7; (( BOX > 2 )) && echo half > out/tileBOX.h5 && gate")
    process = start(*RUN, "--tiles", "1-6", "--max-running", 2, "--max-attempts", 1)
    process.await_saying("tile 2 exited with code 7")
    here.await_starts(4)
    counts = {"total": 6, "done": 1, "running": 2, "queued": 2, "waiting": 0, "failed": 1, "failed_tiles": "2"}
    wait_until(lambda: ckpt(*STATUS, "--json").json.items() >= counts.items(), "the status to settle")
    assert re.search(r"exited with code 7: 2\n +tile 2 .*Jobs: \d+.*Run by: ckpt/", ckpt(*STATUS).out, re.S)

    bystander = here.sbatch("sleep 600")
    cancelled = ckpt("tiles", "cancel", *PLACE, "--json").json
    assert (cancelled["cancelled_tiles"], len(cancelled["stopped_runs"])) == ("3-6", 1)
    assert process.wait().code == Exit.FAILED
    wait_until(lambda: here.queue() == [bystander], "the jobs to end")
    assert len(here.calls("sbatch")) == 1
    assert "No command or DAG run is active, so no more tiles" in ckpt(*STATUS).out

    here.open_gate()
    assert ckpt(*RUN, "--tiles", "1-6").code == 0
    assert here.outputs() == {tile: f"tile {tile}\n" for tile in range(1, 7)}
    assert "Every tile is done" in ckpt(*STATUS).out
    assert "No job of this campaign" in ckpt("tiles", "cancel", *PLACE).out


def test_a_terminal_gets_a_bar_and_its_hangup_leaves_the_jobs_to_the_next_run(here, ckpt, start):
    here.tile_script("gate")
    screen, terminal = pty.openpty()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, screen)
        process = start(*RUN, "--tiles", "1-2", stderr=terminal, env=os.environ | {"TERM": "xterm"})
        os.close(terminal)
        shown = b""
        while not re.search(rb" 0%.*0/2 tiles done", shown):
            shown += os.read(screen, 4096)
    assert process.interrupt(signal.SIGHUP).code == 129
    assert ckpt(*STATUS, "--json").json["runs"] == []
    here.open_gate()
    assert ckpt(*RUN, "--tiles", "1-2").code == 0
    assert here.starts() == {1: 1, 2: 1}


def test_failures_are_reported_as_text_and_a_spent_budget_has_its_own_code(here, ckpt):
    here.tile_script(r"(( BOX == 2 )) && printf '[red]\033[2Jdiverged\n' && exit 3")
    failed = ckpt(*RUN, "--tiles", "1-2", "--max-attempts", 1)
    assert failed.code == Exit.FAILED
    assert "1 of 2 tiles are not done" in failed.out
    assert "it ends: [red]?[2Jdiverged" in failed.out
    spent = ckpt(*RUN, "--tiles", "1-2", "--max-resubmits", 0, "--json")
    assert (spent.code, spent.json["failed_tiles"]) == (Exit.GAVE_UP, "2")
    ledgers = sorted(here.work.glob("out/.ckpt/tiles/*/ledger.*"))
    assert ckpt(*STATUS, "--json").json["missing_tiles"] == "2"
    assert sorted(here.work.glob("out/.ckpt/tiles/*/ledger.*")) == ledgers


def test_resources_variables_and_arguments_reach_the_job(here, ckpt):
    here.write("job.sh", '#!/bin/sh\necho "@ $1 $A" > out/tile@.h5\n')
    given = ["--memory", "77M", "--options", "comment=a=b", "--options", "no-requeue", "--env", "A=x=$y"]
    given += ["--script-args", "-v", "--placeholder", "@", "--tiles", 2, "--all-tiles", "1-3"]
    ended = ckpt("tiles", "run", *PLACE, "--script-path", "job.sh", *FAST, *given)
    assert (ended.code, here.outputs()) == (0, {2: "2 -v x=$y\n"})
    assert "still lacks tiles 1,3" in ended.out
    assert {"--mem=77M", "--comment=a=b", "--no-requeue"} <= set(here.calls("sbatch")[0].split())


def test_a_script_names_its_own_tiles_and_outputs_are_checked(here, ckpt):
    script = "#!/bin/sh\n#SBATCH --array=2-6:2%2\necho BOX > work/scola_tile$SLURM_ARRAY_TASK_ID.h5\n"
    here.write("slurm_scripts/scola_sCOLA.sh", script)
    here.write("work/scola_tile2.h5", "")
    here.write("work/scola_tile4.h5", "not it")
    checks = ["--min-size", 1, "--validate", 'grep -qx BOX "$TILE_OUTPUT"']
    report = ckpt("tiles", "run", *FAST, "--no-placeholder", *checks, "--json").json
    assert (report["total"], report["complete"]) == (3, True)
    assert [here.read(f"work/scola_tile{tile}.h5") for tile in (2, 4, 6)] == ["BOX\n"] * 3


def test_a_wrong_full_set_is_corrected(here, ckpt):
    here.tile_script()
    assert "right --all-tiles and with --reset-all-tiles" in " ".join(
        ckpt(*RUN, "-Nt", 2, "--tiles", "1-2").out.split()
    )
    assert ckpt(*RUN, "--all-tiles", "1-2", "--json").json["missing_tiles"] == "3-8"
    assert ckpt(*RUN, "--all-tiles", "1-2", "--reset-all-tiles", "--json").json["complete"]
    assert ckpt(*STATUS, "--json").json["total"] == 2


@pytest.mark.parametrize(("more", "task"), [([], 17), (["--tiles-per-job", 2], 1)], ids=["by tile", "packed"])
def test_status_names_the_task_that_slurm_ran_the_tile_in(here, ckpt, more, task):
    here.tile_script("(( BOX == 17 )) && { echo $SLURM_JOB_ID > id; exit 3; }")
    ckpt(*RUN, "--tiles", "5,9,17,20", "--max-attempts", 1, *more)
    (named,) = re.findall(r"tile 17 exited with code 3 \(job (\w+)", ckpt(*STATUS).out)
    assert named.endswith(f"_{task}")
    assert here.queue("--states=all", f"--jobs={named}", fields="%A") == here.read("id").split()


def test_a_relative_folder_may_start_here_or_at_the_main_folder_but_not_at_both(here, ckpt):
    here.write("sim/slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\n")
    here.write("sim/tiles/scola_tile1.h5", "")
    run = ["tiles", "run", "-d", "sim/", "--N_tiles", 1, "--json"]
    for folder in (["-wd", "sim/tiles/"], ["-wd", "tiles"], ["--workdir", "sim/tiles/"]):
        assert ckpt(*run, *folder).json["tile_output"] == f"{here.work}/sim/tiles/scola_tile{{tile}}.h5"
    (here.work / "tiles").mkdir()
    assert "give the whole path" in ckpt(*run, "-wd", "tiles").json["error"]


def test_an_outage_is_an_error_at_first_and_is_waited_out_later(here, ckpt):
    here.tile_script()
    here.fault("scontrol", refuse("Unable to contact slurm controller"), once=True)
    assert ckpt(*RUN, "--tiles", 1).code == Exit.OUTAGE
    here.fault("sbatch", '"$real" "$@" >/dev/null; ' + refuse("Socket timed out on send/recv operation"), once=True)
    ended = ckpt(*RUN, "--tiles", 1)
    assert (ended.code, here.starts()) == (0, {1: 1})
    assert "Waiting, and changing nothing" in ended.err


@pytest.mark.parametrize(
    ("words", "code", "advice"),
    [
        (RUN, Exit.MISTAKE, "say which tiles"),
        ([*RUN, "--tiles", "8-1"], Exit.MISTAKE, "runs backwards"),
        ([*RUN, "--tiles", "", "-Nt", 2], Exit.MISTAKE, "--tiles is empty"),
        ([*RUN, "-Nt", 1, "--poll-interval", 0], Exit.MISTAKE, "above 0"),
        ([*RUN, "-Nt", 1, "-wd", "out"], Exit.MISTAKE, "only one of them"),
        ([*RUN, "-Nt", 1, "--no-placeholder", "--placeholder", "@"], Exit.MISTAKE, "only one of them"),
        ([*RUN, "-Nt", 1, "--validate", ""], Exit.MISTAKE, "--validate has no value"),
        ([*RUN, "--tiles", 1, "--reset-all-tiles"], Exit.MISTAKE, "--reset-all-tiles needs --all-tiles"),
        ([*RUN, "-Nt", 1, "--env", "A"], Exit.MISTAKE, "NAME=VALUE"),
        ([*RUN, "-Nt", 1, "--time", 1, "--options", "t=2"], Exit.MISTAKE, "given twice"),
        ([*RUN, "-Nt", 1, "--partition", "nope"], Exit.MISTAKE, "Slurm refused the job"),
        ([*RUN, "-Nt", 1, "--allowed-paths", "out, scripts"], Exit.MISTAKE, "outside --allowed-paths"),
        ([*RUN, "-Nt", 1, "--ssh", ""], Exit.MISTAKE, "--ssh is empty"),
        ([*RUN, "-Nt", 1, "--setup", "PATH=/nowhere"], Exit.MISSING, "`module load slurm`, in --setup"),
        ([*RUN, "-Nt", 1, "--python", "nope"], Exit.MISSING, "check --setup and --python"),
        (["tiles", "run"], Exit.MISSING, "slurm_scripts/scola_sCOLA.sh does not exist"),
        (STATUS, Exit.MISTAKE, "no campaign has been started"),
    ],
)
def test_a_mistake_gets_advice_and_a_code(here, ckpt, words, code, advice):
    here.tile_script()
    ended = ckpt(*words, "--json")
    assert (ended.code, ended.json["exit_code"]) == (code, code)
    assert advice in ended.json["error"]
    assert advice in ended.err
    assert not here.queue()


def test_the_script_may_be_a_file_on_this_machine_or_a_command(ckpt, site, ssh, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.sh").write_text('#!/bin/sh\necho local > "$TILE_OUTPUT"\n')
    run = ["tiles", "run", *PLACE, *FAST, *ssh(), "-d", site.work]
    first = ckpt(*run, "--tiles", 1, "--local-script", "mine.sh")
    assert first.code == 0
    assert ("core-hours in 1 job" in first.out, "core-hours" in first.err) == (True, False)
    assert ckpt(*run, "--tiles", 2, "--command", 'echo "command $TILE" > "$TILE_OUTPUT"').code == 0
    assert site.outputs() == {1: "local\n", 2: "command 2\n"}
    both = ckpt(*run, "--local-script", "mine.sh", "--command", "true")
    assert "exactly one of --script-path, --local-script and --command" in both.err
