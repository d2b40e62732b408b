"""The checks that follow each fault can fail."""

import pytest

from ckpt_provider._sandbox.daemons import wait_until


def test_each_broken_promise_is_noticed(stage):
    scene = stage("threads", "slurm_without_accounting")
    site = scene.site
    scene.start()
    scene.await_live()
    with pytest.raises(AssertionError, match="a part of one"):
        scene.check_checkpoints()
    scene.finish()

    def noticed(path, text, error_text):
        before = path.read_bytes()
        path.write_text(text)
        with pytest.raises(AssertionError, match=error_text):
            scene.finish()
        path.write_bytes(before)

    events = site.read("events")
    noticed(site.work / "out/tile4.h5", "half\n", "a tile is lost")
    noticed(site.work / "events", f"{events}start 4\n", "again after it had succeeded")
    noticed(site.work / "events", f"start 4\n{events}", "twice at once")
    noticed(site.work / "events", f"start 4\nstop 4\n{events}", "for no reason")
    noticed(scene.run.root / "ckpt_task0_iter_1.pth.tar", "", "wrongly deleted")
    orphan = site.sbatch("true", "--hold")
    with pytest.raises(AssertionError, match="a job is orphaned"):
        scene.finish()
    site.slurm.run("scontrol", "release", orphan)
    wait_until(lambda: orphan in dict(scene.ended()), "the orphan to end")
    with pytest.raises(AssertionError, match="Slurm's record differs"):
        scene.finish()
