"""A campaign, a single job and a collection on one site, and what must hold of them whatever strikes."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path

from ckpt_provider._sandbox.daemons import wait_until
from tests.support import trees
from tests.support.training_run import TrainingRun

TASKS = ("tiles", "job", "collect")
JOB = 0
"""The single job runs the tiles' script as this tile, so one record covers both."""
TILES = range(1, 9)
DOOMED = (2, 3)
_HELD_FILE = "ckpt_task1_iter_3.pth.tar"  # the second of its checkpoint's three
_BODY = """
echo "BOX $SLURM_JOB_ID" >> jobs
echo half > out/tileBOX.h5
(( BOX == 1 || BOX == 2 )) || until [ -e open ] || [ -e open-BOX ]; do sleep 0.3; done
"""


class Scene(ABC):
    """
    When all is live, tiles 1 and 2 have succeeded, 3 to 5 and the job have each written half an output, 6 to 8 are
    pending, and the collection has moved one file of a checkpoint. So they stay until they are let go.

    Only steps 2 and 3 may be deleted. A running eval holds step 1, a rule keeps 4 to 6, and 7 is incomplete.
    """

    def __init__(self, site):
        self.site, self.levers = site, site.bin
        variables = f"PYTHONPATH={Path(__file__).parent}/login FAULT_LEVERS={self.levers} FAULT_HOLD={_HELD_FILE}"
        site.setup += f" {variables} PYTHONDONTWRITEBYTECODE=1"
        site.connect()
        site.tile_script(_BODY)
        site.write("job.sh", site.read("scripts/tile.sh").replace("BOX", str(JOB)))
        self.run = TrainingRun(site)
        self.run.save("hulk", *range(1, 7))
        self.run.crash("hulk", 7)
        self.run.write({"notes.txt": "a person's"})
        evals = {"qa": {"command": "sleep 3600", "workdir": str(site.work / "scripts")}}
        self.run.evals(evals=evals, checkpoint=1, wait_for_completion=False).finish()
        self._saved = self.run.contents()
        (self.levers / "calls").unlink()
        (self.levers / "hold").touch()
        work = {"workdir": str(site.work)}
        campaign = {"script_path": "scripts/tile.sh", "tile_output": "out/tile{tile}.h5", "max_running": 3}
        self.arguments = {
            "tiles": work | campaign | {"tiles": f"{TILES[0]}-{TILES[-1]}"},
            "job": work | {"script_path": "job.sh"},
            "collect": {"path": str(self.run.root), "keep_last": 2, "keep_steps": [4], "delete": True},
        }

    @abstractmethod
    def start(self, *tasks):
        """Start these tasks, or all three, with ``arguments``."""

    @abstractmethod
    def again(self, *tasks):
        """Run tasks again, as a clear does."""

    @abstractmethod
    def state(self, task): ...

    @abstractmethod
    def tries(self, task): ...

    @abstractmethod
    def log(self, task): ...

    def close(self):
        self.release_collection()
        for task in TASKS:
            print(f"--- {task} in {self.site.work}\n{self.log(task)}")

    def await_(self, condition, what):
        return wait_until(condition, what, seconds=240, every=0.3)

    def await_log(self, pattern, *tasks):
        for task in tasks:
            self.await_(lambda task=task: re.search(pattern, self.log(task)), f"{task} to log {pattern!r}")

    def await_state(self, state, *tasks):
        for task in tasks:
            self.await_(lambda task=task: self.state(task) == state, f"{task} to be {state}")

    def await_live(self):
        self.await_jobs()
        self.await_held()
        self.await_log("Submitted|Found job", "tiles", "job")

    def await_jobs(self):
        self.await_(lambda: self.jobs().keys() >= {JOB, 3, 4, 5}, "the jobs to start")

    def await_held(self, times=1):
        """Returns the agent that holds the deletion."""
        return self.await_noted("held", times)

    def await_noted(self, name, times=1):
        self.await_(lambda: len(self.noted(name)) >= times, f"{times} of {name!r}")
        return self.noted(name)[-1]

    def await_made(self, *tiles):
        self.await_(lambda: self.made() >= set(tiles), f"tiles {tiles} to succeed")

    def stall(self, name):
        """Shell for a fault: note ``name``, and wait for :meth:`resume`."""
        return f"echo $$ >> {self.levers}/{name}; until [ -e {self.levers}/{name}.over ]; do sleep 0.3; done"

    def resume(self, name):
        (self.levers / f"{name}.over").touch()

    def noted(self, name):
        path = self.levers / name
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def release_collection(self):
        (self.levers / "hold").unlink(missing_ok=True)

    def release_jobs(self):
        self.site.open_gate()

    def jobs(self):
        """The latest job of each tile that has started, by the job's own word."""
        return {int(tile): job_id for tile, job_id in map(str.split, self.site.read("jobs").splitlines())}

    def label(self, tile):
        """A running tile's job, as a person would name it. An array's last task has the array's own id."""
        return dict(row.split("=") for row in self.queue(field="%A=%i"))[self.jobs()[tile]]

    def made(self):
        return {int(tile) for tile in re.findall(r"made (\d+)", self.site.read("events"))}

    def queue(self, *options, field="%i"):
        """The campaign's and the job's rows in squeue."""
        rows = (row.split("|") for row in self.site.queue(*options, fields=f"%Z|{field}"))
        return [value for folder, value in rows if folder == str(self.site.work)]

    def ended(self):
        """Each job that has ended and its state, by the controller's completion log."""
        lines = (self.site.slurm.folder / "completions").read_text().splitlines()
        rows = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines]
        return [(row["JobId"], row["JobState"]) for row in rows if row.get("WorkDir") == str(self.site.work)]

    def finish(self, *, restarted=(), tries=None):
        """
        Let all go, and check that all was done once.

        :param restarted: The tiles whose running job the fault ended. No other may start twice.
        :param tries: By task, where the fault costs a try. Airflow's retries must not hide a failure.
        """
        self.release_collection()
        self.release_jobs()
        for task in TASKS:
            self.await_(lambda task=task: self.state(task) in ("success", "failed", "skipped"), f"{task} to end")
        assert {task: self.state(task) for task in TASKS} == dict.fromkeys(TASKS, "success")
        assert {task: self.tries(task) for task in TASKS} == dict.fromkeys(TASKS, 1) | (tries or {})
        self.check_jobs(restarted)
        self.check_checkpoints()

    def check_jobs(self, restarted=()):
        every = [JOB, *TILES]
        assert not self.queue("--states=PENDING,RUNNING,SUSPENDED"), "a job is orphaned"
        assert self.site.outputs() == {tile: f"tile {tile}\n" for tile in every}, "a tile is lost"
        self.site.audit()
        assert self.site.starts() == Counter([*every, *restarted]), "a tile ran again for no reason"
        completed = sorted(job_id for job_id, state in self.ended() if state == "COMPLETED")
        assert completed == sorted(self.jobs().values()), "Slurm's record differs from the jobs' own"

    def check_undisturbed(self):
        """The campaign and the job were each submitted once, and nothing was cancelled."""
        assert (len(self.site.calls("sbatch")), self.site.calls("scancel")) == (2, [])

    def check_cancelled(self):
        """With the gate still shut, only a cancellation empties the queue."""
        self.await_(lambda: not self.queue(), "the jobs to be cancelled")
        self.site.audit()
        assert self.made() == {1, 2}
        assert {dict(self.ended())[self.jobs()[tile]] for tile in (JOB, 3, 4, 5)} == {"CANCELLED"}
        self.check_checkpoints(collected=False)

    def check_checkpoints(self, *, collected=True):
        doomed = {name for step in DOOMED for name in trees.SAVES["hulk"](step)}
        kept = {name: content for name, content in self._saved.items() if name not in doomed}
        left = self.run.contents()
        assert kept.items() <= left.items(), "something was wrongly deleted"
        if collected:
            assert left == kept, "the collection left a checkpoint, or a part of one"
            assert not list(self.run.state.glob("*/**/files")), "the collection left something to purge"


class Scenes(list):
    """Scenes that a fault strikes together. A method that is not defined here is called on each in turn."""

    def __getattr__(self, name):
        return lambda *arguments, **keywords: [getattr(scene, name)(*arguments, **keywords) for scene in self]

    def go_live(self):
        self.start()
        self.await_live()

    def release(self):
        self.release_collection()
        self.release_jobs()

    def finish(self, **expected):
        self.release()
        for scene in self:
            scene.finish(**expected)
