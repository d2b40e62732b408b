"""Slimming: what is dropped and what is spared, and that a slimmed checkpoint stays the same save."""

import json
import os
import shutil

import pytest
from typer.testing import CliRunner

from ckpt_provider._cli.main import app
from ckpt_provider._engine.checkpoints import config_file
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.retention import report
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider.errors import InputError
from tests.support import trees
from tests.support.manual import example

OPTIMIZER = "checkpoint-1/optimizer.pt"
SLIM = {"keep_last": 9, "slim": {"keep_full": 1, "drop": ["optimizer*"]}}
BY_SIZE = SLIM | {"proof": "size"}


def copy_all(archived):
    shutil.copytree(archived.root, archived.archive, ignore=shutil.ignore_patterns(".ckpt"), dirs_exist_ok=True)
    return archived.contents()


def folder_of(archived):
    folder = RunFolder(archived.reach.cluster, str(archived.root), LayoutChoice())
    archived.site.run(folder.scan())
    return folder


def saves(archived):
    return [(each.save, each.signature, each.complete) for each in folder_of(archived).snapshot.checkpoints]


@pytest.fixture
def slimmed(archived):
    """Step 1 is slimmed, and step 2 is whole. Gives the files as they were."""
    archived.save("hf", 1, 2)
    before = copy_all(archived)
    assert archived.gc(**SLIM)["slimmed"] == ["checkpoint-1"]
    return before


def test_a_plan_then_slimming_then_a_restore(archived):
    archived.save("hf", 1, 2, 3)
    assert "not slimmed: not proven in the archive" in archived.gc(**SLIM).why(1)
    archived.upload()
    before, identities, dated = archived.contents(), saves(archived), os.stat(archived.root / "checkpoint-1")
    size = len(before[OPTIMIZER])
    plan = archived.gc(delete=False, **SLIM)
    assert (archived.contents(), plan["bytes_to_free"], "2 to be slimmed" in report.summary(plan)) == (
        before,
        2 * size,
        True,
    )
    plan = archived.gc(**SLIM)
    assert (plan["slimmed"], plan["deleted"], plan["bytes_freed"]) == (["checkpoint-1", "checkpoint-2"], [], 2 * size)
    assert before.keys() - archived.contents().keys() == {OPTIMIZER, "checkpoint-2/optimizer.pt"}
    assert (saves(archived), os.stat(archived.root / "checkpoint-1").st_mtime_ns) == (identities, dated.st_mtime_ns)
    again = archived.gc(**SLIM)
    assert (again["slimmed"], again.row(1), set(again["warnings"])) == ([], plan.row(1), {"device"})
    assert [each["event"] for each in again["history"] if each["step"] == 1] == ["slim", "purge dropped"]
    assert (len(archived.upload()["proven"]), archived.copies(), archived.catalog()["format"]) == (3, before, 3)
    assert archived.restore(1)["source"] == str(archived.archive)
    assert (archived.contents()[OPTIMIZER], saves(archived)) == (before[OPTIMIZER], identities)
    assert (archived.gc(**SLIM).row(1)["slimmed"], len(list(archived.state.glob("slimmed/*")))) == (False, 1)


@pytest.mark.parametrize(
    ("layout", "drop"), [("deepspeed", "*optim_states.pt"), ("verl", "optim_*"), ("easyr1", "actor/optim_*, extra_*")]
)
def test_other_trainers(archived, layout, drop):
    archived.save(layout, *range(1, 7))
    copy_all(archived)
    identities = saves(archived)
    assert len(archived.gc(**BY_SIZE | {"slim": f"{drop}:1"})["slimmed"]) == 5
    assert (saves(archived), archived.latest()["step"]) == (identities, 6)
    assert set(archived.gc(**BY_SIZE | {"slim": f"{drop}:1"})["warnings"]) == {"device"}


def test_with_s3(run, bucket):
    run.save("hf", 1, 2)
    before, policy = run.contents(), SLIM | {"archive_root": bucket.uri}
    run.uploads(archive_root=bucket.uri, run_on="login").finish()
    assert (run.collect(**policy)["slimmed"], OPTIMIZER in run.contents()) == (["checkpoint-1"], False)
    assert run.collect(**policy | {"keep_last": 1})["deleted"] == ["checkpoint-1"]
    run.admin("restore", 1, run_on="login").finish()
    assert run.contents() == before


def test_undo_needs_no_archive_even_after_a_deletion(archived):
    archived.save("hf", 1, 2, 3)
    before = copy_all(archived)
    plan = archived.gc(undo_window="1h", **BY_SIZE)
    assert (plan["bytes_freed"], [each["slimmed"] for each in plan["trash"]]) == (0, [True, True])
    assert archived.gc(undo_window="1h", **BY_SIZE | {"keep_last": 2})["deleted"] == ["checkpoint-1"]
    shutil.rmtree(archived.archive)
    assert [archived.restore(step)["source"] for step in (1, 2)] == ["the trash"] * 2
    assert (archived.contents(), archived.gc(delete=False)["trash"]) == (before, [])


def test_a_slimmed_one_is_deleted_only_while_the_full_save_is_in_the_archive(archived, slimmed):
    trees.flip_a_byte(archived.archive / OPTIMIZER)
    assert archived.gc().why(1).endswith(f"{OPTIMIZER} was dropped by slimming, and its copy has changed since")
    with pytest.raises(InputError, match="has changed since it was proven"):
        archived.restore(1)
    archived.admin("unpin", 1).finish()
    (archived.archive / OPTIMIZER).unlink()
    assert "was dropped by slimming, and is not in" in archived.gc().why(1)
    assert "was dropped by slimming" in archived.upload()["failed"]["checkpoint-1"]
    with pytest.raises(InputError, match="its files cannot be brought back"):
        archived.restore(1)
    (archived.archive / OPTIMIZER).write_bytes(slimmed[OPTIMIZER])
    assert archived.gc()["deleted"] == ["checkpoint-1"]
    assert not list(archived.state.glob("slimmed/*"))
    archived.restore(1)
    assert archived.contents() == slimmed


def test_archive_every_does_not_lift_that(archived, slimmed):
    other = archived.archive.with_name("other")
    trees.flip_a_byte(archived.archive / OPTIMIZER)
    assert [archived.gc(archive_every=2, archive_root=each)["deleted"] for each in (archived.archive, other)] == [
        [],
        [],
    ]


def touch(folder, at):
    for path in folder.rglob("*"):
        os.utime(path, (at, at))


def test_it_is_restored_after_a_touch_against_purges(archived, slimmed):
    touch(archived.root / "checkpoint-1", trees.when(1) + 7)
    assert not [note for note in archived.restore(1)["notes"] if "before it was copied" in note]
    assert archived.contents() == slimmed


@pytest.mark.parametrize(("layout", "drop"), [("hf", "optimizer*"), ("deepspeed", "*optim_states.pt")])
def test_a_touched_one_is_never_taken_for_whole(archived, layout, drop):
    archived.save(layout, 1, 2)
    before = copy_all(archived)
    (name,) = archived.gc(**SLIM | {"slim": f"{drop}:1"})["slimmed"]
    touch(archived.root / name, trees.when(1) + 7)
    assert archived.gc(delete=False).row(1)["slimmed"]
    with pytest.raises(InputError, match="is slimmed; restore it"):
        archived.latest(path=archived.root / name)
    other = archived.archive.with_name("other")
    assert "was dropped by slimming" in archived.uploads(archive_root=other, run_on="login").finish()["failed"][name]
    assert (
        archived.gc(archive_root=other)["deleted"] == archived.gc(archive_root=other, archive_every=2)["deleted"] == []
    )
    assert archived.gc()["deleted"] == [name]
    archived.restore(1)
    assert archived.contents() == before


def test_a_touched_one_finds_its_copy_under_resaved(archived):
    archived.save("hf", 1, 2)
    before = copy_all(archived)
    trees.flip_a_byte(archived.archive / "checkpoint-1/model.safetensors")
    prefix = archived.upload()["proven"]["checkpoint-1"]
    assert archived.gc(**SLIM)["slimmed"] == ["checkpoint-1"]
    touch(archived.root / "checkpoint-1", trees.when(1) + 7)
    archived.gc(**SLIM)
    assert (archived.restore(1)["source"], archived.contents()) == (prefix, before)


def test_one_changed_byte_blocks_it(archived):
    archived.save("hf", 1, 2)
    before = copy_all(archived)
    trees.flip_a_byte(archived.archive / "checkpoint-1/model.safetensors")
    assert (archived.gc(**SLIM)["slimmed"], archived.contents()) == ([], before)


def test_training_never_resumes_from_it(archived, slimmed):
    with pytest.raises(InputError, match="is slimmed; restore it"):
        archived.latest(path=archived.root / "checkpoint-1")
    shutil.rmtree(archived.root / "checkpoint-2")
    with pytest.raises(InputError, match="is slimmed"):
        archived.latest(start_fresh=True)


def test_a_new_save_of_the_step_is_not_taken_for_slimmed(archived, slimmed):
    archived.save("hf", 1, at=trees.when(5))
    trees.flip_a_byte(archived.root / "checkpoint-1/model.safetensors")  # or it would only have been touched
    (archived.root / OPTIMIZER).unlink()
    assert not archived.gc(delete=False).row(1)["slimmed"]


def test_later_damage_still_shows(archived, slimmed):
    (archived.root / "checkpoint-1/model.safetensors").unlink()
    assert not archived.gc(**SLIM).row(1)["complete"]
    archived.restore(1)
    assert archived.contents() == slimmed


@pytest.mark.parametrize("lost", ["slimmed/*", "ledger.*"])
def test_it_is_restored_after_a_purge_of_our_state(archived, slimmed, lost):
    for path in archived.state.glob(lost):
        path.unlink()
    archived.restore(1, archive_root=archived.archive)
    assert archived.contents() == slimmed


def test_it_is_restored_from_an_archive_that_has_moved(archived, slimmed):
    moved = archived.archive.rename(archived.archive.with_name("moved"))
    identities = saves(archived)
    assert archived.restore(1, archive_root=moved)["source"] == str(moved)
    assert (archived.contents(), saves(archived)) == (slimmed, identities)


def test_what_stays_whole(archived):
    archived.save("hf", *range(1, 9), markers=["ok"])
    archived.write({"checkpoint-8/trainer_state.json": trees.hf_state(8, best="checkpoint-2")}, trees.when(8))
    (archived.root / "checkpoint-5/ok").unlink()
    copy_all(archived)
    archived.admin("pin", 1).finish()
    (archived.root / "mine").symlink_to("checkpoint-3/optimizer.pt")
    archived.site.run(folder_of(archived).change(lambda catalog: catalog.note_resume("checkpoint-4", trees.when(9))))
    policy = BY_SIZE | {"require_markers": "ok"}
    (archived.root / ".ckpt/PAUSE").touch()
    assert archived.gc(**policy)["slimmed"] == []
    (archived.root / ".ckpt/PAUSE").unlink()
    assert archived.gc(max_deletions=1, **policy)["slimmed"] == ["checkpoint-6"]
    plan = archived.gc(**policy)
    assert (plan["slimmed"], plan.why(5).endswith("not slimmed: lacks ok")) == (["checkpoint-7"], True)


def test_a_broken_newest_save_is_not_one_of_the_full(archived):
    archived.save("hf", 1, 2, 3)
    os.truncate(archived.root / "checkpoint-3/optimizer.pt", 40)
    copy_all(archived)
    assert archived.gc(**BY_SIZE)["slimmed"] == ["checkpoint-1"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"slim": "optimiser*:1"}, "no file inside it matches optimiser*"),
        ({"exclude": "optimizer.pt"}, "no file inside it matches optimizer*"),
        ({"slim": "*:1"}, "would drop trainer_state.json"),
        ({"slim": "*.pt, *.safetensors:1"}, "would leave it no weights"),
    ],
)
def test_a_mistaken_setting_drops_nothing_and_warns(archived, arguments, cause):
    archived.save("hf", 1, 2)
    before = copy_all(archived)
    assert (cause in archived.gc(**BY_SIZE | arguments)["warnings"]["slim"], archived.contents()) == (True, before)


def test_more_globs_slim_further(archived):
    for step in (1, 2):
        archived.save("hf", step)
        archived.write(trees.fakes({f"checkpoint-{step}/rng_state.pth": "r"}), trees.when(step))
    before = copy_all(archived)
    for drop in ("optimizer*", "rng*"):
        assert archived.gc(**BY_SIZE | {"slim": f"{drop}:1"})["slimmed"] == ["checkpoint-1"]
    assert before.keys() - archived.contents().keys() == {OPTIMIZER, "checkpoint-1/rng_state.pth"}
    archived.restore(1, proof="size")
    assert archived.contents() == before


def test_the_command_and_the_config_file(archived, tmp_path):
    def ckpt(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    archived.save("hf", 1, 2)
    copy_all(archived)
    gc = ("gc", archived.root, "--archive-root", archived.archive, "--slim", "optimizer*:1", "--proof", "size")
    assert "Add --delete" in ckpt(*gc)
    assert json.loads(ckpt(*gc, "--delete", "--json"))["slimmed"] == ["checkpoint-1"]
    assert [row["slimmed"] for row in json.loads(ckpt("ls", archived.root, "--json"))["checkpoints"]] == [True, False]
    (file := tmp_path / "checkpoints.yaml").write_text(example("docs/slim.md", "keep_full"))
    slim = RetentionRequest.read(**config_file.load(str(file)).runs["big"].arguments("retention")).slim
    assert (slim.keep_full, slim.drop) == (2, ("optimizer*",))
