"""
Collections over SSH: the purge beside `rm -rf` of the same tree, and how the cost grows.

Empty files leave only the processor's work, the hardest case for Python. Files with data also wait for the disk.
"""

import os
import shutil
import subprocess
import time

import pytest

from tests.support import trees

FILES = 100_000


def fill(top, count, folders, text=b""):
    for number in range(folders):
        os.makedirs(f"{top}/{number}")
        for name in range(count // folders):
            descriptor = os.open(f"{top}/{number}/shard-{name}", os.O_CREAT | os.O_WRONLY)
            os.write(descriptor, text)
            os.utime(descriptor, (trees.when(1),) * 2)
            os.close(descriptor)


def timed(work, *arguments, **how):
    began = time.perf_counter()
    result = work(*arguments, **how)
    return time.perf_counter() - began, result


@pytest.fixture
def purges(run, monkeypatch):
    """How long each request for a purge took."""
    seconds, one = [], run.reach.cluster.one

    async def tapped(name, /, **arguments):
        began = time.perf_counter()
        result = await one(name, **arguments)
        seconds.extend([time.perf_counter() - began] * (name.__name__ == "purge"))
        return result

    monkeypatch.setattr(run.reach.cluster, "one", tapped)
    return seconds


@pytest.mark.parametrize(
    ("what", "folders", "text"),
    [
        ("empty files in one folder", 1, b""),
        ("empty files in 1,000 folders", 1000, b""),
        ("files of 1 kB in 100 folders", 100, b"x" * 1000),
    ],
    ids=["flat", "folders", "data"],
)
def test_purging_100000_files(run, purges, report, what, folders, text):
    run.save("hf", 1, 2, 3)
    twin = run.site.work / "twin"
    for top in (twin, run.root / "checkpoint-1/shards"):
        fill(top, FILES, folders, text)
    for step in (2, 3):  # the saves that stay must be as large
        run.write({f"checkpoint-{step}/shards/0/shard-0": text * FILES}, trees.when(step))
    os.sync()
    theirs, _ = timed(subprocess.run, ["rm", "-rf", twin], check=True)
    os.sync()
    run.site.run(run.reach.cluster.call())
    whole, plan = timed(run.collect)
    assert (plan["deleted"], plan["errors"]) == (["checkpoint-1"], [])
    assert plan["bytes_freed"] == plan.row(1)["size"] > FILES * len(text)
    assert not list(run.root.rglob("shard-1"))
    ours = sum(purges)
    said = f"{ours:.2f} s, {ours / theirs:.2f}x; the whole collection {whole:.2f} s"
    report(f"Purging {FILES:,} {what}", said, "at most 1.0x", ours <= theirs, f"`rm -rf` {theirs:.2f} s")


def many_files(run, count):
    run.save("hf", 1, 2, 3)
    fill(run.root / "checkpoint-1/shards", count, 10)
    return 1


def many_checkpoints(run, count):
    """Each links to one folder, which grows with them."""
    run.save("hf", *range(1, count + 1))
    fill(run.root / "base", count, 1)
    for step in range(1, count + 1):
        (run.root / f"checkpoint-{step}/base").symlink_to("../base")
        os.utime(run.root / f"checkpoint-{step}/base", (trees.when(step),) * 2, follow_symlinks=False)
    return count - 2


@pytest.mark.parametrize(
    ("what", "make", "count"), [("files", many_files, 5000), ("checkpoints", many_checkpoints, 200)]
)
def test_ten_times_as_much_to_collect(run, report, what, make, count):
    def seconds(count):
        doomed = make(run, count)
        scan = min(timed(run.plan)[0] for _ in range(3))
        collection, plan = timed(run.collect)
        assert (len(plan["deleted"]), plan["errors"]) == (doomed, [])
        shutil.rmtree(run.root)
        return scan, collection

    for work, few, many in zip(("Planning for", "Collecting"), seconds(count), seconds(10 * count), strict=True):
        ours = f"{many:.2f} s, {many / few:.1f}x"
        report(f"{work} {10 * count:,} {what}", ours, "about 10x", many <= 12 * few, f"{count:,}: {few:.2f} s")
