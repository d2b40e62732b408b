"""Uploads and restores, with the real tools and MinIO."""

import os
import random
import shutil

import pytest

from ckpt_provider._engine.checkpoints.stages import transfer_tools, uploads
from ckpt_provider._sandbox.daemons import wait_until
from ckpt_provider.errors import InputError, JobFailedError, SetupError
from tests.support import trees
from tests.support.site import GATE

ODD = {"checkpoint-1/a b/é%?*[x] $HOME 'q'.json": "{}", "checkpoint-1/empty": "", "checkpoint-1/-rf": "x"}


@pytest.fixture
def upload(run, bucket):
    return lambda **arguments: run.uploads(**{"s3_root": bucket.uri, "run_on": "login", **arguments})


def stats(folder):
    return {path: (os.stat(path).st_mtime_ns, os.stat(path).st_mode) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("tool", "run_on"), [("auto", "auto"), ("rclone", "login"), ("aws", "login")])
def test_there_and_back_again(run, site, bucket, upload, tool, run_on):
    run.save("hf", 1, 2)
    run.write(ODD | trees.fakes({"checkpoint-1/model.safetensors": random.Random(1).randbytes(9 << 20)}), trees.when(1))
    trees.enlarge(run.root, 5 << 20, 2)
    os.chmod(run.root / "checkpoint-1/-rf", 0o750)
    before, dated = run.contents(), stats(run.root / "checkpoint-1")
    run.crash("hf", 3)
    result = upload(tool=tool, run_on=run_on).finish()
    assert (result["proven"], result["errors"]) == (dict.fromkeys(["checkpoint-1", "checkpoint-2"], bucket.uri), [])
    assert bucket.contents() == before
    assert len(site.calls("sbatch")) == (2 if run_on == "auto" else 0)
    assert site.calls("s5cmd" if tool == "auto" else tool)
    assert run.collect(keep_last=1, s3_root=bucket.uri)["deleted"] == ["checkpoint-1"]
    restore = run.admin("restore", 1, tool=tool, run_on=run_on)
    assert restore.step() is None
    assert "checkpoint-1" not in run.names()
    assert restore.finish()["source"] == bucket.uri
    assert before.items() <= run.contents().items()
    assert stats(run.root / "checkpoint-1") == dated
    calls = len(site.calls())
    assert run.collect(keep_last=1, s3_root=bucket.uri).why(1) == "pinned: restored"
    assert len(upload(tool=tool).finish()["proven"]) == 2
    assert len(site.calls()) == calls, "it is the same save, so it is not uploaded again"


def test_a_remote_of_the_sites_rclone(run, site, bucket, upload):
    run.save("hulk", 1)
    conf = site.write(
        "rclone.conf", f"[store]\ntype = s3\nprovider = Minio\nenv_auth = true\nendpoint = {bucket.server.url}\n"
    )
    assert upload(rclone_remote="store:", env={"RCLONE_CONFIG": conf}).finish()["proven"]
    assert bucket.contents() == run.contents()


def test_a_tool_that_lies_is_found_out(run, site, bucket, upload):
    run.save("hf", 1, 2)
    site.fault("s5cmd", "exit 0")
    result = upload(checkpoint=1, max_attempts=2).finish()
    assert result["errors"][0].startswith("checkpoint-1 is not proven in S3: after 2 uploads, checkpoint-1/")
    assert len(site.calls("s5cmd")) == 2
    assert upload(checkpoint=1, max_attempts=2, wait_for_completion=False).finish()["failed"]
    assert run.collect(keep_last=1).why(1) == f"its upload to {bucket.uri} is not proven"
    site.fault("s5cmd", '"$real" "$@"; exit 1')
    assert upload(checkpoint=1).finish()["errors"] == []


@pytest.mark.parametrize("run_on", ["slurm", "login"])
def test_an_upload_holds_its_checkpoint_and_is_not_started_twice(run, site, upload, run_on):
    run.save("hf", 1, 2, 3)
    site.fault("s5cmd", f"cd {site.work}; {GATE}")
    site.callback(site.open_gate)
    for _ in range(2):
        assert len(upload(run_on=run_on, wait_for_completion=False).finish()["pending"]) == 3
    assert run.collect(keep_last=1).why(1) == "leased: its upload is queued or running"
    site.open_gate()
    assert len(upload(run_on=run_on).finish()["proven"]) == len(site.calls("s5cmd")) == 3


def test_what_others_uploaded_is_proven_or_filled_in(run, site, bucket, upload):
    run.save("hf", 1, 2)
    for step in (1, 2):
        bucket.upload(run.root / f"checkpoint-{step}")
    bucket.remove("checkpoint-2/optimizer.pt")
    site.fault("s5cmd", f'cat "${{@: -1}}" >> {site.work}/sent')
    assert set(upload().finish()["proven"].values()) == {bucket.uri}
    assert len(site.read("sent").splitlines()) == 1


@pytest.mark.parametrize("ours", [True, False], ids=["our old copy", "another's"])
def test_a_step_saved_again_goes_to_a_new_prefix(run, bucket, upload, ours):
    run.save("hf", 1, 2)
    upload().finish() if ours else bucket.upload(run.root / "checkpoint-1")
    old = bucket.contents("checkpoint-1/")
    run.write(trees.fakes({"checkpoint-1/model.safetensors": "MODEL.safetensors of checkpoint-1"}), trees.when(1) + 1)
    new = trees.contents(run.root / "checkpoint-1")
    assert "differs" in run.plan(keep_last=1, s3_root=bucket.uri).why(1)
    prefix = upload().finish()["proven"]["checkpoint-1"]
    assert prefix.startswith(f"{bucket.uri}/resaved/")
    assert bucket.contents("checkpoint-1/") == old
    assert run.sensor("checkpoint-1", f"{bucket.uri}/checkpoint-1").step()
    assert run.collect(keep_last=1, s3_root=bucket.uri)["deleted"] == ["checkpoint-1"]
    run.admin("restore", "checkpoint-1", run_on="login").finish()
    assert trees.contents(run.root / "checkpoint-1") == new


def test_a_proven_copy_is_never_overwritten(run, bucket, upload):
    run.save("hf", 1)
    upload().finish()
    good = bucket.contents("checkpoint-1/")
    trees.flip_a_byte(run.root / "checkpoint-1/optimizer.pt")
    assert "optimizer.pt is damaged on disk" in upload().finish()["errors"][0]
    trees.flip_a_byte(run.root / "checkpoint-1/optimizer.pt")
    for minute, text in enumerate(("added later", "and changed"), 2):
        run.write({"checkpoint-1/notes": text}, trees.when(minute))
        prefix = upload().finish()["proven"]["checkpoint-1"]
    assert bucket.contents("checkpoint-1/") == good | {"notes": b"added later"}
    label = prefix.rpartition("/")[2]
    for save, text in ((label, "and changed"), (label.removesuffix("-2"), "added later")):
        shutil.rmtree(run.root / "checkpoint-1")
        run.admin("restore", 1, save=save, run_on="login").finish()
        assert (run.root / "checkpoint-1/notes").read_text() == text
    assert not list(run.state.glob("transfers/*"))


def test_a_slow_upload_that_keeps_failing_is_reported_before_it_is_tried_again(run, site, upload, monkeypatch):
    monkeypatch.setattr(uploads, "_COOLING_OFF_SECONDS", 0)
    run.save("hf", 1)
    site.fault("s5cmd", "echo denied; exit 1")
    errors = wait_until(lambda: upload(max_attempts=2, wait_for_completion=False).finish()["errors"], "a report")
    assert (errors[0].endswith("it ends: denied"), len(site.calls("s5cmd"))) == (True, 2)
    assert upload(max_attempts=2, wait_for_completion=False).finish()["pending"]


def test_a_restore_does_not_wait_for_an_upload_and_its_evals_are_not_run_again(run, site, bucket, upload):
    run.save("hf", 1, 2)
    evals = {"qa": {"command": f"echo ran >> {site.work}/events"}}
    run.evals(evals=evals).finish()
    upload(checkpoint=1).finish()
    assert run.collect(keep_last=1).row(1)["evals"] == {"qa": "done"}
    assert "checkpoint-1" not in {each["checkpoint"] for each in run.catalog()["errands"].values()}
    upload(run_on="slurm", options={"hold": True}, wait_for_completion=False).finish()
    run.admin("restore", 1, run_on="login", hash_on_login=0).finish()
    assert len(run.evals(evals=evals).finish()["evals"]) == site.read("events").count("ran") == 2


def test_a_missing_tool_and_a_refusing_s3_are_named(run, site, bucket, upload):
    run.save("hf", 1)
    (site.bin / "aws").unlink()
    site.connect(setup=f"{site.setup} PATH={site.bin}:/usr/bin:/bin")
    if not shutil.which("aws", path="/usr/bin:/bin"):
        with pytest.raises(SetupError, match="aws must be on the PATH"):
            upload(tool="aws").finish()
    assert "NoSuchBucket" in upload(s3_root="s3://no-such-bucket").finish()["errors"][0]
    bucket.cut_off()
    waiting = upload()
    waiting.stays_unfinished(2)
    assert "Could not connect" in waiting.log
    assert not site.calls("s5cmd")


@pytest.mark.parametrize(("layout", "name"), [("hulk", "ckpt_task_iter_1.pth.tar"), ("m4", "opt_step-1")])
def test_restoring_what_we_have_no_record_of(run, bucket, tmp_path, layout, name):
    trees.save(tmp_path / "old", layout, 1)
    for path in (tmp_path / "old").glob("*[t-]_*1*"):
        bucket.upload(path)
    run.save(layout, 2)
    with pytest.raises(InputError, match="give s3_root"):
        run.admin("restore", name).finish()
    run.admin("restore", name, s3_root=bucket.uri, run_on="login").finish()
    assert bucket.contents().items() <= run.contents().items()
    assert run.plan().row(1)["complete"]
    assert run.latest()["step"] == 2


@pytest.fixture
def deleted(run, bucket):
    run.save("m4", 1, 2, 3, markers=trees.M4_EVALS)
    bucket.upload(run.root / "opt_step-1")
    for marker in trees.M4_EVALS:
        bucket.remove(f"opt_step-1/{marker}")
    before = run.contents()
    assert run.collect(s3_root=bucket.uri)["deleted"] == ["opt_step-1"]
    return before


def test_markers_come_back_too_and_a_second_restore_does_nothing(run, deleted):
    run.admin("restore", 1, run_on="login").finish()
    assert run.contents() == deleted
    assert run.admin("restore", 1).finish()["source"] == "the disk"


def test_a_bad_download_never_gets_the_checkpoints_name(run, site, deleted):
    damage = f'"$real" "$@"; find {run.state}/restoring -name states.pt -exec sed -i s/of/OF/ {{}} +; exit 0'
    site.fault("s5cmd", damage)
    with pytest.raises(JobFailedError, match="after 3 downloads, opt_step-1/accelerator_state/states"):
        run.admin("restore", 1, run_on="login").finish()
    assert "opt_step-1" not in run.names()
    site.mend("s5cmd")
    run.admin("restore", 1, run_on="login").finish()
    assert run.contents() == deleted


def test_a_copy_that_changed_since_its_proof_is_restored_only_as_is(run, bucket, deleted):
    bucket.put("opt_step-1/accelerator_state/states.pt", b"other")
    with pytest.raises(InputError, match="has changed since it was proven"):
        run.admin("restore", 1).finish()
    run.admin("restore", 1, as_is=True, run_on="login").finish()
    assert run.contents()["opt_step-1/accelerator_state/states.pt"] == b"other"


def test_a_restore_takes_no_name_that_is_in_use(run, deleted):
    run.crash("m4", 1)
    with pytest.raises(InputError, match="move it away"):
        run.admin("restore", 1).finish()


@pytest.mark.parametrize(("layout", "root"), [("hf", "run"), ("hulk", "run[1]")])
def test_the_aws_cli_is_not_started_for_each_file(run, site, bucket, upload, layout, root, monkeypatch):
    monkeypatch.setattr(transfer_tools, "_AWS_PROCESSES", 1)
    run.save(layout, 1, 2)
    before, s3_root = run.contents(), f"s3://{bucket.name}/{root}"
    assert upload(tool="aws", checkpoint=1, s3_root=s3_root).finish()["errors"] == []
    assert len(site.calls("aws")) == 2
    assert run.collect(keep_last=1, s3_root=s3_root)["deleted"]
    run.admin("restore", 1, tool="aws", run_on="login").finish()
    assert run.contents() == before
    assert len(site.calls("aws")) == (5 if "[" in root else 3)
