"""
Run a Slurm script once for each tile, such as 0-99 or those of a cube, and retry the tiles that fail.

Trigger it again to backfill: tiles that have their output are skipped. The prepare job runs once for a
campaign. The merge job, the `tiled_array` asset and the campaign's own asset wait until every tile is done.
"""

from typing import Any

from airflow.providers.common.compat.sdk import DAG, Asset, get_current_context, task

from ckpt_provider.assets import CAMPAIGNS, campaign_asset
from ckpt_provider.forms.tiled_array import FORM, Cube, all_tiles_done, check_input, skip_without
from ckpt_provider.operators.slurm import SlurmSubmitOperator
from ckpt_provider.operators.tiles import SlurmTileOperator
from ckpt_provider.sensors.slurm import SqueueSensor

ASSET = Asset("tiled_array")
SHARED = {  # for every task that takes them. cube(params) joins the form's folders and file names into paths
    "ssh_conn_id": "{{ params.ssh_conn_id }}",
    "workdir": "{{ cube(params).workdir }}",
    "state_dir": "{{ cube(params).output_dir }}",
    "poll_interval": "{{ params.poll_interval }}",
    "deferrable": True,
}

with DAG(
    "tiled_array",
    schedule=None,
    params=FORM,
    default_args=SHARED,
    user_defined_macros={"cube": Cube},
    doc_md=__doc__,
    tags=["slurm"],
) as dag:
    tiles = SlurmTileOperator(
        task_id="tiles",
        script_path="{{ cube(params).script_path }}",
        tile_output="{{ cube(params).tile_output }}",
        all_tiles="{{ cube(params).given_all_tiles }}",
        default_all_tiles="{{ cube(params).default_all_tiles }}",
        adopt_name="{{ cube(params).adopt_name }}",
        options={"mem": "{{ params.memory }}", "time": "{{ params.time }}", "partition": "{{ params.partition }}"},
        submit_interval="{{ params.sleep }}",
        report_every="{{ params.check_every }}",
        trigger_rule="none_failed",
        # Any argument that is not written here, such as max_running, comes from the form's field of the same name.
        default_args={name: dag.param(name, dag.params[name]) for name in FORM if name not in SHARED},
    )
    prepare = SlurmSubmitOperator(
        task_id="prepare",
        script_path="{{ cube(params).script('prepare_script') }}",
        env={"TILE_OUTPUT": tiles.tile_output},
        job_key="prepare {{ cube(params).output_name }}",
        once=True,
        wait_for_completion=False,
        cancel_with="wait_for_prepare",
        pre_execute=skip_without("prepare_script"),
    )
    merge = SlurmSubmitOperator(
        task_id="merge",
        script_path="{{ cube(params).script('merge_script') }}",
        env={"TILE_OUTPUT": tiles.tile_output},
        # DAG runs that have the same outputs to merge share one job.
        job_key="merge {{ cube(params).output_name }} {{ ti.xcom_pull('tiles').generation }}",
        wait_for_completion=False,
        cancel_with="wait_for_merge",
        pre_execute=skip_without("merge_script"),
    )

    @task(outlets=[ASSET, CAMPAIGNS], trigger_rule="none_failed")
    def publish(report: Any, cluster: Any) -> None:
        events, extra = get_current_context()["outlet_events"], {"tile_output": report["tile_output"]}
        events[ASSET].extra = extra
        events[CAMPAIGNS].add(campaign_asset(report["tile_output"], cluster), extra=extra)

    check_input(tiles) >> prepare >> SqueueSensor(task_id="wait_for_prepare", job_ids=prepare.output) >> tiles
    task.short_circuit(all_tiles_done)(tiles.output) >> merge
    SqueueSensor(task_id="wait_for_merge", job_ids=merge.output) >> publish(tiles.output, tiles.ssh_conn_id)
