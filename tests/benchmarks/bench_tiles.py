"""Campaigns beside the other ways to run the same tiles. Ours is the deferred operator, over SSH, in ``dag.test()``."""

import os
import random
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import pytest
import submitit

from ckpt_provider._engine.agent import api
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider._sandbox.slurm import SlurmSandbox
from ckpt_provider._sandbox.slurm_conf import SLOTS
from tests.support.meter import Meter
from tests.support.site import Site

pytestmark = pytest.mark.timeout(3600)
POLL = 2
SCALE = float(os.environ.get("CKPT_BENCH_SCALE", "1"))
"""Below 1, it shrinks the benchmarks of packs, to check that they work."""
HYPERQUEUE = Path(__file__).parents[2] / ".tools/hyperqueue/bin/python"


@pytest.fixture
def roomy_site(sshd, tmp_path, monkeypatch):
    """A cluster of its own for each benchmark, whose arrays hold 4,096 tasks."""
    roomy = SlurmSandbox(tmp_path / "slurm", settings={"MaxArraySize": 4097, "MaxJobCount": 50_000})
    with roomy as slurm, Site(slurm, sshd, tmp_path, monkeypatch) as site:
        yield site
    shutil.rmtree(tmp_path)


class Race:
    """Each contender makes the same files from the same script, and writes a log for each job."""

    def __init__(self, site, inline, work):
        self.site, self.inline = site, inline
        self.script = site.write("scripts/tile.sh", f"#!/bin/bash\n#SBATCH --time=1\n{work}\n: > out/tile$TILE.h5\n")
        self.commands = 0

    def time(self, contender, tiles, **how):
        site = self.site
        for folder in ("out", "logs"):
            shutil.rmtree(site.work / folder, ignore_errors=True)
            (site.work / folder).mkdir()
        os.sync()
        calls, began = len(site.calls()), time.monotonic()
        own_time = contender(tiles, **how)
        seconds, self.commands = own_time or time.monotonic() - began, len(site.calls()) - calls
        assert {path.name for path in site.work.glob("out/*.h5")} == {f"tile{n}.h5" for n in range(1, tiles + 1)}
        return seconds

    def ours(self, tiles, pack=1):
        conf = {"workdir": str(self.site.work), "tiles": f"1-{tiles}", "tiles_per_job": pack, "max_running": SLOTS}
        outcome = self.inline.run("retried_tiles", **conf, poll_interval=POLL, deferrable=True)
        assert (outcome.value["done"], outcome.value["resubmits"]) == (tiles, 0)

    def bare(self, tiles, pack=1):
        loop = f"for TILE in $(seq $((N * {pack} + 1)) $(((N + 1) * {pack}))); do export TILE; {self.script}; done"
        text = Path(self.script).read_text().replace("\n", "\nTILE=$((SLURM_ARRAY_TASK_ID + 1))\n", 1)
        Path(self.script).chmod(0o755)
        script = self.site.write("array.sh", text if pack == 1 else f"#!/bin/bash\nN=$SLURM_ARRAY_TASK_ID\n{loop}\n")
        self._sbatch(f"--array=0-{tiles // pack - 1}%{SLOTS}", f"--time={pack}", script)
        self._await_the_end()

    def loop(self, tiles):
        for tile in range(1, tiles + 1):
            wait_until(lambda: len(self._queue()) < SLOTS, "a free slot", every=0.2)
            self._sbatch(f"--export=ALL,TILE={tile}", self.script)
        self._await_the_end()

    def submitit(self, tiles):
        executor = submitit.SlurmExecutor(self.site.work / "logs", max_num_timeout=0)
        executor.update_parameters(array_parallelism=SLOTS, time=10, mem="500M")
        run = submitit.helpers.CommandFunction
        with executor.batch():
            for tile in range(1, tiles + 1):
                executor.submit(run(["env", f"TILE={tile}", "bash", self.script], verbose=False, cwd=self.site.work))
        self._await_the_end()

    def xargs(self, tiles):
        command = f"seq {tiles} | xargs -P{SLOTS} -I@ env TILE=@ bash {self.script}"
        subprocess.run(["sh", "-c", command], cwd=self.site.work, check=True)

    def hyperqueue(self, tiles):
        """With a worker that is already running, and no Slurm. Returns its time without that of starting it."""
        alone = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        program = [HYPERQUEUE, Path(__file__).with_name("hyperqueue_tiles.py"), self.script, str(tiles), str(SLOTS)]
        done = subprocess.run([*alone, *program], cwd=self.site.work, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return float(done.stdout.split()[-1])

    def _sbatch(self, *arguments):
        self.site.slurm.run(str(self.site.bin / "sbatch"), f"--chdir={self.site.work}", "-o", "logs/%j", *arguments)

    def _queue(self):
        return self.site.slurm.run(str(self.site.bin / "squeue"), "--me", "--noheader").splitlines()

    def _await_the_end(self):
        """Around the tap: this is the stopwatch, and no part of the contender."""
        wait_until(lambda: not self.site.slurm.run("squeue", "--noheader"), "the end", seconds=3000, every=0.5)


@pytest.fixture
def race(roomy_site, inline):
    def prepare(work):
        made = Race(roomy_site, inline, work)
        made.time(made.ours, 1)  # Airflow's imports
        return made

    return prepare


def test_4096_tiles_of_one_second(race, report):
    race = race("sleep 1")
    race.site.fault("scontrol", '[ "$1" = show ] && { "$real" "$@" | sed "/^MaxArraySize/s/4097/1001/"; exit; }')
    bare = race.time(race.bare, 4096)
    ours = race.time(race.ours, 4096)
    figure = f"{ours:.0f} s, {ours / bare:.2f}x; {race.commands} Slurm commands"
    report("4,096 one-second tiles", figure, "1.10x", ours <= 1.1 * bare, f"bare array {bare:.0f} s")


def test_256_tiles_beside_submitit_and_a_loop(race, report, monkeypatch):
    race = race("sleep 1")
    monkeypatch.setenv("PATH", f"{race.site.bin}:{os.environ['PATH']}")
    figures = {}
    for contender in (race.ours, race.loop, race.submitit):
        figures[contender.__name__] = f"{race.time(contender, 256):.0f} s, {race.commands} commands"
    beside = f"bare array {race.time(race.bare, 256):.0f} s; loop {figures['loop']}; submitit {figures['submitit']}"
    report("256 one-second tiles", figures["ours"], "", None, beside)


def test_100000_packed_tiles(race, report):
    race, pack = race(""), max(10, round(500 * SCALE))
    tiles = 200 * pack
    bare = tiles / race.time(race.bare, tiles, pack=pack)
    hyperqueue = (tiles // 10) / race.time(race.hyperqueue, tiles // 10)  # all would take it over nine minutes
    tenth = race.time(race.ours, 200 * (pack // 10), pack=pack // 10)
    seconds = race.time(race.ours, tiles, pack=pack)
    ours = tiles / seconds
    assert len(os.listdir(next(race.site.work.glob("out/.ckpt/**/logs")))) == tiles
    figure = f"{ours:,.0f} tiles/s, {ours / bare:.2f}x; {seconds / tenth:.1f}x the time of a tenth"
    beside = f"bare array {bare:,.0f} tiles/s; HyperQueue, on a tenth, {hyperqueue:,.0f} tiles/s"
    report(f"{tiles:,} no-op tiles, {pack} to a job", figure, "0.7x", ours >= 0.7 * bare, beside)


def clustered():
    """960 tiles of half a second, but for 48 neighbours that take a minute."""
    return [60 if 400 <= index < 448 else 0.5 for index in range(960)]


def heavy_tailed():
    """1,920 tiles of 1 to 30 seconds, by a Pareto distribution."""
    rng = random.Random(0)
    return [min(30, rng.paretovariate(1.5)) for _ in range(1920)]


@pytest.mark.parametrize("work", [clustered, heavy_tailed])
def test_uneven_tiles(race, report, work):
    seconds = [round(each * SCALE, 3) for each in work()]
    race, tiles = race(f"seconds=({' '.join(map(str, seconds))}); sleep ${{seconds[TILE - 1]}}"), len(seconds)
    ideal = max(sum(seconds) / SLOTS, *seconds)
    others = {"xargs": race.time(race.xargs, tiles), "HyperQueue": race.time(race.hyperqueue, tiles)}
    ours = race.time(race.ours, tiles, pack=20)
    beside = "; ".join(f"{name} {each:.0f} s, {each / ideal:.2f}x" for name, each in others.items())
    name = f"{tiles:,} {work.__name__.replace('_', '-')} tiles, 20 to a job"
    report(name, f"{ours:.0f} s, {ours / ideal:.2f}x", "1.25x", ours <= 1.25 * ideal, f"ideal {ideal:.0f} s; {beside}")


def peak_megabytes(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def test_backfill_10_of_1000000(roomy_site, report):
    site, missing, out = roomy_site, range(7, 1_000_000, 100_000), roomy_site.work / "out"
    site.tile_script()
    for tile in range(1, 1_000_001):
        if tile not in missing:
            os.mknod(f"{out}/tile{tile}.h5")
    os.sync()
    site.run(site.host().call())  # the login
    Path("/proc/self/clear_refs").write_text("5")
    before, listings, plans = peak_megabytes(Path("/proc/self/status").read_text()), [], []
    for _ in range(3):
        run = site.campaign(tiles="1-1000000", options={"hold": True})
        began = time.monotonic()
        run.step()
        plans.append(time.monotonic() - began)
        assert f"Submitted tiles {','.join(map(str, missing))} as job" in run.log
        site.slurm.cancel_all()
        shutil.rmtree(out / ".ckpt")
    here = peak_megabytes(Path("/proc/self/status").read_text()) - before
    there = peak_megabytes(site.run(run.host.one(api.read, path="/proc/self/status")))
    for _ in range(3):
        began = time.monotonic()
        assert len(os.listdir(out)) == 999_990
        listings.append(time.monotonic() - began)
    plan, listing = statistics.median(plans), statistics.median(listings)
    figure = f"{plan:.2f} s, {plan / listing:.1f}x; {there:.0f} MB on the login node, {here:.0f} MB more in the worker"
    met = plan < 3 * listing and here + there < 300
    report("Backfill 10 of 1,000,000, until submitted", figure, "3x, 300 MB", met, f"listing {listing:.2f} s")


@pytest.mark.parametrize(("tiles", "pack"), [(100, 1), (100_000, 20)])
def test_a_poll(roomy_site, report, tiles, pack):
    """48 jobs run, each at its last tile. Then ten of them end."""
    site = roomy_site
    os.mkfifo(site.work / "go")
    site.tile_script(f"echo at BOX; (( BOX % {pack} )) || {{ exec 3<>go; echo >> waiting; read -n1 <&3; }}")
    run = site.campaign(tiles=f"1-{tiles}", tiles_per_job=pack)
    run.step()
    run.memory.poll_interval = 0

    def poll(ended):
        wait_until(lambda: len(site.read("waiting")) == SLOTS + ended, "all jobs to wait", seconds=300)
        wait_until(lambda: len(site.queue("--states=COMPLETED")) == ended, "jobs to end")
        with Meter(site, run.host) as meter:
            run.watch()
        assert run.published["progress"]["done"] == ended * pack
        return meter

    poll(0)
    quiet = poll(0)
    (site.work / "go").write_text("x" * 10)
    busy = poll(10)
    figure = "; ".join(
        f"{name}: {each.round_trips} round trip, {' and '.join(each.commands)}, {each.sent + each.received:,} bytes"
        for name, each in (("quiet", quiet), (f"{10 * pack} tiles ended", busy))
    )
    met = all((each.round_trips, each.commands) == (1, ["squeue"]) for each in (quiet, busy))
    report(f"A poll at {tiles:,} tiles", figure, "1 round trip, 1 squeue", met)
