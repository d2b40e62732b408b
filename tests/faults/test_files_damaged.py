"""Every kind of file under ``.ckpt/``, cut short or written by a newer version."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest

from ckpt_provider._engine.jobs.ledger import index_path
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError, OutageError
from tests.support.site import GATE

COUNTED = f"echo ran >> runs; {GATE}"


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


def newer(path):
    text, count = re.subn(r'(^format |"format": ?)[0-9]+', r"\g<1>99", path.read_text())
    assert count
    path.write_text(text)


CAUSES = {halve: "is damaged", empty: "is damaged", newer: "has format 99; upgrade"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def newest_ledger(folder):
    return max(folder.glob("ledger.*.json"), key=lambda path: int(path.name.split(".")[1]))


def refuses(attempt, path, ways=tuple(CAUSES)):
    """Each damage is named with its file, which is left as it is. Then the file is made whole again."""
    whole = path.read_bytes()
    for damage in ways:
        damage(path)
        damaged = path.read_bytes()
        with pytest.raises(InputError, match=re.escape(f"{path} {CAUSES[damage]}")):
            attempt()
        assert path.read_bytes() == damaged
        path.write_bytes(whole)


class TestCampaign:
    KINDS = (
        "ledger.*",
        "alive/*",
        "logs/*",
        "arrays/*.json",
        *(f"arrays/*/{name}" for name in ("owner", "script", "batch.sh", "*.rec", "*.log", "closed", "bin/*")),
        "arrays/*/tile2.script",
    )

    @pytest.fixture
    def campaign(self, site):
        """Tile 1 was an earlier run's. Tile 2 is done, 3 runs, and 4 is pending."""
        site.tile_script("[ BOX != 3 ] || gate")
        site.campaign("earlier", tiles="1").finish()
        campaign = site.campaign(tiles="1-4", max_running=1, max_attempts=1, output_wait=0)
        campaign.until(lambda: site.starts()[3])
        (campaign.folder,) = site.work.glob("out/.ckpt/tiles/*")
        wait_until(lambda: campaign.step() or list(campaign.folder.glob("arrays/*/closed")), "tile 2 to be closed")
        return campaign

    def ends_well(self, site, campaign):
        site.open_gate()
        assert not campaign.finish()["unfinished_tiles"]
        site.await_empty_queue()
        site.audit()
        assert site.starts() == Counter([1, 2, 3, 4])
        assert site.outputs() == {tile: f"tile {tile}\n" for tile in (1, 2, 3, 4)}

    @pytest.mark.parametrize(
        ("kinds", "damage"),
        [
            (tuple(kind for kind in KINDS if "owner" not in kind), halve),
            slow(KINDS, empty),
            *(slow((kind,), halve) for kind in KINDS),
        ],
        ids=lambda value: "+".join(value) if isinstance(value, tuple) else None,
    )
    def test_it_needs_no_file_but_the_newest_ledger(self, site, campaign, kinds, damage):
        folder = campaign.folder
        (open_in_bash,) = folder.glob("arrays/*/tile3.script")
        assert set(files_in(folder)) - {open_in_bash} == {path for kind in self.KINDS for path in folder.glob(kind)}
        for kind in kinds:
            for path in set(folder.glob(kind)) - {newest_ledger(folder)} or pytest.fail(f"there is no {kind}"):
                damage(path)
        self.ends_well(site, campaign)

    def test_what_it_cannot_read_stops_it_and_a_later_run_takes_its_jobs_over(self, site, campaign):
        submitted, later = site.calls("sbatch"), site.campaign("later", tiles="1-4").step
        for attempt in (campaign.step, later):
            refuses(attempt, newest_ledger(campaign.folder))
            refuses(attempt, next(campaign.folder.glob("arrays/*/3.rec")), [newer])
        assert (site.calls("sbatch"), site.calls("scancel")) == (submitted, [])
        self.ends_well(site, site.campaign(tiles="1-4", try_number=2))

    @pytest.mark.slow
    def test_the_way_to_recover_that_the_docs_give(self, site, campaign):
        halve(newest_ledger(campaign.folder))
        campaign.folder.rename(site.work / "moved away")
        with pytest.raises(InputError, match="are in the queue, but their ledger"):  # the first step was skipped
            site.campaign("too soon", tiles="1-4").step()
        site.open_gate()
        site.await_empty_queue()
        self.ends_well(site, site.campaign("afresh", tiles="1-4"))

    def test_a_cut_script_is_not_run_and_is_named(self, site):
        site.tile_script()
        campaign = site.campaign(tiles="1", max_errors=1, options={"hold": True})
        campaign.step()
        (script,) = site.work.glob("out/.ckpt/tiles/*/arrays/*/script")
        os.truncate(script, script.stat().st_size - 4)
        site.slurm.run("scontrol", "release", *site.queue())
        assert f"{script} is damaged" in campaign.finish()["halted"]
        assert not site.starts()


class TestJob:
    @pytest.mark.parametrize("damage", [halve, slow(empty)])
    def test_it_needs_no_file_but_the_newest_ledger(self, site, damage):
        job = site.job(command=COUNTED)
        job.until(lambda: site.read("runs"))
        ledger = newest_ledger(Path(job.memory.folder))
        for attempt in (job.step, site.job(command=COUNTED, try_number=2).step):
            refuses(attempt, ledger)
            refuses(attempt, next(ledger.parent.glob("*/0.rec")), [newer])
        script = next(ledger.parent.glob("*/script"))
        for path in set(files_in(site.work / ".ckpt")) - {ledger, script}:  # the job's shell has the script open
            damage(path)
        site.open_gate()
        job.finish()
        assert (site.read("runs"), len(site.calls("sbatch")), site.queue()) == ("ran\n", 1, [])

    def test_a_sensor_names_the_pointer_that_it_cannot_read(self, site):
        reference = site.job(command="true").finish().reference
        refuses(
            site.wait(job_ids=reference).step,
            pointer := Path(index_path(f"{site.work}/.ckpt/jobs", reference=reference)),
        )
        pointer.unlink()
        assert site.wait(job_ids=reference).finish()


@pytest.fixture(params=["campaign", "job"])
def held(request, site):
    """Starts work whose jobs stay pending."""
    site.tile_script()
    if request.param == "campaign":
        return lambda: site.campaign(tiles="1-2", options={"hold": True})
    return lambda: site.job(command=COUNTED, options={"hold": True})


def test_a_cut_owner_file_is_not_taken_for_another_jobs_id(site, held):
    site.fault("sbatch", '"$real" "$@" >/dev/null; echo "Socket timed out on send/recv operation" >&2; exit 1')
    work = held()
    work.step()
    (script,) = site.work.rglob("batch.sh")
    owner, job = script.with_name("owner"), site.queue(fields="%F")[0]
    owner.write_text(f"format 1 job {job};{site.slurm.name}\n")
    refuses(work.step, owner)
    for size in range(len("format 1 job 1"), len(f"format 1 job {job};x")):
        owner.write_text(f"format 1 job {job};"[:size])
        with pytest.raises(InputError, match="owner is damaged"):
            work.step()
    assert len(site.calls("sbatch")) == 1
    work.cancel()
    site.await_empty_queue()


def test_cancelling_needs_no_ledger_and_spares_other_jobs(site, held):
    other = site.job("another task", command="true", options={"hold": True})
    other.step()
    spared, work = site.queue(), held()
    work.step()
    halve(newest_ledger(Path(work.memory.folder)))
    work.cancel()
    wait_until(lambda: site.queue() == spared, "only the other job to be left")


class TestCollection:
    @pytest.fixture
    def collect(self, run, bucket):
        run.save("hf", 1, 2, 3, 4)
        for step in (1, 2):
            bucket.upload(run.root / f"checkpoint-{step}")
        return lambda **how: run.collect(**{"s3_root": bucket.uri, "hash_wait": 300, "keep_last": 1, **how})

    @pytest.mark.parametrize("damage", [halve, empty, newer])
    def test_it_needs_no_file_but_the_newest_catalog(self, run, bucket, collect, damage):
        bucket.upload(run.root / "checkpoint-3")
        bucket.put("checkpoint-3/optimizer.pt", (run.root / "checkpoint-3/optimizer.pt").read_bytes()[::-1])
        assert collect(keep_steps=[2])["deleted"] == ["checkpoint-1"]
        run.plan(s3_root=bucket.uri, hash_wait=300, keep_last=1)
        wait_until(lambda: not list(run.state.glob("hashing/process/alive/[0-9]*")), "the hashers' heartbeats to go")
        (run.state / "hashing/login/left.json").write_text('{"format": 1, "root": "/", "files": [], "receipts": "/"}')
        for path, data in files_in(run.state).items():
            if path != newest_ledger(run.state) and (damage is not newer or data.lstrip().startswith(b'{"format"')):
                damage(path)
        report = collect()
        assert (report["deleted"], report["errors"]) == (["checkpoint-2"], []), report.why(2)
        assert "differs from its copy" in report.why(3)
        assert [event["name"] for event in report["history"]][-2:] == ["checkpoint-2"] * 2
        assert {event["format"] for event in report["history"]} == {1}

    def test_with_no_catalog_to_read_nothing_is_deleted_and_the_one_before_still_has_the_pins(self, run, collect):
        run.admin("pin", 1).finish()
        run.admin("pin", 4).finish()
        before = run.contents()
        for attempt in (collect, run.admin("unpin", 1).step, run.latest):
            refuses(attempt, newest_ledger(run.state))
        assert run.contents() == before
        newest_ledger(run.state).unlink()
        assert collect()["deleted"] == ["checkpoint-2"]

    def test_an_eval_whose_ledger_cannot_be_read_is_not_taken_to_have_ended(self, run, site):
        run.save("hf", 1, 2, 3)
        evals = run.evals(evals={"qa": {"command": COUNTED, "workdir": str(site.work)}}, checkpoint=1)
        evals.until(lambda: site.read("runs"))
        for attempt in (run.collect, evals.step):
            refuses(attempt, newest_ledger(next(run.state.glob("errands/*/*-evals"))))
        assert len(run.names()) == 3
        site.open_gate()
        assert not evals.finish()["errors"]
        assert run.collect()["deleted"] == ["checkpoint-1"]
        run.save("hf", 1)
        refuses(run.admin("restore", 1).step, next(run.state.glob("records/*")))
        assert site.read("runs") == "ran\n"

    @pytest.mark.parametrize("damage", [halve, empty, newer])
    def test_trash_whose_entry_cannot_be_read_is_kept_and_warned_of(self, run, damage):
        run.save("hf", 1, 2, 3)
        run.collect(undo_window="1h")
        (entry,) = run.state.glob("trash/*/*/entry.json")
        entry.write_text(entry.read_text().replace("3600", "0"))
        damage(entry)
        held = files_in(entry.parent)
        assert f"{entry} is damaged or of a newer format" in run.collect()["warnings"]["trash"]
        assert files_in(entry.parent) == held

    def test_a_restore_trusts_no_part_of_a_record(self, run, collect, monkeypatch):
        before = run.contents()
        collect(keep_last=3)
        collect(keep_last=3)
        restore = run.admin("restore", 1, run_on="login")
        for kind in ("shelf/*", "copies/*"):
            refuses(restore.step, next(run.state.glob(kind)))
        one = run.reach.cluster.one

        async def cut_off(name, **arguments):
            if name.__name__ == "move_in":
                raise OutageError("cut off")
            return await one(name, **arguments)

        with monkeypatch.context() as patch:
            patch.setattr(run.reach.cluster, "one", cut_off)
            restore.until_logged("cut off")
        refuses(restore.step, next(run.state.glob("restoring/*/proven.json")))
        assert "checkpoint-1" not in run.names()
        restore.finish()
        assert run.contents() == before

    @pytest.mark.parametrize("run_on", ["login", slow("slurm")])
    def test_an_upload_from_half_a_list_is_made_whole(self, run, site, bucket, run_on):
        run.save("hf", 1)
        site.fault("s5cmd", 'list=${*: -1}; truncate -s $(($(wc -c <"$list") / 2)) "$list"', once=True)
        assert run.uploads(s3_root=bucket.uri, run_on=run_on).finish()["proven"]
        assert (bucket.contents(), len(site.calls("s5cmd"))) == (run.contents(), 2)
