"""The shipped DAGs' forms in Airflow's own trigger dialog, and what a mistake in one leaves in the task's log."""

import re

import pytest
from playwright.sync_api import expect

from ckpt_provider._sandbox.airflow import USER, DagRun
from ckpt_provider._sandbox.daemons import wait_until
from tests.support.forms import MANY_LINES, OPEN, REQUIRED


class Dialog:
    def __init__(self, visitor, dag_id):
        self.airflow, self.page, self.dag_id = visitor.airflow, visitor.page, dag_id
        wait_until(lambda: self.airflow.api("GET", f"dags/{dag_id}"), f"Airflow to load {dag_id}", every=0.5)
        visitor.become(USER)
        self.page.goto(f"{self.airflow.url}/dags/{dag_id}")
        self.page.get_by_test_id("trigger-dag-button").click()
        self.form = self.page.get_by_test_id("config-form")
        self.submit = self.page.get_by_test_id("trigger-dag-submit")
        expect(self.label(OPEN[dag_id][0])).to_be_visible()

    def label(self, name):
        return self.form.locator("label").filter(has_text=re.compile(rf"^{name}\b"))

    def input(self, name):
        return self.form.locator(f"#element_{name}")

    def trigger(self):
        """Returns the DAG run, once it has ended."""
        with self.page.expect_response(lambda r: r.request.method == "POST" and r.url.endswith("/dagRuns")) as sent:
            self.submit.click()
        assert sent.value.ok, sent.value.text()
        run = DagRun(self.airflow, self.dag_id, sent.value.json()["dag_run_id"])
        wait_until(lambda: run.outcome, "the run to end", seconds=300, every=0.5)
        return run


def conf_of(run):
    return run.airflow.api("GET", run.path)["conf"]


def expect_only_the_message(page, run, task_id, message):
    """In the task's log as it opens, with no group unfolded."""
    assert run.outcome == "failed"
    page.goto(f"{run.airflow.url}/{run.path.replace('/dagRuns/', '/runs/')}/tasks/{task_id}")
    expect(page.get_by_text(re.compile(f"The task failed: .*{message}"))).to_be_in_viewport()
    expect(page.locator("[data-frame-source]")).to_have_count(0)
    assert not [record for record in run.log(task_id) if "error_detail" in record or "Traceback" in record["event"]]


@pytest.mark.parametrize("dag_id", OPEN)
def test_what_is_open_what_is_required_and_what_gets_one_line(visitor, dag_id):
    dialog = Dialog(visitor, dag_id)
    shown = dialog.form.locator("label[data-part=label]:visible").all_inner_texts()
    assert [text.split()[0] for text in shown] == OPEN[dag_id]
    for name in (OPEN[dag_id][0], *REQUIRED[dag_id]):
        expect(dialog.label(name)).to_be_in_viewport()
    expect(dialog.form.locator("code")).to_have_count(0)  # its box would cover the help's other lines

    boxes = dialog.form.locator("textarea[id^=element_]").evaluate_all("boxes => boxes.map(box => box.name)")
    assert boxes == [f"element_{name}" for name in MANY_LINES.get(dag_id, ())]

    for name in REQUIRED[dag_id]:
        expect(dialog.label(name)).to_contain_text("*")
        expect(dialog.submit).to_be_disabled()
        dialog.input(name).fill("x")
    expect(dialog.submit).to_be_enabled()


def test_plan_only_is_seen_and_set_without_scrolling(visitor, checkpoints_config, tmp_path):
    checkpoints_config.write_text(f"runs: {{new: {{path: {tmp_path}/*}}}}")  # or it would collect other tests' folders
    dialog = Dialog(visitor, "checkpoint_gc")
    switch = dialog.form.locator("[data-scope=switch][data-part=control]").first
    expect(switch).to_be_in_viewport(ratio=1)
    expect(dialog.form.get_by_text("delete nothing")).to_be_in_viewport(ratio=1)
    expect(dialog.label("plan_only")).not_to_contain_text("*")
    switch.click()
    assert conf_of(dialog.trigger()) == {"plan_only": True, "runs": None, "full_look": False}


def test_a_run_is_suggested_and_an_unknown_one_is_refused_by_the_task(visitor):
    """This task fails before ``execute``, where Airflow folds the log."""
    dialog = Dialog(visitor, "checkpoint_admin")
    params = visitor.airflow.api("GET", "dags/checkpoint_admin/details")["params"]
    assert params["run"]["schema"]["examples"]
    expect(dialog.form.locator("#list_run option")).to_have_text(params["run"]["schema"]["examples"])
    dialog.input("run").fill("mistyped")
    dialog.input("checkpoint").fill("0100")
    run = dialog.trigger()
    assert conf_of(run)["checkpoint"] == "0100"
    expect_only_the_message(visitor.page, run, "admin", "has no run 'mistyped'; it has ")


def test_a_mistake_in_an_operators_form_shows_only_its_message(visitor):
    dialog = Dialog(visitor, "slurm_sweep")
    typed = {"ssh_conn_id": "mistyped", "script_path": "a.sh", "item_output": "{item}.txt", "items": "1e-3"}
    for name, text in typed.items():
        dialog.input(name).fill(text)
    run = dialog.trigger()
    assert conf_of(run).items() >= typed.items()
    expect_only_the_message(visitor.page, run, "sweep", "Airflow has no connection 'mistyped'")


def test_a_required_field_that_the_api_leaves_out_is_named_by_the_task(visitor, airflow):
    run = airflow.trigger("train_resume", {"script_path": "train.sh", "order": None})
    wait_until(lambda: run.outcome, "the run to end", seconds=300, every=0.5)
    visitor.become(USER)
    expect_only_the_message(visitor.page, run, "train", "path")
