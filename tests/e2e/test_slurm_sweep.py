"""Sweeps under Airflow, with ``dag.test()``."""

import os

from ckpt_provider.assets import campaign_asset
from tests.e2e.test_tiled_array import asset_events


def test_a_glob_with_awkward_names_gains_a_file_and_runs_only_that(inline, site):
    names = ["a b.fq", "$(touch pwned).fq", "-n.fq", "it's [1]*.fq", "100%j é.x.fq", "{{ 1 }}\n.fq", "\udcff.fq"]
    for name in names:
        site.write(f"raw/{name}", os.fsencode(name).hex())
    form = {"ssh_conn_id": "cluster", "workdir": str(site.work), "poll_interval": 0.3, "items_glob": "raw/*.fq"}
    form |= {"item_output": "out/{stem}.bam", "command": 'echo ${#ITEM_NAME} >> starts; cp "$ITEM_PATH" "$ITEM_OUTPUT"'}
    assert inline.run("slurm_sweep", **form).states == {"sweep": "success"}
    assert len(site.read("starts").split()) == len(names)

    site.write("raw/ first.fq", b" first.fq".hex())
    report = inline.run("slurm_sweep", **form).xcoms["sweep", "return_value"]
    assert (report["done"], report["skipped"]) == (len(names) + 1, len(names))
    assert (
        asset_events(campaign_asset(report["item_output"], "cluster")) == [{"item_output": report["item_output"]}] * 2
    )
    assert site.read("starts").split()[len(names) :] == [str(len(" first.fq"))]
    for name in (*names, " first.fq"):
        assert site.read(f"out/{name.removesuffix('.fq')}.bam") == os.fsencode(name).hex()
    assert not list(site.work.rglob("pwned"))


def test_items_from_an_upstream_task_are_not_taken_for_templates(inline, site):
    assert inline.run("listed_upstream", workdir=str(site.work)).state == "success"
    assert (site.read("out/007"), site.read("out/7")) == ("007:{{ 1 + 1 }}\n", "7:\n")
