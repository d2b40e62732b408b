"""What a poll costs: round trips, Slurm's commands and bytes."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckpt_provider._engine.agent import deltas, outputs
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._sandbox.daemons import wait_until
from tests.support.meter import Meter


def ended(site):
    return len(site.queue("--states=COMPLETED,FAILED", "--name=" + site.queue(fields="%j")[0]))


def test_a_poll_that_sees_successes_failures_and_running_tiles_is_one_round_trip(site):
    site.tile_script('echo "at BOX"; gate go-$(( BOX > 4 )); (( BOX == 4 )) && exit 3')
    run = site.campaign(tiles="1-5", tiles_per_job=2)
    run.step()
    site.await_starts(3)
    assert not run.watch()
    site.open_gate("go-0")
    wait_until(lambda: ended(site) == 2, "two jobs to end")
    run.memory.poll_interval = 0  # or the last squeue may be young enough to be used again
    with Meter(site, run.host) as poll:
        assert run.watch()
    assert (poll.round_trips, poll.commands) == (1, ["squeue"])
    states = run.published["tile_map"]["states"]
    assert (states["done"], states["running"]) == ("1-3", "5")
    assert [each["last_line"] for each in run.published["tile_history"]["failures"]] == ["at 4"]
    assert {each["tail"] for each in run.published["tile_history"]["trace"]["ended"]} == {
        f"at {n}" for n in range(1, 5)
    }


def test_a_poll_asks_accounting_in_the_same_round_trip(site):
    site.tile_script("gate; (( BOX == 2 )) && exit 3")
    run = site.campaign(tiles="1-3")
    run.step()
    assert not run.watch()
    site.open_gate()
    (job,) = [array["job_id"] for array in run.published["tile_jobs"]["arrays"]]
    accounts = ("sacct", "--noheader", "--allocations", "--format=State", f"--jobs={job}")
    wait_until(lambda: sorted(site.slurm.run(*accounts).split()) == ["COMPLETED"] * 2 + ["FAILED"], "accounting")
    site.fault("squeue", "exit 0")  # as after MinJobAge
    run.memory.poll_interval = 0
    with Meter(site, run.host) as poll:
        assert run.watch()
    assert (poll.round_trips, poll.commands) == (1, ["squeue", "sacct"])
    assert run.published["tile_map"]["states"]["done"] == "1,3"


def test_a_quiet_poll_sends_neither_the_queue_nor_records_nor_logs_again(site):
    site.tile_script("(( BOX % 50 )) || { seq 1000; echo waits >> waiting; gate; }")
    run = site.campaign(tiles="1-100000", tiles_per_job=50, max_running=2)
    site.fault("squeue", 'for n in $(seq 2000); do echo "ckpt|9$n|N/A|PENDING|1:00||Priority|other"; done')
    run.step()
    wait_until(lambda: site.read("waiting").count("waits") == 2, "two packs to reach their last tile")
    sizes = []
    for _ in range(2):
        run.memory.poll_interval = 0
        with Meter(site, run.host) as poll:
            run.watch()
        sizes.append(poll.received)
    assert sizes[0] > 100_000
    assert sizes[1] < 1000
    assert [each["tail"][-4:] for each in run.published["tile_jobs"]["running"]] == ["1000"] * 2


def test_a_worker_that_waits_polls_as_cheaply_as_a_trigger(site):
    site.tile_script("(( BOX == 1 )) || gate")
    run = site.campaign(tiles="1-2", options={"hold": True})
    work = run.work_type(run.host, run.memory, run)
    site.run(work.step(*run.arguments))
    site.slurm.run("scontrol", "release", site.queue(fields="%F")[0])
    wait_until(lambda: site.outputs() and len(site.queue()) == 1, "tile 1 to end")
    with Meter(site, run.host) as poll:
        assert site.run(work.step(*run.arguments)) is None
    assert (poll.round_trips, poll.commands, work.published["progress"]["done"]) == (1, ["squeue"], 1)


def test_campaigns_jobs_evals_and_sensors_share_one_squeue(site, run):
    site.tile_script()
    held = {"options": {"hold": True}}
    runs = [site.campaign(f"run{n}", tiles="1-3", tile_output=f"out/{n}-{{tile}}", **held) for n in range(3)]
    runs += [site.job(command="true", **held), site.wait(max_jobs=1)]
    run.save("hf", 10)
    runs.append(run.evals(evals={"qa": {"command": "true", "workdir": str(site.work), **held}}))
    for each in runs:
        each.step()
        each.memory.poll_interval = 600
    with Meter(site, runs[0].host) as polls:
        assert not any(each.watch() for each in runs)
    assert polls.commands == ["squeue"]


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\\n", "é", "\udcff", '",', "\n", "line\n", "\\"])).map("".join)


@given(st.lists(st.tuples(st.dictionaries(TEXTS, st.lists(TEXTS, max_size=3), max_size=3), st.booleans()), max_size=5))
def test_patches_give_back_each_reply_even_when_one_is_lost(replies):
    base, held = None, b""
    for number, (results, arrives) in enumerate(replies):
        patch = json.loads(
            os.fsdecode(os.fsencode(json.dumps(deltas.make(results, "p", number, base), ensure_ascii=False)))
        )
        if arrives:
            base, held = number, deltas.apply(patch, held)
            assert json.loads(os.fsdecode(held)) == results


def test_a_patch_on_another_text_is_noticed():
    deltas.make(["a\nb\n"], "q", 1, None)
    assert deltas.apply(deltas.make(["a\nc\n"], "q", 2, 1), b'["x\\nb\\n"]') is None


@pytest.mark.parametrize("expected", [False, True])
@pytest.mark.parametrize(
    "pattern", ["t{tile}.h5", "{tile:04d}", "1{tile}0", "a.{b}[{tile}]é", "{tile}_{tile:03d}", "{tile}/x", "{x}/{tile}"]
)
def test_outputs_are_found_by_their_exact_names(tmp_path, pattern, expected):
    template = TilePattern.parse(f"{tmp_path}/{pattern}").template
    made, asked = Ranges.parse("0,2,250-260,511,9999-10001,999999999999999"), Ranges.parse("0-255,258-600,10000-10300")
    for tile in made:
        os.makedirs(os.path.dirname(template.format(tile=tile)), exist_ok=True)
        open(template.format(tile=tile), "x").close()
    for other in (
        "t07.h5",
        "t7.h5.part",
        "xt7.h5",
        "7",
        "00007",
        "1070",
        "aX{b}[7]é",
        "7_7",
        "t\N{ARABIC-INDIC DIGIT SEVEN}.h5",
    ):
        (tmp_path / other).touch()
    for tiles in (asked, made, Ranges.parse("2-3"), Ranges.parse("7")):
        assert Ranges.merged(outputs.existing_outputs(template, list(map(list, tiles.spans)), expected)) == tiles & made
