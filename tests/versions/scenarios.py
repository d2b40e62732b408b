"""A campaign and a collection with the ready DAGs, for any version and any deployment."""

import json
from collections import Counter
from pathlib import Path

import yaml
from playwright.sync_api import expect, sync_playwright

from ckpt_provider._sandbox.daemons import program, wait_until
from tests.e2e.test_scheduler import await_state, connect, outcome
from tests.support import trees
from tests.ui.conftest import FLAGS, Visitor

FILES = {"slurmdir": "scripts", "slurmfile": "tile.sh", "output_dir": "out", "tilefile": "tile"}


def campaign_form(airflow, site):
    conn_id = connect(airflow, site.connection())
    return FILES | {"ssh_conn_id": conn_id, "directory": str(site.work), "tiles_per_dim": 2, "poll_interval": 1}


def succeeds(run):
    assert outcome(run) == "success", run.post_mortem()
    return run


def stored_object(path):
    """What the object-storage XCom backend keeps in a file. Nothing, while a task writes or removes it."""
    try:
        return json.loads(Path(path).read_text())
    except (FileNotFoundError, ValueError):
        return {}


def progress(run):
    value = run.xcom("tiles", "progress")
    return stored_object(value.removeprefix("file://")) if isinstance(value, str) else value


def campaign_with_a_failure(airflow, site, form):
    """Eight tiles, of which the third fails once. A trigger sees the first two end, one after the other."""
    site.tile_script("gate open$((BOX < 3 ? BOX : 3)); (( BOX == 3 )) && once fail && exit 1")
    run = airflow.trigger("tiled_array", form)
    wait_until(lambda: run.task("tiles").get("state") == "deferred" or run.outcome, "the deferral", 300, every=0.5)
    assert not run.outcome, run.post_mortem()
    for done in (1, 2):
        site.open_gate(f"open{done}")
        wait_until(lambda done=done: progress(run).get("done") == done, "progress", every=0.5)
    await_state(run, "deferred", "tiles")
    site.open_gate("open3")
    succeeds(run)
    assert site.starts() == Counter([*range(1, 9), 3])
    assert site.audit()
    assert run.task("publish")["state"] == "success"
    if airflow.has_tabs:
        assert airflow.tab(run, "tiles").json()["map"]["states"]["done"] == "1-8"
        assert len(airflow.tab(run, "tiles/3", task_id="tiles").json()) == 2
        links = airflow.api("GET", f"{run.path}/taskInstances/tiles/links")["extra_links"]
        assert links["Tiles"].startswith(f"{airflow.url}/dags/tiled_array/runs/")
    return run


def look_at_the_tiles_tab(run):
    """Log in to Airflow's own pages, and open the tab there, first on its DAG run and then from the overview."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        visitor = Visitor(browser.new_context(), run.airflow)
        visitor.log_in(then=f"dags/{run.dag_id}/runs/{run.run_id}")
        visitor.page.get_by_role("link", name="Tiles", exact=True).click(timeout=120_000)
        expect(visitor.tab.locator("#legend")).to_have_text("Done 8Retried 1")
        visitor.page.locator("a[href$='/plugin/ckpt-overview']").click()
        row = visitor.tab.locator("tbody").filter(has_text="tiled_array").first
        expect(row).to_contain_text("8 of 8 tiles")
        row.get_by_role("link").click()
        expect(visitor.tab.locator("#legend")).to_have_text("Done 8Retried 1")
        assert visitor.faults == []


def configure(airflow, site, **settings):
    """Three checkpoints, and the config that names their folder."""
    trees.save(site.work / "run", "hf", 1, 2, 3)
    run = {"ssh_conn_id": connect(airflow, site.connection()), "path": str(site.work / "run"), "delete": True}
    (airflow.dags / "checkpoints.yaml").write_text(yaml.safe_dump({"runs": {"a": run | settings}}))


def run_scheduled(airflow, dag_id):
    """Unpause a DAG that runs every five minutes, until its schedule has run it once."""

    def newest():
        return airflow.api("GET", f"dags/{dag_id}/dagRuns", params={"order_by": "-id"})["dag_runs"][:1]

    wait_until(lambda: airflow.api("GET", f"dags/{dag_id}"), f"Airflow to load {dag_id}", every=0.5)
    airflow.api("PATCH", f"dags/{dag_id}", json={"is_paused": False})
    (found,) = wait_until(newest, "a scheduled run", 400, every=0.5)
    run = succeeds(airflow.run_type(airflow, dag_id, found["dag_run_id"]))
    airflow.api("PATCH", f"dags/{dag_id}", json={"is_paused": True})
    return run


def collection(airflow, site):
    run = run_scheduled(airflow, "checkpoint_gc")
    assert sorted(path.name for path in site.work.glob("run/checkpoint-*")) == ["checkpoint-2", "checkpoint-3"]
    if airflow.has_tabs:
        assert airflow.tab(run, "checkpoints").json()["target"] == {"run": "a", "match": ""}
        report = airflow.tab(run, "checkpoints/report", task_id="run.collect", map_index=0).json()
        assert report["deleted"] == ["checkpoint-1"]
    return run
