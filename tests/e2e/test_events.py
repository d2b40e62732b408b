"""The asset events of checkpoint_lifecycle, and the DAGs that start on them."""

import runpy
import shutil
from collections import defaultdict
from types import SimpleNamespace

import pytest
import yaml
from airflow.dag_processing.dagbag import DagBag
from airflow.models.asset import AssetEvent
from airflow.utils.session import create_session
from sqlalchemy import select

from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.outbox import Sender
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.stages import announce
from ckpt_provider.assets import CHECKPOINT_BEST, campaign_asset
from tests.support import trees
from tests.support.manual import ROOT, example

QA = {"qa": {"command": 'echo "{\\"f1\\": $CKPT_STEP}" > "$CKPT_METRICS"'}}


def stored(run):
    """By asset, the extras of the events that Airflow has for the training run."""
    found = defaultdict(list)
    with create_session() as session:
        for event in session.scalars(select(AssetEvent).order_by(AssetEvent.id)):
            if event.extra.get("path", "").startswith(f"{run.root}/"):
                found[event.asset.name.removeprefix("checkpoint_")].append(event.extra)
    return found


def test_each_event_is_stored_once_despite_a_crash_a_deletion_and_another_runs_failure(
    inline, run, site, bucket, monkeypatch
):
    settings = {"path": str(run.root), "s3_root": bucket.uri, "evals": QA, "keep_best": "qa.f1:max"}
    runs = {"big": settings, "lost": {"path": str(site.work / "nowhere"), "evals": QA}}
    config = yaml.safe_dump({"defaults": {"ssh_conn_id": "cluster"}, "runs": runs})
    monkeypatch.setenv("AIRFLOW__CKPT__CHECKPOINTS_CONFIG", site.write("checkpoints.yaml", config))
    run.save("hf", 1, 2)
    run.evals(evals=QA).finish()

    def crash(*_):
        raise RuntimeError("the worker died after it had taken the events")

    with monkeypatch.context() as patch:
        patch.setattr("ckpt_provider._runtime.compat.add_asset_event", crash)
        assert inline.run("checkpoint_lifecycle").states["announce"] == "failed"
    assert stored(run) == {}
    for step in (1, 2):
        bucket.upload(run.root / f"checkpoint-{step}")
    run.uploads(s3_root=bucket.uri, checkpoint=2).finish()
    report = run.collect(keep_last=1, s3_root=bucket.uri, keep_best="qa.f1:max")
    assert (report["deleted"], report["best"]["name"], report["best"]["value"]) == (["checkpoint-1"], "checkpoint-2", 2)
    for _ in range(2):
        outcome = inline.run("checkpoint_lifecycle")
        assert (outcome.states["announce"], outcome.dag_state) == ("success", "failed")
    events = stored(run)
    steps = {kind: sorted(each["step"] for each in found) for kind, found in events.items()}
    assert steps == {"proven": [1, 2], "evaluated": [1, 2], "best": [2]}
    expected = {"run": "big", "path": f"{run.root}/checkpoint-2", "copy": f"{bucket.uri}/checkpoint-2", "value": 2}
    assert events["best"][0].items() >= expected.items()
    assert events["best"][0]["metrics"]["qa.f1"] == 2
    assert run.catalog()["outbox"]["waiting"] == []


def test_only_a_checkpoint_that_beats_all_before_it_is_a_new_best(run):
    request = RetentionRequest.read(path=run.root, keep_best="eval_loss:min")

    def take(delivery="delivered"):
        async def find(*_):
            return delivery

        folder = ManagedFolder(run.reach.cluster, str(run.root), request.layout)
        sender = Sender(dag_id="dag", run_id="run", task_id="announce", at=0)
        return [each.step for each in run.site.run(announce.take(folder, request, sender, find, 10))]

    def save(step, loss):
        state = {f"checkpoint-{step}/trainer_state.json": trees.hf_state(step, eval_loss=loss)}
        run.write(trees.SAVES["hf"](step) | state, trees.when(step))
        return take()

    assert (take(), list(run.root.iterdir())) == ([], [])
    assert [save(1, 0.5), save(2, 0.7), save(3, float("nan")), save(4, 0.2)] == [[1], [], [], [4]]
    assert [take("under way"), take("lost"), take()] == [[], [4], []]
    shutil.rmtree(run.root / "checkpoint-4")
    assert [take(), save(5, 0.3), save(6, 0.1)] == [[], [], [6]]


def test_the_example_logs_each_best_to_mlflow_once(inline, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    (dag,) = DagBag(ROOT / "examples/example_mlflow.py").dags.values()
    assert dag.schedule == [CHECKPOINT_BEST]
    common = {"run": "sweep/lr3", "metric": "qa.f1", "copy": None}
    bests = [
        common | {"id": f"e{n}", "checkpoint": f"c{n}", "step": n, "path": f"/run/c{n}", "metrics": metrics}
        for n, metrics in ((1, {"qa.f1": 0.5, "loss": None}), (2, {"qa.f1": 0.75, "qa.pass@1": 1.0}))
    ]
    function = dag.get_task("log_to_mlflow").python_callable
    context = {"triggering_asset_events": {CHECKPOINT_BEST: [SimpleNamespace(extra=each) for each in bests]}}
    monkeypatch.setitem(function.__globals__, "get_current_context", lambda: context)
    for _ in range(2):  # the second is a retry
        function()
    logged = mlflow.search_runs(experiment_names=["sweep/lr3"], output_format="list")
    assert sorted((each.info.run_name, each.data.tags["path"], each.data.metrics) for each in logged) == [
        ("c1", "/run/c1", {"qa.f1": 0.5}),
        ("c2", "/run/c2", {"qa.f1": 0.75, "qa.pass_1": 1.0}),
    ]


def test_the_manuals_examples(inline, tmp_path, capsys):
    (tmp_path / "best.py").write_text(example("docs/events.md", "my_new_best"))
    (dag,) = DagBag(tmp_path / "best.py").dags.values()
    event = SimpleNamespace(extra={"path": "/run/c1", "metric": "qa.f1", "value": 0.5})
    dag.get_task("tell").python_callable({CHECKPOINT_BEST: [event]})
    assert "/run/c1 has qa.f1 0.5" in capsys.readouterr().out
    (tmp_path / "campaign.py").write_text(example("docs/events.md", "campaign_asset"))
    (asset,) = runpy.run_path(str(tmp_path / "campaign.py"))["schedule"]
    assert asset.uri == "x-slurm://cluster/scratch/cube/out/tile{tile}.h5"


def test_no_two_campaigns_share_an_asset():
    outputs = ["/a/{tile}", "/a/{tile}#1", "/a/{tile}?1", "/é/{tile}", "/%C3%A9/{tile}", "/\udcff/{tile}"]
    uris = {campaign_asset(output, cluster).uri for output in outputs for cluster in (None, "hpc")}
    assert (len(uris), all(map(str.isascii, uris))) == (12, True)
    with pytest.raises(ValueError, match="absolute"):
        campaign_asset("out/{tile}")
