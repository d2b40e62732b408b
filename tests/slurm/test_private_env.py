"""Colleagues who share a folder may read its state, but not the values of ``env``."""

import stat

ENV = {"KEY": "the value of a key"}


def modes_of_files_with_the_value(site):
    files = (path for path in site.work.rglob("*") if path.is_file())
    return [(path.name, stat.S_IMODE(path.stat().st_mode)) for path in files if b"value of a key" in path.read_bytes()]


def test_only_the_login_can_read_them_and_a_campaign_keeps_none(site):
    site.tile_script()
    held = site.job(command="true", env=ENV, options={"hold": True})
    campaign = site.campaign(tiles="1", env=ENV, options={"hold": True})
    held.step()
    campaign.step()
    assert modes_of_files_with_the_value(site) == [("batch.sh", 0o600)] * 2
    site.slurm.run("scontrol", "release", ",".join(site.queue(fields="%F")))
    held.finish()
    campaign.finish()
    assert list(site.work.glob("out/.ckpt/tiles/*/arrays/*.json"))
    assert modes_of_files_with_the_value(site) == [("batch.sh", 0o600)]
