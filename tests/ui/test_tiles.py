"""The Tiles tab, in Chromium, on a real Airflow and a real Slurm."""

import importlib
import re
from collections import Counter

from playwright.sync_api import expect

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._sandbox.airflow import USER, VIEWER, DagRun
from ckpt_provider._sandbox.daemons import wait_until
from tests.arrays import large

MARKUP = "<script>parent.hacked = 1</script><img src=x onerror='parent.hacked = 1'>"
FAILS_UNTIL_MENDED = f"""
echo "solving BOX"
(( BOX == 8 )) && gate
[ -e mended ] || case BOX in 3|6) echo "{MARKUP}"; exit 3;; 7) exit 4;; esac
"""


def runs_of(airflow, dag_id):
    found = airflow.api("GET", f"dags/{dag_id}/dagRuns", params={"order_by": "id"})["dag_runs"]
    return [DagRun(airflow, dag_id, each["dag_run_id"]) for each in found]


def trigger_from_the_form(visitor, values, dag_id="tiled_array"):
    airflow, page = visitor.airflow, visitor.page
    wait_until(lambda: airflow.api("GET", f"dags/{dag_id}"), "Airflow to load the DAG", every=0.5)
    visitor.log_in(then=f"dags/{dag_id}")
    page.get_by_test_id("trigger-dag-button").click()
    form = page.locator("[aria-modal=true]")
    params, opened = importlib.import_module(f"ckpt_provider.forms.{dag_id}").FORM, None
    for name in (name for name in params if name in values):  # the fields that are open come first
        if (title := params[name].schema.get("section")) != opened:
            form.get_by_role("button", name=(opened := title), exact=True).click()
        form.locator(f"[name=element_{name}]").fill(str(values[name]))
    form.get_by_test_id("trigger-dag-submit").click()
    page.wait_for_url(re.compile("/runs/"))
    return runs_of(airflow, dag_id)[-1]


def show_published(visitor, dag_id, values):
    """Open the tab of a run of a paused DAG, as if its task ``tiles`` had published these XComs."""
    run = visitor.airflow.trigger(dag_id, {})
    for key, value in values.items():
        visitor.airflow.api("POST", f"{run.path}/taskInstances/tiles/xcomEntries", json={"key": key, "value": value})
    visitor.become(USER)
    visitor.open(dag_id, run.run_id, "tiles", task_id="tiles")
    return visitor.page


def test_trigger_from_the_form_see_failures_backfill_and_see_all_done(visitor, airflow, site, conn_id):
    site.tile_script(FAILS_UNTIL_MENDED)
    page, tab = visitor.page, visitor.tab
    form = {"ssh_conn_id": conn_id, "directory": site.work, "tiles_per_dim": 2, "max_attempts": 1, "poll_interval": 1}
    form |= {"slurmdir": "scripts", "slurmfile": "tile.sh", "output_dir": "out", "tilefile": "tile"}
    first = trigger_from_the_form(visitor, form)
    page.get_by_role("link", name="Tiles", exact=True).click()

    expect(tab.locator("#legend")).to_have_text("Done 4Running 1Failed 3")
    expect(tab.locator("#causes .cause")).to_have_text(["Exited with code 3 2", "Exited with code 4 1"])
    detail = tab.locator("#tile")
    tab.locator("#map").press("End")
    expect(detail).to_contain_text("Tile 8Running")
    expect(detail.locator("pre")).to_have_text("solving 8")

    tab.locator("#map").press("n")
    expect(detail).to_contain_text("Tile 3Failed")
    expect(detail.locator("pre")).to_have_text(f"solving 3\n{MARKUP}")
    expect(detail.locator("dd").nth(1)).to_have_text("n1")
    expect(detail.locator("dd").first).to_have_text(re.compile(r"^\d+_3$"))
    assert site.state(detail.locator("dd").first.inner_text()) == "FAILED"
    assert (tab.locator("body script, body img").count(), page.evaluate("window.hacked")) == (0, None)
    spot = tab.locator("#cursor").bounding_box()
    tab.locator("#map").press("Escape")
    expect(detail).to_be_hidden()
    page.mouse.click(spot["x"] + 1.5 * spot["width"], spot["y"] + 0.5 * spot["height"])
    expect(detail).to_contain_text("Tile 4Done")
    expect(detail.locator("dd").first).to_have_text(re.compile(r"^\d+_4$"))

    site.open_gate()
    expect(tab.locator("#legend")).to_have_text("Done 5Failed 3")
    site.write("mended", "")
    tab.get_by_role("button", name="Backfill failed tiles").click()
    expect(tab.locator("dialog")).to_contain_text("Start a run for 3 tiles")
    expect(tab.locator("dialog")).not_to_contain_text("logical date")
    tab.get_by_label("Memory of a tile").fill("plenty")
    tab.get_by_role("button", name="Start a run for 3 tiles").click()
    expect(tab.locator("dialog")).to_contain_text("Cannot read the memory 'plenty'")
    tab.get_by_label("Memory of a tile").fill("300M")
    tab.get_by_role("button", name="Start a run for 3 tiles").click()

    expect(tab.get_by_role("heading", level=1)).to_have_text("All 3 tiles done")
    expect(tab.locator("#legend")).to_have_text("Done 3Done by other runs 5")
    expect(tab.locator("#backfill")).to_be_hidden()
    assert site.starts() == Counter([*range(1, 9), 3, 6, 7])
    assert "--mem=300M" in site.calls("sbatch")[-1]
    before, after = (airflow.api("GET", run.path)["conf"] for run in (first, runs_of(airflow, "tiled_array")[-1]))
    assert {"redo": None, "reset_all_tiles": False} | after == before | {"tiles": "3,6-7", "memory": "300M"}


def test_a_users_own_dag_through_the_link_and_as_a_viewer(visitor, airflow, site, conn_id, status):
    site.tile_script("(( BOX == 12 )) && exit 1; (( BOX == 15 )) && gate")
    conf = {"ssh_conn_id": conn_id, "workdir": str(site.work)}
    run = airflow.trigger("own_tiles", conf)
    earlier = len(runs_of(airflow, "own_tiles")) - 1

    def link():
        return airflow.api("GET", f"{run.path}/taskInstances/sweep/links", params={"map_index": 1}) or {}

    url = wait_until(lambda: link().get("extra_links", {}).get("Tiles"), "the link, while the worker runs", every=0.5)
    tab = visitor.tab
    visitor.become(VIEWER)
    visitor.page.goto(url)
    expect(tab.locator("#legend")).to_contain_text("Done 3Running 1Failed 1")
    expect(tab.get_by_role("button", name="Backfill failed tiles")).to_be_disabled()
    assert status(VIEWER, "POST", "/ckpt/api/dags/own_tiles/tiles/backfill", params={"run_id": run.run_id}) == 403
    assert status(VIEWER, "POST", "/api/v2/dags/own_tiles/dagRuns", json={"logical_date": None}) == 403
    for theme in ("dark", "light"):
        visitor.page.emulate_media(color_scheme=theme)
        expect(tab.locator("html")).to_have_css("color-scheme", theme)
    tab.locator("#tasks").select_option("sweep [0]")
    expect(tab.get_by_role("heading", level=1)).to_have_text("All 3 tiles done")

    airflow.api("PATCH", f"{run.path}/taskInstances/sweep/1", json={"new_state": "failed"})
    visitor.become(USER)
    tab.locator("#tasks").select_option("sweep [1]")
    expect(tab.locator("#legend")).to_contain_text("Done 3Failed 1Cancelled 1")
    expect(tab.locator("#notices")).to_contain_text("The task was stopped, and cancelled 1 tile.")
    tab.get_by_role("button", name="Backfill failed tiles").click()
    expect(tab.locator("dialog")).to_contain_text("This DAG has no text param tiles")
    expect(tab.get_by_label("Memory of a tile")).to_be_disabled()
    site.open_gate()
    tab.get_by_role("button", name="Start a run").click()
    expect(visitor.page).not_to_have_url(re.compile(re.escape(url.partition("?")[0])))
    assert [airflow.api("GET", each.path)["conf"] for each in runs_of(airflow, "own_tiles")[earlier:]] == [conf, conf]
    airflow.api("PATCH", runs_of(airflow, "own_tiles")[-1].path, json={"state": "failed"})


def test_a_lost_output_has_no_job_and_an_incomplete_campaign_is_told(visitor, airflow, site, conn_id):
    site.tile_script("(( BOX == 7 )) && gate")
    form = {"slurmdir": "scripts", "slurmfile": "tile.sh", "output_dir": "out", "tilefile": "tile", "poll_interval": 1}
    form |= {"ssh_conn_id": conn_id, "directory": str(site.work), "all_tiles": "5-9", "tiles": "5,7", "output_wait": 1}
    run, page = airflow.trigger("tiled_array", form), visitor.page
    visitor.become(USER)
    visitor.open(run.dag_id, run.run_id, "tiles")
    expect(page.locator("#legend")).to_contain_text("Done 1Running 1")
    page.get_by_label("Go to tile").fill("7")
    page.get_by_label("Go to tile").press("Enter")
    expect(page.locator("#tile dd").first).to_have_text(site.queue()[0])
    wait_until(lambda: run.task("tiles")["state"] == "deferred", "the task to defer")
    (site.work / "out/tile5.h5").unlink()
    site.open_gate()
    expect(page.locator("#notices")).to_contain_text("it lacks 3 tiles that this run was not asked for")
    page.get_by_label("Go to tile").fill("5")
    page.get_by_label("Go to tile").press("Enter")
    lost = page.locator("#tile article", has_text="out/tile5.h5")
    expect(lost).to_have_count(1)


def test_a_page_says_why_it_is_empty(visitor, airflow):
    run, page = airflow.trigger("no_tiles", {}), visitor.page
    visitor.open("no_tiles", run.run_id, "tiles")
    expect(page.locator("#trouble")).to_contain_text("Your login has expired")
    visitor.become(VIEWER)
    visitor.open("no_tiles", "<b>gone</b>", "tiles")
    expect(page.locator("#trouble")).to_contain_text("no_tiles has no run <b>gone</b>")
    visitor.open("no_tiles", run.run_id, "tiles")
    expect(page.locator(".empty")).to_contain_text("This run has no tiles")


def test_100000_tiles(visitor, airflow):
    run, page = airflow.trigger("never_run", {}), visitor.page
    visitor.become(USER)
    visitor.open(run.dag_id, run.run_id, "tiles")
    expect(page.locator(".empty")).to_contain_text("The DAG is paused")

    entries = f"{run.path}/taskInstances/tiles/xcomEntries"
    airflow.api("POST", entries, json={"key": "tile_map", "value": "s3://bucket/elsewhere"})
    expect(page.locator("#trouble")).to_contain_text("cannot reach the XCom backend")
    values = large.published(large.ledger_of(100_000, Ranges.parse("1-100000:2"), Ranges.of([500, 77_777])))
    for key in ("tile_history", "tile_jobs"):
        airflow.api("POST", entries, json={"key": key, "value": values[key]})
    airflow.api("PATCH", f"{entries}/tile_map", json={"value": values["tile_map"]})
    expect(page.get_by_role("heading", level=1)).to_have_text("49,999 of 100,000 tiles done")
    expect(page.locator("#trouble")).to_be_empty()
    page.locator("#map").press("p")
    expect(page.locator("#tile")).to_contain_text("Ran out of time at 01:30:00")
    expect(page.locator("#tile")).to_contain_text("77001_776")
    page.get_by_label("Go to tile").fill("100,000")
    page.get_by_label("Go to tile").press("Enter")
    expect(page.locator("#tile")).to_contain_text("Tile 100000Waiting")
    expect(page.locator("#cursor")).to_be_in_viewport()

    visitor.bench_frames("Drawing the map", page.locator("#map"), "(map) => map.dispatchEvent(new Event('scroll'))")
