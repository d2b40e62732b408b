"""The ready DAG's own logic, with ``dag.test()``."""

import re

import pytest
from airflow.models.asset import AssetEvent
from airflow.utils.session import create_session
from sqlalchemy import select

from ckpt_provider.assets import campaign_asset
from ckpt_provider.forms.tiled_array import FORM


def asset_events(asset=None):
    name = asset.name if asset else "tiled_array"
    with create_session() as session:
        return [event.extra for event in session.scalars(select(AssetEvent)) if event.asset.name == name]


@pytest.fixture
def trigger(inline, site):
    form = {"ssh_conn_id": "cluster", "directory": f"{site.work}/", "poll_interval": 0.3, "tiles_per_dim": 2}
    files = {"slurmdir": "scripts", "slurmfile": "tile.sh", "output_dir": "out", "tilefile": "tile"}
    return lambda **conf: inline.run("tiled_array", **form | files | conf)


def test_the_form_has_the_old_scripts_defaults_and_explains_every_field():
    defaults = {name: FORM[name].value for name in FORM}
    assert (
        defaults.items()
        >= {
            "directory": "./",
            "slurmdir": None,
            "output_dir": None,
            "slurmfile": "scola_sCOLA.sh",
            "sleep": 1.0,
            "tilefile": "scola_tile",
            "jobname": "sCOLA_",
            "tiles_per_dim": 4,
            "max_running": None,  # 48, unless the script gives a cap
            "max_errors": 10,
            "max_resubmits": None,
            "check_every": 100,
            "ssh_conn_id": None,
            "tiles": None,
        }.items()
    )
    assert all(param.schema["description_md"] for param in FORM.values())


def test_the_old_scripts_folders_work_with_the_defaults_on_this_machine(inline, site):
    site.write("slurm_scripts/scola_sCOLA.sh", "#!/bin/sh\n#SBATCH -J sCOLA_BOX\necho BOX > work/scola_tileBOX.h5\n")
    (site.work / "work").mkdir()
    outcome = inline.run("tiled_array", directory=str(site.work), poll_interval=0.3)
    assert len(list(site.work.glob("work/scola_tile*.h5"))) == 64
    assert {task for task, state in outcome.states.items() if state == "success"} == {
        "tiles",
        "check_input",
        "all_tiles_done",
        "publish",
    }


def test_prepare_runs_once_and_merge_and_the_asset_wait_for_the_full_set(trigger, site):
    site.write("scripts/prepare.sh", "#!/bin/sh\nsleep 1; echo prepared >> steps\n")
    site.write("scripts/merge.sh", '#!/bin/sh\necho "merged $(ls out | wc -l) $TILE_OUTPUT" >> steps\n')
    site.tile_script("grep -q prepared steps || exit 9; (( BOX > 6 )) && once fail && exit 1")
    form = {"prepare_script": "prepare.sh", "merge_script": "merge.sh", "max_attempts": 1}
    earlier = len(asset_events())

    first = trigger(**form)
    assert (first.states["tiles"], first.states["publish"]) == ("failed", "upstream_failed")
    assert first.xcoms["tiles", "report"]["failed_tiles"] == "7-8"

    part = trigger(tiles="7", **form)
    assert [part.states[task] for task in ("prepare", "tiles", "merge", "publish")] == [
        "skipped",
        "success",
        "skipped",
        "skipped",
    ]
    assert (site.read("steps"), len(asset_events())) == ("prepared\n", earlier)

    rest = trigger(tiles=" 8 ", tiles_per_dim=4, memory="77M", **form)
    assert rest.states["publish"] == "success"
    assert "--mem=77M" in site.calls("sbatch")[-2]
    assert site.read("steps") == f"prepared\nmerged 8 {site.work}/out/tile{{tile}}.h5\n"
    assert asset_events()[earlier:] == [{"tile_output": f"{site.work}/out/tile{{tile}}.h5"}]
    assert asset_events(campaign_asset(f"{site.work}/out/tile{{tile}}.h5", "cluster")) == asset_events()[earlier:]


@pytest.mark.parametrize(("step", "blocked"), [("prepare", "tiles"), ("merge", "publish")])
def test_a_failed_step_blocks_what_follows_and_runs_again_next_time(trigger, site, step, blocked):
    site.tile_script()
    site.write("scripts/step.sh", "#!/bin/sh\nmkdir failed && exit 1; true\n")
    first = trigger(**{f"{step}_script": "step.sh"})
    assert (first.states[f"wait_for_{step}"], first.states[blocked]) == ("failed", "upstream_failed")
    second = trigger(**{f"{step}_script": "step.sh"})
    assert (second.states[f"wait_for_{step}"], second.states["publish"]) == ("success", "success")


def test_the_forms_text_is_not_rendered_as_a_template(trigger, site):
    site.write("scripts/{{ 1 }}.sh", '#!/bin/sh\ntouch "out/{{ 2 }}BOX.h5"\n')
    assert trigger(slurmfile="{{ 1 }}.sh", tilefile="{{ 2 }}").states["publish"] == "success"
    assert asset_events()[-1] == {"tile_output": f"{site.work}/out/{{{{ 2 }}}}{{tile}}.h5"}


@pytest.mark.parametrize(
    "mistake", [{"tiles": "8-1"}, {"slurmfile": "nope.sh"}, {"merge_script": "nope.sh"}, {"prepare_script": "nope.sh"}]
)
def test_a_mistake_shows_before_anything_is_submitted(trigger, site, mistake):
    site.tile_script()
    site.write("scripts/prepare.sh", "#!/bin/sh\n")
    outcome = trigger(**{"prepare_script": "prepare.sh"} | mistake)
    assert (outcome.states["check_input"], outcome.states["publish"]) == ("failed", "upstream_failed")
    assert not site.calls("sbatch")


def test_a_wrong_full_set_is_told_and_can_be_corrected(trigger, site, caplog):
    site.tile_script()
    site.write("scripts/merge.sh", "#!/bin/sh\ncat out/*.h5 > merged\n")
    wrong = trigger(tiles="1-6", merge_script="merge.sh")
    assert (wrong.states["tiles"], wrong.states["merge"]) == ("success", "skipped")
    said = "The merge job and the asset event are skipped. The campaign still lacks tiles 7-8 (2 in all)."
    assert said in caplog.text
    right = trigger(all_tiles="0-6", reset_all_tiles=True, merge_script="merge.sh")
    assert right.states["publish"] == "success"
    assert site.read("merged") == "".join(f"tile {tile}\n" for tile in range(7))
    assert site.starts() == dict.fromkeys(range(7), 1)


def test_a_plain_array_script_with_checks_of_its_outputs(trigger, site):
    site.write("scripts/tile.sh", "#!/bin/sh\n#SBATCH -a 0-2%1\necho BBOX > out/tile$SLURM_ARRAY_TASK_ID.h5\n")
    for tile, text in enumerate(["BBOX\n", "B\n", "not as long\n"]):
        site.write(f"out/tile{tile}.h5", text)
    validate = 'x=$(<"$TILE_OUTPUT"); (( ${#x} <= 4 )) # {{ 1 / 0 }}'
    outcome = trigger(tiles_per_dim=4, placeholder="off", min_size=3, validate=validate)
    assert outcome.states["publish"] == "success"
    assert site.outputs() == dict.fromkeys(range(3), "BBOX\n")
    assert len(list(site.work.glob("out/.ckpt/tiles/*/aside/*/*"))) == 2
    assert {re.search(r"--array=\S+%(\d+)", call)[1] for call in site.calls("sbatch")} == {"1"}
