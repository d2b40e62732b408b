"""A campaign or a job is the same one wherever its folder goes, and whoever looks at it."""

import logging
import re
import shutil

import pytest

from ckpt_provider._engine.arrays.control import CampaignControl
from ckpt_provider.errors import InputError, JobFailedError
from tests.support.site import GATE


def visit(site):
    return site.run(CampaignControl.find(site.host(), "out/tile{tile}.h5", str(site.work), logging.getLogger()))


def move(site, *, link):
    before, site.work = site.work, site.work.with_name("moved")
    before.rename(site.work)
    if link:
        before.symlink_to(site.work)


@pytest.mark.parametrize("link", [True, False])
def test_a_moved_campaign_waits_for_its_live_jobs_and_remembers_the_rest(site, link):
    site.tile_script("echo half > out/tileBOX.h5; gate")
    site.campaign(tiles="1-2", all_tiles="1-3").until(lambda: len(site.outputs()) == 2)
    move(site, link=link)
    later = site.campaign("later", tiles="1-2")
    later.stays_unfinished()
    site.open_gate()
    result = later.finish()
    assert (result["tile_output"], result["missing_tiles"]) == (f"{site.work}/out/tile{{tile}}.h5", "3")
    assert (site.outputs(), site.starts()) == ({1: "tile 1\n", 2: "tile 2\n"}, {1: 1, 2: 1})


def test_a_moved_campaign_is_told_from_its_neighbour_and_names_its_logs_anew(site):
    site.tile_script("exit 1")
    site.campaign(tiles="1", max_attempts=1).finish()
    site.campaign(tiles="1-9", tile_output="out/other{tile}", options={"hold": True}).step()
    move(site, link=False)
    status = site.run(visit(site).status())
    assert (status["total"], status["failed_tiles"]) == (1, "1")
    assert status["failures"][0]["logs"]["1"].startswith(f"{site.work}/out/.ckpt/")


def test_a_copy_neither_cancels_the_originals_jobs_nor_takes_their_work_for_its_own(site):
    site.tile_script("echo half > out/tileBOX.h5; gate")
    original = site.campaign(tiles="1")
    original.until(site.outputs)
    copy = shutil.copytree(site.work, site.work.with_name("copy"))
    (copy / "open").touch()
    theirs = site.campaign("copy", workdir=copy, tiles="1", output_wait=0)
    more = site.campaign("more", tiles="2")
    more.until(lambda: len(site.outputs()) == 2)
    theirs.stays_unfinished()
    site.open_gate()
    assert all(run.finish()["done"] == 1 for run in (original, more, theirs))
    assert (site.starts(), (copy / "out/tile1.h5").read_text()) == ({1: 1, 2: 1}, "tile 1\n")


def test_a_moved_job_is_found_by_its_record_when_slurm_has_forgotten_it(forgetful_site):
    site = forgetful_site
    arguments = {"command": f"echo ran >> runs; {GATE}; exit 3", "job_key": "k"}
    site.job(**arguments).until(lambda: site.read("runs"))
    (job_id,) = site.queue()
    move(site, link=False)
    site.work.with_name("work").symlink_to(site.work)
    later = site.job("later", **arguments)
    later.until_logged("Reattached")
    site.open_gate()
    site.await_forgetting()
    site.work.with_name("work").unlink()
    for run in (later, site.wait(job_ids=job_id)):
        with pytest.raises(JobFailedError, match="exit code 3"):
            run.finish()
    assert site.read("runs") == "ran\n"


@pytest.mark.parametrize("link", [True, False])
def test_a_prepare_job_is_not_run_again_after_a_move(forgetful_site, link):
    """As in ``tiled_array``, a sensor waits for the job, so its own ledger has not seen it end."""
    site = forgetful_site
    arguments = {"command": "echo ran >> runs", "job_key": "prepare", "once": True, "state_dir": "out"}
    arguments |= {"wait_for_completion": False, "cancel_with": "wait"}
    site.wait(job_ids=site.job(**arguments).finish().reference, state_dir=site.work / "out").finish()
    site.await_forgetting()
    move(site, link=link)
    assert site.job("later", **arguments).finish().done_before
    assert site.read("runs") == "ran\n"


class TestAColleague:
    """The sandbox has one user, so its jobs are made a colleague's: in the ledger, and in what squeue shows."""

    @pytest.fixture(params=["visible", "PrivateData=jobs"])
    def hand_over(self, request, site):
        def hand_over():
            for ledger in site.work.rglob("ledger.*.json"):
                ledger.write_text(re.sub(r'"user":"\w+"', '"user":"alice"', ledger.read_text()))
            hidden = "exit 0" if request.param != "visible" else 'set -- "${@/--user=alice/--me}"'
            site.fault("squeue", f"[[ $* == *--me* ]] && exit 0\n{hidden}")
            if request.param != "visible":
                site.fault("sacct", "exit 0")
                site.fault("scontrol", '[[ $* == *config ]] && echo "PrivateData = jobs,usage"')

        return hand_over

    def test_their_tiles_are_waited_for_and_not_cancelled(self, site, hand_over, monkeypatch):
        monkeypatch.setattr("ckpt_provider._engine.arrays.poller._LEAST_GRACE_SECONDS", 0)
        site.tile_script("gate")
        site.campaign(tiles="1-2").until(lambda: len(site.starts()) == 2)
        hand_over()
        ours = site.campaign("ours", tiles="1-2", output_wait=0)
        ours.stays_unfinished()
        assert "the user alice has jobs" in ours.log
        ours.cancel()
        assert "only their user alice can cancel them" in ours.log
        with pytest.raises(InputError, match=r"nothing was cancelled: jobs .* belong to the user alice"):
            site.run(visit(site).stop())
        site.open_gate()
        assert site.campaign("again", tiles="1-2").finish()["complete"]
        assert (site.starts(), site.calls("scancel")) == ({1: 1, 2: 1}, [])

    def test_their_job_is_waited_for(self, site, hand_over, monkeypatch):
        monkeypatch.setattr("ckpt_provider._engine.jobs.ledger.JobSubmission.GRACE_SECONDS", 0)
        arguments = {"command": f"echo ran >> runs; {GATE}", "job_key": "k"}
        site.job(**arguments).until(lambda: site.read("runs"))
        hand_over()
        ours = site.job("ours", **arguments)
        ours.stays_unfinished()
        assert "The user alice is running this" in ours.log
        ours.cancel()
        site.open_gate()
        ours.finish()
        assert (site.read("runs"), site.calls("scancel")) == ("ran\n", [])
