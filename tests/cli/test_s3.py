"""``verify``, ``restore`` and ``gc`` against a real S3 server."""

import getpass
import json
import os
import re
import shutil

import pytest

from ckpt_provider._cli.exit_codes import Exit
from tests.support import trees
from tests.support.site import GATE

QUICKLY = ("--poll-interval", 0.2)


@pytest.fixture(autouse=True)
def aws(plain_environment, here, bucket, monkeypatch):
    """The usual variables, which the site's tools inherit."""
    monkeypatch.setenv("CKPT_SETUP", f"export SLURM_CONF={here.slurm.conf} PATH={here.bin}:$PATH")
    for name, value in (bucket.server.credentials() | {"AWS_ENDPOINT_URL": bucket.server.url}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def uploaded(run, bucket):
    run.save("hf", 1, 2, 3)
    for name in run.names():
        bucket.upload(run.root / name)
    return run


def test_verify_a_folder_a_file_and_a_run(ckpt, uploaded, bucket):
    for name in ("checkpoint-1", "checkpoint-1/optimizer.pt"):
        ended = ckpt("verify", f"run/{name}", "--s3-uri", f"{bucket.uri}/{name}", "--state-dir", "out", "--json")
        assert (ended.code, ended.json["ok"], ended.json["proven"]) == (0, True, [os.path.basename(name)])

    trees.flip_a_byte(uploaded.root / "checkpoint-2/optimizer.pt")
    bucket.remove("checkpoint-3/model.safetensors")
    ended = ckpt("verify", "run", "--s3-root", bucket.uri)
    assert (ended.code, ended.err) == (Exit.FAILED, "")
    assert re.search(r"checkpoint-2 +unproven +checkpoint-2/optimizer.pt differs", ended.out)
    assert re.search(r"checkpoint-3 +unproven +checkpoint-3/model.safetensors is not in", ended.out)
    assert "1 proven, 2 unproven" in ended.out

    weaker = ckpt("verify", "run", "--s3-uri", bucket.uri, "--each-checkpoint", "--proof=size", "--exclude=model.*")
    assert (weaker.code, weaker.out.count("by size alone")) == (0, 3)


def test_verify_waits_for_hashing_on_the_login_node(ckpt, uploaded, bucket):
    ended = ckpt("verify", "run", "--s3-root", bucket.uri, "--hash-wait", 0, *QUICKLY, "--json")
    assert (ended.code, len(ended.json["proven"])) == (0, 3)


def test_verify_waits_for_a_hashing_job_which_outlives_ctrl_c(ckpt, start, uploaded, bucket, site):
    site.fault("sbatch", 'exec "$real" --hold "$@"')
    words = ("verify", "run", "--s3-root", bucket.uri, "--hash-on-login", 0, "--hash-options", "time=7", *QUICKLY)
    waiting = start(*words)
    waiting.await_saying("Waiting for checkpoint-1: it is being hashed by job")
    stopped = waiting.interrupt()
    assert (stopped.code, stopped.out, "Hashing that has begun goes on" in stopped.err) == (130, "", True)
    assert site.queue(fields="%l") == ["7:00"]
    site.mend("sbatch")
    site.slurm.run("scontrol", "release", *site.queue())
    assert ckpt(*words).code == 0


def test_nothing_is_proven_or_deleted_while_s3_is_silent(ckpt, uploaded, bucket, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    closed = ("--s3-root", bucket.uri, "--endpoint-url", "http://127.0.0.1:1")
    ended = ckpt("verify", "run", *closed)
    assert (ended.code, ended.out.count("Could not connect")) == (Exit.FAILED, 3)
    assert re.search(r"blocked +not proven in S3: .*Could not connect", ckpt("gc", "run", "--delete", *closed).out)
    assert len(uploaded.names()) == 3


def test_what_gc_deleted_is_restored_with_a_profile(ckpt, uploaded, bucket, monkeypatch):
    keys = [f"{name}={os.environ[name.upper()]}" for name in ("aws_access_key_id", "aws_secret_access_key")]
    with open(os.environ["AWS_SHARED_CREDENTIALS_FILE"], "w") as file:
        file.write("\n".join(["[lab]", *keys, ""]))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    s3, before = ("--profile", "lab", "--endpoint-url", bucket.server.url), uploaded.contents()

    assert ckpt("gc", "run", "--delete", "--s3-root", bucket.uri, *s3, "--json").json["deleted"] == ["checkpoint-1"]
    assert [row["source"] for row in ckpt("ls", "run", "--json").json["restorable"]] == [bucket.uri]
    ended = ckpt("restore", "run", 1, "--run-on", "login", *s3, *QUICKLY, "--json")
    assert (ended.code, ended.json["source"], uploaded.contents()) == (0, bucket.uri, before)
    last = json.loads((uploaded.state / "audit.jsonl").read_text().splitlines()[-1])
    assert (last["event"], last["by"].partition("@")[0]) == ("restore", getpass.getuser())


def test_ls_dates_and_sizes_each_copy_and_offers_none_that_is_gone(ckpt, uploaded, bucket):
    size = sum(map(len, trees.contents(uploaded.root / "checkpoint-1").values()))
    ckpt("gc", "run", "--delete", "--s3-root", bucket.uri)
    (row,) = ckpt("ls", "run", "--json").json["restorable"]
    assert (row["size"], row["saved"]) == (size, pytest.approx(trees.when(1), abs=1))
    assert re.search(rf"{bucket.uri} +{size} B( +\d{{4}}-\d\d-\d\d \d\d:\d\d){{2}}", ckpt("ls", "run").out)
    bucket.remove("checkpoint-1/optimizer.pt")
    assert ckpt("restore", "run", 1).code == Exit.MISTAKE
    listed = ckpt("ls", "run")
    assert ("brings these back" in listed.out, "optimizer.pt has vanished" in listed.err) == (False, True)


def test_an_interrupted_restore_is_finished_with_no_second_download(ckpt, start, uploaded, bucket, site):
    before = uploaded.contents()
    shutil.rmtree(uploaded.root / "checkpoint-1")
    site.fault("s5cmd", f"(cd {site.work}; {GATE})")
    words = ("restore", "run", "checkpoint-1", "--s3-root", bucket.uri, "--options", "time=9", *QUICKLY)
    waiting = start(*words)
    waiting.await_saying("Submitted the restore of checkpoint-1")
    assert (waiting.interrupt().code, site.queue(fields="%l")) == (130, ["9:00"])
    site.open_gate()
    assert (ckpt(*words).code, uploaded.contents(), len(site.calls("s5cmd"))) == (0, before, 1)


def test_restore_names_the_option_that_takes_a_changed_copy(ckpt, uploaded, bucket):
    ckpt("gc", "run", "--delete", "--s3-root", bucket.uri)
    bucket.put("checkpoint-1/optimizer.pt", b"other")
    refused = ckpt("restore", "run", 1)
    assert (refused.code, "set --as-is" in refused.err) == (Exit.MISTAKE, True)
    assert ckpt("restore", "run", 1, "--as-is", "--run-on", "login", *QUICKLY).code == 0
    assert (uploaded.root / "checkpoint-1/optimizer.pt").read_bytes() == b"other"
