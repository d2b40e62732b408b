"""The YAML file, as people write it."""

import textwrap
from pathlib import Path

import pytest

from ckpt_provider._engine.checkpoints import config_file
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest
from ckpt_provider.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
FULL = """\
defaults:
  ssh_conn_id: cluster
  keep_last: 3
runs:
  sweep:
    path: scratch/*/lr_?/ckpts/
    s3_root: s3://bucket/sweep/
    keep_steps: [0100, 200]
    upload: {tool: rclone}
    every: 500
    evals:
      qa: {command: run, options: {time: 1:00:00}, env: {LR: 1e-4, V: 3.10}}
      ppl: {command: run, every: latest}
"""


@pytest.fixture
def load(tmp_path):
    def read(text):
        path = tmp_path / "checkpoints.yaml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return config_file.load(str(path))

    return read


@pytest.mark.parametrize("name", ["m4", "easyr1", "hulk", "huggingface", "lightning"])
def test_the_examples_are_valid_and_delete_nothing_yet(name):
    run = config_file.load(str(EXAMPLES / f"{name}.yaml")).runs[name]
    assert RetentionRequest.read(**run.arguments("retention")).delete is False


@pytest.mark.parametrize(
    "saved",
    [FULL.encode(), FULL.replace("\n", "  \r\n").encode("utf-8-sig"), f"\n{FULL}".encode("utf-16")],
    ids=["plain", "notepad", "powershell"],
)
def test_each_operator_gets_its_arguments(load, saved):
    run = load(saved).runs["sweep"]
    match = run.match_of("/home/me/scratch/big/lr_3/ckpts")
    retention = RetentionRequest.read(**run.arguments("retention", "/there", match))
    assert (retention.path, retention.s3_root) == ("/there", "s3://bucket/sweep/big/lr_3")
    assert (retention.keep_last, list(retention.keep_steps), retention.require_evals) == (3, [100, 200], {"qa": 500})
    assert run.arguments("upload", "/there", match)["tool"] == run.arguments("admin")["tool"] == "rclone"
    qa = EvalRequest.read(**run.arguments("eval")).evals["qa"]
    assert (qa.options, qa.env) == ({"time": "1:00:00"}, {"LR": "1e-4", "V": "3.10"})


def test_1e_minus_4_is_a_number(load):
    run = load("runs: {a: {path: a, hash_wait: 1e-4}}").runs["a"]
    assert RetentionRequest.read(**run.arguments("retention")).hash_wait == 0.0001


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "runs:\n  a:\n    path: a\n    keep_step: [1]",
            "run a has an unknown key 'keep_step', line 4; did you mean keep_steps",
        ),
        (
            "runs:\n  a:\n    path: a\n    keep_steps: [1]\n    keep_steps: [2]",
            "keep_steps is given twice, on line 4 and on line 5",
        ),
        ("runs:\n  a:\n    path: a\n    keep_steps:", "line 4: keep_steps has no value"),
        ("runs:\n  a:\n    path: a\n  keep_last: 9", "line 4: keep_last must hold lines"),
        ("runs:\n  a:\n    path: a\nkeep_last: 9", "unknown key 'keep_last', line 4"),
        ("runs:\n  a:\n    path: a\n    keep_steps: [1,000, 2,000]", "thousands"),
        ("runs:\n  a:\n    path: a\n    keep_last: two", "run a, line 4: keep_last"),
        ("runs:\n  a:\n    path: a\n    keep_last: yes", "keep_last"),
        ("runs:\n  a: {path: a, evals: {qa: {comand: x}}}", "did you mean command"),
        ("runs:\n  a: {path: a, upload: true}", "s3_root"),
        ("runs:\n  a: {path: a, s3_root: 's3://b', upload: {tools: aws}}", "did you mean tool"),
        ("runs:\n  a: {path: a, s3_root: ''}", "s3_root has no value"),
        ("runs:\n  a: {path: a, undo_window: None}", "undo_window has no value"),
        ("defaults:\n  ssh_conn_id:\nruns: {a: {path: a}}", "line 2: ssh_conn_id has no value"),
        ("runs:\n  a: {path: a, keep_within: 1.5}", "has no unit"),
        ("runs:\n  a: {path: a, keep_within: 36:00}", "could mean two things"),
        ("runs:\n  a: {path: a, keep_within: 6M}", "could mean two things"),
        ("runs:\n  a: {keep_last: 1}", "needs a path"),
        ("runs:\n  - path: a", "runs must hold lines"),
        ("runs:", "lists no runs"),
        ("runs: {a: {path: '/x/**'}}", "one . for each level"),
        ("runs: {a: {path: /x/*}, b: {path: /x/one/}}", "runs a and b overlap"),
        ("runs: {a: {path: x}, b: {path: ~/./x}}", "runs a and b overlap"),
        ("defaults: {s3_root: 's3://b/x'}\nruns: {a: {path: a}, b: {path: b}}", "an s3_root of its own"),
        ("runs: {a: {path: a/*, s3_root: 's3://b'}, b: {path: b, s3_root: 's3://b/c'}}", "an s3_root of its own"),
        ("runs: {a: {path: a}}\nnotifiers: slack", "each entry with a `class`"),
    ],
)
def test_mistakes_are_named(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


def test_one_path_on_two_clusters_is_no_overlap(load):
    assert len(load("runs: {a: {path: /x, ssh_conn_id: a}, b: {path: /x, ssh_conn_id: b}}").runs) == 2
