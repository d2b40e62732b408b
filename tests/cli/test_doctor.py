import http.server
import re
import threading
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.checks import s3
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._sandbox.daemons import LOOPBACK, free_port
from tests.support.site import refuse

CLOSED = f"http://{LOOPBACK}:1"


def troubles(ended):
    return {each["name"]: each for each in ended.json["checks"] if each["state"] in ("warning", "failed")}


@pytest.fixture
def aws(monkeypatch, tmp_path):
    settings = {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "key", "DEFAULT_REGION": "us-east-1"}
    settings |= {"ENDPOINT_URL": CLOSED, "CONFIG_FILE": tmp_path / "no", "SHARED_CREDENTIALS_FILE": tmp_path / "no"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", str(value))
    monkeypatch.setenv("no_proxy", LOOPBACK)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)


@pytest.fixture
def endpoint(aws):
    port = free_port()
    server = ThreadedMotoServer(LOOPBACK, port, verbose=False)
    server.start()
    client = boto3.client("s3", endpoint_url=f"http://{LOOPBACK}:{port}")
    client.create_bucket(Bucket="doctor")
    client.put_object(Bucket="doctor", Key="run/weights", Body=b"1")
    yield client.meta.endpoint_url
    server.stop()


def test_a_healthy_site_passes_and_nothing_is_left_behind(site, ssh, start, endpoint):
    s3_options = ["--s3-root", "s3://doctor/run", "--endpoint-url", endpoint]
    ended = start("doctor", site.work / "out", *s3_options, *ssh()).wait()
    assert (ended.code, ended.err) == (0, "")
    rows = re.findall(r"^(\w+) +(ok|warning|failed|skipped) ", ended.out, re.M)
    assert rows == [
        (name, "ok") for name in ("SSH", "Python", "Slurm", "Limits", "Submitting", "Accounting", "Path", "S3")
    ]
    for fact in (r"Python 3\.\d+", "1,001 tasks in an array", r"main \(default\): up to 1-00:00:00", r"\d GiB free"):
        assert re.search(fact, ended.out)
    assert (list((site.work / "out").iterdir()), site.queue()) == ([], [])


@pytest.mark.parametrize(
    ("host", "more", "name", "found", "fix"),
    [
        ("closed", [], "SSH", "Connection refused", "closed true` work"),
        ("stranger", [], "SSH", "put it in ~/.ssh/known_hosts", "accept the host's key"),
        ("hpc", ["--python", "nope"], "Python", "nope", "--python"),
        ("hpc", ["--setup", "false"], "Python", "the setup line failed", "must exit 0"),
    ],
)
def test_a_broken_login(ckpt, ssh, host, more, name, found, fix):
    ended = ckpt("doctor", "--json", *ssh(host), *more)
    assert (ended.code, ended.json["ok"], list(troubles(ended))) == (Exit.FAILED, False, [name])
    assert found in troubles(ended)[name]["found"]
    assert fix in troubles(ended)[name]["fix"]


@pytest.mark.parametrize(
    ("program", "fault", "name", "state", "words"),
    [
        ("squeue", refuse("Unable to contact slurm controller"), "Slurm", "failed", "if the controller is down"),
        ("scontrol", '"$real" "$@" | sed "/^MaxArraySize/s/=.*/= 0/"; exit', "Limits", "failed", "MaxArraySize"),
        ("sbatch", 'set -- --account=nope "$@"', "Submitting", "warning", "Invalid account"),
        ("sacct", refuse("Problem talking to the database"), "Accounting", "failed", "slurmdbd"),
        ("sacct", refuse("Slurm accounting storage is disabled"), "Accounting", "warning", "MinJobAge (300 sec)"),
        ("mktemp", refuse("Permission denied"), "Path", "failed", "not writable: Permission denied"),
        ("ln", refuse("Operation not permitted"), "Path", "failed", "has no hard links"),
        ("df", "echo 'a disk 900000 899000 1000 99% /'; exit", "Path", "warning", "0.0 GiB free"),
    ],
)
def test_a_fault_is_named_with_its_fix(here, ckpt, program, fault, name, state, words):
    if (here.bin / program).exists():
        here.fault(program, fault)
    else:
        Path(here.write(f"../bin/{program}", f"#!/bin/sh\n{fault}\n")).chmod(0o755)
    ended = ckpt("doctor", "--json", "out")
    trouble = troubles(ended)[name]
    assert (ended.code, trouble["state"]) == (int(state == "failed"), state)
    assert trouble["fix"]
    assert words in trouble["found"] + trouble["fix"]
    assert not list((here.work / "out").iterdir())


def test_no_slurm_and_a_missing_folder_are_both_reported(here, ckpt):
    ended = ckpt("doctor", "nope", "--setup", "PATH=/nowhere")
    assert ended.code == Exit.FAILED
    assert re.search(r"Slurm +failed +not on the PATH.*\n +Fix: .*module load slurm", ended.out)
    assert f"{here.work}/nope does not exist" in ended.out


def test_the_users_own_limits_are_shown(here, ckpt):
    limit = ["sacctmgr", "-i", "modify", "user", here.connection()["login"], "set"]
    here.callback(here.slurm.run, *limit, "MaxSubmitJobs=-1")
    here.slurm.run(*limit, "MaxSubmitJobs=500")
    assert "account science: at most 500 jobs queued" in ckpt("doctor").out


def test_s3_says_what_to_mend(endpoint, ckpt, monkeypatch):
    def check(uri, url=endpoint):
        finding = s3.check(s3.Target.parse(uri, Aws(url)))
        return f"{finding.state}: {finding.fix}"

    assert check("s3://doctor") == "ok: "
    assert check("s3://doctor/new/").startswith("warning: Check the prefix")
    assert check("s3://absent").startswith("failed: Correct the bucket's name")
    assert check("s3://doctor", CLOSED).startswith("failed: Check --endpoint-url")
    assert check("s3://doctor", "no scheme").startswith("failed: Check --endpoint-url")
    assert ckpt("doctor", "--s3-root", "doctor/run").code == Exit.MISTAKE
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "(absent) could not be found" in s3.check(s3.Target("doctor", "", Aws(endpoint, "absent"))).found
    assert check("s3://doctor").startswith("failed: Set --profile")


def test_s3_tells_listing_from_heading(aws):
    class ListOnly(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<ListBucketResult><Contents><Key>a</Key></Contents></ListBucketResult>")

        def do_HEAD(self):
            self.send_error(403)

    with http.server.HTTPServer((LOOPBACK, 0), ListOnly) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            finding = s3.check(s3.Target("doctor", "", Aws(f"http://{LOOPBACK}:{server.server_port}")))
        finally:
            server.shutdown()
    assert (finding.state, "s3:GetObject" in finding.fix) == ("failed", True)
