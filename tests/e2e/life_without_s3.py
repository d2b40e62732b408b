"""With no S3, the schedules archive, convert, evaluate, slim and collect. `make test-life` runs this."""

import json

import pytest
import yaml

from ckpt_provider._sandbox.airflow import AirflowSandbox, ready_dags
from ckpt_provider._sandbox.daemons import wait_until
from tests.support import trees

SCORES = {1: 0.5, 2: 0.4, 3: 0.3, 4: 0.9}
NOTE = 'echo "$CKPT_EVAL $CKPT_STEP" >> "$CKPT_ROOT/../ran"'
EVALS = {
    "convert": {"command": f'{NOTE}; cp "$CKPT_PATH/optimizer.pt" "$CKPT_RESULTS/weights"', "keep_results": False},
    "qa": {
        "command": f'{NOTE}; test -s "$CKPT_RESULTS_CONVERT/weights" && cp "$CKPT_PATH/score.json" "$CKPT_METRICS"',
        "needs": ["convert"],
    },
}
POLICY = {"keep_last": 1, "keep_steps": [1], "keep_best": "qa.f1:max", "slim": {"keep_full": 1, "drop": ["optimizer*"]}}
ON_BEST = """
from airflow.providers.common.compat.sdk import DAG, task
from ckpt_provider.assets import CHECKPOINT_BEST

with DAG("on_best", schedule=[CHECKPOINT_BEST]):
    @task
    def note(triggering_asset_events=None):
        with open({path!r}, "a") as file:
            print([each.extra["step"] for each in triggering_asset_events[CHECKPOINT_BEST]], file=file)

    note()
"""


def save(run, *steps):
    """Returns the files. Each checkpoint appears at one stroke, as Hugging Face's do."""
    saved = {}
    for step in steps:
        name, staging = f"checkpoint-{step}", run.root.with_name("staging")
        trees.save(staging, "hf", step)
        trees.write(staging, {f"{name}/score.json": json.dumps({"f1": SCORES[step]})}, trees.when(step))
        saved |= trees.contents(staging)
        (staging / name).rename(run.root / name)
    return saved


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def dags(run, site, tmp_path):
    settings = {"ssh_conn_id": "cluster", "path": str(run.root), "archive_root": str(site.work / "archive")}
    settings |= POLICY | {"upload": {"max_running": 4}, "evals": EVALS, "delete": True}
    (folder := tmp_path / "dags").mkdir()
    for path in ready_dags().glob("checkpoint_*.py"):
        (folder / path.name).write_text(path.read_text().replace('"*/5 * * * *"', '"@continuous"'))
    (folder / "checkpoints.yaml").write_text(yaml.safe_dump({"runs": {"big": settings}}))
    (folder / "on_best.py").write_text(ON_BEST.format(path=str(site.work / "bests")))
    return folder


@pytest.mark.timeout(2400)
def test_the_schedules_look_after_every_checkpoint(run, site, dags, tmp_path):
    archive, pause = site.work / "archive", run.root / ".ckpt/PAUSE"
    saved = save(run, 1)
    trees.write(pause.parent, {pause.name: ""}, trees.when(0))

    def until(condition, what):
        wait_until(condition, what, seconds=900, every=1)

    def is_looked_after():
        catalog = run.catalog()
        proven = [name for name, copies in catalog["copies"].items() if copies[-1]["proven"]]
        return (len(proven), [job["state"] for job in catalog["errands"].values()]) == (4, ["done"] * 8)

    with AirflowSandbox(tmp_path / "airflow", dags, {"cluster": site.connection()}) as airflow:

        def pause_uploads(is_paused):
            airflow.api("PATCH", "dags/checkpoint_lifecycle", json={"is_paused": is_paused})

        def is_uploading():
            states = {"state": ["queued", "running"]}
            return airflow.api("GET", "dags/checkpoint_lifecycle/dagRuns/~/taskInstances", params=states)[
                "total_entries"
            ]

        until(lambda: lines(site.work / "bests"), "a DAG to start on the first best")
        saved |= save(run, 2, 3, 4)
        until(is_looked_after, "every checkpoint to be archived and evaluated")
        assert trees.contents(archive) == saved == run.contents()

        pause_uploads(True)  # or the next one would mend the copy before a collection has seen it
        until(lambda: not is_uploading(), "the lifecycle's tasks to end")
        trees.flip_a_byte(archive / "checkpoint-2/model.safetensors")
        pause.unlink()
        until(lambda: not (run.root / "checkpoint-1/optimizer.pt").exists(), "step 1 to be slimmed")
        until(lambda: "checkpoint-3" not in run.names(), "step 3 to be deleted")
        assert "checkpoint-2" in run.names()
        assert "model.safetensors has changed" in run.catalog()["copies"]["checkpoint-2"][0]["gone"]

        pause_uploads(False)
        until(lambda: "checkpoint-2" not in run.names(), "step 2 to be copied again, and deleted")
        kept = {name for name in saved if name.startswith(("checkpoint-1/", "checkpoint-4/"))}
        assert run.contents().keys() == kept - {"checkpoint-1/optimizer.pt"}

        restore = {"action": "restore", "run": "big", "poll_interval": 1}
        restores = [airflow.trigger("checkpoint_admin", restore | {"checkpoint": str(step)}) for step in (1, 2)]
        until(lambda: all(each.outcome for each in restores), "the restores to end")
        assert [each.outcome for each in restores] == ["success"] * 2, restores[0].post_mortem()
        assert run.contents() == {name: data for name, data in saved.items() if not name.startswith("checkpoint-3/")}

        until(lambda: lines(site.work / "bests")[1:], "a DAG to start on the second best")
        assert (lines(site.work / "bests"), airflow.api("GET", "dags/on_best/dagRuns")["total_entries"]) == (
            ["[1]", "[4]"],
            2,
        )
    assert sorted(lines(site.work / "ran")) == [f"{name} {step}" for name in EVALS for step in SCORES]
    assert not list(run.root.glob(".ckpt/evals/convert/*/weights"))
