"""An archive that is a folder: copies, proof, the gate and restores, and the odd folders that must mean keep."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from ckpt_provider._cli.main import app
from ckpt_provider._engine.agent import hasher, mounts
from ckpt_provider._engine.checkpoints import config_file
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.stages.uploads import UploadRequest
from ckpt_provider._engine.checkpoints.sync_check import SyncRequest
from ckpt_provider._engine.state.store import decode
from ckpt_provider._engine.storage import folder_archive
from ckpt_provider.errors import InputError
from tests.support import trees
from tests.support.manual import example

ODD = {"checkpoint-1/a b/é%?*[x] $HOME 'q'.json": "{}", "checkpoint-1/empty": "", "checkpoint-1/-rf": "x"}
OPTIMIZER = "checkpoint-1/optimizer.pt"


def stats(folder):
    return {path: (os.stat(path).st_mtime_ns, os.stat(path).st_mode) for path in folder.rglob("*") if path.is_file()}


def test_there_and_back_again_in_slurm_jobs(run, site, monkeypatch):
    monkeypatch.setattr(folder_archive, "_PART_BYTES", 64)
    archive = site.work / "the %j archive's $folder"
    run.save("hf", 1, 2)
    run.write(ODD, trees.when(1))
    os.chmod(run.root / "checkpoint-1/-rf", 0o750)
    os.chmod(run.root / "checkpoint-1", 0o700)
    before, dated = run.contents(), stats(run.root / "checkpoint-1")
    run.crash("hf", 3)
    upload = run.uploads(archive_root=archive, hash_on_login=0)
    result = upload.finish()
    assert (result["proven"], result["errors"]) == (dict.fromkeys(["checkpoint-1", "checkpoint-2"], str(archive)), [])
    assert (trees.contents(archive), len(site.calls("sbatch")) >= 3) == (before, True)
    assert os.stat(archive / "checkpoint-1").st_mode & 0o077 == 0
    assert "on the same file system" in upload.log
    plan = run.collect(keep_last=1, archive_root=archive)
    assert (plan["deleted"], plan.why(1)) == (["checkpoint-1"], "no rule keeps it; proven in the archive")
    assert "on the same file system" in plan["warnings"]["device"]
    assert run.admin("restore", 1).finish()["source"] == str(archive)
    assert before.items() <= run.contents().items()
    assert stats(run.root / "checkpoint-1") == dated


def test_a_group_of_files(archived):
    archived.save("hulk", 1, 2)
    before = archived.contents()
    archived.upload()
    assert (archived.copies(), len(archived.gc()["deleted"])) == (before, 1)
    archived.restore(1)
    assert archived.contents() == before


def test_one_changed_byte_blocks_the_deletion_until_there_is_another_copy(archived):
    archived.save("hf", 1, 2)
    before = archived.contents()
    archived.upload()
    trees.flip_a_byte(archived.archive / OPTIMIZER)
    damaged = archived.copies()
    plan = archived.gc()
    assert plan.why(1) == f"not proven in the archive: {OPTIMIZER} differs from its copy, by sha256"
    assert (plan["deleted"], plan.row(1)["upload"]) == ([], "unproven")
    assert "/resaved/" in archived.upload()["proven"]["checkpoint-1"]
    assert damaged.items() <= archived.copies().items()
    assert archived.gc()["deleted"] == ["checkpoint-1"]
    archived.restore(1)
    assert archived.contents() == before


def test_damage_on_disk_is_not_copied(archived):
    archived.save("hf", 1, 2)
    archived.upload()
    before = archived.copies()
    trees.flip_a_byte(archived.root / OPTIMIZER)
    assert "is damaged on disk" in archived.upload()["failed"]["checkpoint-1"]
    assert (archived.copies(), archived.gc()["deleted"]) == (before, [])


def test_a_restore_goes_by_the_digests_that_were_proven(archived):
    archived.save("hf", 1, 2)
    before = archived.contents()
    archived.upload()
    archived.gc()
    trees.flip_a_byte(archived.archive / OPTIMIZER)
    with pytest.raises(InputError, match=r"optimizer\.pt has changed since it was proven"):
        archived.restore(1)
    assert archived.names() == {"checkpoint-2"}
    trees.flip_a_byte(archived.archive / OPTIMIZER)
    os.utime(archived.archive / OPTIMIZER)
    archived.restore(1)
    assert archived.contents() == before


@pytest.mark.parametrize("names_it", [False, True])
@pytest.mark.parametrize("harm", ["decay", "purge", "link", "unmount"])
def test_a_restore_takes_another_copy_if_the_first_is_of_no_use(archived, harm, names_it):
    archived.save("hf", 1, 2)
    before, first = archived.contents(), archived.archive
    archived.upload()
    archived.archive = first.with_name("second")
    archived.upload()
    archived.gc()
    if harm == "decay":
        trees.flip_a_byte(archived.archive / OPTIMIZER)
    elif harm == "unmount":
        shutil.rmtree(archived.archive)
    else:
        (archived.archive / OPTIMIZER).unlink()
    if harm == "link":
        (archived.archive / OPTIMIZER).symlink_to(first / OPTIMIZER)
    result = archived.restore(1, archive_root=archived.archive if names_it else None)
    assert (result["source"], archived.contents()) == (str(first), before)
    assert "A copy was passed over" in result["notes"][0]


@pytest.fixture
def mount_tables(tmp_path, monkeypatch):
    """Sets the mount points that the login node is meant to have, and those that it has."""

    def escaped(point):
        return str(point).replace(" ", r"\040")

    def write(declared, mounted):
        for name, points in (("FSTAB", declared), ("MOUNTED", mounted)):
            lines = (f"server:/a {escaped(point)} nfs defaults 0 0\n" for point in ("/", *points))
            (tmp_path / name).write_text(f"# server:/old {tmp_path} nfs\n\n" + "".join(lines))
            monkeypatch.setattr(mounts, name, str(tmp_path / name))

    return write


@pytest.mark.parametrize("is_in_fstab", [True, False])
def test_the_first_upload_does_not_fill_a_bare_mount_point(archived, mount_tables, is_in_fstab):
    """Without an entry in fstab, it shows in that the archive would be on the system's disk, and the run is not."""
    archived.save("hf", 1, 2)
    (project := archived.site.work / "the project").mkdir()
    archived.archive = project / "big"
    declared, mounted = ([project], [archived.site.work]) if is_in_fstab else ([], [archived.root])
    mount_tables(declared, mounted)
    assert "mounted" in archived.upload()["errors"][0]
    plan = archived.gc()
    assert (plan["deleted"], "mounted" in plan["warnings"]["archive"], list(project.iterdir())) == ([], True, [])
    mount_tables(declared, [*mounted, project])
    assert (archived.upload()["errors"], archived.gc()["deleted"]) == ([], ["checkpoint-1"])


def test_copies_on_a_bare_mount_point_prove_nothing(archived, mount_tables):
    archived.save("hf", 1, 2)
    shutil.copytree(archived.root, archived.archive)
    mount_tables([archived.archive], [])
    assert archived.gc()["deleted"] == []


def test_an_entry_of_fstab_that_is_out_of_date_can_be_overruled(archived, mount_tables):
    archived.save("hf", 1, 2)
    shutil.copytree(archived.root, archived.archive)
    (archived.archive / ".ckpt").mkdir()
    mount_tables([archived.site.work], [])
    plan, way_out = archived.gc(proof="size"), archived.archive / ".ckpt/ignore-fstab"
    assert (plan["deleted"], plan["warnings"]["archive"].endswith(f"make the folder {way_out}")) == ([], True)
    way_out.mkdir()
    assert archived.gc(proof="size")["deleted"] == ["checkpoint-1"]


def test_an_archive_on_the_systems_disk_can_be_asked_for(archived, mount_tables):
    archived.save("hf", 1)
    mount_tables([], [archived.root])
    assert f"make the folder {archived.archive}/.ckpt" in archived.upload()["errors"][0]
    (archived.archive / ".ckpt").mkdir(parents=True)
    assert archived.upload()["errors"] == []


@pytest.mark.parametrize("leaves_a_mount_point", [True, False])
def test_an_unmounted_archive_means_keep_and_is_not_written_to(archived, leaves_a_mount_point):
    archived.save("hf", 2, 4)
    archived.upload()
    archived.gc()
    archived.save("hf", 5, 6)
    away = archived.archive.rename(archived.archive.with_name("away"))
    if leaves_a_mount_point:
        archived.archive.mkdir()
    assert "Is its file system mounted?" in archived.upload()["errors"][0]
    plan = archived.gc(archive_every=2)
    assert (plan["deleted"], "mounted" in plan["warnings"]["archive"]) == ([], True)
    with pytest.raises(InputError, match="mounted"):
        archived.restore(2)
    assert (archived.archive.exists(), list(archived.archive.glob("*"))) == (leaves_a_mount_point, [])
    assert not [path for path in archived.state.glob("shelf/*") if json.loads(path.read_text())["record"]["gone"]]
    away.rename(archived.archive)
    assert archived.gc(archive_every=2)["deleted"] == ["checkpoint-4", "checkpoint-5"]


def test_the_parent_of_an_archive_is_never_made(archived):
    archived.save("hf", 1, 2)
    archived.archive /= "lab"
    assert "neither it nor" in archived.upload()["errors"][0]
    assert (archived.archive.parent.exists(), archived.gc()["deleted"]) == (False, [])


def test_what_a_purge_took_is_copied_again(archived):
    archived.save("hf", 1, 2)
    archived.upload()
    (archived.archive / OPTIMIZER).unlink()
    assert f"{OPTIMIZER} is not in" in archived.gc().why(1)
    assert archived.upload()["proven"]["checkpoint-1"] == str(archived.archive)
    assert archived.copies() == archived.contents()


@pytest.mark.parametrize("way", ["the run", "a subfolder", "a link"])
def test_an_archive_inside_the_run_is_refused(archived, way):
    archived.save("hf", 1, 2)
    if way == "a link":
        archived.archive.symlink_to(archived.root)
    else:
        archived.archive = archived.root / ("copies" if way == "a subfolder" else "")
    for attempt in (archived.upload, archived.gc):
        with pytest.raises(InputError, match="is inside"):
            attempt()
    assert archived.names() == {"checkpoint-1", "checkpoint-2"}


@pytest.mark.parametrize("way", ["hard links", "links", "a link to the folder"])
def test_links_are_no_copy(archived, way):
    archived.save("hf", 1, 2)
    archived.archive.mkdir()
    original, copy = archived.root / "checkpoint-1", archived.archive / "checkpoint-1"
    if way == "a link to the folder":
        copy.symlink_to(original)
    else:
        shutil.copytree(original, copy, copy_function=os.link if way == "hard links" else os.symlink)
    for proof in ("content", "size"):
        plan = archived.gc(proof=proof)
        assert (plan["deleted"], plan.why(1).endswith("so it is no copy")) == ([], True)
    assert archived.upload(checkpoint=1)["failed"]["checkpoint-1"].endswith("so it is no copy")


def test_someone_elses_copy_is_proven_and_a_half_done_one_is_not(archived):
    archived.save("hf", 1, 2, 3)
    shutil.copytree(archived.root, archived.archive, copy_function=shutil.copy)
    os.truncate(archived.archive / OPTIMIZER, 9)
    sensor = archived.sensor("", None, archive_root=archived.archive)
    assert not sensor.step()
    assert sensor.published["proof"]["proven"] == ["checkpoint-2", "checkpoint-3"]
    assert archived.sensor("checkpoint-2", archived.archive / "checkpoint-2").finish()
    assert archived.gc()["deleted"] == ["checkpoint-2"]


def test_sizes_alone_do_not_take_another_save_for_a_copy(archived):
    archived.save("hf", 1, 2)
    shutil.copytree(archived.root, archived.archive, copy_function=shutil.copy)
    trees.flip_a_byte(archived.archive / OPTIMIZER)
    assert archived.gc(proof="size")["deleted"] == []


def test_another_runs_archive_is_refused(archived):
    other = archived.root.with_name("other")
    trees.save(other, "hf", 7)
    archived.upload(path=other)
    archived.save("hf", 1)
    assert "give each run an archive_root of its own" in archived.upload()["errors"][0].lower()
    assert list(archived.upload(share_s3_root=True)["proven"]) == ["checkpoint-1"]


def test_only_some_steps_get_a_copy_and_need_one(archived):
    archived.save("hf", *range(1, 6))
    assert archived.gc(archive_every=2, delete=False).steps("blocked") == [2, 4]
    assert list(archived.upload(archive_every=2)["proven"]) == ["checkpoint-2", "checkpoint-4"]
    assert archived.sensor("", None, archive_root=archived.archive, archive_every=2).finish()
    assert list(archived.upload(archive_every=2, checkpoint=3)["proven"]) == ["checkpoint-3"]
    plan = archived.gc(archive_every=2)
    assert (archived.names(), plan.why(1)) == (
        {"checkpoint-5"},
        "no rule keeps it; it needs no copy, by archive_every (2)",
    )
    archived.restore(3)
    assert archived.names() == {"checkpoint-3", "checkpoint-5"}


def test_a_copy_that_was_asked_for_must_still_be_there(archived):
    archived.save("hf", 1, 2)
    archived.upload(archive_every=2, checkpoint=1)
    (archived.archive / OPTIMIZER).unlink()
    assert archived.gc(archive_every=2)["deleted"] == []
    archived.upload(archive_every=2)
    assert archived.gc(archive_every=2)["deleted"] == ["checkpoint-1"]


def test_a_spacing_that_the_saves_miss_is_warned_of(archived):
    archived.save("hf", 3, 6)
    assert "archive_every" not in archived.gc(archive_every=10, delete=False)["warnings"]
    archived.save("hf", 9, 12)
    assert "has a copy" in archived.gc(archive_every=10, delete=False)["warnings"]["archive_every"]
    assert "archive_every" not in archived.gc(archive_every=6, delete=False)["warnings"]


def test_an_archive_that_is_taken_for_a_training_run_loses_no_last_copy(archived):
    archived.save("hf", 1, 2)
    before = archived.contents()
    archived.upload()
    archived.gc()
    plan = archived.plan(path=archived.archive, keep_last=1, delete=True)
    assert (archived.copies(), "archive of a training run" in plan["warnings"]["idle"]) == (before, True)
    second = {"path": archived.archive, "archive_root": archived.archive.with_name("second")}
    assert archived.gc(archive_every=2, **second)["deleted"] == []
    archived.uploads(run_on="login", **second).finish()
    assert archived.gc(**second)["deleted"] == ["checkpoint-1"]


def test_a_copy_that_a_restore_finds_changed_no_longer_counts_as_proven(archived):
    def gone():
        return [json.loads(path.read_text())["record"]["gone"] for path in archived.state.glob("shelf/*")]

    archived.save("hf", 1, 2)
    archived.upload()
    archived.gc()
    archived.gc()
    trees.flip_a_byte(archived.archive / OPTIMIZER)
    with pytest.raises(InputError, match="has changed"):
        archived.restore(1)
    assert gone() == [f"{OPTIMIZER} has changed since it was proven"]


def test_an_earlier_release_refuses_only_a_catalog_with_folder_copies(archived):
    class Earlier(Catalog):
        FORMAT = 2

    archived.save("hf", 1)
    archived.admin("pin", 1).finish()
    assert decode(Earlier, json.dumps(archived.catalog()), "catalog").pins
    archived.upload()
    with pytest.raises(InputError, match="has format 3; upgrade"):
        decode(Earlier, json.dumps(archived.catalog()), "catalog")


def test_the_command(archived, monkeypatch):
    def ckpt(*words):
        result = CliRunner().invoke(app, [*words, "--archive-root", "archive", "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    archived.save("hf", 1, 2)
    before = archived.contents()
    monkeypatch.chdir(archived.root.parent)
    assert not ckpt("verify", "run")["ok"]
    shutil.copytree(archived.root, archived.archive)
    assert ckpt("verify", "run")["ok"]
    assert ckpt("gc", "run", "--keep-last", "1", "--delete")["deleted"] == ["checkpoint-1"]
    ckpt("restore", "run", "1", "--run-on", "login", "--poll-interval", "0.2")
    assert archived.contents() == before


def test_a_node_without_the_mount_writes_nothing(tmp_path):
    trees.save(tmp_path / "run", "hf", 1)
    ours = tmp_path / "archive/.ckpt"
    order = {"source": tmp_path / "run", "target": ours.parent, "staging": ours / "incoming", "mounted": ours}
    (tmp_path / "order").write_text(json.dumps(order | {"names": [OPTIMIZER], "replace": False}, default=str))
    program = "import sys; from ckpt_provider._engine.agent import copier; sys.exit(copier.main(sys.argv[1]))"
    ended = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "order"], capture_output=True, text=True, check=False
    )
    assert (ended.returncode, "is its file system mounted" in ended.stderr, ours.parent.exists()) == (1, True, False)


def test_a_node_without_the_mount_fails_to_hash_and_is_not_asked_for_ever(tmp_path, capfd):
    files = [[str(tmp_path / "archive/a"), [1, 1, 1], ["sha256"]]]
    order = {"format": 1, "root": str(tmp_path), "receipts": str(tmp_path / "receipts"), "files": files}
    (tmp_path / "order.json").write_text(json.dumps(order))
    assert hasher.main(str(tmp_path), 1) == 1
    assert "is the archive mounted on this node?" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        (UploadRequest, {}, "give archive_root"),
        (UploadRequest, {"archive_root": "project/big"}, "like /project/folder"),
        (UploadRequest, {"archive_root": "gs://bucket"}, "like /project/folder"),
        (UploadRequest, {"archive_root": "/a", "s3_root": "s3://b"}, "either archive_root or s3_root"),
        (UploadRequest, {"archive_every": 2}, "archive_every needs archive_root"),
        (SyncRequest, {}, "either s3_uri or archive_root"),
    ],
)
def test_bad_arguments_are_named(kind, arguments, cause):
    with pytest.raises(InputError, match=cause):
        kind.read(path="run", **arguments)


def test_the_config_file(tmp_path):
    file = tmp_path / "checkpoints.yaml"
    file.write_text("defaults: {s3_root: 's3://b'}\n" + example("docs/archive.md", "archive_every"))
    big = config_file.load(str(file)).runs["big"]
    for role, key in (("upload", "archive_root"), ("retention", "archive_root"), ("sensor", "s3_uri")):
        arguments = big.arguments(role, "/scratch/big/one", "one")
        assert (arguments[key], arguments["archive_every"], "s3_root" in arguments) == (
            "/project/big/one",
            "1000",
            False,
        )
    file.write_text("runs: {a: {path: a, archive_root: /p}, b: {path: b, archive_root: /p/b/}}")
    with pytest.raises(InputError, match="an archive_root of its own"):
        config_file.load(str(file))
