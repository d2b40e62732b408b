"""What jobs return by printing ``::ckpt-result::``."""

import pytest

from ckpt_provider._engine.jobs import logs, results
from ckpt_provider.errors import JobFailedError
from tests.support.site import GATE

SQUARE = 'echo "::ckpt-result::$((SLURM_ARRAY_TASK_ID ** 2))"'
FLOOD = f"yes | head -c {2 * logs.BYTES_PER_POLL}"


def squares(*tasks):
    return {str(task): task**2 for task in tasks}


def test_each_task_has_its_own_whatever_was_streamed(site, monkeypatch):
    monkeypatch.setattr(results, "_LOGS_PER_CALL", 5)
    first = "echo '::ckpt-result::\"draft\"'"
    job = site.job(command=f"(( SLURM_ARRAY_TASK_ID == 5 )) && exit; {first}; {SQUARE}; {FLOOD}", array="1-12")
    job.finish()
    assert logs.STREAMED_FILES < 11
    assert job.published["results"] == squares(1, 2, 3, 4, 6, 7, 8, 9, 10, 11, 12)
    assert job.memory.reading.result in job.published["results"].values()


def test_an_arrays_result_is_no_line_that_its_task_has_since_replaced(site):
    job = site.job(command=f"echo ::ckpt-result::1; echo begun; {GATE}; echo ::ckpt-result::2; {FLOOD}", array="0")
    job.until_logged("begun")
    site.open_gate()
    site.await_empty_queue()
    job.finish()
    assert (job.memory.reading.result, job.published["results"]) == (2, {"0": 2})


def test_a_try_that_reattaches_has_those_of_tasks_that_ended_before_it(site):
    arguments = {"command": f"{SQUARE}; (( SLURM_ARRAY_TASK_ID < 2 )) || {GATE}", "array": "0-2"}
    first = site.job(**arguments)
    first.until_logged("1 running")
    first.step()
    second = site.job(try_number=2, **arguments)
    second.until_logged("Reattached")
    site.open_gate()
    second.finish()
    third = site.job(try_number=3, **arguments)
    third.finish()
    assert second.published["results"] == third.published["results"] == squares(0, 1, 2)
    assert len(site.calls("sbatch")) == 1


def test_retries_add_to_the_earlier_tries_and_a_clear_starts_afresh(site):
    def attempt(number, **more):
        command = f'echo "::ckpt-result::{number}"; (( SLURM_ARRAY_TASK_ID <= {number} ))'
        return site.job(**{"try_number": number, "command": command, "array": "1-3"} | more)

    for number, expected in ((1, [1, 1, 1]), (2, [1, 2, 2])):
        failing = attempt(number)
        with pytest.raises(JobFailedError):
            failing.finish()
        assert list(failing.published["results"].values()) == expected
    last = attempt(3)
    last.finish()
    assert last.published["results"] == {"1": 1, "2": 2, "3": 3}
    cleared = attempt(4, clear_number=1, array="3")
    cleared.finish()
    assert cleared.published["results"] == {"3": 4}


def test_a_single_jobs_result_is_found_in_what_was_left_out(site):
    job = site.job(command=f"echo ::ckpt-result::1; echo begun; {GATE}; echo ::ckpt-result::2; {FLOOD}")
    job.until_logged("begun")
    site.open_gate()
    site.await_empty_queue()
    job.finish()
    assert "bytes left out" in job.log
    assert (job.memory.reading.result, "results" in job.published) == (2, False)


def test_standard_error_counts_and_nan_is_null(site):
    command = "echo '::ckpt-result::[NaN, 1e999, 0.5, \"é\"]' >&2"
    job = site.job(command=command, array="0-1", options={"error": "%a.err"})
    job.finish()
    assert job.published["results"] == {task: [None, None, 0.5, "é"] for task in "01"}


def test_a_shared_log_gives_no_task_anothers_result(site):
    job = site.job(command=SQUARE, array="2-3%1", options={"output": "all.log", "open-mode": "append"})
    job.finish()
    assert (job.published["results"], job.memory.reading.result) == ({}, 9)
    assert "No result was taken from tasks 2-3 of job" in job.log
    assert "Put %a in --output" in job.log
