"""`make test-versions`: under the real scheduler and triggerer of each version. It reuses tests of `make test`."""

import json
import re
import sys

import pytest

from ckpt_provider._sandbox.airflow import USER, ready_dags
from ckpt_provider._sandbox.daemons import SandboxError, wait_until
from tests.e2e.test_scheduler import (  # noqa: F401
    COUNTED,
    both_ways,
    connect,
    mark,
    outcome,
    started,
    test_a_deferred_s3_sensor_asks_s3_from_the_triggerer,
    test_a_platform_run_survives_a_clear_and_stops_on_mark_failed,
    test_a_rescheduled_sensor_remembers_a_failure_that_slurm_has_forgotten,
    test_clearing_reattaches_and_clearing_a_finished_task_runs_it_again,
    test_dagrun_timeout_cancels,
    test_marking_failed_cancels_the_campaign,
    test_restarting_the_triggerer_cancels_nothing,
    test_stopping_the_worker_cancels_nothing_and_the_retry_reattaches,
    text,
    trigger,
)
from tests.support import forms, trees
from tests.support.site import GATE
from tests.versions import airflows, scenarios
from tests.versions.scenarios import succeeds

# ruff: noqa: F811


ON_BEST = """
from datetime import datetime
from airflow.providers.common.compat.sdk import DAG, get_current_context, task
from ckpt_provider.assets import CHECKPOINT_BEST

with DAG("on_best", schedule=[CHECKPOINT_BEST], start_date=datetime(2025, 1, 1)):
    @task
    def note():
        context = get_current_context()
        listed = (context.get("triggering_asset_events") or context["triggering_dataset_events"]).values()
        extras = {{e.extra["id"]: e.extra for events in listed for e in events}}  # 3.1 lists one under its alias too
        with open({file!r}, "a") as file:
            file.writelines(f"{{each['step']}} {{float(each['metrics']['qa.f1'])}}\\n" for each in extras.values())
    note()
"""


@pytest.fixture(
    scope="module", params=[pytest.param(each, marks=pytest.mark.xdist_group(each)) for each in airflows.VERSIONS]
)
def airflow(request, tmp_path_factory):
    with airflows.started(request.param, tmp_path_factory.mktemp("airflow")) as running:
        yield running


def test_every_ready_dag_loads(airflow):
    for path in ready_dags().glob("*.py"):
        wait_until(lambda path=path: airflow.api("GET", f"dags/{path.stem}"), f"{path.name} to load", every=0.5)
    assert airflow.api("GET", "importErrors")["import_errors"] == []


def test_each_form_can_be_shown_and_a_mistake_in_one_has_no_traceback(airflow):
    with airflow.client(USER) as client:
        for dag_id, names in forms.OPEN.items() if airflow.version == airflows.OLDEST else ():  # its server draws them
            wait_until(lambda dag_id=dag_id: airflow.api("GET", f"dags/{dag_id}"), f"{dag_id} to load", every=0.5)
            page = client.get(f"/dags/{dag_id}/trigger").raise_for_status().text
            assert re.findall(r'<label for="element_(\w+)" control-label="">\w', page)[: len(names)] == names
    for dag_id, task_id, conf, message in (
        ("checkpoint_admin", "admin", {"run": "mistyped", "checkpoint": 1}, "has no run 'mistyped'"),
        ("train_resume", "train", {"script_path": "train.sh", "path": None}, "path: Field required"),
    ):
        run = airflow.trigger(dag_id, conf)
        assert outcome(run) == "failed"
        assert message in run.xcom(task_id, "failure")["message"]
        wait_until(lambda run=run, task_id=task_id: "The task failed: " in text(run, task_id), "the log", every=0.5)
        assert not re.search("Traceback|exc_type", text(run, task_id))


def test_a_deferred_campaign_with_a_failure_then_a_backfill(airflow, site):
    form = scenarios.campaign_form(airflow, site)
    run = scenarios.campaign_with_a_failure(airflow, site, form)
    assert text(run, "tiles").count("cancel them by hand") == (airflow.version == airflows.OLDEST)
    if airflow.has_tabs:
        scenarios.look_at_the_tiles_tab(run)
    site.write("events", "")
    (site.work / "out/tile5.h5").unlink()
    site.write("scripts/merge.sh", f"#!/bin/sh\nls {site.work}/out/*.h5 | wc -l > {site.work}/merged\n")
    succeeds(airflow.trigger("tiled_array", form | {"merge_script": "merge.sh"}))
    assert (site.starts(), site.read("merged")) == ({5: 1}, "8\n")


def test_an_upload_an_eval_a_collection_and_a_pin(airflow, site, bucket):
    evals = {"qa": {"command": f"echo $CKPT_STEP >> {site.work}/evaluated"}}
    aws_conn_id = connect(airflow, bucket.server.connection())
    scenarios.configure(airflow, site, s3_root=bucket.uri, aws_conn_id=aws_conn_id, upload=True, evals=evals)
    bucket.upload(site.work / "run/checkpoint-1")
    scenarios.run_scheduled(airflow, "checkpoint_lifecycle")
    site.await_empty_queue()
    assert sorted(site.read("evaluated").split()) == ["1", "2", "3"]
    assert bucket.contents("checkpoint-3/") == trees.contents(site.work / "run/checkpoint-3")
    scenarios.collection(airflow, site)
    assert succeeds(airflow.trigger("checkpoint_admin", {"run": "a", "checkpoint": "2"})).xcom("admin")["pinned"]


@both_ways
def test_the_checkpoint_operators_compose(airflow, run, site, bucket, deferrable):
    run.save("hf", 1)
    conf = {"path": str(run.root), "s3_root": bucket.uri, "deferrable": deferrable}
    conf |= {"ssh_conn_id": connect(airflow, site.connection())}
    done = succeeds(airflow.trigger("by_hand", conf | {"aws_conn_id": connect(airflow, bucket.server.connection())}))
    assert [each["metrics"] for each in done.xcom("evaluate")["evals"]] == [{"f1": 1}]
    assert bucket.contents() == run.contents()


def test_events_are_emitted_once_and_start_a_dag(airflow, site, tmp_path):
    evals = {"qa": {"command": 'echo "{\\"f1\\": $CKPT_STEP}" > "$CKPT_METRICS"', "every": 3}}
    (airflow.dags / "on_best.py").write_text(ON_BEST.format(file=str(tmp_path / "bests")))
    scenarios.configure(airflow, site, evals=evals, keep_best="qa.f1:max")
    wait_until(lambda: airflow.api("GET", "dags/on_best"), "the DAG to load", 300, every=0.5)
    scenarios.run_scheduled(airflow, "checkpoint_lifecycle")
    site.await_empty_queue()
    airflow.api("PATCH", "dags/checkpoint_lifecycle", json={"is_paused": False})
    runs = [succeeds(airflow.trigger("checkpoint_lifecycle", {})) for _ in range(3)]
    airflow.api("PATCH", "dags/checkpoint_lifecycle", json={"is_paused": True})
    assert not runs[-1].xcom("announce")
    wait_until((tmp_path / "bests").exists, "the DAG that starts on a new best", 300)
    assert (tmp_path / "bests").read_text() == "3 3.0\n"


def test_functions_and_the_hook_run_jobs(airflow, site):
    airflow.add_connection("cluster", site.connection())
    runs = [airflow.trigger(dag_id, {"workdir": str(site.work)}) for dag_id in ("squares", "hook_retried")]
    for run in runs:
        succeeds(run)
    assert [runs[0].xcom("task", map_index=index) for index in (0, 1)] == [9, 16]
    first, second = map(json.loads, site.read("tries").splitlines())
    assert [name for name in first if first[name] != second[name]] == ["fails"]


def test_a_sweep_runs_its_grid(trigger, site):
    form = {"grid": {"n": [1, 2]}, "item_output": "out/{n}.txt", "command": 'echo "$ITEM_N" > "$ITEM_OUTPUT"'}
    succeeds(trigger("slurm_sweep", poll_interval=1, **form))
    assert [site.read(f"out/{n}.txt") for n in (1, 2)] == ["1\n", "2\n"]


def test_training_resumes(trigger, run, site):
    save = f"cp -r {site.work}/saves/checkpoint-$((CKPT_STEP + 1)) {run.root}"
    trees.save(site.work / "saves", "hf", 2, 3)
    run.save("hf", 1)
    script = site.write("train.sh", f'#!/bin/sh\necho "$CKPT_STEP" >> steps\n{save}\n[ "$CKPT_STEP" = 2 ]\n')
    succeeds(trigger("train_resume", script_path=script, path=str(run.root), resume_on="FAILED", poll_interval=1))
    assert site.read("steps") == "1\n2\n"


def test_ci_gives_its_verdict(trigger, repository):
    form = {"backend": "slurm", "repository": str(repository.path), "pr_number": 7, "poll_interval": 0.5}
    assert succeeds(trigger("ci_tests", pytest_command=f"{sys.executable} -m pytest", **form)).xcom(
        "verdict", "verdict"
    )["passed"]


def test_execution_timeout_cancels_while_deferred(trigger, site):
    run = started(trigger("job_in_a_short_task", command=COUNTED, deferrable=True), site, deferrable=True)
    assert outcome(run) == "failed"
    site.await_empty_queue()
    assert len(site.calls("scancel")) == 1


def test_marking_a_sensor_failed_cancels_the_job_that_names_it(airflow, site):
    site.tile_script()
    site.write("scripts/step.sh", f"#!/bin/sh\n{GATE}\n")
    run = airflow.trigger("tiled_array", scenarios.campaign_form(airflow, site) | {"prepare_script": "step.sh"})
    wait_until(lambda: "starting" in text(run, "wait_for_prepare"), "the sensor's trigger", 300, every=0.5)
    airflow.api("PATCH", f"{run.path}/taskInstances/wait_for_prepare", json={"new_state": "failed"})
    site.await_empty_queue()
    assert len(site.calls("scancel")) == 1


def test_marking_failed_while_the_triggerer_is_down_cancels_or_is_warned_of(airflow, trigger, site):
    run = started(trigger("job", command=COUNTED, deferrable=True), site, deferrable=True)
    if airflow.version == airflows.OLDEST:
        assert text(run).count("Jobs are cancelled only if their task is running or deferred") == 1
        mark(run, "failed")
    else:
        airflow.daemons["triggerer"].stop()
        mark(run, "failed")
        airflow.daemons["triggerer"].start()
    site.await_empty_queue()
    assert len(site.calls("scancel")) == 1


def test_a_task_that_succeeds_leaves_no_variable(airflow, platform):
    def variables():
        return {each["key"] for each in airflow.api("GET", "variables")["variables"]}

    before = variables()
    succeeds(airflow.trigger("mcli_run", {"command": "true", "mcli_conn_id": connect(airflow, platform.connection())}))
    wait_until(lambda: variables() == before, "the task's Variable to go", every=0.5)


def test_an_assets_watcher_misses_nothing_over_a_restart(airflow, run, site):
    if airflow.version == airflows.OLDEST:
        pytest.skip("Airflow 2 has no AssetWatcher")
    triggerer, dag_file = airflow.daemons["triggerer"], airflow.dags / "watched.py"

    def steps():
        try:
            events = airflow.api("GET", "assets/events")["asset_events"]
        except SandboxError:  # Airflow 3.2 cannot list an event until the DAG run that it caused has started
            return []
        return [event["extra"]["payload"]["step"] for event in events if "payload" in event["extra"]]

    run.save("hf", 1)
    watch = {"path": str(run.root), "ssh_conn_id": connect(airflow, site.connection()), "poll_interval": 0.5}
    dag_file.with_suffix(".json").write_text(json.dumps(watch))
    dag_file.touch()
    wait_until(lambda: "Waiting for a new checkpoint" in triggerer.log.read_text(), "the watcher", 300, every=0.5)
    run.save("hf", 2)
    wait_until(lambda: steps() == [2], "the event", every=0.5)
    triggerer.stop()
    run.save("hf", 3)
    triggerer.start()
    wait_until(lambda: sorted(steps()) == [2, 3], "the event of the save in between", every=0.5)
    airflow.api("PATCH", "dags/watched", json={"is_paused": True})
