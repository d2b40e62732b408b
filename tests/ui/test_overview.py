"""The overview, in Chromium, on a real Airflow. Other tests' rows are there too, so each test filters for its own."""

import re

import httpx
import yaml
from playwright.sync_api import expect

from ckpt_provider._sandbox.airflow import USER, VIEWER
from ckpt_provider._sandbox.daemons import wait_until
from tests.support import trees
from tests.ui.conftest import token_of

QA = """echo "$CKPT_STEP" >> tries; [ -e mended ] || { echo "KeyError: 'lm_head.weight'" >&2; exit 3; }"""
MARKUP = "<img src=x onerror='parent.hacked = 1'>"


def finished(*runs):
    wait_until(lambda: all(run.outcome for run in runs), "the runs to end", seconds=300, every=0.5)


def show(visitor, user, text):
    """The page without Airflow's around it, and its rows."""
    visitor.become(user)
    visitor.page.goto(f"{visitor.airflow.url}/ckpt/static/overview/index.html")
    visitor.page.get_by_label("Filter").fill(text)
    return visitor.page.locator("tbody")


def test_from_the_home_page_to_a_failed_evals_log_and_its_retry(
    visitor, airflow, run, site, conn_id, checkpoints_config
):
    run.save("hf", 10, 20)
    settings = {"path": str(run.root), "evals": {"qa": {"command": QA, "workdir": str(site.work)}}, "max_attempts": 1}
    run.evals(**settings, checkpoint=20).finish()
    runs = {"absent": {"path": str(site.work / "absent")}, "walk": settings}
    defaults = {"ssh_conn_id": conn_id, "warn_free_percent": 0}
    checkpoints_config.write_text(yaml.safe_dump({"defaults": defaults, "runs": runs}))
    finished(airflow.trigger("checkpoint_gc", {}))
    page, frame = visitor.page, visitor.tab

    visitor.log_in(then="")
    page.get_by_role("link", name="ckpt runs").click()
    frame.get_by_label("Filter").fill(conn_id)
    urgent = frame.get_by_role("region", name="Needs a person").locator("tbody")
    expect(urgent.locator("th a")).to_have_text(["walk", "absent"])
    expect(urgent.first).to_contain_text("2 saves")
    expect(urgent.first).to_contain_text("Eval qa of checkpoint-20 failed")
    expect(urgent.last).to_contain_text("absent does not exist")

    frame.get_by_role("link", name="Open the eval").click()
    expect(page).to_have_url(
        re.compile(r"/dags/checkpoint_gc/runs/.*ckpt-checkpoints\?task_id=run.collect&map_index=1")
    )
    expect(frame.locator("#detail pre")).to_have_text("KeyError: 'lm_head.weight'")
    site.write("mended", "")
    frame.get_by_role("button", name="Retry checkpoint-20").click()
    frame.locator("dialog").get_by_role("button", name="Retry").click()
    expect(frame.locator("#requests")).to_contain_text("Retry of checkpoint-20 is done")
    wait_until(lambda: site.read("tries") == "20\n20\n", "the eval to run again")

    page.go_back()
    expect(frame.get_by_role("region", name="Training folders").locator("th a")).to_have_text(["walk"])
    expect(urgent.locator("th a")).to_have_text(["absent"])


def test_nobody_gets_401_and_a_user_sees_no_row_of_a_dag_that_they_may_not_read(
    visitor, airflow, site, conn_id, status
):
    names = {"own_gc": MARKUP, "private_gc": "private", "private_xcoms": "xcoms"}
    for name in names.values():
        trees.save(site.work / name, "hf", 1)
    finished(*(airflow.trigger(dag, {"ssh_conn_id": conn_id, "path": str(site.work / e)}) for dag, e in names.items()))

    assert status(None, "GET", "/ckpt/api/overview") == 401
    expect(show(visitor, USER, conn_id)).to_have_count(3)
    rows = show(visitor, VIEWER, conn_id)
    expect(rows.locator("th a")).to_have_text([MARKUP])
    expect(rows).to_contain_text("collect failed: ")
    assert (visitor.page.locator("body img").count(), visitor.page.evaluate("window.hacked")) == (0, None)
    headers = {"Authorization": f"Bearer {token_of(airflow, VIEWER)}"}
    answer = httpx.get(f"{airflow.url}/ckpt/api/overview", headers=headers, timeout=60, trust_env=False)
    assert "private_" not in answer.raise_for_status().text


def test_training_and_a_campaign_show_while_they_run_and_not_after_they_are_marked_failed(
    visitor, airflow, run, site, conn_id
):
    run.save("hf", 30)
    site.tile_script("(( BOX == 12 )) && exit 3")
    script = site.write("train.sh", "#!/bin/bash\nwhile :; do sleep 0.5; done\n")
    common = {"ssh_conn_id": conn_id, "workdir": str(site.work)}
    training = airflow.trigger(
        "train_resume", common | {"script_path": script, "path": str(run.root), "poll_interval": 1}
    )
    finished(airflow.trigger("own_tiles", common))
    wait_until(lambda: training.task("train").get("state") == "deferred", "the deferral", seconds=300, every=0.5)

    folder = show(visitor, USER, f"{conn_id} train_resume")
    expect(folder).to_contain_text(re.compile(r"Runningjob \d+?30at last resume"))
    airflow.api("PATCH", f"{training.path}/taskInstances/train", json={"new_state": "failed"})
    expect(show(visitor, USER, f"{conn_id} train_resume")).to_contain_text("train was marked failed")
    expect(folder).not_to_contain_text("Running")
    site.await_empty_queue()

    campaigns = show(visitor, USER, f"{conn_id} own_tiles")
    expect(campaigns).to_contain_text(["4 of 5 tiles", "3 of 3 tiles"])
    campaign = campaigns.first
    expect(campaign).to_contain_text("Failed")
    expect(campaign).to_contain_text("1 tile failed: exited with code 3")
    campaign.get_by_text("4 of 5 tiles").click()
    expect(visitor.page).to_have_url(re.compile(r"/dags/own_tiles/runs/.*ckpt-tiles\?task_id=sweep&map_index=1"))


def test_the_page_says_no_more_than_its_rows_know(visitor):
    def folder(name, state, **more):
        link = {"dag_id": "gc", "run_id": "run", "task_id": "task", "map_index": -1}
        row = {"conn_id": "", "path": f"/{name}", "name": name, "link": link, "problems": [], "needs_person": False}
        return row | {"is_active": True, "training": {"state": state}} | more

    disk = {"free_bytes": 1024, "total_bytes": 4096, "trend": {"bytes_per_day": 1024, "full_at": 900}}
    folders = [
        folder("evaluated", "running", size=1, checkpoints=1, disk=disk),
        folder("collected", "stalled", size=1, checkpoints=1, collected=990),
        folder("queued", "queued"),
    ]
    answer = {"now": 1000, "folders": folders, "campaigns": []}
    visitor.page.route("**/ckpt/api/overview", lambda request: request.fulfill(json=answer))
    rows = show(visitor, USER, "")
    expect(visitor.page.locator("#counts")).to_contain_text("3 folders, 1 training")
    expect(rows.first).to_contain_text("1.0 KiB free · may be full")
    expect(rows.filter(has_text="no archive").locator("th a")).to_have_text(["collected"])
