"""What the engines tell the overview."""

import shutil

import pytest

from ckpt_provider._engine.summaries import TrainingSummary
from ckpt_provider._runtime.summary_xcoms import is_news
from ckpt_provider.errors import InputError
from tests.checkpoints.test_slimming import folder_of
from tests.resume.test_training import train  # noqa: F401
from tests.support import trees

# ruff: noqa: F811


def collected(run, **arguments):
    collection = run.collection(**{"keep_last": 1, "delete": True, "warn_free_percent": 0} | arguments)
    collection.finish()
    return collection.summary


def test_a_collection_tells_what_is_left_what_is_best_and_what_is_blocked(run):
    for step, loss in enumerate([2.5, 1.25, 1.5, 2], start=1):
        state = {f"checkpoint-{step}/trainer_state.json": trees.hf_state(step, eval_loss=loss)}
        run.write(trees.SAVES["hf"](step) | state | ({"checkpoint-1/ok": ""} if step == 1 else {}), trees.when(step))
    run.crash("hf", 5)
    found = collected(run, keep_best="eval_loss:min", require_markers=["ok"])
    assert (found.latest.step, found.save_interval) == (4, trees.when(4) - trees.when(3))
    assert (found.best.step, found.best.value, found.has_archive) == (2, 1.25, False)
    assert (found.checkpoints, found.size) == (4, sum(path.stat().st_size for path in run.root.glob("checkpoint-*/*")))
    assert (found.blocked.count, "ok" in found.blocked.reason) == (1, True)


def test_the_newest_safe_checkpoint_may_have_left_the_folder_and_is_never_a_lost_one(archived):
    archived.save("hf", 2, 4, 5)
    settings = {"archive_root": archived.archive, "archive_every": 2}
    assert collected(archived, delete=False, **settings).archived is None
    archived.upload(archive_every=2)
    (copy,) = archived.archive.rglob("checkpoint-4")
    shutil.rmtree(copy)
    assert collected(archived, delete=False, **settings).archived.step == 2
    archived.upload(archive_every=2)
    assert [collected(archived, **settings).archived.step for _ in range(3)] == [4, 4, 4]
    assert archived.names() == {"checkpoint-5"}
    assert not archived.catalog().get("copies")


def test_a_copy_that_a_restore_finds_gone_is_no_longer_the_newest_safe_one(archived):
    archived.save("hf", 2, 3)
    archived.upload(archive_every=2)
    settings = {"archive_root": archived.archive, "archive_every": 2, "undo_window": 0}
    assert [collected(archived, **settings).archived.step for _ in range(2)] == [2, 2]
    shutil.rmtree(archived.archive / "checkpoint-2")
    with pytest.raises(InputError, match="has vanished"):
        archived.restore("checkpoint-2")
    assert collected(archived, **settings).archived is None


def test_the_copy_of_a_checkpoint_that_had_lost_files_is_not_a_safe_one(archived):
    archived.save("hf", 1, 2)
    archived.upload(hash_wait=300)
    change = folder_of(archived).change(lambda catalog: setattr(catalog.copies["checkpoint-2"][0], "partial", True))
    archived.site.run(change)
    assert collected(archived, delete=False, archive_root=archived.archive).archived.step == 1


def test_training_is_queued_then_running_then_stalled_then_complete(site, run, train):
    run.write({"step-3/__0_0.distcp": "x", "step-3/.metadata": "x"})
    training = train("until [ -e open ]; do sleep 0.1; done", options={"hold": True}, stall_after="1s")
    training.until(lambda: training.summary and training.summary.stuck)
    held = training.summary
    assert (held.state, held.path, held.resumed_from) == ("queued", str(run.root), 3)
    site.slurm.run("scontrol", "release", *site.queue())
    for state in ("running", "stalled"):
        training.until(lambda state=state: training.summary.state == state, state)
    site.open_gate()
    training.finish()
    assert training.summary.state == "complete"


def test_a_campaign_tells_its_progress_and_then_its_cause_and_cost(site):
    site.tile_script("(( BOX == 2 )) && exit 3; (( BOX == 3 )) && { sleep 1; gate; }")
    campaign = site.campaign(tiles="1-3", all_tiles="1-5", max_attempts=1)
    campaign.until(lambda: campaign.summary and (campaign.summary.done, campaign.summary.failed) == (1, 1))
    assert (campaign.summary.final, campaign.summary.path) == (False, f"{site.work}/out/tile{{tile}}.h5")
    site.open_gate()
    cost = campaign.finish()["cost"]
    found = campaign.summary
    assert (found.final, found.done, found.core_hours) == (True, 2, cost["core_hours"])
    assert ("exited with code 3" in found.cause, found.missing_elsewhere) == (True, 2)


def test_an_unchanged_summary_is_written_once_a_minute():
    first = TrainingSummary(path="/a", at=0, state="running")
    later = [first.model_copy(update=each) for each in ({}, {"at": 59}, {"at": 60}, {"at": 1, "state": "stalled"})]
    assert [is_news(each, first) for each in later] == [False, False, True, True]
