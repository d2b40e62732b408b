"""
Write ``format1/`` with the released code, on real Slurm and MinIO. It is kept to show where those files came from.

Copy this file into a checkout of the release, and run ``.venv/bin/pytest tests/released/record.py``. It refuses any
other code, and never replaces ``format1/``.
"""

import io
import json
import pickle
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import DagBag
from ckpt_provider._engine.checkpoints.choice import LayoutChoice
from ckpt_provider._engine.checkpoints.folder import RunFolder
from ckpt_provider._engine.lifecycle.arrivals import ArrivalRequest, Arrivals
from ckpt_provider._engine.lifecycle.latest import Latest, LatestRequest
from ckpt_provider._engine.lifecycle.training import Training, TrainingRequest
from ckpt_provider._engine.mosaic.model import RunRequest
from ckpt_provider._engine.mosaic.run import PlatformRun
from ckpt_provider._engine.work import Caller, Rank

from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider._sandbox.slurm import SlurmSandbox
from ckpt_provider.errors import JobFailedError
from ckpt_provider.hooks import _mosaic
from ckpt_provider.triggers import checkpoints, mcli, s3, slurm, tiles
from tests.support import trees
from tests.support.bucket import Bucket
from tests.support.driver import Run
from tests.support.site import GATE, Site
from tests.support.training_run import TrainingRun

RELEASE = "c8469aa"
PROJECT = Path(__file__).parents[2]
TARGET = Path(__file__).with_name("format1")
ROOT = Path("/tmp/ckpt-released")
BUCKET = "ckpt-released"
DEADLINE = 4102444800.0  # in the year 2100

TILE = """\
#!/bin/bash
#SBATCH --job-name={name}
#SBATCH --mem=100M
#SBATCH --time=5
echo "tile BOX begins"
{body}
echo "tile $TILE" > {name}/tileBOX.txt
"""


def torch_file(value):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), pickle.dumps(value, protocol=2))
        archive.writestr(zipfile.ZipInfo("archive/version"), "3\n")
    return buffer.getvalue()


def save(root, step):
    """As Hugging Face's Trainer does, with files that are whole in their own formats."""
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode().ljust(64)
    files = {name: torch_file({"step": step}) for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth")} | {
        "config.json": json.dumps({"model_type": "toy"}),
        "model.safetensors": struct.pack("<Q", len(header)) + header + struct.pack("<f", step),
        "trainer_state.json": trees.hf_state(step),
    }
    trees.write(root, {f"checkpoint-{step}/{name}": data for name, data in files.items()}, trees.when(step))


class Recorder:
    def __init__(self, site, bucket):
        self.site, self.bucket, self.run = site, bucket, TrainingRun(site)
        self.triggers = {}

    def defer(self, trigger_type, work, conn_id="cluster", label=None):
        """As an operator does."""
        trigger = trigger_type(conn_id, work.memory.model_dump(mode="json"), DEADLINE)
        self.keep(trigger, label)

    def keep(self, trigger, label=None):
        classpath, arguments = trigger.serialize()
        self.triggers[label or type(trigger).__name__] = {"classpath": classpath, "kwargs": arguments}

    def campaign(self, name, caller, **arguments):
        places = {"script_path": f"{name}.sh", "tile_output": f"{name}/tile{{tile}}.txt", "output_wait": 1}
        return self.site.campaign(caller, **places, **arguments)

    def tile_script(self, name, body):
        (self.site.work / name).mkdir()
        self.site.write(f"{name}.sh", TILE.format(name=name, body=body))

    def await_record(self, pattern, text):
        wait_until(lambda: any(text in path.read_text() for path in self.site.work.glob(pattern)), text)

    def plain_campaign(self):
        """One run has ended with failures. Of another's array, two tasks have ended, two run, and two are pending."""
        self.tile_script(
            "plain",
            "[[ -e mended ]] || case BOX in 2) echo half > plain/tile2.txt; echo bad input; exit 3;; 3) exit 0; esac\n"
            f"(( BOX == 7 )) && until [ -e seven ]; do sleep 0.1; done\n(( BOX > 7 )) && {GATE}",
        )
        self.site.write("plain/tile1.txt", "an old tile 1\n")
        limits = {"max_attempts": 2, "max_resubmits": 20, "max_errors": 7, "max_memory": "1G", "max_time": "30:00"}
        self.campaign("plain", "cube/first/tiles/-1", tiles="1-4", all_tiles="1-12", redo="1", **limits).finish()
        live = self.campaign("plain", "cube/second/tiles/-1", tiles="5,7,9-12", max_running=2, adopt_name="old{tile}")
        live.memory.rank = Rank(key="cube", order=1700000000.0, run="cube/second")
        live.step()
        self.await_record("plain/.ckpt/tiles/*/arrays/*/2.rec", "start 9")
        live.until(lambda: live.published["progress"]["done"] == 1)
        live.step()
        self.defer(tiles.SlurmTileTrigger, live)
        self.site.open_gate("seven")  # so that only its record knows of its end
        self.await_record("plain/.ckpt/tiles/*/arrays/*/3.rec", "start 10")

    def packed_campaign(self):
        """Of three packs, the first has ended with one failure, the second is half done, and the third is pending."""
        self.tile_script("packed", f"[[ BOX == 11 && ! -e mended ]] && exit 4\n(( BOX > 13 )) && {GATE}")
        live = self.campaign(
            "packed", "packs/first/tiles/-1", tiles="10-17", tiles_per_job=3, max_running=1, max_attempts=1
        )
        live.until_logged("tile 11 exited with code 4")
        self.await_record("packed/.ckpt/tiles/*/arrays/*/1.rec", "start 14")
        live.step()
        self.defer(tiles.SlurmTileTrigger, live, label="SlurmTileTrigger, packed")

    def jobs(self):
        """One that has succeeded, an array with a failed task, and one that runs."""
        site = self.site
        site.job("jobs/first/once/-1", command="echo prepared", job_key="prepare", once=True).finish()
        command = '[[ $SLURM_ARRAY_TASK_ID == 2 && ! -e mended ]] && exit 5; echo "$SLURM_ARRAY_TASK_ID" >> array.done'
        with pytest.raises(JobFailedError):
            site.job("jobs/first/array/-1", command=command, array="0-3%1", options={"job-name": "array"}).finish()
        command = f"echo '::ckpt-result::{{\"loss\": 0.25}}'; echo waiting; {GATE}"
        live = site.job("jobs/first/live/-1", try_number=2, clear_number=1, command=command, options={"J": "live"})
        live.until_logged("waiting")
        self.defer(slurm.SlurmJobTrigger, live)
        wait = site.wait(job_name="live")
        wait.step()
        self.defer(slurm.SqueueTrigger, wait)

    def training(self):
        """Its first job saved step 1 and failed, and its second runs."""
        site, root = self.site, self.site.work / "training"
        root.mkdir()
        save(site.work, 1)
        command = (
            f'[[ $CKPT_RESUME ]] && {{ echo "resumed at $CKPT_STEP"; {GATE}; exit; }}\nmv checkpoint-1 training; exit 1'
        )
        request = TrainingRequest.read(
            path=root, workdir=site.work, command=command, start_fresh=True, resume_on="failed"
        )
        live = Run(site.portal, site.host(), Training, request, caller=Caller(name="train/first/train/-1"))
        live.until_logged("resumed at 1")
        self.defer(checkpoints.TrainingTrigger, live)
        latest = Run(site.portal, site.host(), Latest, LatestRequest.read(path=root))
        latest.step()
        self.defer(checkpoints.LatestTrigger, latest)

    def catalog(self):
        """Step 10 is purged, 20 pinned, 30 in the trash, 40 restored, 50 has a failed eval and 60 a live one."""
        run, site, uri = self.run, self.site, self.bucket.uri
        for step in range(10, 70, 10):
            save(run.root, step)
        arrivals = Run(site.portal, site.host(), Arrivals, request=ArrivalRequest.read(path=run.root, layout="hf"))
        arrivals.step()
        self.defer(checkpoints.ArrivalTrigger, arrivals)
        self.keep(checkpoints.NewCheckpointTrigger(str(run.root), "cluster", "hf", 0.2))

        def evals(name, command, **arguments):
            return run.evals(evals={name: {"command": command, "workdir": str(site.work)}}, **arguments)

        evals("qa", 'echo "{\\"f1\\": 0.$CKPT_STEP, \\"odd\\": NaN}" > "$CKPT_METRICS"').finish()
        evals("broken", "echo no such task; exit 6", checkpoint=50, max_attempts=1).finish()
        synced = run.sensor("checkpoint-60", f"{uri}/checkpoint-60")
        synced.step()
        self.defer(s3.S3SyncedTrigger, synced)
        uploads = run.uploads(s3_root=uri, run_on="login", hash_wait=300)
        assert uploads.step() is None
        self.defer(checkpoints.UploadTrigger, uploads)
        assert len(uploads.finish()["proven"]) == 6
        run.admin("pin", 20, by="tester", note="in the paper").finish()
        gates = {"s3_root": uri, "hash_wait": 300, "require_evals": {"qa": 1}}
        assert len(run.collect(keep_last=2, keep_steps="30", **gates)["deleted"]) == 2
        restore = run.admin("restore", 40, run_on="login", by="tester")
        assert restore.step() is None
        self.defer(checkpoints.AdminTrigger, restore)
        restore.finish()
        collection = run.collection(keep_last=2, delete=True, undo_window="36500d", **gates)
        assert collection.finish()["deleted"] == ["checkpoint-30"]
        self.defer(checkpoints.RetentionTrigger, collection)
        run.uploads(s3_root=uri, run_on="login").finish()
        live = evals("slow", f'{GATE}; echo \'{{"bleu": 31}}\' > "$CKPT_METRICS"', checkpoint=60)
        assert live.step() is None
        self.await_record("run/.ckpt/checkpoints/errands/*/*-evals/arrays/*/0.rec", "start")
        self.defer(checkpoints.EvalTrigger, live)

    def saves(self):
        """What a catalog would call one save of each layout."""
        found = {}
        for layout, files in trees.SAVES.items():
            root = self.site.work / "layouts" / layout
            trees.write(root, files(7), trees.when(7))
            folder = RunFolder(self.run.reach.cluster, str(root), LayoutChoice(name=layout))
            self.site.run(folder.look())
            found[layout] = {each.name: each.save for each in folder.tree.checkpoints}
        write_json("saves.json", found)

    def platform_run(self):
        class Tickets:
            installation = "production"

            async def load(self):
                return None

            async def save(self, ticket):
                pass

        api = self.site.enter_context(self.site.portal.wrap_async_context_manager(_mosaic.platform("mcli_default")))
        request = RunRequest.read(name="probe", image="python", command=f"echo begun; {GATE}", run_timeout=10**9)
        live = Run(self.site.portal, api, PlatformRun, request, Tickets(), caller=Caller(name="ci/first/mcli/0"))
        live.until_logged("begun")
        self.defer(mcli.McliRunTrigger, live, "mcli_default")


def write_json(name, value):
    (TARGET / name).write_text(json.dumps(value, indent=1) + "\n")


def freeze_files(work):
    """Git keeps neither times, modes nor empty folders, so those are listed. The room for a full disk is left out."""
    shutil.copytree(work, TARGET / "work", ignore=shutil.ignore_patterns("reserve", "spares"))
    paths = sorted(path.relative_to(TARGET / "work") for path in (TARGET / "work").rglob("*"))
    facts = {str(path): (work / path).stat() for path in paths}
    write_json("stats.json", {path: f"{each.st_mode:o} {each.st_mtime_ns}" for path, each in facts.items()})


def freeze_dags():
    shutil.copytree(PROJECT / "dags", TARGET / "dags", ignore=shutil.ignore_patterns("__pycache__"))
    described = {
        dag_id: {
            "tasks": {task.task_id: sorted(task.downstream_task_ids) for task in dag.tasks},
            "params": {name: dag.params.get_param(name).value for name in dag.params},
        }
        for dag_id, dag in sorted(DagBag(PROJECT / "dags").dags.items())
    }
    write_json("dags.json", described)


def test_record(sshd, minio, platform, tmp_path, monkeypatch):
    subprocess.run(["git", "diff", "--exit-code", RELEASE, "--", "ckpt_provider", "dags"], cwd=PROJECT, check=True)
    TARGET.mkdir()
    ROOT.mkdir()
    bucket = Bucket(minio, monkeypatch)
    bucket.name, bucket.uri = BUCKET, f"s3://{BUCKET}/run"
    bucket.client.create_bucket(Bucket=BUCKET)
    try:
        # Ids that no test's sandbox reaches.
        with (
            SlurmSandbox(tmp_path / "slurm", settings={"FirstJobId": 7700001}) as cluster,
            Site(cluster, sshd, ROOT, monkeypatch) as site,
        ):
            bucket.equip(site)
            recorder = Recorder(site, bucket)
            recorder.plain_campaign()
            recorder.packed_campaign()
            recorder.jobs()
            recorder.training()
            recorder.catalog()
            recorder.saves()
            recorder.platform_run()
            freeze_files(site.work)
    finally:
        shutil.rmtree(ROOT)
    trees.write(TARGET / "bucket", bucket.contents(), 0)
    write_json("triggers.json", recorder.triggers)
    freeze_dags()
