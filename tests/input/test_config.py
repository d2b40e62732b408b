"""checkpoints.yaml, as people and their editors write it."""

import pytest

from ckpt_provider._engine.agent.find_checkpoints import find_folders
from ckpt_provider._engine.checkpoints import config_file
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.stages.evals import EvalRequest
from ckpt_provider.errors import InputError

TEXT = """\
runs:
  été:
    path: /data/é [x]/50% it's
    keep_last: 3
    keep_steps: [100, 200]
    delete: false
    evals:
      qa:
        command: run
"""
MEANT = {"path": "/data/é [x]/50% it's", "keep_last": 3, "keep_steps": "100,200", "require_evals": {"qa": 1}}


def retention(loaded):
    (run,) = loaded.runs.values()
    defaults = RetentionRequest.read(path="default").model_dump(mode="json")
    request = RetentionRequest.read(**run.arguments("retention")).model_dump(mode="json")
    return {name: value for name, value in request.items() if value != defaults[name]}


def test_every_editor_gives_the_same_run(load, saved):
    assert retention(load(saved(TEXT))) == MEANT


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("runs:", "---\nruns:"),
        ("run\n", "run\n---\n"),
        ("  ", "\xa0\xa0"),
        (": ", ":\t"),
        (": ", " :   "),
        ("it's", "it's/"),
        ("it's", "it's  # a comment"),
        ("/data/é [x]/50% it's", '"/data//é [x]/./50% it\'s "'),
        ("3", "'3'"),
        ("3", "03"),
        ("3", "3.0"),
        ("false", "No"),
        ("false", "'False'"),
        ("false", "OFF"),
        ("[100, 200]", "100, 200"),
        ("[100, 200]", "100,200"),
        ("[100, 200]", "100-200:100"),
        ("[100, 200]", "['0100', 2e2,]"),
        ("[100, 200]", "\n    - 100\n    - 200"),
        ("    keep_last: 3\n", "    <<: {keep_last: 3, delete: true}\n"),
    ],
)
def test_every_spelling_gives_the_same_run(load, old, new):
    assert old in TEXT
    assert retention(load(TEXT.replace(old, new))) == MEANT


def test_an_8_bit_encoding_matters_only_outside_comments(load):
    assert retention(load("# été\nruns: {a: {path: /a}}".encode("cp1252"))) == {"path": "/a"}
    with pytest.raises(InputError, match=r"save the file as UTF-8.* line 2"):
        load(TEXT.encode("cp1252"))


@pytest.mark.parametrize("word", ["no", "3.10", "010", "1e3", "1:30", "2026-01-02", "0x1F", "1_0"])
def test_a_name_stays_as_typed(load, word):
    evals = f"{{a: {{command: x, script_args: [{word}], env: {{A: {word}}}}}}}"
    run = load(f"runs:\n  {word}:\n    path: {word}\n    ssh_conn_id: {word}\n    evals: {evals}").runs[word]
    job = EvalRequest.read(**run.arguments("eval")).evals["a"]
    assert (run.path, run.ssh_conn_id, job.script_args, job.env) == (f"~/{word}", word, [word], {"A": word})


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("keep_step: 1", "unknown key 'keep_step', line 4; did you mean keep_steps"),
        ("Keep_Steps: 1", "line 4; did you mean keep_steps"),
        ("keep-steps: 1", "line 4; did you mean keep_steps"),
        ("keep steps: 1", "line 4; did you mean keep_steps"),
        ("colour: 1", "line 4; it takes .*keep_steps"),
        ("keep_best:\n  metric: a\n  mod: min", "line 6; did you mean mode"),
        ("layout:\n  patern: a{step}", "line 5; did you mean pattern"),
        ("upload:\n  tol: aws", "line 5; did you mean tool"),
        ("evals:\n  qa:\n    script: a", "line 6; did you mean script_path"),
        ("evals:\n  qa:\n    command: a\n    options:\n      partiton: a", "line 8; did you mean partition"),
        ("keep_steps: 1\nkeep_steps: 2", "keep_steps is given twice, on line 4 and on line 5"),
        ("keep_steps: 1\n'keep_steps': 2", "given twice"),
        ("evals:\n  qa: {command: a}\n  qa: {command: b}", "qa is given twice, on line 5 and on line 6"),
        ("hash_options:\n  time: 1\n  t: 2", "line 6: options names --time twice"),
        ("keep_last: 1\n---\nruns: {}", "only one document"),
        ("keep_steps:", "line 4: keep_steps has no value"),
        ("results_dir: ~", "A lone ~ needs quotes"),
        ("keep_steps: [1,500, 2,500]", "thousands.* line 4"),
        ("keep_steps: 1.500", "line 4: .*thousands"),
        ("keep_steps: 100\n  200 5", "line 4: keep_steps: cannot read"),
        ("keep_steps:\n\u2013 100", "line [56].*plain hyphen"),
        ("keep_every: 1,000", "line 4: .*thousands"),
        ("keep_within: 7", "line 4: .*no unit"),
        ("delete: flase", "line 4: delete"),
        ("keep_last:3\ndelete: no", "a colon and a space"),
        ("keep_last = 3\ndelete: no", "a colon and a space"),
        ("\tkeep_last: 3", "line 4.*spaces, not tabs"),
        ("exclude: *.log", "line 4.* in quotes"),
        ("s3_root: {{ var.value.root }}", "no template, on line 4"),
        ("s3_root: \u201cs3://a\u201d", "straight quotes.* line 4"),
        ('results_dir: "C:\\new"', "single quotes.* line 4"),
        ("results_dir: $SCRATCH/a", "line 4: .*no shell will expand"),
        ("s3_root: !ENV ROOT", "needs quotes on line 4"),
        ("keep_last: 3\x1a", "line 4 holds the control character"),
        ("keep_last: 3\n```", "backticks"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, lines, cause):
    indented = "".join(line if line.startswith(("---", "runs")) else f"    {line}" for line in lines.splitlines(True))
    with pytest.raises(InputError, match=cause):
        load(f"runs:\n  a:\n    path: a\n{indented}\n".encode())


@pytest.mark.parametrize("text", ["", "# to do\n", "---\n"])
def test_an_empty_file_lists_no_runs(load, text):
    with pytest.raises(InputError, match="lists no runs"):
        load(text)


def test_the_file_may_be_under_the_home_folder(file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert list(config_file.load(file(TEXT).replace(str(tmp_path), "~")).runs) == ["été"]
    with pytest.raises(InputError, match="cannot read ~ on this Airflow machine: Is a directory"):
        config_file.load("~")


@pytest.mark.parametrize(
    ("paths", "overlap"),
    [
        (["/a/b", "/a/b/c"], True),
        (["/a/*/c", "/a/b/*"], True),
        (["/a/run[1]", "/a/run[1]/"], True),
        (["/a/b", "/a/bc"], False),
        (["/a/*/c", "/a/b/d"], False),
        (["/a/b/x", "/a/c/y", "/a/b/y"], False),
    ],
)
def test_two_runs_may_not_share_a_folder(load, paths, overlap):
    text = "runs:\n" + "".join(f"  r{index}: {{path: '{path}'}}\n" for index, path in enumerate(paths))
    if overlap:
        with pytest.raises(InputError, match="runs r0 and r1 overlap"):
            load(text)
    else:
        assert len(load(text).runs) == len(paths)


def test_a_folder_with_brackets_does_not_stand_for_its_neighbour(tmp_path):
    for name in ("run[1]", "run1", "run2"):
        (tmp_path / name).mkdir()
    assert find_folders(f"{tmp_path}/run[1]") == [f"{tmp_path}/run[1]"]
    assert find_folders(f"{tmp_path}/run[12]") == [f"{tmp_path}/run1", f"{tmp_path}/run2"]
