"""Reading summaries from Airflow's tables. With ``CKPT_TEST_DATABASE``, an empty database's URL, it is not SQLite."""

import os
import time
import uuid
from datetime import UTC, datetime

import pytest
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from ckpt_ui._admin import triggered_runs
from ckpt_ui._overview import route
from ckpt_ui._summaries import TaskIds
from sqlalchemy import create_engine, event, insert, update
from sqlalchemy.orm import Session
from sqlalchemy.schema import CreateIndex, CreateTable, DropTable

from ckpt_provider._engine.summaries import CampaignSummary, FolderSummary, Origin, Preparation, Save
from ckpt_provider._runtime import summary_xcoms
from tests.support.overview import reader

TABLES = XCOMS, TASKS, RUNS, _ = [each.__table__ for each in (XComModel, TaskInstance, DagRun, DagModel)]
HOUR, DAY = 3600, 86400


@pytest.fixture
def session():
    engine = create_engine(os.environ.get("CKPT_TEST_DATABASE", "sqlite://"))
    with Session(engine, info={"now": int(time.time())}) as made:
        for table in TABLES:
            made.execute(DropTable(table, if_exists=True))
            made.execute(CreateTable(table, include_foreign_key_constraints=[]))
            for index in table.indexes:
                made.execute(CreateIndex(index))
        yield made
    engine.dispose()


def dag_run(session, age, summaries, dag_id="gc", conn_id="hpc", state="success"):
    """Store what a DAG run of ``age`` seconds ago published, with one mapped task for each summary."""
    at, xcoms, tasks = session.info["now"] - age, [], []
    for index, summary in enumerate(summaries):
        ids = {"dag_id": dag_id, "run_id": f"{age} s ago", "task_id": summary.kind, "map_index": index}
        subject = "campaign" if summary.kind in ("campaign", "preparation") else "folder"
        whose = Origin(conn_id=conn_id, asked=summary.path, began=at)
        values = summary_xcoms.xcoms(subject, whose, summary, TaskIds(**ids))
        row = ids | {"dag_run_id": 2**30 - age, "timestamp": datetime.fromtimestamp(at, UTC)}
        xcoms += [row | {"key": key, "value": value} for key, value in values.items()]
        tasks.append(ids | {"id": uuid.uuid4(), "state": state, "pool": "default_pool"})
    session.execute(insert(TASKS), tasks)
    session.execute(insert(XCOMS), xcoms)
    return TaskIds(**ids)


def collection(path, step=1, free=0, kind="collection"):
    latest = Save(name=f"checkpoint-{step}", step=step, saved=0)
    return FolderSummary(kind=kind, path=path, at=0, latest=latest, free_bytes=free, total_bytes=10**12)


def test_500_folders_take_five_queries_and_old_dag_runs_add_no_work(session):
    def cycle(age, kinds=("collection",)):
        for kind in kinds:
            dag_run(session, age, [collection(f"/{n}", 10**7 - age, 10**9 + age, kind) for n in range(500)])

    def read():
        """The rows, the queries, and the hundreds of steps that SQLite took."""
        queries, steps, connection = [], [], session.connection()
        event.listen(connection, "before_cursor_execute", lambda *arguments: queries.append(arguments[2]))
        if connection.dialect.name == "sqlite":
            connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 100)
        return route.overview(reader(session)).folders, len(queries), len(steps)

    for hours in (0, 5, 10):
        cycle(hours * HOUR)
    cycle(2 * DAY)
    rows, queries, steps = read()
    assert (len(rows), queries) == (500, 5)
    assert {(row.latest.step, row.disk.trend.bytes_per_day) for row in rows} == {(10**7, DAY)}
    for days in range(3, 13):
        cycle(days * DAY)
    rows, queries, later_steps = read()
    assert ({row.latest.step for row in rows}, queries) == ({10**7}, 5)
    assert later_steps <= steps * 1.05
    if os.environ.get("CKPT_BENCH"):
        for quarter in range(120):
            cycle(quarter * 6 * HOUR + 1, ("collection", "uploads", "evals"))
        session.commit()
        session.close()
        if session.connection().dialect.name == "sqlite":
            session.connection().connection.driver_connection.set_progress_handler(None, 0)
        began, cpu = time.perf_counter(), time.process_time()
        route.overview(reader(session)).model_dump_json()
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        print(f"\nThe overview of 500 folders after 30 days: {seconds * 1000:.0f} ms, {cpu * 1000:.0f} ms of our CPU")


def test_nothing_of_a_dag_that_the_user_may_not_read_is_merged(session):
    dag_run(session, 6 * HOUR, [collection("/shared", step=1)])
    for hours in (0, 2, 4):
        dag_run(session, hours * HOUR, [collection("/shared", step=9), collection("/secret")], "private")
    dag_run(session, 1, [CampaignSummary(path="/out", at=0, total=1, done=0)], "private", state="deferred")
    shown = route.overview(reader(session, lambda dag_id: dag_id != "private"))
    assert [(row.path, row.latest.step, row.disk.trend) for row in shown.folders] == [("/shared", 1, None)]
    assert (shown.campaigns, len(route.overview(reader(session)).campaigns)) == ([], 1)


def test_a_campaign_shows_while_it_is_live_and_for_a_week_after(session):
    for path, age, state in (("/a", 9 * DAY, "deferred"), ("/a", DAY, "success"), ("/b", 8 * DAY, "failed")):
        dag_run(session, age, [CampaignSummary(path=path, at=0, total=1, done=0)], state=state)
    shown = route.overview(reader(session)).campaigns
    assert [(row.path, row.is_active) for row in shown] == [("/a", True), ("/a", False)]


@pytest.mark.parametrize(("next_method", "state"), [(None, "waiting"), ("execute_complete", "running")])
def test_a_cleared_task_that_is_queued_does_not_show_its_last_try_as_running(session, next_method, state):
    dag_run(session, 60, [CampaignSummary(path="/a", at=0, total=1, done=0, running=1)], state="queued")
    session.execute(update(TASKS).values(next_method=next_method))
    assert [row.state for row in route.overview(reader(session)).campaigns] == [state]


def test_each_mapped_task_of_one_campaign_has_a_row(session):
    for age in (900, 60):
        last = dag_run(session, age, [CampaignSummary(path="/a", at=0, total=n, done=0) for n in (1, 2)])
    shown = route.overview(reader(session)).campaigns
    assert {(row.link.run_id, row.progress.total) for row in shown} == {(last.run_id, 1), (last.run_id, 2)}


def test_a_merge_that_fails_needs_a_person_and_a_failure_elsewhere_does_not(session):
    def fail(task, task_id, age):
        started = datetime.fromtimestamp(session.info["now"] - age, UTC)
        more = {"task_id": task_id, "id": uuid.uuid4(), "state": "failed", "pool": "", "start_date": started}
        session.execute(insert(TASKS), dict(task) | more)

    merged, other = (
        dag_run(session, age, [CampaignSummary(path=path, at=0, total=1, done=1, final=True)])
        for path, age in (("/merged", 600), ("/other", 900))
    )
    fail(merged, "merge", 500)
    fail(merged, "clean_up", 400)
    fail(other, "another_branch", 1000)
    shown = route.overview(reader(session)).campaigns
    assert [(row.path, row.needs_person) for row in shown] == [("/merged", True), ("/other", False)]
    assert [(each.link.task_id, each.link.tab) for each in shown[0].problems] == [("merge", None)]


def add_task(session, beside, task_id, state, failure=None):
    ids = dict(beside) | {"task_id": task_id}
    session.execute(insert(TASKS), ids | {"id": uuid.uuid4(), "state": state, "pool": ""})
    if failure:
        session.execute(insert(XCOMS), ids | {"dag_run_id": 1, "key": "failure", "value": failure})


@pytest.mark.parametrize(
    ("state", "failure", "expected"),
    [
        ("failed", {"message": "job 7 failed\nits log"}, [("failed", ["The task prepare failed: job 7 failed"])]),
        ("failed", "s3://a custom backend's reference", [("failed", ["The task prepare failed"])]),
        ("failed", None, [("failed", ["The task prepare failed"])]),
        ("deferred", None, [("preparing", [])]),
        (None, None, [("preparing", [])]),
        ("success", None, []),
    ],
)
def test_a_dag_run_has_a_row_before_its_campaign_begins(session, state, failure, expected):
    add_task(session, dag_run(session, 60, [Preparation(path="~/out", at=0)]), "prepare", state, failure)
    shown = route.overview(reader(session)).campaigns
    assert [(row.state, [each.text for each in row.problems]) for row in shown] == expected
    assert not route.overview(reader(session, lambda dag_id: False)).campaigns


def test_a_dag_run_whose_campaign_began_did_not_fail_before_it_even_if_its_row_is_replaced(session):
    campaign = CampaignSummary(path="/home/out", at=0, total=1, done=1, final=True)
    add_task(session, dag_run(session, 900, [Preparation(path="~/other", at=0)]), "prepare", "failed")
    add_task(session, dag_run(session, 600, [campaign, Preparation(path="~/out", at=0)]), "merge", "failed")
    dag_run(session, 60, [campaign, Preparation(path="/home/out", at=0)])
    shown = route.overview(reader(session)).campaigns
    assert [(row.path, row.state) for row in shown] == [("~/other", "failed"), ("/home/out", "done")]


def test_scheduled_runs_add_no_work_to_finding_the_requests_of_the_checkpoints_tab(session):
    def add(run_ids, year):
        when = datetime(year, 1, 1, tzinfo=UTC)
        row = {"dag_id": "life", "state": "success", "end_date": when, "run_after": when, "log_template_id": 1}
        session.execute(insert(RUNS), [row | {"run_id": e, "run_type": e.partition("__")[0]} for e in run_ids])

    def read():
        steps, connection = [], session.connection()
        if connection.dialect.name == "sqlite":
            connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 10)
        found = session.execute(triggered_runs("life", datetime(2025, 1, 1, tzinfo=UTC)))
        return [row.run_id for row in found], len(steps)

    add(["manual__old"], 2020)
    add(["manual__new", "scheduled__2030-01-01", "typed by hand"], 2030)
    found, steps = read()
    assert found == ["typed by hand", "manual__new"]
    add([f"scheduled__2020-{number}" for number in range(2000)], 2020)
    later, later_steps = read()
    assert (later, later_steps <= steps + 2) == (found, True)


def test_the_newest_report_is_of_the_same_folder_and_in_a_dag_that_the_user_may_read(session):
    old, newer = dag_run(session, 900, [collection("/a")]), dag_run(session, 600, [collection("/b"), collection("/a")])
    private = dag_run(session, 300, [collection("/a")], "private")
    dag_run(session, 20, [collection("/a")], conn_id="another", dag_id="elsewhere")
    dag_run(session, 10, [collection("/a", kind="evals")])

    def newest(task, may_read=lambda dag_id: True, path=None):
        found = reader(session, may_read).newest_report(task, path)
        return found and TaskIds(**found.model_dump())

    assert (newest(old), newest(old, lambda dag_id: dag_id == "gc"), newest(private)) == (private, newer, private)
    released = TaskIds(dag_id="gc", run_id="with no summary", task_id="collection", map_index=0)
    assert (newest(released), newest(released, path="/a")) == (None, newer)


def test_odd_names_are_stored_and_an_edited_summary_is_left_out(session):
    task = dag_run(session, 10, [collection("/caf\udce9\0")])
    (key, _) = summary_xcoms.xcoms("folder", Origin(), collection("/edited"), task)
    session.execute(insert(XCOMS), dict(task) | {"dag_run_id": 1, "key": key, "value": {"summary": 1}})
    assert [row.path for row in route.overview(reader(session)).folders] == ["/caf?"]
