"""Every file that the release stored is read whole: no field has been renamed, dropped or given another meaning."""

import json

import pytest

from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.eval_records import _Records
from ckpt_provider._engine.checkpoints.manifests import Manifest
from ckpt_provider._engine.checkpoints.replicas import _MovedOut
from ckpt_provider._engine.jobs.job import JobLedger
from ckpt_provider._engine.jobs.ledger import JobIndexEntry
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.state.store import decode
from ckpt_provider._engine.storage.checksum_cache import _Objects
from tests.released.frozen import FROZEN, WORK, assert_read_whole, newest_ledger

KINDS = {
    "**/tiles/*/ledger.*.json": Ledger,
    "**/errands/*/*/ledger.*.json": Ledger,
    "**/jobs/*/ledger.*.json": JobLedger,
    "**/jobs/by-*/*.json": JobIndexEntry,
    "**/checkpoints/ledger.*.json": Catalog,
    "**/copies/*.json": Manifest,
    "**/shelf/*.json": _MovedOut,
    "**/records/*.json": _Records,
    "**/receipts/*.objects.json": _Objects,
}


def newest(kind, pattern):
    (folder,) = (FROZEN / "work").glob(pattern)
    return decode(kind, newest_ledger(folder).read_text(), pattern)


def texts(model, *names):
    return [str(getattr(model, name)) for name in names]


@pytest.mark.parametrize(("pattern", "kind"), KINDS.items())
def test_every_field_arrives_with_its_value(pattern, kind):
    paths = list((FROZEN / "work").glob(pattern))
    assert paths
    for path in paths:
        assert_read_whole(decode(kind, path.read_text(), str(path)), json.loads(path.read_text()), path.name)


def test_a_field_that_is_no_longer_declared_is_noticed():
    written = {"name": "a", "attempt": 2}
    with pytest.raises(AssertionError, match="TaskAttempt has no field attempt"):
        assert_read_whole(TaskAttempt.model_validate(written), written)


def test_a_campaign_with_failures_and_a_live_array():
    ledger = newest(Ledger, "plain/.ckpt/tiles/*")
    assert ledger.output == f"{WORK}/plain/tile{{tile}}.txt"
    assert texts(ledger, "full", "done", "suspect", "in_flight") == ["1-12", "1,4-5", "2-3", "7,9-12"]
    failures = {
        tile: [(each.cause, each.exit_code, each.job) for each in past] for tile, past in ledger.failures.items()
    }
    assert failures == {
        2: [("FAILED", 3, "7700001_1"), ("FAILED", 3, "7700005_0")],
        3: [("NO_OUTPUT", 0, "7700001_2"), ("NO_OUTPUT", 0, "7700006_0")],
    }
    (batch,) = ledger.arrays
    assert batch.tiles_by_task(batch.open) == {1: [7], 2: [9], 3: [10], 4: [11], 5: [12]}
    assert [batch.outline.job_of(tile) for tile in (5, 9)] == ["7700007_0", "7700007_2"]
    assert [array.job_of(4) for array in ledger.trace.arrays if 4 in array.tiles] == ["7700001_3"]
    first, second = (ledger.runs[TaskAttempt(name=f"cube/{name}/tiles/-1").key] for name in ("first", "second"))
    assert (first.finished, first.settings.max_attempts, first.settings.max_megabytes) == (True, 2, 1024)
    assert (second.finished, second.since, ledger.max_running) == (False, 4, 2)


def test_a_packed_campaign():
    ledger = newest(Ledger, "packed/.ckpt/tiles/*")
    assert texts(ledger, "full", "done", "suspect", "in_flight") == ["10-17", "10,12", "11", "13-17"]
    (batch,) = ledger.arrays
    assert batch.tiles_by_task(batch.open) == {1: [13, 14, 15], 2: [16, 17]}
    assert batch.outline.job_of(16) == f"{batch.job_id}_2"


def test_jobs():
    array = newest(JobLedger, f".ckpt/jobs/{TaskAttempt(name='jobs/first/array/-1').key}")
    assert {end: str(tasks) for end, tasks in array.job.failed.items()} == {"FAILED": "2"}
    assert (array.job.is_array, array.job.exit_code, bool(array.job.open)) == (True, 5, False)
    live = newest(JobLedger, f".ckpt/jobs/{TaskAttempt(name='jobs/first/live/-1').key}")
    assert (live.submitted_by.try_number, live.submitted_by.clear_number, live.delivered_to) == (2, 1, None)
    assert str(live.job.open) == "0"


def test_a_catalog():
    catalog = newest(Catalog, "run/.ckpt/checkpoints")
    pins = {name: (pin.by, pin.note) for name, pin in catalog.pins.items()}
    assert pins == {"checkpoint-20": ("tester", "in the paper"), "checkpoint-40": ("tester", "restored")}
    assert sorted((each.name, each.step, each.state, each.metrics) for each in catalog.jobs.values()) == [
        ("broken", 50, "failed", {}),
        *(("qa", step, "done", {"f1": step / 100, "odd": None}) for step in (20, 40, 50, 60)),
        ("slow", 60, "due", {}),
    ]
    copies = sorted((copy.step, copy.prefix, bool(copy.proven)) for (copy,) in catalog.copies.values())
    assert copies == [(step, "s3://ckpt-released/run", True) for step in (20, 40, 50, 60)]
    assert (catalog.has_moved_out, catalog.resumed) == (True, False)
    assert newest(Catalog, "training/.ckpt/checkpoints").resumed
