"""ckpt upload and ckpt eval, and --config."""

import shlex

import pytest
import yaml

from tests.support import trees
from tests.support.manual import example

QA = {"command": 'echo "{\\"f1\\": -$CKPT_STEP}" > "$CKPT_METRICS"'}


@pytest.fixture
def type_in(ckpt, here, bucket, monkeypatch):
    for name, value in (bucket.server.credentials() | {"AWS_ENDPOINT_URL": bucket.server.url}).items():
        monkeypatch.setenv(name, value)

    def run(lines, *more):
        commands = [shlex.split(line)[1:] for line in lines.replace("s3://my-bucket/run", bucket.uri).splitlines()]
        return [ckpt(*words, *more, *(() if words[0] == "gc" else ("--poll-interval", 0.3))) for words in commands]

    return run


def steps(folder):
    return sorted(int(path.name.removeprefix("checkpoint-")) for path in folder.glob("checkpoint-*"))


def test_the_manuals_upload_and_eval_wait_until_they_are_done(type_in, ckpt, run):
    run.save("hf", 45, 90)
    uploaded, evaluated = type_in(example("docs/cli.md", "ckpt upload run"), "--json")
    assert (uploaded.code, sorted(uploaded.json["proven"])) == (0, ["checkpoint-45", "checkpoint-90"])
    assert (evaluated.code, [(e["step"], e["state"]) for e in evaluated.json["evals"]]) == (0, [(90, "done")])
    failed = ckpt("eval", "run", 45, "--evals", '{"qa": {"command": "exit 3"}}', "--max-attempts", 1)
    assert (failed.code, "exited with code 3" in failed.out) == (1, True)


def test_a_config_gives_the_whole_life_and_one_folders_failure_stops_no_other(type_in, site, bucket):
    for name in ("sweep/a", "sweep/b", "plain"):
        trees.save(site.work / name, "hf", *((1,) if name == "sweep/b" else (1, 2, 3)))
    sweep = {"path": f"{site.work}/sweep/*", "s3_root": bucket.uri, "upload": {"run_on": "login"}}
    sweep |= {"evals": {"qa": QA}, "keep_best": "qa.f1:max", "keep_last": 1, "delete": True}
    runs = {"lost": {"path": f"{site.work}/lost"}, "sweep": sweep, "plain": {"path": f"{site.work}/plain"}}
    site.write("checkpoints.yaml", yaml.safe_dump({"defaults": {"ssh_conn_id": "cluster"}, "runs": runs}))
    uploaded, evaluated, collected = type_in(example("docs/cli.md", "ckpt upload --config"))
    assert (uploaded.code, evaluated.code, collected.code) == (0, 0, 1)
    assert "lost: the checkpoint folder" in collected.err
    assert "The best by qa.f1 is checkpoint-1, with -1" in collected.out
    assert "plain: a plan only" in collected.err
    assert [steps(site.work / name) for name in ("sweep/a", "sweep/b", "plain")] == [[1, 3], [1], [1, 2, 3]]


@pytest.fixture
def config(tmp_path):
    for name in ("a", "b"):
        trees.save(tmp_path / "sweep" / name, "hf", 1, 2, 3)
    runs = {"sweep": {"path": f"{tmp_path}/sweep/*", "keep_last": 1, "delete": True}}
    runs["far"] = {"path": "/far", "ssh_conn_id": "other"}
    (tmp_path / "checkpoints.yaml").write_text(yaml.safe_dump({"runs": runs}))
    return "--config", tmp_path / "checkpoints.yaml"


def test_gc_plans_without_delete_and_an_option_wins_even_at_its_default(ckpt, config, tmp_path):
    assert list(ckpt("gc", "sweep", *config, "--json").json["runs"]) == ["sweep/a", "sweep/b"]
    assert ckpt("gc", "sweep/a", *config, "--delete", "--keep-last", 2).code == 0
    assert [steps(tmp_path / "sweep" / name) for name in "ab"] == [[2, 3], [1, 2, 3]]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("gc", "several connections"),
        ("gc swep", "has no run 'swep'"),
        ("gc sweep/c", "there are sweep/a, sweep/b"),
        ("gc ''", "PATH has no value"),
        ("gc sweep --s3-root s3://bucket/x", "cannot go with --config"),
        ("upload", "no `upload:` for any run"),
        ("eval --name qa --command true", "give one of"),
        ("eval --env A=1", "goes with --name"),
    ],
)
def test_a_mistake_with_a_config(ckpt, config, words, cause):
    ended = ckpt(*shlex.split(words), *config)
    assert (ended.code, cause in ended.err) == (2, True)


@pytest.mark.parametrize("words", ["ls", "gc", "latest", "upload --s3-root s3://bucket/x", "eval --name a --command b"])
def test_s3_as_a_runs_folder_is_explained(ckpt, words):
    ended = ckpt(*words.split(), "s3://bucket/run")
    assert (ended.code, "s3://bucket/run is a URI, but this must be a path" in ended.err) == (2, True)


def test_s3_as_a_runs_folder_in_a_config_is_explained(ckpt, tmp_path):
    (tmp_path / "bad.yaml").write_text("runs:\n  big:\n    path: s3://bucket/run\n")
    assert "line 3: path: s3://bucket/run is a URI" in ckpt("gc", "--config", tmp_path / "bad.yaml").err
