"""The manual's DAGs and configs, under Airflow."""

import configparser
import json
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk.exceptions import ParamValidationError

from ckpt_provider._engine.checkpoints.layouts import builtin, model
from ckpt_provider.errors import InputError
from tests.support import containers
from tests.support.manual import ROOT, example
from tests.support.trees import when


@pytest.fixture
def run_dag(inline, site, dags_folder):
    def start(source, **conf):
        site.connect(setup=f"{site.setup} HOME={site.work}")
        dag = dags_folder / "example.py"
        dag.write_text(source.replace("):\n", ") as dag:\n", 1) + "for task in dag.tasks: task.poll_interval = 0.3\n")
        site.callback(dag.unlink, missing_ok=True)
        return set(inline.run(source.partition('DAG("')[2].partition('"')[0], **conf).states.values())

    return start


def dag_of(path):
    bag = DagBag(path)
    assert not bag.import_errors
    (dag,) = bag.dags.values()
    return dag


def test_tiles_are_backfilled_in_part(run_dag, site):
    site.write("run/tile.sh", example("docs/tiles.md", "./simulate"))
    Path(site.write("run/simulate", '#!/bin/sh\necho "$2 $SLURM_MEM_PER_NODE" > "$4"\n')).chmod(0o755)
    (site.work / "run/out").mkdir()
    assert run_dag(example("docs/tiles-tab.md", "my_backfill"), tiles="3,5", memory="100M") == {"success"}
    assert sorted(path.read_text() for path in site.work.glob("run/out/*.h5")) == ["3 100\n", "5 100\n"]


@pytest.mark.parametrize("first", [0, 1], ids=["docs/tiles.md", "README.md"])
def test_an_array_script_runs_the_tiles_that_are_missing(run_dag, site, first):
    site.write("run/job.sh", example("README.md", "--array") if first else example("docs/tiles.md", "./analyse"))
    Path(site.write("run/analyse", '#!/bin/sh\nwc -l < "$1"\n')).chmod(0o755)
    site.write("run/samples.txt", "".join(site.write(f"sample{n}", "x\n" * n) + "\n" for n in range(100)))
    for tile in set(range(first, first + 100)) - {7, 99}:
        site.write(f"run/out/{tile}.txt", "old")
    assert run_dag(example("README.md", "my_tiles")) == {"success"}
    assert [site.read(f"run/out/{tile}.txt") for tile in (6, 7, 99)] == ["old", f"{7 - first}\n", f"{99 - first}\n"]


def test_jobs(run_dag, site):
    assert run_dag(example("docs/jobs.md", "my_jobs")) == {"success"}
    assert site.read("all.txt").splitlines() == [f"seed 7, task {task}" for task in range(10)]


def test_containers(run_dag, site):
    calls = containers.install(site, "apptainer")
    source = example("docs/containers.md", "my_container").replace("ls /data", "echo $IN_IMAGE")  # nothing is mounted
    assert run_dag(source) == {"success"}
    assert site.read("listed.txt") == "yes\n"
    assert calls()[0].endswith(f"--bind {site.work}/data:/data:ro {site.work}/tools.sif")


def test_functions(inline, site, dags_folder):
    site.connect(setup=f"{site.setup} HOME={site.work}")
    dag = dags_folder / "example.py"
    dag.write_text(example("docs/functions.md", "my_functions").replace('"cluster"', '"cluster", "poll_interval": 0.3'))
    site.callback(dag.unlink)
    outcome = inline.run("my_functions")
    assert (outcome.mapped("square"), outcome.xcoms["total", "return_value"]) == (["success"] * 3, 14)


def test_checkpoints(run_dag, run, site, my_bucket):
    Path(site.write("bin/python", '#!/bin/sh\necho "$@" > trained\n')).chmod(0o755)
    site.setup += f"; export PATH={site.work}/bin:$PATH"
    run.save("hf", 500, 1000, 1500, 2000)
    assert run_dag(example("docs/lifecycle.md", "my_lifecycle")) == {"success"}
    assert run_dag(example("docs/s3.md", "my_sync")) == {"success"}
    assert run_dag(example("docs/checkpoints.md", "my_gc")) == {"success"}
    assert run.names() == {f"checkpoint-{step}" for step in (1000, 1500, 2000)}
    assert run.plan().row(1000)["metrics"]["size.kib"] > 0
    assert run_dag(example("docs/resume.md", "my_training")) == {"success"}
    assert site.read("trained").split()[-2:] == ["--resume_from_checkpoint", f"{run.root}/checkpoint-2000"]
    assert run_dag(example("docs/resume.md", "my_watched_training")) == {"success"}


def test_mcli(run_dag, platform):
    assert run_dag(example("docs/mcli.md", "my_run")) == {"success"}
    assert platform.runs[0].log() == b"hello from the cluster\n"


def test_the_configs_load(tmp_path, monkeypatch):
    configs = {
        example("README.md", "runs:"): ["big"],
        example("docs/checkpoints.md", "runs:"): ["big", "sweep"],
        example("docs/lifecycle.md", "run_on: login"): ["big"],
        example("docs/evals.md", "needs:"): ["big"],
    }
    monkeypatch.setenv("AIRFLOW__CKPT__CHECKPOINTS_CONFIG", str(tmp_path / "c.yaml"))
    for text, runs in configs.items():
        (tmp_path / "c.yaml").write_text(text)
        assert dag_of(ROOT / "dags/checkpoint_admin.py").params.get_param("run").schema["examples"] == runs


def test_a_nightly_ci_run(monkeypatch):
    settings = configparser.ConfigParser()
    text = example("docs/ci.md", "[ckpt]")
    settings.read_string(text.replace("/opt/airflow/ci.yaml", str(ROOT / "examples/llm_foundry.yaml")))
    for name, value in settings["ckpt"].items():
        monkeypatch.setenv(f"AIRFLOW__CKPT__{name.upper()}", value)
    dag = dag_of(ROOT / "dags/ci_tests.py")
    assert (dag.schedule, dag.params["repository"]) == ("0 3 * * *", "mosaicml/llm-foundry")


def test_a_form_that_offers_one_connection_takes_no_other(tmp_path):
    ready = (ROOT / "dags/tiled_array.py").read_text()
    (tmp_path / "dag.py").write_text(example("docs/security.md", "PARAMS") + ready.replace("=FORM,", "=PARAMS,"))
    params = dag_of(tmp_path / "dag.py").params
    assert params["ssh_conn_id"] == "cluster"
    for other in ("other", "", None):
        with pytest.raises(ParamValidationError):
            params["ssh_conn_id"] = other


def test_allowed_paths(site):
    site.connect(setup=f"{site.setup} HOME={site.work}", **json.loads(example("docs/security.md", "allowed_paths")))
    site.write("run/job.sh", "#!/bin/sh\necho ran > ran\n")
    (site.work / "run/link.sh").symlink_to(site.write("outside.sh", "#!/bin/sh\n"))
    inside = {"workdir": "~/run", "script_path": "job.sh"}
    for outside in (
        {"workdir": None, "script_path": "run/job.sh"},
        {"script_path": "link.sh"},
        {"state_dir": "../out"},
    ):
        with pytest.raises(InputError, match=r"outside .*allowed_paths"):
            site.job(**inside | outside).finish()
    assert not site.calls("sbatch")
    site.job(**inside).finish()
    assert site.read("run/ran") == "ran\n"


def test_an_asset_that_watches_for_saves(run, site):
    site.connect(setup=f"{site.setup} HOME={site.work}")
    run.save("hf", 1)
    names = {}
    exec(example("docs/events.md", "AssetWatcher"), names)
    trigger = names["saves"].watchers[0].trigger
    trigger.poll_interval = 0.1

    class Store:
        """The watch has begun once it stores how far it has come."""

        async def aget(self, key):
            return None

        async def aset(self, key, value):
            run.save("hf", 2)

    async def first_event():
        events = trigger.run()
        event = await anext(events)
        await events.aclose()
        return event.payload

    trigger.asset_state_store = Store()
    assert site.run(first_event())["path"] == f"{run.root}/checkpoint-2"


def test_a_new_layout(run, monkeypatch):
    added = eval(example("docs/architecture.md", "Layout("), vars(model))
    monkeypatch.setitem(builtin.LAYOUTS, added.name, added)
    for step in (1, 2, 3):
        run.write({f"snap-{step}/weights.bin": "x", f"snap-{step}/DONE": ""}, when(step))
    run.write({"snap-4/weights.bin": "x", "newest.txt": "2"}, when(4))
    plan = run.collect(keep_last=1)
    assert (plan["layout"], plan["deleted"], plan.why(4)) == ("snap", ["snap-1"], "incomplete: has no DONE")


def test_a_sweep_hands_its_outputs_to_the_next(run_dag, site):
    for name, text in (("train", 'echo "$2 $4" > "$6"'), ("score", 'echo "score of $(cat "$1")"')):
        Path(site.write(f"run/{name}", f"#!/bin/sh\n{text}\n")).chmod(0o755)
    for folder in ("models", "scores"):
        (site.work / "run" / folder).mkdir()
    assert run_dag(example("docs/sweeps.md", "my_sweep")) == {"success"}
    scores = {path.name: path.read_text() for path in site.work.glob("run/scores/*.txt")}
    assert scores == {f"1e-{n}_{seed}.txt": f"score of 1e-{n} {seed}\n" for n in (2, 3, 4) for seed in range(4)}
