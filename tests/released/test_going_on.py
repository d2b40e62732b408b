"""Today's code goes on from where the release stopped, on real Slurm and MinIO."""

import pytest

from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.ranges import Ranges
from tests.released.frozen import FROZEN, listed
from tests.support import trees


def look(run, root, **layout):
    folder = RunFolder(run.reach.cluster, str(root), LayoutChoice(**layout))
    run.site.run(folder.scan())
    return folder


def campaign(site, name, **arguments):
    places = {"script_path": f"{name}.sh", "tile_output": f"{name}/tile{{tile}}.txt"}
    return site.campaign("a later run", output_wait=1, **places, **arguments)


@pytest.mark.parametrize(
    ("name", "tiles", "again"), [("plain", range(1, 13), "2-3,6,8"), ("packed", range(10, 18), "11")]
)
def test_a_new_run_takes_the_live_array_over_and_runs_only_what_is_left(released, site, name, tiles, again):
    released.requeue(f"{name}/.ckpt/tiles/*")
    site.open_gate("mended")
    later = campaign(site, name, tiles=f"{tiles[0]}-{tiles[-1]}")
    later.step()
    site.open_gate()
    report = later.finish()
    assert (report["complete"], report["done"]) == (True, len(tiles))
    assert [site.read(f"{name}/tile{tile}.txt") for tile in tiles] == [f"tile {tile}\n" for tile in tiles]
    submitted = [line.split()[2] for line in later.lines if line.startswith("Submitted tile")]
    assert sorted(Ranges.parse(",".join(submitted))) == sorted(Ranges.parse(again))
    assert len(list(site.work.glob(f"{name}/.ckpt/tiles/*/ledger.*.json"))) == 4, "it is the same campaign"


def test_a_job_that_was_to_run_once_has_run(released, site):
    assert site.job("another task", command="echo prepared", job_key="prepare", once=True).finish().done_before
    assert not site.calls("sbatch")


def test_a_retry_submits_only_the_failed_task_of_an_array(released, site):
    command = 'echo "$SLURM_ARRAY_TASK_ID" >> array.done'
    site.job("jobs/first/array/-1", try_number=2, command=command, array="0-3%1").finish()
    assert site.read("array.done").split() == ["0", "1", "3", "2"]


def test_a_retry_reattaches_to_the_live_job(released, site):
    job_id = released.requeue(f".ckpt/jobs/{TaskAttempt(name='jobs/first/live/-1').key}")
    retry = site.job("jobs/first/live/-1", try_number=3, clear_number=1, command="exit 1")
    retry.until_logged("Reattached")
    site.open_gate()
    assert (retry.finish().reference, retry.memory.reading.result) == (job_id, {"loss": 0.25})
    assert not site.calls("sbatch")


@pytest.mark.parametrize(("layout", "saves"), listed("saves.json").items())
def test_a_save_has_the_same_name_in_the_catalog(released, run, layout, saves):
    tree = look(run, released.work / "layouts" / layout, name=layout).snapshot
    assert {each.name: each.save for each in tree.checkpoints} == saves


def test_the_copies_and_evals_are_those_of_the_saves_on_disk(released, run):
    folder = look(run, run.root)
    assert [(each.step, each.incomplete_reason) for each in folder.snapshot.checkpoints] == [
        (step, "") for step in (20, 40, 50, 60)
    ]
    for each in folder.snapshot.checkpoints:
        assert folder.catalog.copy_of(each).proven
        assert folder.catalog.evals_by_save()[each.name, each.save][0].metrics["f1"] == each.step / 100
    assert [(item["name"], item["undo_seconds"]) for item in folder.trash] == [("checkpoint-30", 36500 * 86400)]


def test_pins_evals_and_copies_decide_a_collection(released, released_bucket, run, site):
    plan = run.plan(keep_last=1, s3_root=released_bucket.uri, require_evals={"qa": 1}, hash_wait=300)
    assert "pinned by tester: in the paper" in plan.why(20)
    assert "pinned by tester: restored" in plan.why(40)
    assert "broken" in plan.why(50)
    run.admin("release", 50).finish()
    collected = run.collect(keep_last=1, s3_root=released_bucket.uri, require_evals={"qa": 1}, hash_wait=300)
    assert collected["deleted"] == ["checkpoint-50"]
    assert not site.calls("sbatch") + site.calls("s5cmd")


@pytest.mark.parametrize(("step", "source"), [(30, "the trash"), (10, "s3://ckpt-released/run")])
def test_a_deleted_checkpoint_comes_back_with_its_evals_and_its_copy(released, released_bucket, run, step, source):
    name = f"checkpoint-{step}"
    assert run.admin("restore", step, run_on="login").finish()["source"] == source
    assert trees.contents(run.root / name) == trees.contents(FROZEN / "bucket" / name)
    folder = look(run, run.root)
    back = folder.require(name)
    assert folder.catalog.copy_of(back).proven
    assert [each.metrics["f1"] for each in folder.catalog.evals_by_save()[name, back.save]] == [step / 100]


def test_the_live_eval_is_not_started_again(released, run, site):
    released.requeue("run/.ckpt/checkpoints/errands/*/*-evals")
    evals = run.evals(evals={"slow": {"command": "exit 1", "workdir": str(site.work)}}, checkpoint=60)
    assert evals.step() is None
    site.open_gate()
    assert [(each["state"], each["metrics"]) for each in evals.finish()["evals"]] == [("done", {"bleu": 31})]
    assert not site.calls("sbatch")
