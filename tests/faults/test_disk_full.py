"""A really full disk under ``.ckpt/``, of bytes or of inodes."""

import contextlib
import os
from collections import Counter

import pytest

from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import JobFailedError
from tests.faults.small_disk import SmallDisk
from tests.support.site import GATE

FULL = "No space left on device"
INODES = pytest.param("inodes", marks=pytest.mark.slow)
COUNTED = f"echo ran >> runs; {GATE}"


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(SmallDisk(tmp_path / "disk")) as made:
        yield made


@pytest.fixture
def ledgers(site, disk):
    """Only the ledgers are on the small disk, so that the jobs can still say what they did."""
    for folder in (site.work, site.work / "out"):
        (folder / ".ckpt").symlink_to(disk.path)
    return disk


def fill_during_sbatch(site, disk):
    site.fault("sbatch", f"cat /dev/zero > {disk.path}/ballast/bytes 2>/dev/null", once=True)
    (disk.path / "ballast").mkdir()


def each_ran_once(site, tiles):
    site.await_empty_queue()
    site.audit()
    assert site.starts() == Counter(tiles)
    assert site.outputs() == {tile: f"tile {tile}\n" for tile in tiles}


class TestCampaign:
    @pytest.mark.parametrize("what", ["bytes", INODES])
    def test_it_submits_nothing_until_there_is_room(self, site, ledgers, what):
        site.tile_script()
        ledgers.fill(what)
        campaign = site.campaign(tiles="1-2")
        campaign.until_logged(FULL)
        assert "/out/.ckpt/tiles" in campaign.log
        assert not site.calls("sbatch")
        ledgers.free()
        assert not campaign.finish()["unfinished_tiles"]
        each_ran_once(site, [1, 2])

    @pytest.mark.parametrize(
        ("what", "pack"),
        [
            ("bytes", 2),
            pytest.param("bytes", 1, marks=pytest.mark.slow),
            pytest.param("inodes", 2, marks=pytest.mark.slow),
        ],
    )
    def test_tiles_that_could_not_start_use_no_attempt(self, site, ledgers, what, pack):
        site.tile_script("gate")
        campaign = site.campaign(tiles="1-4", max_running=1, tiles_per_job=pack, max_attempts=1, max_resubmits=0)
        campaign.step()
        site.await_starts(1)
        ledgers.fill(what)
        site.open_gate()
        site.await_empty_queue()
        campaign.until_logged(FULL)
        ledgers.free()
        assert not campaign.finish()["unfinished_tiles"]
        each_ran_once(site, [1, 2, 3, 4])

    def test_a_success_that_cannot_be_recorded_at_once_is_not_lost(self, site, ledgers):
        site.tile_script("gate")
        campaign = site.campaign(tiles="1-3", tiles_per_job=3, max_attempts=1)
        campaign.step()
        site.await_starts(1)
        (record,) = ledgers.path.glob("tiles/*/arrays/*/0.rec")
        with record.open("a") as file:  # so that its block ends in the middle of the next line
            file.write("\n" * (os.statvfs(record).f_bsize - record.stat().st_size - len("exit 1")))
        ledgers.fill()
        site.open_gate()
        wait_until(lambda: record.read_text().endswith("exit 1"), "the line to be torn")
        ledgers.free()
        assert not campaign.finish()["unfinished_tiles"]
        each_ran_once(site, [1, 2, 3])

    def test_a_job_whose_id_cannot_be_stored_is_not_submitted_twice(self, site, ledgers):
        site.tile_script()
        fill_during_sbatch(site, ledgers)
        campaign = site.campaign(tiles="1-2", max_attempts=1)
        campaign.until_logged(FULL)
        site.await_empty_queue()
        campaign.stays_unfinished(2)
        assert len(site.calls("sbatch")) == 1
        ledgers.free()
        assert not campaign.finish()["unfinished_tiles"]
        each_ran_once(site, [1, 2])


class TestJob:
    @pytest.mark.parametrize("what", ["bytes", INODES])
    def test_it_is_submitted_once_and_its_success_is_kept(self, site, ledgers, what):
        ledgers.fill(what)
        job = site.job(command=COUNTED)
        job.until_logged(FULL)
        assert not site.calls("sbatch")
        ledgers.free()
        job.until(lambda: site.read("runs"))
        ledgers.fill(what)
        site.open_gate()
        job.until(lambda: job.log.count(FULL) == 2, "its end to find no room")
        ledgers.free()
        assert site.job(command=COUNTED, try_number=2).finish().reference == job.finish().reference
        assert (site.read("runs"), len(site.calls("sbatch")), site.queue()) == ("ran\n", 1, [])

    def test_one_that_cannot_claim_its_record_runs_nothing_and_says_why(self, site, ledgers):
        site.open_gate()
        job = site.job(command=COUNTED, options={"hold": True})
        job.step()
        ledgers.fill()
        site.slurm.run("scontrol", "release", *site.queue())
        job.until_logged(FULL)
        ledgers.free()
        with pytest.raises(JobFailedError, match=r"before its script started.*disk is not full"):
            job.finish()
        assert not site.read("runs")
        site.job(command=COUNTED, try_number=2).finish()
        assert site.read("runs") == "ran\n"


@pytest.mark.parametrize("id_is_stored", [True, False])
@pytest.mark.parametrize("kind", ["campaign", "job"])
def test_cancelling_leaves_no_job(site, ledgers, kind, id_is_stored):
    site.tile_script()
    held = {"options": {"hold": True}}
    work = site.campaign(tiles="1-3", **held) if kind == "campaign" else site.job(command=COUNTED, **held)
    if not id_is_stored:
        fill_during_sbatch(site, ledgers)
    work.step()
    ledgers.fill()
    assert site.queue()
    work.cancel()
    site.await_empty_queue()
    assert FULL in work.log


class TestCollection:
    @pytest.fixture
    def run(self, run, site, disk):
        """The checkpoints are on the small disk too, as the trash must be on theirs."""
        site.connect(python=disk.python())
        run.root = disk.path / "run"
        run.root.mkdir()
        run.state, drive = run.root / ".ckpt/checkpoints", run._drive
        run._drive = lambda work, request, how: drive(work, request, how | {"path": disk.mount_point / "run"})
        run.save("hf", 1, 2, 3)
        return run

    def test_with_no_reserve_it_waits_and_deletes_nothing(self, run, disk):
        before = run.contents()
        disk.fill()
        assert run.plan().steps("delete") == [1]
        collection = run.collection(delete=True)
        collection.until_logged(f"Waiting, and changing nothing: {FULL}")
        assert run.contents() == before
        disk.free()
        assert collection.finish()["deleted"] == ["checkpoint-1"]

    @pytest.mark.parametrize("what", ["bytes", "inodes"])
    def test_the_reserve_lets_it_make_room_wherever_it_runs_out(self, run, disk, what):
        assert run.collect(keep_last=3)["deleted"] == []
        for leave in range(12 if what == "inodes" else 5):
            disk.fill(what, leave)
            kept = {name: data for name, data in run.contents().items() if f"checkpoint-{leave + 1}/" not in name}
            report = run.collect()
            assert (report["deleted"], report["errors"]) == ([f"checkpoint-{leave + 1}"], [])
            assert run.contents() == kept
            assert (run.catalog()["sweep"], report["trash"]) == (None, [])
            disk.free()
            run.save("hf", leave + 4)
            run.collect(keep_last=3)

    def test_a_proof_finds_room_too_and_no_gate_is_relaxed(self, bucket, run, disk):
        run.save("hf", 4)
        bucket.upload(run.root / "checkpoint-2")
        run.collect(keep_last=4)
        disk.fill()
        report = run.collect(s3_root=bucket.uri, hash_wait=300)
        assert (report["deleted"], report.steps("blocked")) == (["checkpoint-2"], [1])
        assert "has" in report["warnings"]["bytes"]

    def test_a_pin_that_cannot_be_stored_is_not_reported_as_made(self, run, disk):
        run.collect(keep_last=3)
        disk.fill()
        pin = run.admin("pin", 1)
        pin.until_logged(FULL)
        disk.free()
        assert pin.finish()["pinned"]
        assert run.collect()["deleted"] == []
