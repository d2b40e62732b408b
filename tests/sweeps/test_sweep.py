"""Sweeps on a real Slurm."""

import json
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ckpt_provider._engine.sweeps.report import failure_text
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError
from tests.support.meter import Meter
from tests.support.site import GATE, OLD_PYTHON

PLAIN = {"item_output": "out/{item}.txt"}
NOTE = 'echo "$ITEM_ITEM" >> starts'
WRITE = 'echo "$ITEM_ITEM" > "$ITEM_OUTPUT"'


def starts(site):
    return Counter(site.read("starts").split())


def test_values_reach_the_job_exactly_even_through_an_old_python_in_an_ascii_locale(site):
    site.connect(setup=f"{site.setup} LC_ALL=C", python=str(OLD_PYTHON))
    values = ["007", "", " a  b ", "$(touch pwned) `id` $HOME", "%s %41 \\n \\x41 & * ; ' \"", "é\n\tz\n", "-n", "BOX"]
    listed = [{"name": f"{number} é%j*", "A value": value} for number, value in enumerate(values)]
    command = 'printf %s "$ITEM_A_VALUE" > "$ITEM_OUTPUT"; [ "$SEED" = 7 ]'
    run = site.sweep(items=listed, item_output="out/{name}/v", command=command, env={"SEED": 7}, items_per_job=4)
    report = run.finish()
    assert [Path(path).read_text() for path in report["outputs"]] == values
    assert report["empty_items"] == ["1 é%j*/v"]
    assert [json.loads(line) for line in Path(report["done_file"]).read_text().splitlines()] == [
        {"name": each["name"], "a_value": each["A value"], "previous_output": f"{site.work}/out/{each['name']}/v"}
        for each in listed
    ]
    assert not list(site.work.rglob("pwned"))


@pytest.mark.parametrize("seed", range(2))
def test_however_the_list_is_edited_each_output_is_made_once_from_its_own_values(site, seed):
    """Some runs are left while their jobs are queued, and some items fail until their values are mended."""
    rng, pool = random.Random(seed), [f"{folder}/{name}" for folder in "ab" for name in ("1", "01", "x y", "é", "10")]
    command = f"""{GATE}
        echo partial > "$ITEM_OUTPUT"; [ "$ITEM_VALUE" = bad ] && exit 1
        echo "$ITEM_NAME=$ITEM_VALUE" | tee -a made > "$ITEM_OUTPUT"
    """
    values = {name: rng.choice([f"v{number}"] * 3 + ["bad"]) for number, name in enumerate(pool)}
    wanted = set()

    def run(name, names):
        wanted.update(names)
        listed = [{"name": each, "value": values[each]} for each in names]
        how = {"items_per_job": rng.choice([1, 3]), "max_attempts": 1}
        return site.sweep(name, items=listed, item_output="out/{name}", command=command, **how)

    for turn in range(3):
        (site.work / "open").unlink(missing_ok=True)
        lists = [rng.sample(pool, rng.randint(2, 5)) for _ in range(2)]
        runs = [run(f"run {turn}.{number}", names) for number, names in enumerate(lists)]
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda each: each.step(), runs))
        site.open_gate()
        for each, names in list(zip(runs, lists, strict=True))[rng.randint(0, 1) :]:
            report = each.finish()
            assert set(report["unfinished_items"]) >= {name for name in names if values[name] == "bad"}
            assert report["total"] == len(names)
        site.await_empty_queue()
        values |= {name: f"mended{turn}" for name in pool if values[name] == "bad" and rng.random() < 0.5}
    values |= {name: "mended" for name in pool if values[name] == "bad"}
    assert run("last", sorted(wanted)).finish()["complete"]
    assert sorted(site.read("made").splitlines()) == sorted(f"{name}={values[name]}" for name in wanted)
    assert all(site.read(f"out/{name}") == f"{name}={values[name]}\n" for name in wanted)


def test_a_run_keeps_what_it_has_done_when_another_with_other_items_ends(site):
    command = f"{NOTE}; [ $ITEM_ITEM = slow ] && {{ {GATE}; }}; {WRITE}"
    first = site.sweep("first", items=["quick", "slow"], command=command, **PLAIN)
    first.until(lambda: first.published["progress"]["done"] == 1)
    first.step()
    for heartbeat in site.work.glob("out/.ckpt/sweeps/*/alive/*"):
        heartbeat.unlink()
    assert site.sweep("second", items=["other"], command=command, **PLAIN).finish()["complete"]
    site.open_gate()
    assert first.finish()["complete"]
    assert starts(site) == {"quick": 1, "slow": 1, "other": 1}


def test_failures_are_retried_checked_and_told_by_name(site):
    command = f"""{NOTE}; mkdir "$ITEM_OUTPUT"; echo $ITEM_ITEM > "$ITEM_OUTPUT/result"
        case $ITEM_ITEM in
        flaky) mkdir once && exit 1;;
        broken) echo "no luck"; exit 3;;
        invalid) echo wrong > "$ITEM_OUTPUT/result";;
        absent) rm -r "$ITEM_OUTPUT";;
        esac; true"""
    checks = {"validate": 'grep -q "$ITEM_ITEM" "$ITEM_OUTPUT/result"', "output_wait": 0, "max_attempts": 2}
    names = ["good", "flaky", "broken", "invalid", "absent"]
    run = site.sweep(items=names, item_output="out/{item}.d", command=command, **checks)
    report = run.finish()
    assert starts(site) == dict.fromkeys(names, 2) | {"good": 1}
    assert sorted(os.listdir(site.work / "out")) == [".ckpt", "flaky.d", "good.d"]
    assert report["outputs"] == [f"{site.work}/out/good.d", f"{site.work}/out/flaky.d"]
    assert report["failed_items"] == ["broken.d", "invalid.d", "absent.d"]
    text = failure_text(report)
    assert "3 of 5 items are not done" in text
    assert "item broken.d exited with code 3, 2 times" in text
    assert "item invalid.d had an invalid output" in text
    assert "Node n2 was found bad: it went down." in failure_text(report | {"bad_nodes": {"n2": "it went down"}})
    assert "item flaky.d exited with code 1" in run.log
    assert "tile" not in (run.log + text + json.dumps(report)).lower().replace(str(site.work), "")


def test_a_changed_value_is_pointed_out_and_redo_uses_it_also_after_a_move(site):
    def sweep(name, value, **more):
        listed = [{"name": "a", "k": value}, {"name": "b", "k": "0"}]
        return site.sweep(name, items=listed, command='echo $ITEM_K $ITEM_TYPO > "$ITEM_OUTPUT"', **more)

    first = sweep("first", "1", item_output="out/{name}")
    first.finish()
    assert "reads $ITEM_TYPO, which the items do not have" in first.log
    (site.work / "out").rename(site.work / "moved")
    second = sweep("second", "2", item_output="moved/{Name}")
    assert second.finish()["skipped"] == 2
    assert "The values of item a have changed" in second.log
    assert sweep("third", "2", item_output="moved/{name}", redo="moved/a").finish()["skipped"] == 1
    assert site.read("moved/a") == "2\n"


def test_a_redo_is_never_met_from_the_earlier_values(site):
    def sweep(name, a, b, **more):
        listed = [{"name": "a", "k": a}, {"name": "b", "k": b}]
        command = f'[ $ITEM_NAME = b ] || {{ {GATE}; }}; echo $ITEM_K > "$ITEM_OUTPUT"'
        return site.sweep(name, items=listed, item_output="out/{name}", command=command, **more)

    first = sweep("first", "old", "old")
    first.until(lambda: first.published["progress"]["done"] == 1)
    with pytest.raises(InputError, match="redo names item b, which an earlier run"):  # it would submit b again
        sweep("second", "old", "new", redo="b").step()
    for heartbeat in site.work.glob("out/.ckpt/sweeps/*/alive/*"):
        heartbeat.unlink()
    with pytest.raises(InputError, match="redo names item a, which an earlier run"):  # its job is left
        sweep("third", "new", "new", redo=["a", "b"]).step()
    fourth = sweep("fourth", "old", "new", redo=["a", "b"])
    fourth.step()
    site.open_gate()
    assert fourth.finish()["complete"]
    assert (site.read("out/a"), site.read("out/b")) == ("old\n", "new\n")


def test_no_two_live_runs_may_make_an_item_from_different_values(site):
    def sweep(name, **changed):
        values = {"quick": "old", "broken": "bad", "slow": "old"} | changed
        command = f'[ $ITEM_K = bad ] && exit 1; [ $ITEM_NAME != slow ] || {{ {GATE}; }}; echo $ITEM_K > "$ITEM_OUTPUT"'
        listed = [{"name": name, "k": value} for name, value in values.items()]
        return site.sweep(name, items=listed, item_output="out/{name}", command=command, max_attempts=1)

    first = sweep("first")
    first.until(lambda: first.published["progress"]["done"] == first.published["progress"]["failed"] == 1)
    with pytest.raises(InputError, match="may still make item slow from other values"):
        sweep("second", slow="new").step()
    (site.work / "out/quick").rename(site.work / "quick")
    with pytest.raises(InputError, match="may still make item quick from other values"):
        sweep("second", quick="new").step()
    (site.work / "quick").rename(site.work / "out/quick")
    third = sweep("third", quick="new", broken="mended")  # the first has made the one, and given up on the other
    third.step()
    site.open_gate()
    assert third.finish()["complete"]
    assert [site.read(f"out/{name}") for name in ("quick", "broken", "slow")] == ["old\n", "mended\n", "old\n"]


def test_a_sweep_and_tiles_with_one_pattern_leave_each_other_alone(site):
    site.tile_script("gate")
    tiles = site.campaign(tiles="1")
    tiles.step()
    assert site.sweep(items=["x"], item_output="out/tile{item}.h5", command=WRITE).finish()["complete"]
    site.open_gate()
    assert tiles.finish()["resubmits"] == 0


def test_a_damaged_list_stops_the_run_and_its_jobs_can_be_cancelled(site):
    run = site.sweep(items=["a"], command=GATE, **PLAIN)
    run.step()
    (stored,) = site.work.glob("out/.ckpt/sweeps/*/items/*")
    stored.write_text(stored.read_text().replace("a.txt", "b.txt"))
    with pytest.raises(InputError, match="is damaged"):
        site.sweep("second", items=["b"], command=GATE, **PLAIN).step()
    run.cancel()
    site.await_empty_queue()


def test_bad_input_fails_before_anything_runs(site):
    site.write("raw/a.txt", "")
    site.write("raw/a.txt.txt", "")
    (site.work / "out/link").symlink_to(site.work / "raw")
    site.sweep(items=["d/e"], item_output="out/{item}", command=WRITE).finish()
    for arguments, message in [
        ({}, "give exactly one of items, grid, items_file and items_glob"),
        ({"items_glob": "raw/*.gz"}, "matches nothing in"),
        ({"items_glob": "raw/*", "item_output": "raw/{name}.txt"}, "a.txt.txt matches items_glob, and is also"),
        ({"items": ["link/x"]}, "out/link is a link"),
        ({"items": ["d"], "item_output": "out/{item}"}, "'d/e' lies inside 'd'"),
        ({"items": ["a"], "redo": ["b.txt"]}, "redo names 'b.txt', which is no item's output"),
        ({"items": ["a"], "command": "#SBATCH --array=1-3\ntrue"}, "remove --array=1-3"),
        ({"items": ["a"], "items_per_job": 3, "options": {"time": "10:00:00"}}, "set items_per_job to 2 or less"),
    ]:
        with pytest.raises(InputError, match=message):
            site.sweep("bad", **PLAIN | {"command": WRITE} | arguments).step()
    assert len(site.calls("sbatch")) == 1


def test_100000_items_reach_neither_xcom_nor_a_poll(site):
    site.write("items.csv", "name,note\n" + "".join(f"sample{n},{'x' * 20}\n" for n in range(100_000)))
    arguments = {"items_file": "items.csv", "item_output": "out/{name}", "items_per_job": 5000, "max_running": 1}
    run = site.sweep(command=f'echo "$ITEM_NAME" > up; {GATE}', **arguments)
    run.step()
    wait_until(lambda: site.read("up"), "the first item to start")
    run.memory.poll_interval = 0
    run.watch()
    with Meter(site, run.host) as meter:
        run.watch()
    assert (meter.round_trips, run.published["progress"]["total"]) == (1, 100_000)
    assert meter.sent + meter.received < 5000
    assert len(json.dumps(run.published)) + len(run.memory.model_dump_json()) < 50_000
