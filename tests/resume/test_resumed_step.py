"""Airflow deletes a task's XComs at each new try, so the step that the overview shows must come from the cluster."""

from tests.resume.test_training import train  # noqa: F401

# ruff: noqa: F811


def test_a_try_that_did_not_submit_the_job_knows_the_step_that_it_resumed_from(run, train):
    run.write({"step-3/__0_0.distcp": "x", "step-3/.metadata": "x"})
    first = train("true", options={"hold": True})
    first.step()
    cleared, another = train("true", caller={"try_number": 2, "clear_number": 1}), train("true", "another")
    for each in (cleared, another):
        each.step()
        each.watch()
    shown = {(each.summary.job_id, each.summary.resumed_from) for each in (first, cleared, another)}
    assert shown == {(first.summary.job_id, 3)}
