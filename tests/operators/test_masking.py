"""What the task's log hides is hidden in the XComs that people read, and in no others. No service is needed."""

import asyncio
import json
from types import SimpleNamespace
from unittest import mock

import pytest
from airflow.providers.common.compat.sdk import mask_secret

from ckpt_provider._engine.arrays.ui_models import TileHistory, TileMap
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.summaries import CampaignSummary, Origin
from ckpt_provider._engine.sweeps.ui_models import ActiveItems, Grid, ItemTable
from ckpt_provider._runtime import compat, storable, summary_xcoms
from ckpt_provider._runtime.task_instance import Task
from ckpt_provider.errors import JobFailedError
from ckpt_provider.operators.checkpoints._base import unless_errors
from tests.arrays import large

SECRET = "s3cr3t-of-this-test"
TASK = ("dag", "run", "task", -1)


@pytest.fixture(autouse=True)
def known_secret():
    mask_secret(SECRET)


def stored(values, task=None):
    found = {}
    with mock.patch.object(compat, "set_xcom", lambda key, value, **ids: found.update({key: value})):
        asyncio.run((task or Task(*TASK)).put(None, values))
    return found


def test_what_tiles_printed_is_masked_and_what_a_backfill_reads_is_not():
    ledger = large.ledger_of(9, Ranges(), Ranges.of([3, 6]))
    for each in (*ledger.failures[3], *ledger.failures[6]):
        each.last_line = each.error = f"denied: {SECRET}"
    for each in ledger.trace.ended:
        each.tail = f"curl -u me:{SECRET}"
    values = large.published(ledger)
    values["tile_jobs"]["running"] = values["tile_history"]["trace"]["ended"]
    found = stored(values)
    assert found == json.loads(json.dumps(values).replace(SECRET, "***")) != values
    (cause,) = TileMap.model_validate(found["tile_map"]).causes
    assert (cause.error, str(cause.failed)) == ("denied: ***", "3,6")
    assert TileHistory.model_validate(found["tile_history"]).trace.ended[0].tail == "curl -u me:***"


def test_a_sweeps_values_are_masked_but_not_for_the_name_of_their_field():
    grid = Grid(axes=[["512"], [SECRET]], numbers=[(0, 0)], name_pattern="{max_tokens}_{key}")
    table = ItemTable(fields=["max_tokens", "key"], rows={0: [f"512_{SECRET}", "512", SECRET]}, grid=grid)
    for shown in stored(dict.fromkeys([ItemTable.key, ActiveItems.key], table.model_dump(mode="json"))).values():
        assert (shown["rows"], shown["grid"]["axes"]) == ({"0": ["512_***", "512", "***"]}, [["512"], ["***"]])


def test_data_is_not_changed():
    data = {"item_output": f"/{SECRET}/{{item}}", "outputs": [f"/{SECRET}/a"], "failed_items": [SECRET]}
    group = {"items": [SECRET], "logs": {SECRET: f"/{SECRET}/0.log"}}
    report = data | {"failures": [group | {"error": SECRET, "examples": [f"it ends: {SECRET}"]}]}
    results = {"result": {"error": SECRET}, "results": {"1": {"rows": [SECRET]}}}
    expected = data | {"failures": [group | {"error": "***", "examples": ["it ends: ***"]}]}
    assert stored({"report": report} | results) == {"report": expected} | results


def test_the_overviews_cause_is_masked_and_its_path_is_not():
    summary = CampaignSummary(path=f"/{SECRET}", at=0, total=1, done=0, cause=f"exited with code 1 ({SECRET})")
    (value,) = summary_xcoms.xcoms("campaign", Origin(), summary, Task(*TASK)).values()
    assert (value["summary"]["cause"], value["summary"]["path"]) == ("exited with code 1 (***)", f"/{SECRET}")


def test_the_end_of_a_failed_evals_log_is_masked_in_a_collections_report():
    def report(text, errors):
        row = {"name": SECRET, "eval_details": {"qa": {"log_tail": text}}, "copy_detail": text, "reasons": [text]}
        return {"checkpoints": [row], "warnings": {"copies": text}, "errors": [text] * errors}

    pushed = {}
    context = {"ti": SimpleNamespace(xcom_push=pushed.__setitem__)}
    assert unless_errors(report(SECRET, 0), context) == report("***", 0)
    with pytest.raises(JobFailedError):
        unless_errors(report(SECRET, 1), context)
    assert pushed == {"report": report("***", 1)}


def test_the_maskers_work_is_bounded_and_is_not_repeated():
    values, task = large.published(large.ledger_of(100_000, Ranges(), Ranges.parse("1-3000"))), Task(*TASK)
    with mock.patch.object(storable, "redact", wraps=storable.redact) as redact:
        stored(values, task)
        first = redact.call_count
        stored(values, task)
    assert 0 < first == redact.call_count < 2500
