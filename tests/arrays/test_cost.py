"""What a campaign cost, and what its tiles should ask for."""

import pytest

from ckpt_provider._engine.arrays import report, sizing
from ckpt_provider._engine.arrays.run_usage import RunUsage
from ckpt_provider._engine.slurm.cost import Accounts
from ckpt_provider._engine.slurm.job_record import JobRecord
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import Submission, TaskResult
from ckpt_provider._sandbox.daemons import wait_until
from tests.support.site import refuse

SACCT = """\
Welcome to the cluster
7_0|REQUEUED|1800|billing=4,cpu=4,gres/gpu:a100=1,gres/gpu=1,mem=8G,node=1|||1|sim
7_0.batch|CANCELLED|1800|cpu=4,mem=8G,node=1|1G|1|1|batch
7_0|COMPLETED|3600|billing=4,cpu=4,gres/gpu:a100=1,gres/gpu=1,mem=8G,node=1|||1|sim
7_0.batch|COMPLETED|3600|cpu=4,mem=8G,node=1|10240K|1|1|batch
7_0.0|COMPLETED|3590|cpu=4,mem=8G,node=1|512M|4|1|python
7_1|COMPLETED|7200|cpu=4,mem=8G,node=1|||1|sim
7_1.batch|COMPLETED|7200|cpu=4,mem=8G,node=1|1073741824|1|1|batch
7_2|CANCELLED by 1000|900|cpu=4,mem=8G,node=1|||1|sim
7_3|COMPLETED|99999|cpu=4,mem=8G,node=1|||1|sim
7_[4-9]|CANCELLED by 1000|0||||1|sim
7|COMPLETED|99999|cpu=2K,mem=8G,node=1|||1|an older job of that id
"""


def ended(state, *runs, size="4 1"):
    """Each run is a tile and its seconds."""
    lines, now = ["job 1 n1", f"size {size}"], 0
    for tile, seconds in runs:
        lines += [f"start {tile} {now}", f"exit {tile} 0 {(now := now + seconds)}"]
    return TaskResult(TerminalState(state), record=JobRecord.parse("\n".join([*lines, ""])))


def usage_of(tasks, done):
    usage = RunUsage(minutes=240)
    for task, result in tasks.items():
        usage.add(Submission(name="sim", job_id="7", is_array=True), {task: result}, done)
    return RunUsage.model_validate_json(usage.model_dump_json())


@pytest.fixture
def usage():
    tasks = {0: ended("COMPLETED", (0, 3590)), 1: ended("COMPLETED", (1, 7190)), 2: ended("CANCELLED", (2, 890))}
    return usage_of(tasks | {4: TaskResult(TerminalState.CANCELLED)}, done={0, 1})


def test_accounting_gives_every_stay_of_our_own_tasks(usage):
    accounts = Accounts.parse({None: SACCT})
    spent = {"cost": accounts.cost(usage.tallies), "sizing": sizing.sizing(usage, accounts)}
    assert report.spending_lines(spent) == [
        "Cost: 15.0 core-hours and 3.8 GPU-hours in 3 jobs, "
        "of which failed attempts took 3.0 core-hours and 0.75 GPU-hours in 1 job",
        "Time for each: 01:00:00 to 02:00:00, median 01:00:00, 95% within 02:00:00; 04:00:00 requested",
        "Peak memory: 1.0 GiB to 2.0 GiB, median 1.0 GiB, 95% within 2.0 GiB; 8.0 GiB requested",
        "Suggested: --mem=3G --time=03:00:00",
    ]


@pytest.mark.parametrize(
    "text",
    ["", SACCT.replace("7_1|COMPLETED|7200", "7_1|RUNNING|9999999"), SACCT.replace("7_1|", "8_1|")],
    ids=["no accounting", "an end was lost", "a task is missing"],
)
def test_records_stand_in_for_what_accounting_lacks(usage, text):
    cost = Accounts.parse({None: text}).cost(usage.tallies)
    assert (cost["source"], cost["jobs"], cost["failed_jobs"]) == ("records", 3, 1)
    hours = [cost[key] for key in ("core_hours", "gpu_hours", "failed_core_hours")]
    assert hours == pytest.approx([4 * 11670 / 3600, 11670 / 3600, 4 * 890 / 3600], abs=1e-4)


def test_a_pack_on_several_nodes_is_divided_by_its_tiles_times():
    usage = usage_of({0: ended("FAILED", (0, 899), (1, 2699), size="8(x2),4 2")}, done={1})
    cost = Accounts({}).cost(usage.tallies)
    assert [cost[key] for key in ("core_hours", "gpu_hours", "failed_core_hours")] == pytest.approx([20, 6, 5], 1e-3)
    assert usage.durations == {2700: 1}


def test_a_suggestion_is_above_each_limit_that_a_tile_ran_into():
    tasks = {0: ended("COMPLETED", (0, 60)), 1: ended("OUT_OF_MEMORY", (1, 5)), 2: ended("TIMEOUT", (2, 600))}
    text = "7_0|COMPLETED|60|mem=4G|||1|sim\n7_0.batch|COMPLETED|60||1M|1|1|batch\n7_1|OUT_OF_MEMORY|5|mem=4G|||1|sim"
    found = sizing.sizing(usage_of(tasks, done={0}), Accounts.parse({None: text}))
    assert found["suggested"] == {"mem": "5G", "time": "00:15:00"}


BODY = "sleep 2; [[ BOX == 2 ]] && once x && exit 0; [[ BOX == 3 ]] && exit 1"
HEADER = "#SBATCH -c 2 --gres=gpu:1 --mem=500M --time=10 --acctg-freq=1"


def check(result):
    cost, seconds = result["cost"], result["sizing"]["seconds"]
    assert (cost["jobs"], cost["failed_jobs"]) == (5, 3)
    assert cost["core_hours"] > cost["failed_core_hours"] >= round(6 / 3600, 4)
    assert cost["core_hours"] == pytest.approx(2 * cost["gpu_hours"], abs=2e-4)
    assert (seconds["min"] >= 1, seconds["requested"]) == (True, 600)


def test_a_run_is_billed_by_one_sacct_and_the_next_run_starts_from_nothing(site):
    site.tile_script(BODY, HEADER)
    # On a busy machine accounting can lag for longer than a campaign waits.
    ends = '"$real" "$@" | grep -cE "^[0-9]+_[0-9]+.(COMPLETED|FAILED)"'
    site.fault("sacct", f"until (( $({ends}) >= 5 )); do sleep 0.5; done", once=True)
    run = site.campaign(tiles="1-3", max_attempts=2, output_wait=0)
    result = run.finish()
    check(result)
    assert (result["cost"]["source"], len(site.calls("sacct"))) == ("accounting", 1)
    assert result["sizing"]["peak_memory_bytes"]["requested"] == 500 << 20
    assert "GPU-hours in 5 jobs, of which failed attempts took" in run.log
    assert "Suggested: --mem=100M --time=" in run.log
    site.tile_script()
    assert site.campaign(tiles="1-3", try_number=2).finish()["cost"]["jobs"] == 6
    assert site.campaign("next", tiles="1-3").finish()["cost"]["jobs"] == 0
    assert len(site.calls("sacct")) == 2


def test_with_accounting_down_the_records_tell_and_a_stopped_run_is_not_forgotten(site):
    site.tile_script(BODY, HEADER)
    site.fault("sacct", refuse("sacct: error: Problem talking to the database: Connection refused"))
    stopped = site.campaign("stopped", tiles="1", output_wait=0)
    stopped.step()
    wait_until(site.outputs, "the first tile")
    site.await_empty_queue()
    site.run(stopped._anew().leave())
    result = site.campaign(tiles="1-3", max_attempts=2, output_wait=0).finish()
    check(result)
    assert (result["cost"]["source"], result["sizing"]["peak_memory_bytes"]) == ("records", None)
    assert list(result["sizing"]["suggested"]) == ["time"]
