"""The example DAGs and starter configs of examples/, used as their own comments say."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import trees
from tests.support.manual import ROOT, example

EXAMPLES = ROOT / "examples"
TRAIN = """
import argparse, shutil
parser = argparse.ArgumentParser()
parser.add_argument("--output_dir")
shutil.copytree("to_save", parser.parse_args().output_dir, dirs_exist_ok=True)
"""
EVALUATE = """
import json, sys
print(json.dumps({"accuracy": 0.9 if sys.argv[1].endswith("-200") else 0.5}))
"""


@pytest.fixture
def home(site):
    """The login's home, with a ``python`` on its path."""
    (site.bin / "python").symlink_to(Path(sys.executable).resolve())
    site.setup += f"; export HOME={site.work}"
    site.connect()
    return site.work


@pytest.fixture
def run_dag(inline):
    dag = inline.folder / "example_under_test.py"

    def run(dag_id, source=None):
        source = source or (EXAMPLES / f"{dag_id}.py").read_text()
        named = re.sub(r"(with DAG\(.*?\)):\n", r"\1 as dag:\n", source, count=1, flags=re.S)
        dag.write_text(named + "for each in dag.tasks: each.poll_interval = 0.3\n")
        assert set(inline.run(dag_id).states.values()) == {"success"}

    yield run
    dag.unlink()


@pytest.fixture
def use_config(site, monkeypatch):
    def use(name, *, uncomment=False):
        text = (EXAMPLES / name).read_text()
        if uncomment:
            text = re.sub(r"^    # (?= |\w+:)", "    ", text, flags=re.M).replace("delete: false", "delete: true")
        monkeypatch.setenv("AIRFLOW__CKPT__CHECKPOINTS_CONFIG", site.write("checkpoints.yaml", text))

    return use


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".ckpt")


def collect_until(inline, site, folder, left):
    def one_round():
        for dag_id in ("checkpoint_lifecycle", "checkpoint_gc"):
            assert "failed" not in inline.run(dag_id).states.values()
            site.await_empty_queue()
        return names(folder) == left

    assert any(one_round() for _ in range(8)), names(folder)


def test_the_array_script_runs_and_only_a_missing_output_is_made_again(run_dag, home, site):
    (home / "squares/out").mkdir(parents=True)
    shutil.copy(EXAMPLES / "example_array.sh", home / "squares")
    run_dag("example_array")
    assert site.read("squares/total.txt") == "385\n"
    site.write("squares/out/10.txt", "0\n")
    (home / "squares/out/3.txt").unlink()
    run_dag("example_array")
    assert site.read("squares/total.txt") == "285\n"


def test_hugging_face_from_training_to_garbage_collection(run_dag, my_bucket, home, site):
    (home / "finetune/run").mkdir(parents=True)
    trees.save(home / "finetune/to_save", "hf", 100, 200, 300, 400)
    site.write("finetune/train.py", TRAIN)
    site.write("finetune/evaluate_model.py", EVALUATE)
    run_dag("example_huggingface")
    assert names(home / "finetune/run") == ["checkpoint-200", "checkpoint-400"]
    assert len(my_bucket.client.list_objects_v2(Bucket="my-bucket", Prefix="finetune/checkpoint-")["Contents"]) == 12


def test_the_hugging_face_config_plans_and_then_collects(inline, use_config, my_bucket, home, site):
    folder = home / "finetune/run"
    for step, loss in {5000: 3, 10000: 2, 15000: 1, 17000: 2, 18000: 2, 19000: 2}.items():
        state = {f"checkpoint-{step}/trainer_state.json": trees.hf_state(step, eval_loss=loss)}
        trees.write(folder, trees.SAVES["hf"](step) | state, trees.when(step))
    site.write("finetune/evaluate_model.py", EVALUATE)
    use_config("huggingface.yaml")
    plan = inline.run("checkpoint_gc").xcoms["run.collect", "return_value"]
    assert sorted(row["step"] for row in plan["checkpoints"] if row["verdict"] == "delete") == [5000, 17000]
    assert len(names(folder)) == 6
    use_config("huggingface.yaml", uncomment=True)
    collect_until(inline, site, folder, [f"checkpoint-{step}" for step in (10000, 15000, 18000, 19000)])


def test_the_lightning_config_collects_what_it_has_uploaded(inline, use_config, my_bucket, home, site):
    folder = home / "project/lightning_logs/version_0/checkpoints"
    saved = [f"epoch={n}-step={n + 1}00-val_loss={loss:.4f}.ckpt" for n, loss in enumerate([0.9, 0.1, 0.5, 0.4, 0.3])]
    for step, name in enumerate([*saved, "last.ckpt"]):
        trees.write(folder, {name: trees.torch_file(name)}, trees.when(step))
    use_config("lightning.yaml", uncomment=True)
    collect_until(inline, site, folder, [saved[1], *saved[3:], "last.ckpt"])
    assert my_bucket.client.head_object(Bucket="my-bucket", Key=f"project/version_0/{saved[0]}")["ContentLength"]


def test_the_manuals_example_of_the_hook(run_dag, home, site):
    run_dag("my_hook", example("docs/hook.md", "my_hook"))
    assert [site.read(f"seed-{seed}.txt") for seed in (1, 2, 3)] == ["1\n", "2\n", "3\n"]
