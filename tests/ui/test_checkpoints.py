"""The Checkpoints tab, in Chromium, on a real Airflow, with real folders and a real S3."""

import re
import shutil
import uuid

import pytest
import yaml
from ckpt_ui._admin import Target
from playwright.sync_api import expect

from ckpt_provider._sandbox.airflow import USER, VIEWER
from ckpt_provider._sandbox.daemons import wait_until
from tests.support import trees
from tests.ui import reports
from tests.ui.checkpoints_tab import confirm, finished, row

NOTE = "<script>parent.hacked = 1</script> for the paper"
ODD_NAME = "<script>parent.hacked = 1<img src=x onerror='parent.hacked = 1'>-1.pt"


def assert_all_is_text(page):
    assert (page.locator("body script, body img").count(), page.evaluate("window.hacked")) == (0, None)


@pytest.fixture
def pause_admin(airflow):
    def pause(is_paused):
        airflow.api("PATCH", "dags/checkpoint_admin", json={"is_paused": is_paused})

    wait_until(lambda: airflow.api("GET", "dags/checkpoint_admin"), "Airflow to load the DAG", every=0.5)
    yield pause
    pause(False)


@pytest.fixture
def folder(airflow, site, bucket, conn_id, checkpoints_config):
    """Step 1 can go, 2 is the best, 3 and 4 are not in S3, and 5 is the newest."""
    root = site.work / "sweep/lr3"
    for step, loss in enumerate([2.5, 1.25, 1.5, 1.75, 2], start=1):
        state = {f"checkpoint-{step}/trainer_state.json": trees.hf_state(step, eval_loss=loss)}
        trees.write(root, trees.SAVES["hf"](step) | state, trees.when(step))
    bucket.upload(root / "checkpoint-1", to="run/lr3")
    trees.write(site.work / "odd", {ODD_NAME: trees.torch_file("1")}, trees.when(1))
    aws = airflow.add_connection(f"s{uuid.uuid4().hex}", bucket.server.connection())
    sweep = {"path": f"{root.parent}/*", "s3_root": bucket.uri, "aws_conn_id": aws, "keep_best": "eval_loss:min"}
    config = {
        "defaults": {"ssh_conn_id": conn_id, "keep_last": 1, "delete": True, "undo_window": "1h"},
        "runs": {"odd": {"path": str(site.work / "odd"), "layout": "*-{step}.pt"}, "sweep": sweep},
    }
    checkpoints_config.write_text(yaml.safe_dump(config))
    return root


def test_see_a_collection_pin_restore_and_see_the_next_keep_them(visitor, airflow, folder, bucket, pause_admin, status):
    first, page = finished(airflow.trigger("checkpoint_gc", {})), visitor.page
    assert first.outcome == "success", first.post_mortem()
    visitor.become(USER)
    pause_admin(True)
    visitor.open(first.dag_id, first.run_id, "checkpoints")
    expect(page.locator("#tasks > option")).to_have_text(["odd", "sweep/lr3"])
    row(page, ODD_NAME).click()
    expect(page.locator("#detail h2")).to_have_text(ODD_NAME)
    assert_all_is_text(page)

    page.locator("#tasks").select_option("sweep/lr3")
    expect(page.locator("#legend")).to_have_text("Kept 2Blocked 2Deleted 1In S3 1No copy 4")
    expect(page.locator("#headline")).to_contain_text("4 left, 1 deleted")
    expect(page.locator("#blocks .cause")).to_have_text(["Not proven in S3 2"])
    expect(page.locator("#notices")).to_contain_text("are blocked for too long")
    expect(page.locator("#notices")).to_contain_text("checkpoint_admin is paused")
    expect(row(page, "checkpoint-2")).to_contain_text("1.250Keptone of the best 1 by eval_loss")
    expect(page.locator("#history li")).to_have_text([re.compile("Deleted checkpoint-1.*proven in S3")])

    for key in ("n", "ArrowDown", "Enter"):
        page.locator("#table").press(key)
    confirm(page, "Pin", NOTE)
    page.locator("#trash").get_by_role("button", name="Restore checkpoint-1").click()
    confirm(page, "Restore")
    shutil.rmtree(folder / "checkpoint-4")
    page.get_by_role("button", name="Pin checkpoint-4").click()
    confirm(page, "Pin")
    page.reload()
    requests = page.locator("#requests .notice")
    expect(requests).to_contain_text(["Pin of checkpoint-3 is pending", "checkpoint-1 is pending", "4 is pending"])
    expect(row(page, "checkpoint-3").get_by_role("button")).to_have_text("Pending")

    pause_admin(False)
    expect(requests).to_contain_text([f"3 is done. By {USER}: {NOTE}", "checkpoint-1 is done", "checkpoint-4 failed"])
    expect(row(page, "checkpoint-3")).to_contain_text("pinned since this collection")
    expect(row(page, "checkpoint-4")).to_contain_text("pin failed")
    expect(requests.last).to_contain_text("failed: 'checkpoint-4' does not name one checkpoint")
    expect(page.locator("#trash li")).to_contain_text("Restored")
    failed = requests.last.get_by_role("link").get_attribute("href").removeprefix(f"{airflow.url}/")
    assert airflow.api("GET", failed.replace("/runs/", "/dagRuns/").rstrip("/"))["state"] == "failed"
    assert_all_is_text(page)

    bucket.upload(folder / "checkpoint-3", to="run/lr3")
    second = finished(airflow.trigger("checkpoint_gc", {"runs": ["sweep"]}))
    assert {path.name for path in folder.glob("checkpoint-*")} == {f"checkpoint-{step}" for step in (1, 2, 3, 5)}

    def link():
        found = airflow.api("GET", f"{second.path}/taskInstances/run.collect/links", params={"map_index": 0})
        return found["extra_links"]["Checkpoints"]

    visitor.become(VIEWER)
    page.goto(wait_until(link, "the link", every=0.5))
    tab = visitor.tab
    expect(row(tab, "checkpoint-3")).to_contain_text(f"Keptpinned by {USER}: {NOTE}")
    expect(tab.locator("#history")).to_contain_text(NOTE)
    expect(tab.locator("#requests")).to_be_empty()
    assert (tab.locator("body script").count(), page.evaluate("window.hacked")) == (0, None)
    expect(tab.get_by_role("button", name="Unpin checkpoint-3")).to_be_disabled()
    expect(tab.locator("#notices")).to_contain_text("your account may not start")
    unpin = {"run": "sweep", "match": "lr3", "action": "unpin", "checkpoint": "checkpoint-3"}
    body = {"conf": unpin, "logical_date": None}
    assert status(VIEWER, "POST", "/api/v2/dags/checkpoint_admin/dagRuns", json=body) == 403
    query = {"run_id": second.run_id, "task_id": "run.collect", "map_index": 0}
    for route in ("checkpoints", "checkpoints/report"):
        assert status(None, "GET", f"/ckpt/api/dags/checkpoint_gc/{route}", params=query) == 401
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        expect(tab.locator("html")).to_have_css("color-scheme", theme)

    visitor.become(USER)
    visitor.open(second.dag_id, second.run_id, "checkpoints")
    page.get_by_role("button", name="Unpin checkpoint-3").click()
    confirm(page, "Unpin")
    expect(requests).to_contain_text(["Unpin of checkpoint-3 is done"])
    expect(row(page, "checkpoint-3").get_by_role("button")).to_have_text("Pin")

    # The other tests need the DAG, so only the server's word for it is changed.
    def lose_the_dag(route):
        route.fulfill(json=route.fetch().json() | {"admin": "missing"})

    page.route(re.compile(r"/checkpoints\?"), lose_the_dag)
    page.reload()
    expect(page.locator("#notices")).to_contain_text("this Airflow has no DAG checkpoint_admin")
    expect(page.get_by_role("button", name="Pin checkpoint-3")).to_be_disabled()
    page.unroute_all(behavior="ignoreErrors")


def test_a_users_own_dag_that_fails_shows_its_report_and_cannot_pin(visitor, airflow, site, conn_id):
    trees.save(site.work / "run", "hf", 1, 2, 3)
    trees.write(site.work / "run", {"notes.txt": ""}, trees.when(0))
    run, page = airflow.trigger("own_gc", {"ssh_conn_id": conn_id, "path": str(site.work / "run")}), visitor.page
    visitor.become(USER)
    visitor.open(run.dag_id, run.run_id, "checkpoints")
    expect(page.locator("#legend")).to_have_text("Kept 2Would go 1")
    expect(page.locator("#notices .notice")).to_contain_text(["A notifier failed", "The disk of", "cannot pin"])
    expect(page.locator("#summary")).to_contain_text("Would free")
    expect(page.locator("#others")).to_contain_text("notes.txt")
    expect(page.get_by_role("button", name="Pin checkpoint-1")).to_be_disabled()
    assert finished(run).outcome == "failed"


def test_empty_pages_and_10000_checkpoints(visitor, airflow):
    page = visitor.page
    visitor.become(USER)
    visitor.open("no_tiles", airflow.trigger("no_tiles", {}).run_id, "checkpoints")
    expect(page.locator(".empty")).to_contain_text("This run collects no checkpoints")
    run = airflow.trigger("never_collected", {})
    visitor.open(run.dag_id, run.run_id, "checkpoints")
    expect(page.locator(".empty")).to_contain_text("The DAG is paused")

    entries = f"{run.path}/taskInstances/collect/xcomEntries"
    airflow.api("POST", entries, json={"key": "report", "value": reports.report([], notes=["Nothing to do"])})
    expect(page.locator("#notices")).to_contain_text("Nothing to do")
    expect(page.locator("#table")).to_be_hidden()
    airflow.api("POST", entries, json={"key": "return_value", "value": reports.large(10_000)})
    expect(page.locator("#headline")).to_contain_text("10,000 checkpoints")
    expect(page.locator("#blocks .cause")).to_have_text(["Eval qa failed 1,000", "Not proven in S3 1,000"])
    table = page.locator("#table")
    table.press("End")
    expect(page.locator("#rows [aria-selected=true]")).to_be_in_viewport()
    expect(page.locator("#detail h2")).to_have_text("checkpoint-1")
    assert table.get_by_role("row").count() < 30
    visitor.bench_frames("Scrolling the table", table, "(table, frame) => table.scrollTo(0, 9000 + 100 * frame)")
    press = "(table) => table.dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowUp'}))"
    visitor.bench_frames("Moving through it by key", table, press)

    page.get_by_role("button", name="Not proven in S3").click()
    expect(page.locator("#listed")).to_have_text("1,000 of 10,000 listed")
    page.get_by_label("Find a name or step").fill("7,773")
    expect(page.locator("#rows").get_by_role("row")).to_have_text([re.compile("checkpoint-7773/a is missing")])
    page.locator("#chart").click()
    expect(page.locator("#detail h2")).to_have_text("checkpoint-7773")


def test_an_earlier_releases_report_with_a_folder_archive_and_a_slimmed_checkpoint(visitor, airflow):
    page = visitor.page
    visitor.become(USER)
    run = airflow.trigger("never_collected", {})
    rows = [
        reports.row(1, reasons=["named in keep_steps", "slimmed by 2G"], slimmed=True),
        reports.row(2, "blocked", ["not proven in the archive: checkpoint-2/a differs"], upload="unproven"),
    ]
    dropped = {"name": "checkpoint-1", "size": 2 * reports.GIB}
    past = {
        "trash": [dropped | {"deleted": 1.9e9, "slimmed": True}],
        "history": [dropped | {"event": "slim", "at": 1.9e9}],
    }
    report = reports.report(rows, archive_root="/project/big", **past)
    airflow.api("POST", f"{run.path}/taskInstances/collect/xcomEntries", json={"key": "report", "value": report})
    visitor.open(run.dag_id, run.run_id, "checkpoints")
    expect(row(page, "checkpoint-1")).to_contain_text("Not checked")  # that release went by its records alone
    expect(page.locator("#blocks .cause")).to_have_text(["Not proven in the archive 1"])
    expect(page.locator("#history li")).to_have_text([re.compile("Slimmed checkpoint-1")])
    expect(page.locator("#trash li")).to_have_text([re.compile("checkpoint-1Slimmed .*of dropped filesRestore")])
    page.locator("#table").press("End")
    expect(page.locator("#detail")).to_contain_text("Training cannot resume from it")
    expect(page.locator("body")).not_to_contain_text("S3")


@pytest.mark.parametrize(
    ("params", "is_meant"),
    [
        ({"run": "sweep", "match": "lr3"}, True),
        ({"run": "sweep", "match": " sweep/lr3/"}, True),
        ({"run": "sweep", "match": "lr4"}, False),
        ({"run": "big", "match": "lr3"}, False),
        ({"runs": ["sweep"], "match": "lr3"}, True),
        ({"runs": ["big"], "match": "lr3"}, False),
    ],
)
def test_a_request_is_shown_only_with_its_own_folder(params, is_meant):
    assert Target(run="sweep", match="lr3").is_meant_by(params) == is_meant
