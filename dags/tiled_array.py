"""
Run a Slurm script once for each tile, such as 0-99 or those of a cube, and retry the tiles that fail.

Trigger it again to backfill: tiles that have their output are skipped. The prepare job runs once for a
campaign. The merge job and the `tiled_array` asset wait until every tile is done.
"""

from typing import Any

from airflow.sdk import DAG, Asset, get_current_context, task

from ckpt_provider.forms.tiled_array import FORM, Cube, all_tiles_done, check, skip_without
from ckpt_provider.operators.slurm import SlurmSubmitOperator
from ckpt_provider.operators.tiles import SlurmTileOperator
from ckpt_provider.sensors.slurm import SqueueSensor

ASSET = Asset("tiled_array")
CLUSTER: dict[str, Any] = {
    "ssh_conn_id": "{{ params.ssh_conn_id }}",
    "poll_interval": "{{ params.poll_interval }}",
    "deferrable": True,
}
SCRIPT = "{{ cube(params).script('%s') }}"
OUTPUT_DIR = "{{ cube(params).output_dir }}"
OUTPUT_NAME = "{{ cube(params).output_name }}"
DERIVED = ["script_path", "workdir", "tile_output", "default_all_tiles", "adopt_name", "options"]
AS_NAMED = ["tiles", "redo", "reset_all_tiles", "placeholder", "min_size", "validate", "tiles_per_job", "output_wait"]
AS_NAMED += [name for name in FORM if name.startswith("max_")]
CAMPAIGN: dict[str, Any] = {
    "submit_interval": "{{ params.sleep }}",
    "report_every": "{{ params.check_every }}",
    "all_tiles": "{{ cube(params).given_all_tiles }}",
    **{name: "{{ cube(params)." + name + " }}" for name in DERIVED},
    **{name: "{{ params['" + name + "'] }}" for name in AS_NAMED},
}


def optional_job(name: str, **arguments: Any) -> tuple[SlurmSubmitOperator, SqueueSensor]:
    submit = SlurmSubmitOperator(
        task_id=name,
        script_path=SCRIPT % f"{name}_script",
        workdir=CAMPAIGN["workdir"],
        state_dir=OUTPUT_DIR,
        env={"TILE_OUTPUT": CAMPAIGN["tile_output"]},
        wait_for_completion=False,
        cancel_with=f"wait_for_{name}",
        pre_execute=skip_without(f"{name}_script"),
        **CLUSTER,
        **arguments,
    )
    wait = SqueueSensor(task_id=f"wait_for_{name}", job_ids=submit.output, state_dir=OUTPUT_DIR, **CLUSTER)
    return submit, wait


with DAG("tiled_array", params=FORM, doc_md=__doc__, tags={"slurm"}, user_defined_macros={"cube": Cube}):
    merge_script = "{% if params.merge_script %}" + SCRIPT % "merge_script" + "{% endif %}"
    checked = task(task_id="check_input")(check)(CLUSTER["ssh_conn_id"], dict(CAMPAIGN), merge_script)
    prepare, prepared = optional_job("prepare", job_key=f"prepare {OUTPUT_NAME}", once=True)
    tiles = SlurmTileOperator(task_id="tiles", trigger_rule="none_failed", **CAMPAIGN, **CLUSTER)
    # Runs that have the same outputs to merge share one job.
    merge, merged = optional_job("merge", job_key=f"merge {OUTPUT_NAME} " + "{{ ti.xcom_pull('tiles').generation }}")

    @task(outlets=[ASSET], trigger_rule="none_failed")
    def publish(summary: Any) -> None:
        get_current_context()["outlet_events"][ASSET].extra = {"tile_output": summary["tile_output"]}

    checked >> prepare
    prepared >> tiles
    task.short_circuit(all_tiles_done)(tiles.output) >> merge
    merged >> publish(tiles.output)
