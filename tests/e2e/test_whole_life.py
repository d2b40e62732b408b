"""Under a real scheduler: trainers are killed while the lifecycle and collection DAGs run against them."""

import json
import os
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml

from ckpt_provider._sandbox.airflow import AirflowSandbox, ready_dags
from ckpt_provider._sandbox.daemons import wait_until
from tests.support import trees

ROOT = Path(__file__).parents[2]
TRAINER = ROOT / "tests/support/trainer.py"
STEPS = range(1, 9)
POLICY = {"keep_last": 2, "keep_steps": [2], "delete": True, "upload": {"max_running": 8}, "max_running": 16}
WATCHER = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetWatcher
from ckpt_provider.triggers.checkpoints import NewCheckpointTrigger

trigger = NewCheckpointTrigger(path={path!r}, ssh_conn_id="cluster", poll_interval=0.5)
with DAG("on_save", schedule=[Asset("saves", watchers=[AssetWatcher(name="saves", trigger=trigger)])]):
    EmptyOperator(task_id="nothing")
"""


class Chain:
    def __init__(self, site, bucket, name, root, evals):
        self.site, self.bucket, self.name, self.root, self.evals = site, bucket, name, root, evals
        root.mkdir(parents=True)

    def events(self):
        path = self.root.parent / "events"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def hung(self, name):
        path = self.root.parent / name
        return path.exists() and int(path.read_text() or 0)

    def job(self):
        (ledger, *_) = sorted(self.root.glob(".ckpt/jobs/*/ledger.*"), key=lambda path: -int(path.suffixes[0][1:]))
        return json.loads(ledger.read_text())["job"]["job_id"]


@pytest.fixture
def world(site, bucket, tmp_path):
    (site.bin / "python").symlink_to(sys.executable)
    site.setup += f" HOME={site.work} HULK_TRAINER={TRAINER} HULK_TESTER={TRAINER} HULK_IGNORE='neck decoder'"
    hulk_run = yaml.safe_load((ROOT / "examples/hulk.yaml").read_text())["runs"]["hulk"]
    release = site.work / "Hulk/experiments/release"
    hulk = Chain(site, bucket, "hulk", release / "checkpoints/Hulk_vit-B", list(hulk_run["evals"]))
    for script in ROOT.glob("examples/hulk_*.sh"):
        shutil.copy(script, release)
    for name in {name for each in hulk_run["evals"].values() for name in each["configs"]}:
        (release / name).write_text(name)
    hf = Chain(site, bucket, "hf", site.work / "sweep/one/saves", ["qa", "ppl"])
    hf_run = {
        "ssh_conn_id": "cluster",
        "path": "sweep/*/saves",
        "evals": {name: {"command": f'python {TRAINER} --load-path "$CKPT_PATH"'} for name in hf.evals},
    }
    runs = {
        "hf": hf_run | POLICY | {"s3_root": f"{bucket.uri}/hf", "keep_best": "qa.loss:min"},
        "hulk": hulk_run | POLICY | {"s3_root": f"{bucket.uri}/hulk", "keep_best": "pose.loss:min"},
    }
    dags = tmp_path / "dags"
    shutil.copytree(ready_dags(), dags, ignore=shutil.ignore_patterns("ci_*", "tiled_*"))
    (dags / "checkpoints.yaml").write_text(yaml.safe_dump({"runs": runs}))
    (dags / "on_save.py").write_text(WATCHER.format(path=str(hf.root)))
    connections = {"cluster": site.connection(), "aws_default": bucket.server.connection()}
    with AirflowSandbox(tmp_path / "airflow", dags, connections) as airflow:
        yield airflow, hf, hulk


def succeed(*runs):
    wait_until(lambda: all(run.outcome for run in runs), "the DAG runs to end", seconds=600, every=0.5)
    for run in runs:
        assert run.outcome == "success", run.post_mortem()


@pytest.mark.xdist_group("e2e/test_whole_life.py")
def test_trainers_are_killed_twice_and_every_checkpoint_is_looked_after(world, site, bucket):
    airflow, hf, hulk = world

    def run_both_dags():
        succeed(airflow.trigger("checkpoint_lifecycle", {}), airflow.trigger("checkpoint_gc", {}))

    def run_dags_until(condition, what):
        wait_until(lambda: run_both_dags() or condition(), what, seconds=900)

    def saves_announced():
        found = airflow.api("GET", "assets/events", params={"order_by": "timestamp", "name_pattern": "saves"})
        return [event["extra"]["payload"]["step"] for event in found["asset_events"] if event["name"] == "saves"]

    wait_until(
        lambda: "Waiting for a new checkpoint" in airflow.daemons["triggerer"].log.read_text(), "the watcher", 300
    )
    form = {"ssh_conn_id": "cluster", "poll_interval": 1, "resume_on": "TIMEOUT, FAILED", "time": "30"}
    script = site.write("train.sh", f'#!/bin/bash\npython {TRAINER} --load-path "$CKPT_LOAD"\n')
    trainings = [
        airflow.trigger("train_resume", form | {"script_path": script, "path": str(hf.root), "start_fresh": True}),
        airflow.trigger(
            "train_resume",
            form
            | {"script_path": "hulk_train.sh", "workdir": str(hulk.root.parents[1]), "fallback_path": "pretrained.pth"}
            | {"path": f"{hulk.root}/ckpt_task_iter_N.pth.tar"},
        ),
    ]

    def are_in_mid_save():
        assert not (ended := [run.post_mortem() for run in trainings if run.outcome]), ended[0]
        return hf.hung("mid-save") and hulk.hung("mid-save")

    wait_until(are_in_mid_save, "saves to be half done", 300, every=0.5)
    run_both_dags()
    for chain in (hf, hulk):
        os.kill(chain.hung("mid-save"), signal.SIGKILL)
    run_dags_until(lambda: hf.hung("between-saves") and hulk.hung("between-saves"), "the second jobs to reach step 5")
    for chain in (hf, hulk):
        site.slurm.run("scontrol", "update", f"JobId={chain.job()}", "TimeLimit=1")
    run_dags_until(lambda: all(run.outcome for run in trainings), "training to end")
    succeed(*trainings)

    kept = {
        hf: {f"checkpoint-{step}" for step in (2, 4, 7, 8)},
        hulk: {f"ckpt_task{task}_iter_{tag}.pth.tar" for task in range(3) for tag in (2, 4, 7, 8, "newest")}
        | {"ckpt_task0_iter_9.pth.tar"},
    }

    def is_settled(chain):
        (ledger, *_) = sorted(
            chain.root.glob(".ckpt/checkpoints/ledger.*"), key=lambda path: -int(path.suffixes[0][1:])
        )
        catalog = json.loads(ledger.read_text())
        archived = [json.loads(path.read_text())["record"] for path in ledger.parent.glob("shelf/*.json")]
        copies = [*archived, *(each[-1] for each in catalog["copies"].values())]
        proven = {copy["step"] for copy in copies if copy["proven"]}
        unfinished = [job for job in catalog["errands"].values() if job["state"] != "done"]
        return (proven, unfinished, set(os.listdir(chain.root)) - {".ckpt"}) == (set(STEPS), [], kept[chain])

    run_dags_until(lambda: is_settled(hf) and is_settled(hulk), "every checkpoint to be looked after")
    for chain, training, prefix in zip((hf, hulk), trainings, ("hf/one/", "hulk/"), strict=True):
        events = chain.events()
        assert [event["step"] for event in events if event["event"] == "train"] == [0, 2, 5]
        assert "ran out of time" in " ".join(record["event"] for record in training.log("train"))
        evaluated = Counter((event["event"], event["step"]) for event in events if event["event"] != "train")
        assert evaluated == {(name, step): 1 for name in chain.evals for step in STEPS}
        assert bucket.contents(prefix) == trees.contents(chain.root.parent / "golden")

    first, *resumed = (event for event in hulk.events() if event["event"] == "train")
    assert (first["load_path"], first["ignore"], first["recover"]) == ("pretrained.pth", ["neck", "decoder"], False)
    assert [(each["load_path"], each["ignore"], each["recover"]) for each in resumed] == [
        (f"{hulk.root}/ckpt_task_iter_{step}.pth.tar", [], True) for step in (2, 5)
    ]
    tests = [event for event in hulk.events() if event["event"] != "train"]
    assert len({event["port"] for event in tests}) == len(tests)
    assert {(e["event"], e["spec_ginfo_index"], e["test"]) for e in tests} == {
        ("pose", "2", "vd_pose_cocoval_test.yaml"),
        ("parsing", "18", "vd_par_cihp_flip_test.yaml"),
    }
    assert saves_announced() == list(STEPS)

    restore = {"action": "restore", "checkpoint": "3", "poll_interval": 1}
    succeed(*(airflow.trigger("checkpoint_admin", restore | {"run": chain.name}) for chain in (hf, hulk)))
    for chain in (hf, hulk):
        golden = trees.contents(chain.root.parent / "golden")
        third = {name: content for name, content in golden.items() if "-3/" in name or "_3." in name}
        assert len(third) == 3
        assert third.items() <= trees.contents(chain.root).items()
