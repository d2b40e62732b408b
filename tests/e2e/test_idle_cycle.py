"""The scheduled DAGs leave idle folders alone, and miss nothing by it."""

import shutil

import yaml

from tests.support import idle_cycle, overview, trees
from tests.support.idle_cycle import DAGS, selected


def test_an_idle_cycle_is_one_login_and_a_new_checkpoint_is_picked_up_in_the_next(inline, site, bucket, monkeypatch):
    busy, sweep = site.work / "sweep/a", {"path": f"{site.work}/sweep/*", "s3_root": bucket.uri, "upload": True}
    for name in "ab":
        trees.save(site.work / "sweep" / name, "hf", 1)
        bucket.upload(site.work / f"sweep/{name}/checkpoint-1", to=f"run/{name}")

    def configure(**more):
        runs = {
            "sweep": sweep | {"ssh_conn_id": "cluster", "keep_last": 1, "delete": True, "warn_free_percent": 0} | more
        }
        monkeypatch.setenv(
            "AIRFLOW__CKPT__CHECKPOINTS_CONFIG", site.write("checkpoints.yaml", yaml.dump({"runs": runs}))
        )

    configure()
    idle_cycle.settle(inline)
    for dag_id in DAGS:
        quiet = {"logins": 1, "mapped tasks": 0, "S3 requests": 0, "Slurm commands": 0}
        assert idle_cycle.cost(inline, site, dag_id) == quiet
    idle = overview.folders_under(site.work)
    assert {name: row.archived.step for name, row in idle.items()} == {"sweep/a": 1, "sweep/b": 1}
    assert all(row.unchanged > row.seen and not row.problems for row in idle.values())
    trees.save(busy, "hf", 2)
    assert [selected(inline, dag_id) for dag_id in DAGS] == [["sweep/a"]] * 2
    assert len(site.calls("sbatch")) == 1
    assert [path.name for path in busy.glob("checkpoint-*")] == ["checkpoint-2"]
    site.await_empty_queue()  # the upload writes its record into the folder
    shutil.rmtree(busy)
    assert selected(inline, "checkpoint_gc", full_look=True) == ["sweep/b"]
    shown = overview.folders_under(site.work)
    assert {name: (row.latest.step, row.is_gone) for name, row in shown.items()} == {
        "sweep/a": (2, True),
        "sweep/b": (1, False),
    }
    configure(full_look_every=0)
    assert [selected(inline, "checkpoint_gc") for _ in range(2)] == [["sweep/b"]] * 2
