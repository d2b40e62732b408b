"""``gc``, ``ls``, ``latest``, ``pin``, ``unpin`` and ``release``, where they need no S3."""

import getpass
import json
import os
import re

import pytest
from typer.main import get_command

from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.main import app
from ckpt_provider._engine.checkpoints.resume.latest import LatestRequest
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.stages.admin import AdminRequest
from ckpt_provider._engine.checkpoints.sync_check import SyncRequest
from tests.support import trees


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A run's folder, which is ``run`` from the current one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


def verdicts(ended):
    return {row["step"]: row["verdict"] for row in ended.json["checkpoints"]}


def audit(root):
    return list(map(json.loads, (root / ".ckpt/checkpoints/audit.jsonl").read_text().splitlines()))


def test_gc_plans_until_it_is_told_to_delete(ckpt, root):
    trees.save(root, "hf", 10, 20, 30, 40)
    before = trees.contents(root)
    plan = ckpt("gc", "run")
    assert (plan.code, trees.contents(root), (root / ".ckpt").exists()) == (0, before, False)
    assert re.search(r"^ *10 +checkpoint-10 +\d+ B +10 d +delete +no rule keeps it", plan.out, re.M)
    assert "2 would go" in plan.out
    assert "Add --delete" in plan.out
    assert "checkpoint-10" not in plan.err

    done = ckpt("gc", "run", "--delete")
    assert (done.code, re.findall(r"(\S+) +\d+ B +10 d +deleted", done.out)) == (0, ["checkpoint-10", "checkpoint-20"])
    assert sorted(os.listdir(root)) == [".ckpt", "checkpoint-30", "checkpoint-40"]
    assert {event["name"] for event in audit(root) if f"/{getpass.getuser()}@" in event.get("by", "")} == {
        "checkpoint-10",
        "checkpoint-20",
    }


def test_gc_reads_each_rule_and_adds_up_those_that_are_repeated(ckpt, root):
    trees.save(root, "hf", *range(1, 11))
    trees.write(root, {"checkpoint-6/trainer_state.json": trees.hf_state(6, eval_loss=0.1)}, trees.when(6))
    rules = ["--keep-last", 1, "--keep-steps", "1", "--keep_steps", "2-3", "--keep-every", 5, "--keep-within", "90s"]
    plan = ckpt("gc", "run", "--json", *rules, "--max-deletions", 3)
    assert {step: each for step, each in verdicts(plan).items() if each != "keep"} == {
        4: "delete",
        6: "delete",
        7: "delete",
        8: "blocked",
    }
    gated = ckpt("gc", "run", "--require-markers", "a,b", "--require-markers", "c", "--require-evals", "pose=2")
    assert re.search(r"checkpoint-1 .*blocked +lacks a, b, c", gated.out)
    assert re.search(r"checkpoint-2 .*blocked +eval pose has not run", gated.out)
    assert "the best 1 by eval_loss (0.1)" in ckpt("gc", "run", "--keep-best", "eval_loss:min").out


@pytest.mark.parametrize("flag", ["--skip-evals", "--skip-evals-check"])
def test_gc_of_m4_names_the_options_that_unblock_it(ckpt, root, flag):
    trees.save(root, "m4", 1, 2, 3, markers=["finished-upload-checkpoint"])
    blocked = ckpt("gc", "run", "--delete")
    assert (blocked.code, "give --s3-root, or set --trust-upload-marker; lacks run_evals" in blocked.out) == (0, True)
    assert ckpt("gc", "run", "--delete", "--trust-upload-marker", flag, "--json").json["deleted"] == ["opt_step-1"]


def test_gc_fails_if_it_cannot_keep_its_log(ckpt, root):
    trees.save(root, "hf", 1, 2, 3)
    ckpt("gc", "run", "--delete", "--undo-window", "1h")
    (entry,) = root.glob(".ckpt/checkpoints/trash/*/*/entry.json")
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"undo_seconds": 0}))
    (log := root / ".ckpt/checkpoints/audit.jsonl").unlink()
    log.symlink_to(root / "absent/audit.jsonl")
    purging = ckpt("gc", "run", "--delete", "--json")
    assert (purging.code, f"ckpt: {purging.json['errors'][0]}" in purging.err) == (Exit.FAILED, True)

    deleting = ckpt("gc", "run", "--delete", "--keep-last", 1)
    assert (deleting.code, "audit" in deleting.err, (root / "checkpoint-2").exists()) == (Exit.FAILED, True, True)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["gc", ""], "PATH has no value"),
        (["gc", "run", "--s3-root", ""], "--s3-root has no value"),
        (["gc", "run", "--keep-steps", "1", "--keep-steps", " "], "--keep-steps has no value"),
        (["gc", "run", "--require-markers", ","], "--require-markers has no value"),
        (["gc", "run", "--keep-within", "None"], "--keep-within has no value"),
        (["gc", "run", "--s3-root", "bucket/run"], "--s3-root: cannot read"),
        (["gc", "run", "--keep-last", "-1", "--proof", "luck"], "; --keep-last: "),
        (["gc", "run", "--keep-within", "7"], "--keep-within: 7 has no unit"),
        (["gc", "run", "--keep-best", "a:min", "--keep-best", "b:max"], "--keep-best takes one rule"),
        (["gc", "run", "--require-evals", "pose=often"], "--require-evals pose: "),
        (["gc", "run", "--require-evals", "pose,pose=2"], "each eval of --require-evals once"),
        (["gc", "run", "--layout", "megatorn"], "--layout: there is no layout 'megatorn'; did you mean megatron?"),
        (["gc", "run", "--trust-upload-marker"], "name yours in --require-markers"),
        (["gc", "run", "--profile", "absent"], "check --profile"),
        (["gc", "run", "--endpoint-url", "no scheme"], "--endpoint-url begins with"),
        (["gc", "run", "--endpoint-url", ""], "--endpoint-url has no value"),
        (["gc", "run", "--allowed-paths", "other"], "outside --allowed-paths"),
        (["latest", "run", "--path-only", "--json"], "not both"),
        (["pin", "run", "7"], "the newest are checkpoint-1, checkpoint-2, checkpoint-3"),
        (["pin", "run", ""], "CHECKPOINT has no value"),
        (["restore", "run", "7"], "give --s3-root"),
        (["restore", "run", "7", "--poll-interval", "0"], "--poll-interval must be"),
        (["verify", "run"], "give either --s3-uri"),
        (["verify", "run", "--s3-root", "bucket"], "--s3-root: cannot read"),
    ],
)
def test_a_mistake_is_named_by_its_option_and_deletes_nothing(ckpt, root, words, said):
    trees.save(root, "hf", 1, 2, 3)
    before = trees.contents(root)
    ended = ckpt(*words, *(["--delete"] if words[0] == "gc" else []))
    assert (ended.code, said in ended.err, trees.contents(root)) == (Exit.MISTAKE, True, before)


@pytest.mark.parametrize(
    "words",
    [
        ["gc", "absent"],
        ["ls", "absent"],
        ["latest", "absent", "--start-fresh"],
        ["pin", "absent", "1"],
        ["verify", "absent", "--s3-uri", "s3://b/k"],
        ["verify", "run", "--s3-uri", "s3://b/k", "--state-dir", "absent"],
    ],
)
def test_a_missing_path_is_not_waited_for(ckpt, root, words):
    ended = ckpt(*words, "--json")
    assert (ended.code, f"{root.parent}/absent does not exist" in ended.json["error"]) == (Exit.MISSING, True)


def test_advice_names_the_option_and_leaves_the_users_words_alone(ckpt, root):
    folder = root / "a s3_root b"
    folder.mkdir()
    assert f"{folder} holds no checkpoint; set --start-fresh" in ckpt("latest", folder).err


@pytest.mark.parametrize(
    ("command", "kind", "left_out"),
    [
        ("gc", RetentionRequest, {"aws_conn_id", "warn_every"}),
        ("latest", LatestRequest, set()),
        ("verify", SyncRequest, {"aws_conn_id"}),
        ("restore", AdminRequest, {"aws_conn_id", "action", "by", "exclude"}),
    ],
)
def test_every_argument_of_an_engine_is_an_option(command, kind, left_out):
    assert set(kind.model_fields) - {each.name for each in get_command(app).commands[command].params} == left_out


@pytest.mark.parametrize(
    ("command", "kind", "needed"),
    [
        ("gc", RetentionRequest, {}),
        ("latest", LatestRequest, {}),
        ("restore", AdminRequest, {"action": "restore", "checkpoint": "1"}),
    ],
)
def test_the_options_have_the_defaults_of_the_engines(command, kind, needed):
    options = [each for each in get_command(app).commands[command].params if not each.required]
    defaults = {each.name: each.default for each in options if each.name in kind.model_fields}
    assert kind.read(**defaults | {"path": "/run"} | needed) == kind.read(path="/run", **needed)


def test_a_pin_holds_until_it_is_lifted_and_the_log_names_the_user(ckpt, root):
    trees.save(root, "hf", 1, 2, 3)
    assert ckpt("pin", "run", 1, "--note", "the paper's").out == f"checkpoint-1 in {root} is pinned.\n"
    assert re.search(rf"keep +pinned by {getpass.getuser()}@\S+: the paper's", ckpt("gc", "run", "--delete").out)
    assert ckpt("release", "run", 1, "--json").json["pinned"] is True
    assert ckpt("unpin", "run", "checkpoint-1", "--json").json["pinned"] is False
    assert verdicts(ckpt("gc", "run", "--json"))[1] == "delete"
    events = [(each["event"], each["by"].partition("@")[0]) for each in audit(root)]
    assert events == [(action, getpass.getuser()) for action in ("pin", "release", "unpin")]


def test_ls_shows_what_is_here_and_what_the_trash_gives_back(ckpt, root):
    trees.save(root, "m4", 1, 2, 3, markers=trees.M4_READY)
    trees.crash(root, "m4", 4)
    before = trees.contents(root)
    ckpt("gc", "run", "--delete", "--trust-upload-marker", "--undo-window", "1h")
    shown = ckpt("ls", "run").out
    assert re.search(r"opt_step-3 .* complete +latest_opt_step_dir points to it", shown)
    assert re.search(r"opt_step-4 .* incomplete .*finished-saving", shown)
    assert re.search(r"brings these back.*opt_step-1 +\w+ +the trash", shown, re.S)

    assert "from the trash. It is pinned" in ckpt("restore", "run", 1).out
    listed = ckpt("ls", "run", "--json").json
    assert (trees.contents(root), listed["layout"], listed["restorable"]) == (before, "m4", [])
    assert [row["pin"] and row["pin"]["note"] for row in listed["checkpoints"]] == ["restored", None, None, None]


def test_gc_goes_on_after_a_purge_only_once_the_loss_is_accepted(ckpt, root):
    trees.save(root, "hf", 1, 2, 3)
    ckpt("pin", "run", 1)
    assert "was not lost" in ckpt("accept-loss", "run").out
    for path in root.glob(".ckpt/checkpoints/*.json*"):
        path.unlink()
    ended = ckpt("gc", "run", "--delete", "--json")
    assert (ended.json["deleted"], "ckpt accept-loss" in ended.err) == ([], True)
    assert "Pinned: nothing" in ckpt("accept-loss", "run").out
    assert ckpt("gc", "run", "--delete", "--json").json["deleted"] == ["checkpoint-1"]


def test_ls_of_an_empty_folder_writes_nothing(ckpt, root):
    ended = ckpt("ls", "run")
    assert (ended.code, "0 here" in ended.out, os.listdir(root)) == (0, True, [])


def test_names_and_notes_stay_text_and_verdicts_have_colours(ckpt, start, root):
    trees.save(root, "hf", 1, 2, 3, 4)
    (root / "[bold]a\x1b[2Jb").touch()
    ckpt("pin", "run", 1, "--note", "[/red] :smile: {0} %s \x1b]0;title\x07")
    terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200"}
    shown = start("gc", "run", env=terminal).wait().out
    assert re.search(r"\x1b\[32mkeep.*\x1b\[31mdelete", shown, re.S)
    for text in (re.sub(r"\x1b\[\d+m", "", shown), ckpt("ls", "run").out):
        assert ("[bold]a?[2Jb" in text, "[/red] :smile: {0} %s ?]0;title?" in text) == (True, True)
        assert "\x1b" not in text


def test_a_narrow_terminal_folds_reasons_and_not_names(start, root):
    trees.save(root, "hulk", 10, 20, 30)
    shown = start("gc", "run", env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}).wait().out
    assert shown.count(".pth.tar") == 3


def test_latest_passes_over_a_broken_save(ckpt, root):
    trees.save(root, "hf", 9, 10)
    trees.crash(root, "hf", 11)
    ended = ckpt("latest", "run", "--path-only")
    assert (ended.code, ended.out, "Passing over checkpoint-11" in ended.err) == (0, f"{root}/checkpoint-10\n", True)
    assert ckpt("latest", "run", "--json").json == {"step": 10, "path": f"{root}/checkpoint-10", "fresh": False}
    assert ckpt("latest", "run/checkpoint-{step}", "--order", "step").out.startswith("Step: ")


def test_latest_gives_a_script_the_very_path(ckpt, root):
    trees.save(odd := root / "[red] \x1b[0m\té", "hf", 1)
    assert ckpt("latest", odd, "--path-only").out == f"{odd}/checkpoint-1\n"


def test_latest_starts_afresh_only_when_allowed(ckpt, root):
    refused = ckpt("latest", "run", "--path-only")
    assert (refused.code, refused.out, "set --start-fresh" in refused.err) == (Exit.MISTAKE, "", True)
    assert ckpt("latest", "run", "--path-only", "--start-fresh").out == "\n"
    assert ckpt("latest", "run", "--fallback-path", "org/model").out == "Step: 0, a fresh start\nPath: org/model\n"


def test_through_ssh_it_shares_pins_with_the_tasks_and_never_imports_airflow(run, ssh, start):
    run.save("hf", 1, 2, 3, 4)
    run.admin("pin", 1).finish()
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ended = start("gc", run.root, "--delete", "--json", *ssh(), env=environment).wait()
    assert (ended.code, ended.json["deleted"]) == (0, ["checkpoint-2"])
    imported = set(re.findall(r"\| +(\w+)[\w.]*$", ended.err, re.M))
    assert imported & {"airflow", "boto3", "pydantic"} == {"pydantic"}
