"""Under a real scheduler and triggerer, where ``dag.test()`` shows nothing."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy
import yaml

from ckpt_provider._sandbox.airflow import USER, AirflowSandbox
from ckpt_provider._sandbox.daemons import wait_until
from tests.support.manual import example
from tests.support.site import GATE

both_ways = pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])
BEGUN = "until [ -e {}/begin ]; do sleep 0.1; done"
COUNTED = f"echo ran >> runs; {GATE}"


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, dags_folder):
    quick = {"AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1", "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_SEC": "1"}
    with AirflowSandbox(tmp_path_factory.mktemp("airflow"), dags_folder, {}, quick) as sandbox:
        yield sandbox


def connect(airflow, fields):
    return airflow.add_connection(f"c{uuid.uuid4().hex}", fields)


@pytest.fixture
def trigger(airflow, site):
    conn_id = connect(airflow, site.connection())

    def start(dag_id, **conf):
        own = {"directory" if dag_id == "tiled_array" else "workdir": str(site.work), "ssh_conn_id": conn_id}
        run = airflow.trigger(dag_id, own | conf)
        site.callback(lambda: print(text(run, "tiles" if dag_id == "tiled_array" else "task")))
        return run

    return start


def text(run, task="task"):
    return "\n".join(f"{record['event']} {record.get('error_detail', '')}" for record in run.log(task))


def await_state(run, state, task="task"):
    wait_until(lambda: run.task(task).get("state") == state, f"the task to be {state}", every=0.3)


def await_log(run, words, times=1):
    wait_until(lambda: text(run).count(words) >= times, f"the log to say {words!r}", every=0.3)


def outcome(run):
    return wait_until(lambda: run.outcome, "the run to end", seconds=500, every=1)


def started(run, site, deferrable):
    await_log(run, "running" if "job" in run.dag_id else "Submitted")
    if deferrable:
        await_state(run, "deferred")
        await_log(run, "starting")
    wait_until(lambda: site.read("runs") or site.starts(), "the job to start")
    return run


def mark(run, state):
    run.airflow.api("PATCH", f"{run.path}/taskInstances/task", json={"new_state": state})


def clear(run):
    body = {"dag_run_id": run.run_id, "task_ids": ["task"], "only_failed": False, "dry_run": False}
    run.airflow.api("POST", f"dags/{run.dag_id}/clearTaskInstances", json=body)


def age(run):
    """Put the start of a DAG run years back."""
    url = run.airflow.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]
    database = sqlalchemy.create_engine(url.replace("+psycopg2", "+psycopg"))  # only Airflow 2 has the first
    change = sqlalchemy.text("UPDATE dag_run SET start_date = '2020-01-01 00:00:00.000000' WHERE run_id = :run_id")
    with database.begin() as connection:
        connection.execute(change, {"run_id": run.run_id})
    database.dispose()


@pytest.mark.xdist_group("campaigns")
def test_1200_tiles_with_failures_then_a_backfill_of_three(trigger, site):
    site.tile_script("crowd 12; sleep 0.1; (( BOX % 20 == 0 )) && once fail && { echo half > out/tileBOX.h5; exit 1; }")
    form = {"slurmdir": "scripts", "slurmfile": "tile.sh", "output_dir": "out", "tilefile": "tile", "poll_interval": 2}
    form |= {"tiles_per_dim": 11, "tiles": "1-1200", "max_running": 12}
    run = trigger("tiled_array", **form)
    wait_until(lambda: (run.xcom("tiles", "progress") or {}).get("eta_seconds"), "an ETA in XCom", 300, every=1)
    assert outcome(run) == "success"
    assert "Trigger fired event" in text(run, "tiles")
    assert site.outputs() == {tile: f"tile {tile}\n" for tile in range(1, 1201)}
    assert site.starts() == Counter([*range(1, 1201), *range(20, 1201, 20)])
    assert site.audit() == 12
    assert run.xcom("tiles")["resubmission_rate"] == 0.05

    site.write("events", "")
    for tile in (1, 600, 1199):
        (site.work / f"out/tile{tile}.h5").unlink()
    before = len(site.calls("sbatch"))
    assert outcome(trigger("tiled_array", **form)) == "success"
    assert site.starts() == {1: 1, 600: 1, 1199: 1}
    assert [call.count("--array=0-2%") for call in site.calls("sbatch")[before:]] == [1]


@pytest.mark.xdist_group("campaigns")
def test_a_clean_campaign_costs_few_commands(trigger, site):
    site.write("scripts/tile.sh", "#!/bin/sh\n: > out/tileBOX.h5\n")
    run = trigger("retried_tiles", tiles="1-512", poll_interval=2, deferrable=True)
    assert outcome(run) == "success"
    assert len(site.outputs()) == 512
    assert any(record["event"].startswith("512/512 tiles done") for record in run.log("task"))
    calls = Counter(call.split()[0] for call in site.calls())
    print(calls)
    polls = calls.pop("squeue")
    assert calls == {"sbatch": 1, "scontrol": 1, "sinfo": 1, "sacct": 1}
    assert polls <= run.task("task")["duration"] / 2 + 2


@both_ways
def test_marking_failed_cancels_the_job(trigger, site, deferrable):
    mark(started(trigger("job", command=COUNTED, deferrable=deferrable), site, deferrable), "failed")
    site.await_empty_queue()
    assert len(site.calls("scancel")) == 1


@both_ways
def test_marking_failed_cancels_the_campaign(trigger, site, deferrable):
    site.tile_script("gate")
    mark(started(trigger("retried_tiles", max_running=2, deferrable=deferrable), site, deferrable), "failed")
    site.await_empty_queue()
    assert (len(site.calls("sbatch")), len(site.calls("scancel"))) == (1, 1)


def test_marking_tiled_array_failed_cancels_its_own_prepare_and_merge_jobs(trigger, site):
    site.tile_script()
    site.write("scripts/step.sh", f"#!/bin/sh\n{GATE}\n")
    form = {"slurmdir": "scripts", "slurmfile": "tile.sh", "output_dir": "out", "tilefile": "tile", "poll_interval": 1}
    form |= {"tiles_per_dim": 1}

    def give_up(run, part=""):
        run.airflow.api("PATCH", run.path + part, json={"new_state" if part else "state": "failed"})

    merging = trigger("tiled_array", merge_script="step.sh", **form)
    first = trigger("tiled_array", prepare_script="step.sh", **form)
    await_state(first, "deferred", "wait_for_prepare")
    second = trigger("tiled_array", prepare_script="step.sh", **form)
    await_state(second, "success", "prepare")
    await_state(merging, "deferred", "wait_for_merge")
    prepare, merge = first.xcom("prepare"), merging.xcom("merge")
    assert second.xcom("prepare") == prepare

    give_up(second)
    give_up(merging)
    wait_until(lambda: site.state(merge) == "CANCELLED", "the merge job to be cancelled")
    wait_until(lambda: not second.xcom("prepare", "cancel_with:wait_for_prepare"), "the second run to let go")
    assert site.state(prepare) == "RUNNING", "a run that only found the job must leave it to the one that submitted it"
    give_up(first, "/taskInstances/wait_for_prepare")
    site.await_empty_queue()
    assert len(site.calls("scancel")) == 2

    hang = f"cd {site.work}; touch asked; until [ -e answer ]; do sleep 0.1; done"
    site.fault("sbatch", f"[[ $* == *--test-only* ]] || {{ {hang}; }}")
    early = trigger("tiled_array", prepare_script="step.sh", **form)
    wait_until((site.work / "asked").exists, "sbatch to be called")
    give_up(early)
    site.open_gate("answer")
    wait_until(lambda: len(site.calls("scancel")) == 3, "the job that was being submitted to be cancelled")
    site.await_empty_queue()


@both_ways
def test_clearing_reattaches_and_clearing_a_finished_task_runs_it_again(trigger, site, deferrable):
    run = started(trigger("job", command=COUNTED, deferrable=deferrable), site, deferrable)
    clear(run)
    await_log(run, "Reattached")
    site.open_gate()
    assert outcome(run) == "success"
    assert (site.read("runs"), site.calls("scancel")) == ("ran\n", [])
    clear(run)
    await_log(run, "Submitted", times=2)
    assert outcome(run) == "success"
    assert site.read("runs") == "ran\nran\n"


def test_execution_timeout_cancels_while_deferred(trigger, site):
    """Airflow gives the resumed worker the same time again, and that must be enough for it to cancel."""
    for seconds in (24, 72):  # on a busy machine, a short time can pass before the task defers
        earlier = len(site.calls("scancel"))
        run = trigger("job", command=COUNTED, deferrable=True, execution_timeout=seconds)
        assert outcome(run) == "failed"
        if "DEFERRED" in text(run):
            break
    assert "DEFERRED" in text(run)
    assert "execution_timeout" in text(run)
    assert len(site.calls("scancel")) == earlier + 1
    site.await_empty_queue()


def test_dagrun_timeout_cancels(trigger, site):
    run = started(trigger("job_in_a_limited_run", command=COUNTED, deferrable=True), site, deferrable=True)
    age(run)
    site.await_empty_queue()
    assert len(site.calls("scancel")) == 1


def test_restarting_the_triggerer_cancels_nothing(trigger, site, airflow, platform):
    """Nor does it lose or repeat a line of the log, or mix up two connections' keys."""
    command = f"cd {site.work}; echo before; printf 'cut '; {COUNTED}; echo in two"
    runs = [trigger("job", command=command, deferrable=True)]
    for key in platform.KEYS:
        conn_id = connect(airflow, platform.connection(key))
        runs.append(
            airflow.trigger(
                "mcli_run",
                {"command": f"{BEGUN.format(site.work)}; {command}", "deferrable": True, "mcli_conn_id": conn_id},
            )
        )
    for run in runs:
        await_state(run, "deferred")
    site.open_gate("begin")
    for run in runs:
        await_log(run, "] before")
    airflow.daemons["triggerer"].stop()
    airflow.daemons["triggerer"].start()
    site.open_gate()
    for run in runs:
        assert outcome(run) == "success"
        assert re.findall(r"(?m)^\[.*?\] (.*\S)", text(run)) == ["before", "cut in two"]
    assert (site.read("runs"), site.calls("scancel")) == ("ran\n" * 3, [])
    assert sorted((run.key, run.status) for run in platform.runs) == [(key, "COMPLETED") for key in platform.KEYS]
    logs = b"".join(path.read_bytes() for path in airflow.folder.rglob("*.log"))
    assert not any(key.encode() in logs for key in platform.KEYS)


def test_stopping_the_worker_cancels_nothing_and_the_retry_reattaches(trigger, site):
    run = started(trigger("retried_job", command=COUNTED), site, deferrable=False)
    os.kill(run.task("task")["pid"], signal.SIGTERM)
    await_log(run, "Reattached")
    site.open_gate()
    assert outcome(run) == "success"
    assert (site.read("runs"), site.calls("scancel")) == ("ran\n", [])


def test_a_rescheduled_sensor_remembers_a_failure_that_slurm_has_forgotten(trigger, site):
    bad = site.sbatch("until [ -e fail ]; do sleep 0.1; done; exit 1", "--job-name=sweep")
    site.sbatch(GATE, "--job-name=sweep")
    run = trigger("rescheduled_sensor", job_name="sweep")
    await_log(run, "Rescheduling")
    site.open_gate("fail")
    wait_until(lambda: site.state(bad) == "FAILED", "the failure")
    await_log(run, "Rescheduling", times=text(run).count("Rescheduling") + 2)
    site.fault("squeue", f'"$real" "$@" | grep -v "ckpt|{bad}|"; exit 0')
    site.fault("sacct", "exit 0")
    site.open_gate()
    assert outcome(run) == "failed"
    assert f"job {bad} failed" in text(run)


@both_ways
def test_a_platform_run_survives_a_clear_and_stops_on_mark_failed(airflow, platform, deferrable):
    conf = {"command": "sleep 600", "deferrable": deferrable, "mcli_conn_id": connect(airflow, platform.connection())}
    run = airflow.trigger("mcli_run", conf)
    await_log(run, "starting" if deferrable else "is RUNNING")
    clear(run)
    await_log(run, "Reattached")
    await_log(run, "starting" if deferrable else "is RUNNING", times=2)
    assert [each.status for each in platform.runs] == ["RUNNING"]
    mark(run, "failed")
    wait_until(lambda: platform.runs[0].status == "STOPPED", "the run to be stopped")


@pytest.mark.parametrize("backend", ["mcli", "slurm"])
def test_a_newer_run_for_a_pull_request_supersedes_the_older(airflow, trigger, site, platform, repository, backend):
    form = {
        "backend": backend,
        "name": backend,
        "repository": str(repository.path),
        "pr_number": 7,
        "poll_interval": 0.5,
    }
    form["mcli_conn_id"] = connect(airflow, platform.connection())
    older = trigger("ci_tests", pytest_command="sleep 600", **form)
    wait_until(lambda: platform.runs or site.queue(), "the older run to start")
    newer = trigger("ci_tests", pytest_command="true", **form)
    assert (outcome(older), outcome(newer)) == ("failed", "success")
    assert f"superseded by ci_tests/{newer.run_id}" in text(older, backend)
    assert [run.status for run in platform.runs] == (["STOPPED", "COMPLETED"] if backend == "mcli" else [])
    site.await_empty_queue()


def test_the_manuals_github_job_waits_for_the_verdict(airflow, platform, repository):
    airflow.add_connection("mcli_default", platform.connection())
    (step,) = yaml.safe_load(example("docs/ci.md", "gpu-tests"))["jobs"]["gpu-tests"]["steps"]
    script = step["run"].replace("sleep 30", "sleep 1").replace("{repository:", "{poll_interval: 1, repository:")
    values = {"AIRFLOW_URL": airflow.url, "AIRFLOW_USER": USER, "AIRFLOW_PASSWORD": airflow.password, "PR": "7"}
    values |= {"REPOSITORY": str(repository.path)}
    assert values.keys() | {"PYTEST"} == step["env"].keys()
    for markers, code in (("", 0), ("--no-such-flag", 1)):
        env = values | {"PATH": os.environ["PATH"], "PYTEST": f"{sys.executable} -m pytest {markers}"}
        done = subprocess.run(["bash", "-e", "-c", script], env=env, capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stderr
        assert json.loads(done.stdout)["passed"] is (code == 0)


def test_a_deferred_s3_sensor_asks_s3_from_the_triggerer(airflow, site, bucket):
    folder = Path(site.write("data/weights", "x")).parent
    conf = {
        "ssh_conn_id": connect(airflow, site.connection()),
        "aws_conn_id": connect(airflow, bucket.server.connection()),
    }
    run = airflow.trigger("synced", conf | {"path": str(folder), "s3_uri": f"{bucket.uri}/data", "deferrable": True})
    await_state(run, "deferred")
    bucket.put("data/weights", b"too long")
    await_log(run, "has 1 bytes here and 8 in S3")
    assert run.task("task")["state"] == "deferred"
    bucket.upload(folder)
    await_state(run, "success")


@both_ways
def test_a_hung_trainer_is_restarted_and_the_log_keeps_the_output_of_both_jobs(trigger, site, deferrable):
    """Both jobs write to one file, so the second also overwrites the first one's output on the cluster."""
    body = "busy() { until [ -e $1 ]; do printf .; sleep 0.1; done; }\n"
    body += "mkdir once 2>/dev/null && { busy open; echo first job; sleep 600; }; busy begin; echo second job"
    how = {"stall_after": "4s", "on_stall": "restart", "options": {"output": "train.log"}, "deferrable": deferrable}
    run = trigger("training", path=str(site.work / "out"), command=body, **how)
    await_log(run, "starting" if deferrable else "Submitted")
    site.open_gate()
    await_log(run, "Submitted", times=2)
    if deferrable:
        await_state(run, "deferred")
        wait_until(lambda: "Trigger fired" not in text(run), "the second trigger to empty the first one's log")
    site.open_gate("begin")
    assert outcome(run) == "success"
    assert re.findall(r"^\[\d+\] \.*(first job|second job)", text(run), re.M) == ["first job", "second job"]
    assert re.fullmatch(r"Job \d+ has stalled: .* will resume from the latest checkpoint\n", site.read("told"))
    assert "a notifier failed (division by zero)" in text(run)
