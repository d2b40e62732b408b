"""The DAGs that the YAML file drives, and the checkpoint operators, under Airflow's task runner."""

import json
import threading

import pytest
import yaml
from airflow.sdk import BaseNotifier

from ckpt_provider._sandbox.daemons import wait_until
from tests.support import trees

both_ways = pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])


class ToFile(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, path, text):
        super().__init__()
        self.path, self.text = path, text

    def notify(self, context):
        with open(self.path, "a") as file:
            file.write(f"{self.text}\n")


@pytest.fixture
def configure(site, monkeypatch):
    def write(runs, **more):
        content = {"defaults": {"ssh_conn_id": "cluster", "delete": True}, "runs": runs, **more}
        monkeypatch.setenv("AIRFLOW__CKPT__CHECKPOINTS_CONFIG", site.write("checkpoints.yaml", yaml.safe_dump(content)))

    return write


def steps(folder):
    return sorted(int(path.name.removeprefix("checkpoint-")) for path in folder.glob("checkpoint-*"))


def test_without_a_config_the_dags_load_and_do_nothing(inline):
    for dag_id in ("checkpoint_gc", "checkpoint_lifecycle"):
        dag = inline.bag.dags[dag_id]
        assert (dag.schedule, dag.catchup, dag.max_active_runs) == ("*/5 * * * *", False, 1)
        assert dag.is_paused_upon_creation
    assert set(inline.run("checkpoint_gc").states.values()) == {"success", "skipped"}


def test_a_bad_config_is_an_import_error(inline, configure):
    configure({"a": {"path": "a", "keep_stepz": 1}})
    assert "did you mean keep_steps" in "".join(inline.bag.import_errors.values())
    configure({"a": {"path": "a"}}, notifiers=[{"class": "os.system"}])
    assert "not an Airflow notifier" in "".join(inline.bag.import_errors.values())


def test_each_experiment_has_its_own_prefix_and_no_failure_stops_another(inline, configure, site, bucket):
    one, two, odd = (site.work / "sweep" / name for name in ("one", "two", "{{ odd }}"))
    for folder in (one, two, odd):
        trees.save(folder, "hf", 1, 2, 3)
    trees.save(odd, "m4", 1)
    bucket.upload(one / "checkpoint-1", to="run/one")
    configure(
        {
            "away": {"path": "/x", "ssh_conn_id": "nowhere"},
            "sweep": {"path": f"{site.work}/sweep/*", "s3_root": bucket.uri},
        }
    )
    outcome = inline.run("checkpoint_gc")
    assert outcome.xcoms["select", "return_value"] == ["away", "sweep/one", "sweep/two", "sweep/{{ odd }}"]
    assert outcome.mapped("run.collect") == ["failed", "success", "success", "failed"]
    assert outcome.mapped("run.synced") == ["skipped"] * 4
    assert [steps(folder) for folder in (one, two, odd)] == [[2, 3], [1, 2, 3], [1, 2, 3]]


def test_the_form_chooses_runs_and_a_plan_but_no_path(inline, configure, site):
    for name in "abc":
        trees.save(site.work / name, "hf", 1, 2, 3)
    configure({name: {"path": str(site.work / name)} for name in "ab"})
    plan = inline.run("checkpoint_gc", runs=["a"], plan_only=True).xcoms["run.collect", "return_value"]
    assert (plan["delete"], plan["checkpoints"][0]["verdict"]) == (False, "delete")
    assert inline.run("checkpoint_gc", runs=[str(site.work / "c")]).states["select"] == "failed"
    inline.run("checkpoint_gc", runs=["b"], path=str(site.work / "c"))
    assert [steps(site.work / name) for name in "abc"] == [[1, 2, 3], [2, 3], [1, 2, 3]]


def test_an_overlap_through_a_link_stops_both(inline, configure, site):
    trees.save(site.work / "a", "hf", 1, 2, 3)
    (site.work / "b").symlink_to("a")
    configure({"a": {"path": str(site.work / "a")}, "b": {"path": str(site.work / "b"), "keep_last": 3}})
    assert inline.run("checkpoint_gc", runs=["a"]).mapped("run.collect") == ["failed"]
    assert steps(site.work / "a") == [1, 2, 3]


def test_notifiers_hear_of_a_warning_once(inline, configure, site):
    trees.save(site.work / "a", "hf", 1, 2, 3)
    notifier = {"class": f"{__name__}.ToFile", "path": str(site.work / "told"), "text": "Look: {{ ckpt_warning }}"}
    configure(
        {"a": {"path": str(site.work / "a"), "require_markers": ["ok"], "warn_free_percent": 100}}, notifiers=[notifier]
    )
    for _ in range(2):
        assert inline.run("checkpoint_gc").mapped("run.collect") == ["success"]
    assert site.read("told").startswith("Look: The disk of")
    assert site.read("told").count("blocked for too long") == 1


def test_notifiers_hear_once_of_runs_that_have_nothing_to_collect(inline, configure, site):
    (site.work / "bare").mkdir()
    notifier = {"class": f"{__name__}.ToFile", "path": str(site.work / "told"), "text": "{{ ckpt_warning }}"}
    configure({"a": {"path": f"{site.work}/typo/*"}, "b": {"path": str(site.work / "bare")}}, notifiers=[notifier])
    for _ in range(2):
        assert inline.run("checkpoint_gc").mapped("run.collect") == ["success"]
    assert site.read("told").count(f"No folder matches {site.work}/typo/*") == 1
    assert site.read("told").count("is its file system mounted?") == 1
    assert not list((site.work / "bare").iterdir())


def test_the_loss_of_a_catalog_is_accepted_with_the_form(inline, configure, site):
    trees.save(site.work / "a", "hf", 1, 2, 3)
    (site.work / "a/.ckpt/catalog-status/expected").mkdir(parents=True)
    configure({"a": {"path": str(site.work / "a")}})
    assert inline.run("checkpoint_gc").xcoms["run.collect", "return_value"]["deleted"] == []
    assert inline.run("checkpoint_admin", action="pin").states == {"admin": "failed"}
    assert inline.run("checkpoint_admin", action="accept_loss").xcoms["admin", "return_value"]["was_lost"]
    inline.run("checkpoint_gc")
    assert steps(site.work / "a") == [2, 3]


def test_one_checkpoint_is_evaluated_by_name_and_another_pinned(inline, configure, site):
    trees.save(site.work / "sweep/a", "hf", 1, 2, 3)
    trees.save(site.work / "sweep/b", "hf", 1)
    command = f'echo "${{#CKPT_STEP}} $CKPT_NAME" >> {site.work}/events'  # no template, despite the {#
    configure({"sweep": {"path": f"{site.work}/sweep/*", "evals": {"qa": {"command": command, "every": 100}}}})
    assert inline.run("checkpoint_lifecycle", checkpoint="1").states["select"] == "failed"
    assert inline.run("checkpoint_lifecycle", checkpoint=1, match="a").mapped("run.evaluate") == ["success"]
    wait_until(lambda: site.read("events") == "1 checkpoint-1\n", "the eval")
    for mistake in ({}, {"match": "a", "expected_path": str(site.work / "sweep/b")}):
        assert inline.run("checkpoint_admin", checkpoint="1", **mistake).states["admin"] == "failed"
    assert inline.run("checkpoint_admin", checkpoint="1", match="a").xcoms["admin", "return_value"]["pinned"]
    inline.run("checkpoint_gc")
    assert steps(site.work / "sweep/a") == [1, 2, 3]


def test_retention_plans_by_default_and_takes_text(inline, run):
    run.save("hf", 1, 2, 3, 4)
    assert inline.run("retention", path=str(run.root)).value["deleted"] == []
    outcome = inline.run("retention", path=f"{run.root}/", keep_last="1", keep_steps="2", delete="True")
    assert outcome.value["deleted"] == ["checkpoint-1", "checkpoint-3"]
    for mistake in ({"keep_last": "some"}, {"s3_root": " ", "delete": True}):
        outcome = inline.run("retention", path=str(run.root), **mistake)
        assert (outcome.state, outcome.tries["task"]) == ("failed", 1)


@pytest.mark.parametrize(
    "how", [{}, {"deferrable": True}, {"mode": "reschedule"}], ids=["poke", "deferred", "reschedule"]
)
def test_the_s3_sensor(inline, run, bucket, monkeypatch, how):
    from ckpt_provider._engine.storage.verify import Verifier

    run.save("hf", 1)
    conf = {"path": str(run.root / "checkpoint-1"), "s3_uri": f"{bucket.uri}/checkpoint-1", **how}
    outcome = inline.run("synced", timeout=0, soft_fail=True, **conf)
    assert outcome.state == "skipped"
    assert "is not in" in outcome.xcoms["task", "proof"]["unproven"]["checkpoint-1"]
    verify, looked = Verifier.verify, threading.Event()

    async def upload_after_the_first_look(*arguments, **more):
        proofs = await verify(*arguments, **more)
        if not looked.is_set():
            looked.set()
            bucket.upload(run.root / "checkpoint-1")
        return proofs

    monkeypatch.setattr(Verifier, "verify", upload_after_the_first_look)
    assert inline.run("synced", **conf).state == "success"


@both_ways
def test_the_operators_compose(inline, run, bucket, deferrable):
    run.save("hf", 1, 2)
    outcome = inline.run("by_hand", path=str(run.root), s3_root=bucket.uri, deferrable=deferrable)
    assert set(outcome.states.values()) == {"success"}
    assert outcome.xcoms["saved", "return_value"]["step"] == 2
    assert outcome.xcoms["latest", "return_value"] == {"step": 2, "path": f"{run.root}/checkpoint-2"}
    assert [each["metrics"] for each in outcome.xcoms["evaluate", "return_value"]["evals"]] == [{"f1": 2}]
    assert bucket.contents() == run.contents()
    json.dumps(outcome.xcoms["upload", "return_value"], allow_nan=False)


def test_a_failed_eval_fails_the_task_and_leaves_its_report(inline, run):
    run.save("hf", 1)
    outcome = inline.run("evals", path=str(run.root), evals={"qa": {"command": "exit 1"}}, max_attempts=1)
    assert (outcome.state, outcome.xcoms["task", "report"]["evals"][0]["state"]) == ("failed", "failed")
