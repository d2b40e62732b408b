"""Looking again: what is not opened twice, whose clock counts, and which save a record is of."""

import json
import os
import shutil
import subprocess
import tarfile
import time

import pytest

from ckpt_provider._engine.agent import clock, inspection_cache
from ckpt_provider._sandbox.daemons import wait_until
from tests.support import shapes, trees
from tests.support.shapes import DryRun, hf
from tests.support.trees import when

NOTE_OPENS = """
import os, sys
log = os.open({log!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def note(event, arguments):
    if event == "open" and "/checkpoint-" in str(arguments[0]) and not os.path.isdir(arguments[0]):
        os.write(log, ("/".join(arguments[0].split("/")[-2:]) + "\\n").encode())
sys.addaudithook(note)
"""
CLOCK_AHEAD = "import time; now = time.time; time.time = lambda: now() + 120"


def log_in_again(run, startup=""):
    """A new agent, as each task and each command starts, which first runs this code."""
    folder = run.site.work / "startup"
    trees.write(folder, {"sitecustomize.py": startup}, when(0))
    run.site.connect(setup=f"{run.site.setup} PYTHONPATH={folder} PYTHONDONTWRITEBYTECODE=1")
    run.site.run(run.reach.cluster.close())


def let_the_clock_tick():
    since = time.time()
    wait_until(lambda: time.time() > since + 0.05, "a later tick", every=0.01)


@pytest.fixture
def opened(site, run):
    """Gives the files of checkpoints that were opened since it was last called, and starts a new agent."""
    log = run.site.work / "opened"

    def since(*, restart=True):
        names = sorted(log.read_text().split())
        log.write_text("")
        if restart:
            log_in_again(run, NOTE_OPENS.format(log=str(log)))
        return names

    log.touch()
    since()
    for step in (1, 2, 3):
        run.write(hf(step), when(step))
    let_the_clock_tick()
    return since


def test_an_unchanged_file_is_not_opened_again(run, opened):
    run.plan()
    assert set(opened(restart=False)) == {name for step in (1, 2, 3) for name in hf(step)}
    run.write({"checkpoint-1/evaluated": ""})
    run.plan()
    run.latest()
    assert opened(restart=False) == []
    path = run.root / "checkpoint-3/model.safetensors"
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run.latest()["step"] == 2
    assert opened() == ["checkpoint-3/model.safetensors"]


def test_nor_by_a_later_process_once_the_run_has_a_folder_of_ours(run, opened):
    run.collect(keep_last=3)
    assert opened()
    run.plan()
    run.collect(keep_last=3)
    assert opened() == []
    run.collect(keep_last=2)
    assert {name.partition("/")[0] for name in opened()} == {"checkpoint-3"}, "what a deletion relies on is read anew"
    run.plan()
    assert set(json.loads((run.state / "inspected.json").read_text())["entries"]) == {"checkpoint-2", "checkpoint-3"}


def test_a_deletion_does_not_rest_on_what_was_read_long_ago(site, run):
    """A disk that loses data changes no times. Here the stored verdict is made as wrong as it would then be."""
    for step in (1, 2):
        run.write(hf(step), when(step))
    run.write({"checkpoint-2/model.safetensors": bytes(shapes.SIZE)}, when(2))
    let_the_clock_tick()
    run.collect(keep_last=1)
    path = run.state / "inspected.json"
    stored = json.loads(path.read_text().replace("filled with NULs", "whole"))
    path.write_text(json.dumps(stored))
    log_in_again(run)
    assert run.plan(keep_last=1).steps("delete") == [], "a file that is not as we wrote it is ignored"
    path.write_text(json.dumps(stored | {"digest": inspection_cache._digest(stored["entries"])}))
    log_in_again(run)
    assert run.plan(keep_last=1).steps("delete") == [1]
    assert run.collect(keep_last=1)["deleted"] == []


def test_a_login_node_whose_clock_is_ahead_does_not_age_a_save(site, run):
    log_in_again(run, CLOCK_AHEAD)
    run.write({"net_1.dat": shapes.noise()}, when(1))
    run.write({"net_2.dat": shapes.noise()}, time.time())
    plan = run.collect(layout="net_{step}.dat", keep_last=1)
    assert (plan["deleted"], plan["at"]) == ([], pytest.approx(time.time(), abs=30))
    assert "too fresh" in plan.why(2)


@pytest.mark.parametrize("has_our_folder", [True, False])
def test_nor_where_no_file_without_a_name_can_be_made(tmp_path, monkeypatch, has_our_folder):
    """As on NFS and Lustre. Without a folder of ours it is as in a folder that is read-only."""
    trees.write(tmp_path, {"net_1.dat": shapes.noise()}, when(1))
    trees.write(tmp_path, {"net_2.dat": shapes.noise()}, time.time())
    if has_our_folder:
        (tmp_path / ".ckpt").mkdir()
    dated, now, running = tmp_path.stat().st_mtime_ns, time.time, time.monotonic
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # which cannot be opened for writing
    monkeypatch.setattr(time, "time", lambda: now() + 120)
    assert (clock.read(str(tmp_path), f"{tmp_path}/.ckpt/checkpoints") is not None) == has_our_folder
    dry_run = DryRun(tmp_path, layout="net_{step}.dat")
    assert (dry_run[1].complete, dry_run[2].too_recent, tmp_path.stat().st_mtime_ns) == (True, True, dated)
    if not has_our_folder:
        monkeypatch.setattr(time, "monotonic", lambda: running() + 61)
        assert DryRun(tmp_path, layout="net_{step}.dat").resumed == 2, "it has been watched for long enough"


def test_a_sparse_file_counts_without_its_holes(tmp_path):
    trees.save(tmp_path, "hf", 1)
    trees.enlarge(tmp_path, 1 << 30, 1)
    checkpoint = DryRun(tmp_path)[1]
    assert checkpoint.allocated < 1 << 20 < 1 << 30 < checkpoint.size


def with_tar(root):
    subprocess.run(["tar", "-C", root.parent, "--format=gnu", "-cf", f"{root}.tar", root.name], check=True)
    shutil.rmtree(root)
    subprocess.run(["tar", "-C", root.parent, "-xpf", f"{root}.tar"], check=True)
    assert (root / "checkpoint-1/optimizer.pt").stat().st_mtime % 1 == 0


def with_python(root):
    with tarfile.open(f"{root}.tar", "w") as archive:
        archive.add(root, root.name)
    shutil.rmtree(root)
    with tarfile.open(f"{root}.tar") as archive:
        archive.extractall(root.parent)


@pytest.fixture
def evaluated(site, run):
    """The eval of step 1 has failed."""
    for step in (1, 2, 3):
        run.write(hf(step))
        for name in hf(step):
            os.utime(run.root / name, ns=(int(when(step)) * 10**9 + 123_456_789,) * 2)
    evals = {"qa": {"command": '[ "$CKPT_STEP" != 1 ]', "workdir": str(run.site.work)}}
    run.evals(evals=evals, max_attempts=1).finish()
    return run


def unsign(run):
    """Leaves the catalog as versions without signatures wrote it."""
    ledger = max(run.state.glob("ledger.*.json"), key=lambda path: int(path.name.split(".")[1]))
    catalog = json.loads(ledger.read_text())
    for job in catalog["errands"].values():
        assert job.pop("signature")
    ledger.write_text(json.dumps(catalog))


@pytest.mark.parametrize(("copy", "is_signed"), [(with_tar, True), (with_tar, False), (with_python, True)])
def test_records_survive_a_copy_that_rounds_the_times(evaluated, copy, is_signed):
    run = evaluated
    if not is_signed:
        unsign(run)
    copy(run.root)
    plan = run.collect(keep_last=1, require_evals={"qa": 1})
    assert (plan["deleted"], plan.why(1)) == (["checkpoint-2"], "eval qa failed")
    run.write(hf(1), int(time.time()) + 1)
    assert run.plan().row(1)["evals"] == {}, "another save has none of them"


def test_a_save_that_has_lost_files_is_the_same_save_and_one_that_was_written_again_is_not(evaluated):
    run, before = evaluated, DryRun(evaluated.root)
    (run.root / "checkpoint-1/optimizer.pt").unlink()
    run.write(hf(2), (run.root / "checkpoint-2/optimizer.pt").stat().st_mtime + 0.5)
    dry_run = DryRun(run.root)
    assert [(dry_run[n].save == before[n].save, dry_run[n].has_lost_files) for n in (1, 2, 3)] == [
        (True, True),
        (False, False),
        (True, False),
    ]
