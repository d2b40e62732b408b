"""What the scheduled DAGs cost when nothing happens. The figures are counts."""

import os

import pytest
import yaml

from tests.support import idle_cycle, trees

EXPERIMENTS, CHECKPOINTS, FILES = 50, 50, 4000


@pytest.mark.timeout(1800)
def test_fifty_idle_experiments(inline, site, bucket, monkeypatch, report):
    for number in range(EXPERIMENTS):
        trees.save(site.work / f"sweep/{number}", "hf", 1)
        bucket.upload(site.work / f"sweep/{number}/checkpoint-1", to=f"run/{number}")
    sweep = {"ssh_conn_id": "cluster", "path": f"{site.work}/sweep/*", "s3_root": bucket.uri, "upload": True}
    config = yaml.dump({"runs": {"sweep": sweep | {"delete": True, "warn_free_percent": 0}}})
    monkeypatch.setenv("AIRFLOW__CKPT__CHECKPOINTS_CONFIG", site.write("checkpoints.yaml", config))
    idle_cycle.settle(inline)
    for dag_id in idle_cycle.DAGS:
        cost = idle_cycle.cost(inline, site, dag_id)
        figures = ", ".join(f"{count} {name}" for name, count in cost.items())
        met = cost["logins"] <= 2 and cost["mapped tasks"] <= 2
        report(f"{dag_id}, {EXPERIMENTS} idle experiments", figures, "at most 2 logins and 2 mapped tasks", met)


def test_an_idle_folder_of_many_files(run, report):
    run.save("hf", *range(1, CHECKPOINTS + 1))
    for folder in run.root.iterdir():
        shard = run.site.work / f"{folder.name}.shard"
        shard.touch()
        os.utime(shard, (trees.when(0),) * 2)
        for number in range(FILES - len(os.listdir(folder))):
            os.link(shard, folder / f"shard{number}")
    with idle_cycle.file_calls() as full_look:
        assert len(run.plan()["checkpoints"]) == CHECKPOINTS
    calls = idle_cycle.calls_of_a_stamp(run.root)
    work = f"File system calls for {CHECKPOINTS} idle checkpoints of {FILES:,} files"
    beside = f"A full look: {full_look.total():,}"
    report(work, f"{calls:,}", "at most 10 for each checkpoint", calls <= 10 * CHECKPOINTS, beside)
