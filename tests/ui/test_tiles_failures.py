"""What the Tiles tab says of a run that has failed or was stopped, in Chromium."""

import re
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from ckpt_provider._engine.arrays.ledger import NodeTally
from ckpt_provider._engine.arrays.run_end import Finished
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._sandbox.airflow import USER, DagRun
from ckpt_provider._sandbox.daemons import wait_until
from tests.arrays import large
from tests.support.site import Site
from tests.ui.test_tiles import runs_of, show_published

TWO_ERRORS = """
[ -e mended ] || {
    (( BOX == 1 )) && { cat "$PWD/in/BOX.dat"; exit 1; }
    echo "ValueError: step $(( BOX * 37 )) of $PWD/in/BOX.dat diverged"; exit 1
}
"""
FILES = {"slurmdir": "scripts", "slurmfile": "tile.sh", "output_dir": "out", "tilefile": "tile"}


@pytest.fixture(scope="module")
def two_errors(airflow, slurm, sshd, tmp_path_factory):
    """A run with a logical date, whose eight tiles have each exited 1 twice."""
    with pytest.MonkeyPatch.context() as patch, Site(slurm, sshd, tmp_path_factory.mktemp("errors"), patch) as site:
        site.tile_script(TWO_ERRORS)
        conf = {"ssh_conn_id": airflow.add_connection("two_errors", site.connection()), "workdir": str(site.work)}
        wait_until(lambda: airflow.api("GET", "dags/chosen_tiles"), "Airflow to load the DAG", every=0.5)
        made = airflow.api(
            "POST", "dags/chosen_tiles/dagRuns", json={"conf": conf, "logical_date": "2020-01-01T00:00Z"}
        )
        run = DagRun(airflow, "chosen_tiles", made["dag_run_id"])
        assert wait_until(lambda: run.outcome, "the run to end", seconds=300, every=0.5) == "failed"
        yield SimpleNamespace(run=run, site=site)


def open_alone(visitor, run):
    visitor.become(USER)
    visitor.open(run.dag_id, run.run_id, "tiles")
    return visitor.page


def open_in_airflow(visitor, run):
    visitor.become(USER)
    visitor.page.goto(f"{visitor.airflow.url}/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}/plugin/ckpt-tiles")
    return visitor.tab


def test_two_errors_with_one_exit_code_are_two_causes_as_in_the_report(visitor, two_errors):
    page = open_alone(visitor, two_errors.run)
    errors = ["ValueError: step … of … diverged", f"cat: {two_errors.site.work}/in/1.dat: No such file or directory"]
    expect(page.locator("#causes .cause")).to_have_text(["Exited with code 1 7", "Exited with code 1 1"])
    expect(page.locator("#causes .error-text")).to_have_text(errors)
    reported = two_errors.run.xcom("tiles", "report")["failures"]
    assert {each["error"]: each["tiles"] for each in reported} == dict(zip(errors, ["2-8", "1"], strict=True))
    assert f"exited with code 1: 2-8; error: {errors[0]}" in two_errors.run.xcom("tiles", "failure")["message"]
    expect(page.locator("#cost tr").last).to_have_text("Jobs1616")


def test_a_logs_separator_names_the_job_as_the_panel_does(visitor, two_errors):
    page = open_alone(visitor, two_errors.run)
    page.get_by_role("button", name="Tile 3").click()
    second = page.locator("#tile article").first
    expect(second).to_contain_text("2. Exited with code 1")
    expect(second.locator("pre")).to_contain_text(f"--- tile 3, job {second.locator('dd').first.inner_text()} ---")


def test_backfill_says_nothing_of_a_logical_date_that_no_template_uses(visitor, two_errors):
    page = open_alone(visitor, two_errors.run)
    page.get_by_role("button", name="Backfill failed tiles").click()
    expect(page.locator("dialog")).to_contain_text("Start a run for 8 tiles")
    expect(page.locator("dialog .notice")).to_have_count(0)


def test_backfill_one_cause_and_go_back_and_forward(visitor, airflow, two_errors):
    page, tab = visitor.page, open_in_airflow(visitor, two_errors.run)
    two_errors.site.write("mended", "")
    tab.get_by_role("button", name="Backfill failed tiles").click()
    tab.locator("dialog").get_by_label("diverged").uncheck()
    before = page.url
    tab.get_by_role("button", name="Start a run for 1 tile").click()
    expect(tab.locator("#legend")).to_have_text("Done 1Missing, not in this run 7")
    after = page.url
    assert airflow.api("GET", runs_of(airflow, "chosen_tiles")[-1].path)["conf"]["tiles"] == "1"
    loaded = []
    page.on("framenavigated", lambda frame: frame.parent_frame and loaded.append(frame.url))
    # The second time, Airflow knows both runs, and so keeps the frame as it changes from one to the other.
    for move, url, heading in [("back", before, "0 of 8 tiles done"), ("forward", after, "1 of 1 tile done")] * 2:
        loaded.clear()
        page.evaluate(f"history.{move}()")
        expect(page).to_have_url(re.compile(re.escape(url.partition("?")[0])))  # Airflow adds to the query
        run_id = url.partition("/runs/")[2].partition("/")[0]
        expect(page.locator("iframe[src*='/ckpt/']")).to_have_attribute("src", re.compile(re.escape(run_id)))
        expect(tab.locator("#headline h1")).to_have_text(heading)
        assert all(run_id in each for each in loaded), "the other run was shown for a moment"


def test_a_run_that_is_marked_failed_between_polls_shows_what_was_done(visitor, airflow, site, conn_id):
    site.tile_script("(( BOX > 5 )) && gate")
    form = FILES | {"ssh_conn_id": conn_id, "directory": str(site.work), "all_tiles": "1-8"}
    run = airflow.trigger("tiled_array", form | {"max_running": 2, "poll_interval": 3600})
    page = open_alone(visitor, run)
    expect(page.locator("#headline h1")).to_have_text("0 of 8 tiles done")
    site.await_starts(7)
    wait_until(lambda: run.task("tiles")["state"] == "deferred", "the task to defer")
    airflow.api("PATCH", run.path, json={"state": "failed"})
    expect(page.locator("#legend")).to_have_text("Done 5Cancelled 3")
    expect(page.locator("#headline h1")).to_have_text("5 of 8 tiles done")
    expect(page.locator("#causes")).to_contain_text("No tile failed in this run")
    assert (site.queue(), run.xcom("tiles", "progress")["done"]) == ([], 5)
    page.get_by_role("button", name="Backfill unfinished tiles").click()
    expect(page.locator("#choices")).to_have_text("Cancelled3 tiles")


def test_a_mistyped_form_names_the_task_its_reason_and_its_log(visitor, airflow, site, conn_id):
    site.tile_script()
    form = FILES | {"ssh_conn_id": conn_id, "directory": str(site.work), "slurmfile": "tlie.sh"}
    tab = open_in_airflow(visitor, airflow.trigger("tiled_array", form))
    expect(tab.locator(".failure")).to_contain_text("The task check_input failed.")
    expect(tab.locator(".failure .reason")).to_contain_text("scripts/tlie.sh")
    tab.get_by_role("link", name="Open its log").click()
    expect(visitor.page).to_have_url(re.compile("/tasks/check_input$"))


def test_excluded_nodes_cost_suggestions_and_dates_that_matter(visitor):
    ledger = large.ledger_of(4, Ranges.parse("1-4"), Ranges.of([1, 2]))  # out of 8G of memory, and of 90 minutes
    ledger.nodes["gpu07"] = NodeTally(bad_until=9000, reason="3 tiles failed while other nodes worked")
    hours = {"core_hours": 1204.52, "failed_core_hours": 38, "gpu_hours": 150.6, "failed_gpu_hours": 0.0456}
    seconds = {"min": 60, "median": 600, "p95": 900, "max": 1200, "requested": 5400}
    spent = {
        "cost": hours | {"jobs": 4, "failed_jobs": 2, "source": "accounting"},
        "sizing": {"seconds": seconds, "peak_memory_bytes": None, "suggested": {"mem": "4G", "time": "02:15:00"}},
    }
    page = show_published(visitor, "dated", large.published(ledger, Finished(spent)))
    expect(page.locator("#nodes li")).to_have_text("gpu07: 3 tiles failed while other nodes worked.")
    expect(page.locator("#cost td")).to_have_text(["1,204.5", "38", "150.6", "0.046", "4", "2"])
    expect(page.locator("#cost")).to_contain_text("--mem=4G --time=02:15:00")
    page.get_by_role("button", name="Backfill failed tiles").click()
    page.get_by_role("button", name="Use the suggested").click()  # not the memory, which is less than what ran out
    expect(page.get_by_label("Time limit of a tile")).to_have_value("02:15:00")
    expect(page.locator("dialog")).to_contain_text("This DAG's templates use ds_nodash, run_id.")


def test_a_map_of_the_first_release_still_shows(visitor):
    states = {"done": "1-2", "running": "4", "failed": "3"}
    states |= dict.fromkeys(["checking", "queued", "waiting", "done_elsewhere", "missing_elsewhere"], "")
    cause = {"cause": "exited with code 3", "failed": "3", "retrying": "", "recovered": "", "last_line": "diverged"}
    shown = {"output": "/w/{tile}", "at": 0, "poll_interval": 60, "final": False, "states": states, "causes": [cause]}
    shown |= {"counts": {state: len(Ranges.parse(tiles)) for state, tiles in states.items()}, "eta_seconds": None}
    shown |= {"done_over_time": [[0, 0]], "resubmits": 0, "halted": "", "pending": [], "stuck": False}
    page = show_published(visitor, "never_run", {"tile_map": shown})
    expect(page.locator("#legend")).to_have_text("Done 2Running 1Failed 1")
    expect(page.locator("#causes .error-text")).to_have_text("diverged")
