"""The triggers that the release left in Airflow's database start again, and hand a worker what it needs."""

import asyncio
import json
import pkgutil

import pytest

from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.checkpoints.resume.training import TrainingRequest
from ckpt_provider._engine.jobs.request import JobRequest
from ckpt_provider._engine.operation import TaskAttempt
from tests.released.frozen import FROZEN, assert_read_whole, digest, listed
from tests.support import trees
from tests.support.driver import Run

TRIGGERS = listed("triggers.json")
LIVE_JOB = f".ckpt/jobs/{TaskAttempt(name='jobs/first/live/-1').key}"


def revived(stored):
    return pkgutil.resolve_name(stored["classpath"])(**stored["kwargs"])


def first_event(site, trigger):
    async def wait():
        async with asyncio.timeout(120):
            return (await anext(trigger.run())).payload

    return site.run(wait())


def worker_after(site, trigger, *arguments):
    """What the task does with the trigger's event."""
    event, work_type = first_event(site, trigger), trigger._operation_type
    assert event["deadline"] == trigger.deadline
    memory = {name: value for name, value in event["memory"].items() if name != "poll_interval"}
    return Run(site.portal, site.host(), work_type, *arguments, **memory)


@pytest.mark.parametrize("label", TRIGGERS)
def test_it_is_read_whole_and_can_be_stored_again(label):
    stored = TRIGGERS[label]
    trigger = revived(stored)
    classpath, arguments = trigger.serialize()
    assert classpath == stored["classpath"]
    assert json.loads(json.dumps(arguments)).items() >= stored["kwargs"].items()
    if memory := stored["kwargs"].get("memory"):
        assert_read_whole(trigger._operation_type.state_type.model_validate(memory), memory)


@pytest.mark.parametrize(
    ("label", "name", "asked", "failed"),
    [
        ("SlurmTileTrigger", "plain", {"tiles": "5,7,9-12", "max_running": 2}, ""),
        ("SlurmTileTrigger, packed", "packed", {"tiles": "10-17", "tiles_per_job": 3, "max_attempts": 1}, "11"),
    ],
)
def test_a_campaign_ends_without_a_new_job(released, site, label, name, asked, failed):
    released.requeue(f"{name}/.ckpt/tiles/*")
    site.open_gate()
    places = {"workdir": site.work, "script_path": f"{name}.sh", "tile_output": f"{name}/tile{{tile}}.txt"}
    request = TileRequest.read(**places, **asked)
    report = worker_after(site, revived(released.trigger(label)), request).finish()
    assert (report["unfinished_tiles"], report["failed_tiles"]) == (failed, failed)
    assert not site.calls("sbatch")


def test_a_job_and_its_sensor(released, site):
    job_id = released.requeue(LIVE_JOB)
    site.open_gate()
    request = JobRequest.read(workdir=site.work, command="exit 1")
    worker = worker_after(site, revived(released.trigger("SlurmJobTrigger")), request)
    assert (worker.finish().reference, worker.memory.reading.result) == (job_id, {"loss": 0.25})
    assert worker_after(site, revived(released.trigger("SqueueTrigger"))).finish()
    assert not site.calls("sbatch")


def test_training(released, site):
    job_id = released.requeue("training/.ckpt/jobs/0*")
    site.open_gate()
    request = TrainingRequest.read(path=site.work / "training", workdir=site.work, command="exit 1")
    summary = worker_after(site, revived(released.trigger("TrainingTrigger")), request).finish()
    assert (summary["jobs"], summary["job_id"]) == (2, job_id)


def test_an_eval(released, site):
    released.requeue("run/.ckpt/checkpoints/errands/*/*-evals")
    site.open_gate()
    assert first_event(site, revived(released.trigger("EvalTrigger")))["memory"]["owned"] == [16]
    assert len(list(site.work.glob("run/.ckpt/evals/slow/*/metrics.json"))) == 1, "it fires only at the eval's end"


@pytest.mark.parametrize(
    "label", ["RetentionTrigger", "UploadTrigger", "AdminTrigger", "LatestTrigger", "S3SyncedTrigger"]
)
def test_one_whose_wait_is_over_fires(released, released_bucket, site, label):
    stored = released.trigger(label)
    memory = first_event(site, revived(stored))["memory"]
    for name in ("caller", "root", "wanted", "owned", "acted", "poll_interval"):
        assert memory.get(name) == stored["kwargs"]["memory"].get(name)


def test_only_a_later_save_is_news(released, run, site):
    trees.write(run.root / "checkpoint-70", trees.contents(FROZEN / "bucket/checkpoint-60"), trees.when(70))
    arrival = worker_after(site, revived(released.trigger("ArrivalTrigger")))
    assert arrival.step()["step"] == 70


def test_an_assets_watcher_goes_on_from_its_stored_state(released, run, site):
    class State:
        async def aget(self, key):
            assert key == f"ckpt_since_{digest('cluster', str(run.root))}"
            return [(run.root / "checkpoint-50/model.safetensors").stat().st_mtime, 50]

    trigger = revived(released.trigger("NewCheckpointTrigger"))
    trigger.asset_state_store = State()
    assert first_event(site, trigger)["name"] == "checkpoint-60"


def test_a_platform_run(released, platform, site):
    """This platform has never had the run, so the trigger hands the ticket to a worker."""
    stored = released.trigger("McliRunTrigger")
    stored["kwargs"]["memory"]["missing_since"] = 1.0
    assert first_event(site, revived(stored))["memory"]["ticket"] == stored["kwargs"]["memory"]["ticket"]
