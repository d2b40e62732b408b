"""What a campaign publishes for the Tiles tab."""

import json
from itertools import pairwise

import pytest

from ckpt_provider._engine.arrays import poller, ui_models
from ckpt_provider._engine.arrays.attempt_history import tail_of
from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.arrays.progress import ProgressReporter
from ckpt_provider._engine.arrays.ui_models import TileHistory, TileJobs, TileMap
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._sandbox.daemons import wait_until
from tests.arrays import large


def states(published):
    return {state: tiles for state, tiles in published["tile_map"]["states"].items() if tiles}


def attempts(published, tile):
    shown, ended, jobs = (kind.model_validate(published[kind.key]) for kind in (TileMap, TileHistory, TileJobs))
    return ui_models.attempts(tile, next(state for state, tiles in shown.states.items() if tile in tiles), ended, jobs)


def test_a_quiet_poll_shows_running_logs_with_one_round_trip_and_one_command(site, monkeypatch):
    site.tile_script('echo "tile BOX says $(cat word)"; gate')
    site.write("word", "hello")
    run = site.campaign(tiles="1-5", tiles_per_job=2, max_running=2)
    run.until(lambda: [each.tail for each in attempts(run.published, 3)] == ["tile 3 says hello"])
    run.until(lambda: states(run.published) == {"running": "1,3", "queued": "2,4-5"})
    (job,) = set(site.queue(fields="%F"))
    assert [(each.job, each.node, each.state) for each in attempts(run.published, 3)] == [(f"{job}_1", "n1", "running")]
    assert [(each.job, each.state) for each in attempts(run.published, 5)] == [(f"{job}_2", "queued")]

    run.memory.poll_interval = 0  # or it may share the last answer of squeue
    trips, call, before = [], run.host.call, len(site.calls())
    monkeypatch.setattr(
        run.host, "call", lambda *operations, **how: trips.append(operations) or call(*operations, **how)
    )
    assert not run.watch()
    assert (len(trips), [line.split()[0] for line in site.calls()[before:]]) == (1, ["squeue"])


def test_tiles_that_a_running_job_has_left_behind_are_not_shown_as_queued(site):
    site.tile_script("(( BOX == 5 )) && gate; true")
    run = site.campaign(tiles="1,3-6,9", tiles_per_job=5, max_running=1)
    run.until(lambda: states(run.published) == {"checking": "1,3-4", "running": "5", "queued": "6,9"})


def test_each_attempt_has_its_job_its_node_and_the_end_of_its_log(site):
    site.tile_script(
        'echo "at BOX"; (( BOX == 2 )) && once fail && { echo "bad luck"; exit 1; }\n'
        '(( BOX == 3 )) && { seq 50; printf "\\xff broken\\n" >&2; exit 7; }'
    )
    run = site.campaign(tiles="1-3", all_tiles="1-5", max_attempts=2)
    site.write("out/tile5.h5", "")
    run.finish()
    assert states(run.published) == {"done": "1-2", "failed": "3", "missing_elsewhere": "4", "done_elsewhere": "5"}
    causes = [(c["cause"], c["failed"], c["recovered"]) for c in run.published["tile_map"]["causes"]]
    assert causes == [("exited with code 7", "3", ""), ("exited with code 1", "", "2")]
    first, second = attempts(run.published, 2)
    assert (first.cause, first.node, first.tail) == ("exited with code 1", "n1", "at 2\nbad luck")
    assert (second.state, second.node, second.tail.splitlines()[-1]) == ("done", "n1", "at 2")
    assert (site.state(first.job), site.state(second.job)) == ("FAILED", "COMPLETED")
    assert attempts(run.published, 3)[-1].tail.endswith("49\n50\n\N{REPLACEMENT CHARACTER} broken")
    assert attempts(run.published, 5) == []

    site.tile_script()
    backfill = site.campaign("backfill", tiles="3")
    backfill.finish()
    assert states(backfill.published) == {"done": "3", "done_elsewhere": "1-2,5", "missing_elsewhere": "4"}
    shown = [(each.state, each.earlier_run) for each in attempts(backfill.published, 3)]
    assert shown == [("failed", True), ("failed", True), ("done", False)]


def test_a_tile_whose_output_is_awaited_is_not_shown_as_queued(site):
    site.tile_script("exit 0")
    run = site.campaign(tiles="1", output_wait=600)
    run.until(lambda: states(run.published) == {"checking": "1"})
    assert [each.state for each in attempts(run.published, 1)] == ["checking"]


def test_each_failed_tile_of_a_pack_has_its_own_error(site, monkeypatch):
    monkeypatch.setattr(poller, "_LOGS_PER_POLL", 0)  # as if other logs had used them up
    site.tile_script(
        '(( BOX == 2 )) && { echo "no input"; exit 1; }; (( BOX < 4 )) && { echo "BOX diverged"; exit 1; }'
    )
    result = site.campaign(tiles="1-4", tiles_per_job=4, max_attempts=1).finish()
    assert [(each["error"], each["tiles"]) for each in result["failures"]] == [("… diverged", "1,3"), ("no input", "2")]


@pytest.mark.parametrize("is_killed", [False, True], ids=["by one", "and another sees the end"])
def test_cancelled_is_said_only_of_jobs_that_were_seen_to_end(site, is_killed):
    site.tile_script("(( BOX == 2 )) && exit 3; (( BOX > 2 )) && gate")
    run = site.campaign(tiles="1-4", max_running=1)
    run.step()
    site.await_starts(3)
    wait_until(lambda: len(site.queue()) == 2, "the job of tile 2 to leave the queue")
    work = run.cancel()
    assert states(run.published) == {"done": "1", "failed": "2", "running": "3", "queued": "4"}
    if is_killed:
        site.await_empty_queue()
        work = run.cancel()
    run.look_after_cancel(work)
    assert states(run.published) == {"done": "1", "failed": "2", "cancelled": "3-4"}
    assert [each["cause"] for each in run.published["tile_map"]["causes"]] == ["exited with code 3"]
    assert run.published["tile_map"]["cost"]["jobs"] == 3
    assert (run.summary.done, run.summary.failed, run.summary.cancelled, run.summary.final) == (1, 1, 2, False)


def sizes(published):
    return {key: len(json.dumps(value)) for key, value in published.items()}


def test_a_huge_campaign_with_many_failures_has_to_publish_little():
    failed = Ranges.parse("7-100000:20")
    ledger = large.ledger_of(100_000, Ranges.parse("1-100000"), failed)
    published = large.published(ledger)
    print(sizes(published), "trace:", len(ledger.trace.model_dump_json()))
    assert states(published) == {"done": str(ledger.full - failed), "failed": str(failed)}
    assert sizes(published)["tile_map"] < 150_000
    assert sizes(published)["tile_history"] < 750_000
    assert len(ledger.trace.model_dump_json()) < 300_000
    assert [(each.job, each.node) for each in attempts(published, 1)] == [("1_0", "")]
    assert attempts(published, 100_000)[0].node.startswith("node")
    assert {each["tile"] in failed for each in published["tile_history"]["trace"]["ended"]} == {True}
    assert {each["cause"] for each in published["tile_history"]["failures"]} == {
        "exited with code 1",
        "ran out of memory at 8G",
        "ran out of time at 01:30:00",
    }


def test_states_too_scattered_are_cut_but_counted(monkeypatch):
    monkeypatch.setattr(ui_models, "MAP_SPANS", 6)
    published = large.published(large.ledger_of(20, Ranges.parse("1-20:2"), Ranges.of([4, 18])))
    assert states(published) == {"done": "1,3,5", "failed": "4", "waiting": "2,6"}
    assert [published["tile_map"]["counts"][state] for state in ("done", "failed", "waiting")] == [10, 2, 8]


def test_throughput_samples_stay_few_and_evenly_spread():
    reporter = ProgressReporter()
    for minute in range(2000):
        reporter.sample(minute * 60, 5 + minute, done_at_start=5)
    samples = reporter.done_over_time
    assert (len(samples), samples[0], samples[-1]) == (60, (0, 5), (1999 * 60, 2004))
    assert max(later[0] - earlier[0] for earlier, later in pairwise(samples)) < 3 * samples[-1][0] / 60


@pytest.mark.parametrize(
    ("log", "tail"),
    [("a\r\nb\r\n", "a\nb"), ("go\n 1%\r 50%\r100%\nend", "go\n100%\nend"), ("x" * 5000, "x" * 2000), ("", "")],
    ids=["crlf", "progress bar", "one long line", "empty"],
)
def test_a_tail_is_what_a_terminal_would_show(log, tail):
    assert tail_of(log) == tail


def test_a_ledger_and_a_memory_from_before_the_tab_still_work(site):
    site.tile_script("gate")
    run = site.campaign(tiles="1-2")
    run.step()
    for path in site.work.glob("out/.ckpt/tiles/*/ledger.*.json"):
        path.write_text(Ledger.model_validate_json(path.read_text()).model_dump_json(exclude={"trace"}))
    run.memory = run.memory.model_validate(run.memory.model_dump(mode="json", exclude={"narrator": {"done_over_time"}}))
    site.open_gate()
    run.finish()
    assert [each.state for each in attempts(run.published, 2)] == ["done"]
