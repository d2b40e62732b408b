"""What the Checkpoints tab says of copies, evals, archives and failures. One real collection serves all the tests."""

import re
import shutil
import uuid
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pytest
import yaml
from playwright.sync_api import expect

from ckpt_provider._sandbox.airflow import USER, VIEWER
from tests.support import trees
from tests.support.bucket import Bucket
from tests.support.site import Site
from tests.support.training_run import TrainingRun
from tests.ui import reports
from tests.ui.checkpoints_tab import confirm, finished, row

FOLDERS = ["big", "own", "slim", "typo"]
CONVERT = """if [ $CKPT_STEP = 30 ] && [ ! -e mended ]; then
    echo "Loading $CKPT_NAME"; echo "<b>shard 2 of 2</b>"; echo "KeyError: 'lm_head.weight'" >&2; exit 3
fi"""


def save(root, steps):
    """The loss is lowest in the last step, and the accuracy highest in the second."""
    for rank, step in enumerate(steps, start=1):
        state = trees.hf_state(step, eval_loss=3 / rank, eval_accuracy=0.9 if rank == 2 else 0.5, eval_runtime=7)
        trees.write(root, trees.SAVES["hf"](step) | {f"checkpoint-{step}/trainer_state.json": state}, trees.when(step))


def with_lost_copy_and_failed_eval(engines, bucket):
    root, work = engines.site.work / "big", str(engines.site.work)
    save(root, [20, 30])
    for step in (20, 30):
        bucket.upload(root / f"checkpoint-{step}", to="run/big")
    settings = {"path": str(root), "s3_root": f"{bucket.uri}/big"}
    assert len(engines.uploads(**settings, run_on="login", hash_wait=300).finish()["proven"]) == 2
    for key in bucket.contents("big/checkpoint-30/"):
        bucket.remove(f"big/checkpoint-30/{key}")
    evals = {"convert": {"command": CONVERT, "workdir": work}, "qa": {"command": "true", "needs": ["convert"]}}
    engines.evals(path=root, evals=evals, max_attempts=1, checkpoint=30).finish()
    return settings | {"evals": evals, "max_attempts": 1, "keep_best": "eval_loss:min"}


def with_its_own_uploader(engines, bucket):
    """Step 1 can go, 2 is the best, and 4 and 5 have no copy."""
    root = engines.site.work / "own"
    save(root, [1, 2, 3, 4, 5])
    for step in (1, 2, 3):
        bucket.upload(root / f"checkpoint-{step}", to="run/own")
    return {"path": str(root), "s3_root": f"{bucket.uri}/own", "keep_last": 3, "keep_best": "eval_accuracy:max"}


def with_slimming(engines):
    root = engines.site.work / "slim"
    save(root, [10, 15, 20])
    settings = {"path": str(root), "archive_root": str(engines.site.work / "archive"), "archive_every": 10}
    engines.uploads(**settings, run_on="login", hash_wait=300).finish()
    return settings | {"keep_last": 3, "slim": "optimizer*:1"}


@pytest.fixture(scope="module")
def scene(airflow, slurm, sshd, minio, checkpoints_config, tmp_path_factory):
    """Airflow parsed its DAGs before these runs were in the config."""
    with pytest.MonkeyPatch.context() as patch, Site(slurm, sshd, tmp_path_factory.mktemp("scene"), patch) as site:
        engines, bucket = TrainingRun(site), Bucket(minio, patch)
        runs = {
            "big": with_lost_copy_and_failed_eval(engines, bucket),
            "own": with_its_own_uploader(engines, bucket),
            "slim": with_slimming(engines),
            "typo": {"path": str(site.work / "tpyo")},
        }
        defaults = {
            "ssh_conn_id": airflow.add_connection(f"c{uuid.uuid4().hex}", site.connection()),
            "aws_conn_id": airflow.add_connection(f"s{uuid.uuid4().hex}", minio.connection()),
        } | {"delete": True, "undo_window": "1h", "hash_wait": 300, "warn_free_percent": 0}
        config = yaml.safe_dump({"defaults": defaults, "runs": runs})
        checkpoints_config.write_text(config)
        yield SimpleNamespace(site=site, config=config, run=finished(airflow.trigger("checkpoint_gc", {})))


@pytest.fixture
def show(visitor, scene):
    """Open a folder's report, without Airflow's page around it."""

    def open_folder(name, user=USER):
        visitor.become(user)
        ids = {"dag_id": "checkpoint_gc", "run_id": scene.run.run_id, "task_id": "run.collect"}
        query = urlencode(ids | {"map_index": FOLDERS.index(name)})
        visitor.page.goto(f"{visitor.airflow.url}/ckpt/static/checkpoints/index.html?{query}")
        return visitor.page

    return open_folder


def test_a_copy_that_was_removed_from_the_bucket_is_not_proven(show):
    page = show("big")
    expect(row(page, "checkpoint-30")).to_contain_text("Not proven")
    expect(row(page, "checkpoint-20")).to_contain_text("Proven")
    expect(page.locator("#notices")).to_contain_text("checkpoint-30 (the newest, the best) is not proven")
    row(page, "checkpoint-30").click()
    expect(page.locator("#detail")).to_contain_text("has vanished since it was proven")


def test_kept_checkpoints_say_whether_another_uploader_has_copied_them(show):
    page = show("own")
    expect(page.locator("#rows [role=row]")).to_contain_text(["No copy", "No copy", "Proven", "Proven", "Proven"])
    expect(page.locator("#notices .warning").first).to_contain_text("5 (the newest) has no copy; 1 more that is kept")


def test_a_failed_eval_gives_its_cause_its_log_what_it_holds_and_a_retry(show, scene):
    page = show("big", VIEWER)
    expect(page.locator("#notices")).to_contain_text("Eval convert failed on checkpoint-30: exited with code 3")
    expect(page.locator("#blocks")).to_contain_text("A failed eval, later on")
    expect(page.locator("#blocks")).not_to_contain_text("Nothing is blocked")
    page.get_by_role("button", name="Show its log").click()
    log = "Loading checkpoint-30\n<b>shard 2 of 2</b>\nKeyError: 'lm_head.weight'"
    expect(page.locator("#detail pre")).to_have_text(log)
    expect(page.locator("#detail")).to_contain_text("qa: held by convert")
    expect(page.get_by_role("button", name="Retry checkpoint-30")).to_be_disabled()
    expect(page.locator("#detail")).to_contain_text("You cannot retry: your account may not start")

    scene.site.write("mended", "")
    show("big")
    page.get_by_role("button", name="Show its log").click()
    page.get_by_role("button", name="Retry checkpoint-30").click()
    page.locator("dialog").get_by_role("button", name="Retry").click()
    expect(page.locator("#requests")).to_contain_text("Retry of checkpoint-30 is pending")
    expect(page.locator("#requests")).to_contain_text("Retry of checkpoint-30 is done")
    expect(page.locator("#detail")).to_contain_text("convert: queued or running")
    expect(page.locator("#notices")).not_to_contain_text("Eval convert failed")
    assert len(list(scene.site.work.glob("big/.ckpt/evals/convert/checkpoint-30.*"))) == 2, "a folder for each try"


def test_a_failed_collection_gives_its_reason(show):
    expect(show("typo").locator("#notices .failure")).to_contain_text(re.compile(r"tpyo does not exist"))


def test_a_run_that_airflow_has_not_parsed_yet_can_be_pinned(show, airflow):
    assert "'big'" not in str(airflow.api("GET", "dags/checkpoint_admin/details")["params"])
    page = show("big")
    page.get_by_role("button", name="Pin checkpoint-20").click()
    # A user's own copy of the DAG may still have a list of names.
    dump = "Invalid input for param run: 'big' is not one of ['odd']\n\nFailed validating 'enum' in schema"
    page.route("**/dagRuns", lambda route: route.fulfill(status=400, json={"detail": dump}), times=1)
    page.locator("dialog").get_by_role("button", name="Pin").click()
    expect(page.locator("dialog")).to_contain_text("The form of checkpoint_admin does not accept the value for run")
    expect(page.locator("dialog")).not_to_contain_text("schema")
    confirm(page, "Pin")
    expect(page.locator("#requests")).to_contain_text("Pin of checkpoint-20 is done")


def test_a_folder_archive_its_spacing_and_a_slimmed_checkpoint_that_is_made_whole(show, scene):
    page = show("slim")
    expect(page.locator("#places")).to_contain_text(f"Archive{scene.site.work}/archive(every 10 steps)")
    expect(page.locator("#rows [role=row]")).to_contain_text(["Proven", "Not needed", "Slimmed"])
    optimizer = scene.site.work / "slim/checkpoint-10/optimizer.pt"
    assert not optimizer.exists()
    row(page, "checkpoint-10").get_by_role("button", name="Restore").click()
    expect(page.locator("dialog")).to_contain_text("It is whole again")
    confirm(page, "Restore")
    expect(row(page, "checkpoint-10")).to_contain_text("Restored")
    assert optimizer.exists()


def test_the_heading_names_the_run_and_each_run_shows_its_own_metric(show):
    page = show("big")
    expect(page.get_by_role("heading", level=1)).to_have_text("big")
    expect(page.locator("#metrics option")).to_have_text(["eval_loss", "eval_accuracy"])
    page.locator("#tasks").select_option("own")
    expect(page.get_by_role("heading", level=1)).to_have_text("own")
    expect(page.locator("#metrics")).to_have_value("eval_accuracy")
    expect(row(page, "checkpoint-2")).to_contain_text("0.9000")


def test_a_restore_keeps_its_note_and_an_old_report_leads_to_the_newest(show, scene, airflow, visitor):
    page = show("own")
    row(page, "checkpoint-1").get_by_role("button", name="Restore").click()
    confirm(page, "Restore", "for the ablation")
    expect(row(page, "checkpoint-1")).to_contain_text(f"Restoredrestored by {USER}: for the ablation")
    expect(page.locator("#legend")).not_to_contain_text("Deleted")
    expect(page.locator("#notices")).not_to_contain_text("newer report")

    shutil.rmtree(scene.site.work / "own/checkpoint-4")
    second = finished(airflow.trigger("checkpoint_gc", {"runs": ["own"]}))
    page.reload()
    expect(page.locator("#notices")).to_contain_text("A newer report exists")
    expect(row(page, "checkpoint-4")).to_contain_text("Gone since")
    expect(row(page, "checkpoint-1")).to_contain_text(f"Restoredrestored by {USER}: for the ablation")
    row(page, "checkpoint-4").get_by_role("button", name="Restore").click()
    expect(page.locator("dialog")).to_contain_text("this may fail")
    confirm(page, "Restore")
    expect(page.locator("#requests")).to_contain_text(re.compile("checkpoint-4 failed: .*checkpoint-4 does not exist"))

    page.get_by_role("link", name="Open the newest report").click()
    expect(page).to_have_url(re.compile(re.escape(quote(second.run_id, safe=""))))
    expect(visitor.tab.locator("#history li").first).to_contain_text(re.compile("Restored.*for the ablation"))
    expect(visitor.tab.locator("#notices")).not_to_contain_text("newer report")
    visitor.tab.locator("#tasks").select_option("slim")  # this DAG run has no task for it
    expect(visitor.tab.get_by_role("heading", level=1)).to_have_text("slim")


def test_a_dag_run_with_no_folder_leads_to_the_last_reports(visitor, scene, airflow, checkpoints_config, status):
    checkpoints_config.write_text(yaml.safe_dump({"runs": {"new": {"path": f"{scene.site.work}/new/*"}}}))
    run = finished(airflow.trigger("checkpoint_gc", {}))
    checkpoints_config.write_text(scene.config)
    visitor.become(USER)
    visitor.open(run.dag_id, run.run_id, "checkpoints")
    expect(visitor.page.locator(".empty")).to_contain_text("was skipped")
    link = visitor.page.locator("#last-reports").get_by_role("link", name="big", exact=True)
    ends = f"{quote(scene.run.run_id, safe='')}/plugin/ckpt-checkpoints?task_id=run.collect&map_index=0"
    expect(link).to_have_attribute("href", re.compile(re.escape(ends)))
    for route in ("newer", "last-reports"):
        path, query = f"/ckpt/api/dags/checkpoint_gc/checkpoints/{route}", {"run_id": run.run_id, "task_id": "x"}
        assert status(None, "GET", path, params=query) == 401


def test_in_airflows_page_many_rows_show_and_no_column_is_cut(visitor, airflow):
    run, metric = airflow.trigger("never_collected", {}), {"metric": "qa.accuracy", "mode": "max"}
    evals = {"convert": "done", "perplexity": "done", "qa": "due"}
    more = {"copy_state": "unchecked", "evals": evals, "pinned": True, "size": 1000 * reports.GIB}
    rows = [reports.row(step * 10_000, **more) for step in range(1, 31)]
    warnings = {topic: f"{topic} " * 15 for topic in ("bytes", "blocked", "device", "rotation")}
    report = reports.report(rows, metric=metric, archive_root="s3://bucket/run", warnings=warnings)
    airflow.api("POST", f"{run.path}/taskInstances/collect/xcomEntries", json={"key": "report", "value": report})
    visitor.become(USER)
    visitor.page.goto(f"{airflow.url}/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}/plugin/ckpt-checkpoints")
    expect(visitor.tab.locator("#rows [role=row]").nth(7)).to_be_in_viewport(ratio=1)
    cut = """(table) => [table, ...table.querySelectorAll("[role=row] > :not(:nth-last-child(2), .spoken)")]
        .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.textContent)"""
    assert visitor.tab.locator("#table").evaluate(cut) == [], "only the reason may be cut short"
