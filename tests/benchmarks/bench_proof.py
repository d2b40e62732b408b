"""
Proofs over SSH against MinIO, beside `rclone check`.

rclone checks its own upload, since it reads no content where another tool made the parts. Files are in the page cache.
Neither side is charged for connecting: we are timed on an open connection, and rclone's check of one small file is
taken off its time.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections import defaultdict

from ckpt_provider._engine.checkpoints.sync_check import SyncCheck, SyncRequest
from tests.support import trees
from tests.support.bucket import TOOLS
from tests.support.driver import Run
from tests.support.site import OLD_PYTHON

FILES, FILE_BYTES, REPEATS = 8, 256 << 20, 3
# What S3 has, whether the cluster has only the standard library of Python 3.6, and the target.
CASES = [("CRC32", False, 0.5), ("CRC32", True, 0.5), ("CRC64NVME", False, 0.5), ("CRC64NVME", True, 0.5)]
CASES += [("MD5", True, 1.2)]

# Each Python on the cluster notes the most memory that it held.
WATCH = """
import atexit, os, re, sys
if sys.version_info < (3, 7):
    sys.modules["ctypes"] = None
@atexit.register
def note():
    with open("/proc/self/status") as status, open(os.environ["PEAKS"] + sys.argv[0], "a") as peaks:
        print(re.search(r"VmHWM:\\s*(\\d+)", status.read()).group(1), file=peaks)
"""


def verify(run, name, uri, **arguments):
    """Seconds for a sensor that finds no receipts, and the bytes that it had hashed."""
    shutil.rmtree(run.root / ".ckpt", ignore_errors=True)
    run.site.run(run.reach.cluster.call())
    run.site.run(run.reach.s3("aws_default").endpoint())
    request = SyncRequest.read(path=run.root / name, s3_uri=uri, aws_conn_id="aws_default", hash_wait=300, **arguments)
    sensor = Run(run.site.portal, run.reach, SyncCheck, request=request)
    began = time.perf_counter()
    assert sensor.step(), sensor.log
    return time.perf_counter() - began, sensor.published["proof"]["bytes_hashed"]


def rclone_check(bucket, path, count):
    how = ["--s3-env-auth", "--s3-provider=Minio", f"--s3-endpoint={bucket.server.url}"]
    argv = [TOOLS / "rclone", "check", *how, path, f":s3:{bucket.name}/MD5/{path.name}"]
    env = {"HOME": str(bucket.server.folder), **bucket.server.credentials()}
    began = time.perf_counter()
    said = subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stderr
    assert f" {count} matching files" in said
    assert "could not be checked" not in said
    return time.perf_counter() - began


def test_proving_2_gib(run, site, bucket, tmp_path, report):
    data, small = run.root / "data", run.root / "small"
    for number in range(FILES):
        run.write({f"data/shard-{number}": os.urandom(1 << 20) * (FILE_BYTES >> 20)})
    run.write({"small/file": "x"})
    for path in (data, small):
        bucket.upload(path, "rclone", to="MD5")
    for checksum in ("CRC32", "CRC64NVME"):
        bucket.upload(data, to=checksum, ChecksumAlgorithm=checksum)
    os.sync()
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    setup = f"{site.setup} PYTHONPATH={tmp_path} PEAKS={tmp_path}/peaks"

    def ours(checksum, is_bare):
        site.connect(python=str(OLD_PYTHON) if is_bare else sys.executable, setup=setup)
        seconds, hashed = verify(run, "data", f"s3://{bucket.name}/{checksum}/data")
        assert hashed == FILES * FILE_BYTES
        site.run(run.reach.cluster.close())
        return seconds

    times = defaultdict(list)
    for _ in range(REPEATS):
        times["rclone"].append(rclone_check(bucket, data, FILES) - rclone_check(bucket, small, 1))
        for checksum, is_bare, _ in CASES:
            times[checksum, is_bare].append(ours(checksum, is_bare))
    theirs = statistics.median(times["rclone"])
    for checksum, is_bare, target in CASES:
        seconds = statistics.median(times[checksum, is_bare])
        report(
            f"Proving 2 GiB, S3 has {checksum}, " + ("bare Python 3.6" if is_bare else "with awscrt"),
            f"{seconds:.2f} s, {seconds / theirs:.2f}x",
            f"at most {target}x",
            seconds <= target * theirs,
            f"`rclone check` {theirs:.2f} s",
        )

    tracemalloc.start()
    ours("CRC32", False)
    worker = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    agent, hasher = (max(map(int, (tmp_path / f"peaks{how}").read_text().split())) * 1024e-6 for how in ("-c", "-"))
    report(
        "Proving 2 GiB, peak memory",
        f"{hasher + agent + worker:.0f} MB: hasher {hasher:.0f}, agent {agent:.0f}, added to the task {worker:.0f}",
        "under 100 MB",
        hasher + agent + worker < 100,
    )
    shutil.rmtree(data)


def test_ten_times_as_much_to_prove(run, bucket, report):
    for count in (400, 4000):
        run.write({f"files-{count}/{number}": f"{number:8}" for number in range(count)})
    for count in (40, 400):
        trees.save(run.root / f"checkpoints-{count}", "hf", *range(1, count + 1))
    bucket.upload(run.root, "s5cmd", to="many")

    def seconds(what, count):
        name = f"{what}-{count}"
        shutil.rmtree(run.root / name / ".ckpt", ignore_errors=True)
        size = sum(map(len, trees.contents(run.root / name).values()))
        taken, hashed = verify(run, name, f"s3://{bucket.name}/many/run/{name}", each_checkpoint=what == "checkpoints")
        assert hashed == size
        return taken

    for what, count in (("files", 400), ("checkpoints", 40)):
        few, many = min(seconds(what, count) for _ in range(REPEATS)), seconds(what, 10 * count)
        ours = f"{many:.2f} s, {many / few:.1f}x"
        report(f"Proving {10 * count:,} small {what}", ours, "about 10x", many <= 12 * few, f"{count}: {few:.2f} s")
