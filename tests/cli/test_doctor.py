import asyncio
import getpass
import http.server
import re
import shlex
import shutil
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
from moto.server import ThreadedMotoServer

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.checks import archive, clocks, proof, s3
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._sandbox.daemons import LOOPBACK, free_port
from tests.faults.gateway import Gateway, error
from tests.support.local_site import InProcessHost
from tests.support.site import refuse

CLOSED = f"http://{LOOPBACK}:1"


def rewrite(expression):
    return f'"$real" "$@" | sed {shlex.quote(expression)}; exit'


def finding(ended, name):
    return next(each["found"] for each in ended.json["checks"] if each["name"] == name)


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
    names = "SSH Python Slurm Preemption Partitions Limits Submitting Accounting Path Clocks S3 Proof"
    assert rows == [(name, "ok") for name in names.split()]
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
        ("scontrol", rewrite("/^SLURM_VERSION/s/=.*/= 20.11.9/"), "Slurm", "warning", "older than Slurm 22.05"),
        ("sinfo", rewrite("s/|[a-z]*$/|drained/"), "Partitions", "warning", "0 of 1 nodes are usable; 1 drained"),
        ("date", '[ "$1" = -r ] && echo 1000 || echo 1600; exit', "Clocks", "warning", "10 min behind the login node"),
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


def test_preemption_closed_partitions_maintenance_and_the_limits_of_a_qos(here, ckpt):
    def change(command, back):
        here.slurm.run(*command.split())
        here.callback(here.slurm.run, *back.split())

    change("scontrol update PartitionName=urgent State=DRAIN", "scontrol update PartitionName=urgent State=UP")
    change("scontrol update PartitionName=main GraceTime=90", "scontrol update PartitionName=main GraceTime=0")
    later = f"StartTime=now+1days Duration=60 Nodes=ALL Users={getpass.getuser()} Flags=MAINT"
    change(f"scontrol create ReservationName=work {later}", "scontrol delete ReservationName=work")
    qos = "sacctmgr -i modify qos normal set MaxTRESPerUser=cpu={} MaxSubmitJobsPerUser={}"
    change(qos.format(7, 0), qos.format(-1, -1))
    ended = ckpt("doctor", "--json", "--setup", f"{here.setup}; ulimit -t 600")
    assert finding(ended, "Preemption") == "partition main: a preempted job is cancelled after a GraceTime of 90 s"
    assert re.match(
        "partition urgent is in the state DRAIN.*\nmaintenance from", troubles(ended)["Partitions"]["found"]
    )
    assert "QOS normal: at most 0 jobs queued, at most cpu=7 at once" in finding(ended, "Limits")
    assert "killed after 10 min of CPU time" in finding(ended, "Limits")
    assert "No job can run under QOS normal" in troubles(ended)["Limits"]["fix"]


def test_preemption_by_qos(here, ckpt):
    here.fault("scontrol", rewrite("/^PreemptType/s,=.*,= preempt/qos,; /^PreemptMode/s/=.*/= REQUEUE/"))
    here.callback(here.slurm.run, "sacctmgr", "-i", "delete", "qos", "pushy")
    here.slurm.run("sacctmgr", "-i", "add", "qos", "pushy", "Preempt=normal")
    assert finding(ckpt("doctor", "--json"), "Preemption") == "QOS normal: a preempted job is requeued at once"


def test_a_login_node_whose_clock_is_wrong():
    host = SimpleNamespace(now=time.time() + 3 * 3600, call=lambda: asyncio.sleep(0))
    result = asyncio.run(clocks.check(host, {"/scratch": 1}))
    assert (result.state, result.found) == ("warning", "the login node is 3 h ahead of this machine")


def test_what_s3_can_prove(bucket, aws, monkeypatch):
    def check(url=bucket.server.url):
        result = asyncio.run(proof.check(s3.Target.parse(bucket.uri, Aws(url))))
        return f"{result.state}: {result.found}"

    def without_parts(handler):
        is_about_parts = "partNumber" in handler.path or "attributes" in handler.path
        return error(501, "NotImplemented")(handler) if is_about_parts else handler.answer(*handler.ask_s3())

    for name, value in bucket.server.credentials().items():
        monkeypatch.setenv(name, value)
    bucket.put("small", b"1")
    assert re.fullmatch("ok: .*small, uploaded whole, can be proven by crc32 or md5\n.*those are untested", check())
    bucket.put_in_parts("big", bytes(6 << 20), [5 << 20])
    assert re.fullmatch("ok: .*\n.*big, uploaded in parts, can be proven by md5", check())
    with Gateway(bucket.server.url) as gateway:
        gateway.fail(without_parts)
        assert re.fullmatch("warning: .*\n.*only if its parts have a usual size.*", check(gateway.url))
    bucket.expire()
    assert re.match("warning: .*\na lifecycle rule will remove it", check())


def test_an_archive_that_is_a_folder(archived):
    def check(root, *runs):
        found = archived.site.run(archive.check(host, str(root), list(map(str, runs))))
        return found.state, found.found

    host = InProcessHost(may_start={"run"})
    state, found = check(archived.archive)
    assert (state, found.startswith(f"{archived.site.work} is writable; "), archived.archive.exists()) == (
        "ok",
        True,
        False,
    )
    archived.save("hf", 1)
    archived.upload()
    assert check(archived.archive, archived.root)[0] == "warning"
    shutil.rmtree(archived.archive)
    for root, cause in (
        (archived.archive, "although it has held copies"),
        (archived.archive / "a/b", "neither it nor"),
        (archived.root / "copies", "is inside"),
    ):
        state, found = check(root, archived.root)
        assert (state, cause in found) == ("failed", True)


def test_the_archive_root_is_a_folder_or_in_s3(here, ckpt, endpoint):
    assert (
        "same file system" in troubles(ckpt("doctor", "out", "--archive-root", "copies", "--json"))["Archive"]["found"]
    )
    ended = ckpt("doctor", "--archive-root", "s3://doctor/run", "--endpoint-url", endpoint, "--json")
    assert [(each["name"], each["state"]) for each in ended.json["checks"][-2:]] == [("S3", "ok"), ("Proof", "ok")]
    assert "either --archive-root or" in ckpt("doctor", "--archive-root", "a", "--s3-root", "s3://b").err
