"""The overview's rows for work that has not got as far as its first look at the cluster."""

from dataclasses import replace

import pytest
from airflow.utils.session import create_session
from ckpt_ui._overview import campaigns, route

from ckpt_provider._engine.operation import ResumeState
from ckpt_provider._engine.summaries import CampaignSummary, Origin
from ckpt_provider.errors import OutageError
from tests.arrays.large import Listener
from tests.support.overview import reader
from tests.ui.test_overview_rows import NOW, failure, found, row, texts, training


def after_an_outage(**memory):
    operation = Listener(None, ResumeState(poll_interval=60, origin=Origin(asked="/a"), **memory), None)
    with operation.suppress_transient_errors():
        raise OutageError("hpc does not answer")
    return operation.summary


@pytest.mark.parametrize(
    ("task", "state", "what"),
    [("deferred", "preparing", "waits"), ("failed", "failed", "was stopped while it waited")],
)
def test_a_task_whose_login_never_answered_has_a_row(task, state, what):
    outage = found(after_an_outage(), 60, state=task)
    (shown,) = campaigns.rows([outage], NOW)
    assert (shown.state, shown.needs_person) == (state, True)
    assert texts(shown) == texts(row(outage)) == [f"The task collect {what} for the cluster: hpc does not answer"]


def test_that_outage_is_over_with_the_tasks_first_summary_and_a_later_one_publishes_nothing():
    trains = training("/a", 5)
    outage = replace(trains, summary=after_an_outage())
    runs = replace(trains, summary=CampaignSummary(path="/a", at=0, total=1, done=0, running=1))
    assert [each.problems for each in (row(outage, trains), *campaigns.rows([outage, runs], NOW))] == [[], []]
    assert after_an_outage(under_way=True) is None


def test_a_failed_prepare_job_shows_until_a_later_dag_run_is_asked_for_the_same_outputs():
    broken = failure("~/out", 60, task="prepare")
    for asked, states in (("~/out", ["running"]), ("~/other", ["failed", "running"])):
        summary = CampaignSummary(path="/home/out", at=0, total=1, done=0, running=1)
        later = found(summary, 5, task="tiles", state="deferred", asked=asked)
        assert [each.state for each in campaigns.rows([broken, later], NOW)] == states


def test_a_run_of_tiled_array_that_is_refused_at_its_first_task_has_a_row(inline, tmp_path):
    assert inline.run("tiled_array", ssh_conn_id="nope", directory=str(tmp_path)).states["tiles"] == "upstream_failed"
    with create_session() as session:
        (shown,) = (each for each in route.overview(reader(session)).campaigns if str(tmp_path) in each.path)
    assert (shown.conn_id, shown.path, shown.state) == ("nope", f"{tmp_path}/work/scola_tile{{tile}}.h5", "failed")
    assert texts(shown)[0].startswith("The task check_input failed: Airflow has no connection 'nope'")
