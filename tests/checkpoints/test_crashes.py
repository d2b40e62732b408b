"""kill -9 at each step of a deletion, a slimming and a copy, and collectors that race."""

import asyncio
import itertools
import json
import logging
import os
import shutil
import subprocess
import sys

import pytest

from ckpt_provider._engine.agent import copier
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.executor import RetentionRun
from ckpt_provider._engine.checkpoints.stages.admin import Admin, AdminRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.transport.bundle import bundle
from ckpt_provider._engine.transport.channel import Login
from ckpt_provider._engine.transport.host import Host
from ckpt_provider._engine.transport.local import ProcessChannel
from ckpt_provider.errors import CkptError, InputError
from tests.support import trees
from tests.support.local_site import InProcessHost

pytestmark = pytest.mark.crashes

# The agent dies before its n-th change to the disk, and stays dead, so the collector can tidy nothing up.
SABOTAGE = """
import itertools, os, re, signal, sys
if os.path.exists(os.environ["DEAD"]):
    os._exit(1)
count = itertools.count(1)
def hook(event, arguments):
    if event == "open" and re.search("/spares/([2-9]|..)$", str(arguments[0])):  # all spares are made alike
        return
    changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link")
    if (changes or (event == "open" and arguments[2] & os.O_CREAT)) and next(count) == int(os.environ["STEP"]):
        os.mkfifo(os.environ["DEAD"])
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
"""


async def drive(work_type, request, setup=""):
    async def login():
        return Login(lambda: ProcessChannel.start(["bash", "-s"]), "here", python=sys.executable, setup=setup)

    return await drive_on(Host(login), work_type, request)


async def drive_on(host, work_type, request):
    memory = work_type.state_type(caller=TaskAttempt(name=os.urandom(4).hex()), poll_interval=1)
    try:
        return await work_type(Clients(host, None), memory, logging.getLogger()).step(request)
    finally:
        await host.close()


def collect(root, setup=""):
    return drive(RetentionRun, RetentionRequest.read(path=root, delete=True), setup)


def files_of(layout, *steps):
    saves = (trees.SAVES[layout](step).items() for step in steps)
    return {name: text if isinstance(text, bytes) else text.encode() for save in saves for name, text in save}


@pytest.mark.parametrize("layout", ["hf", "hulk"])
def test_kill_9_at_each_step(tmp_path, layout):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    root, dead, seen = tmp_path / "run", tmp_path / "dead", set()
    for step in itertools.count(1):
        trees.save(root, layout, 1, 2, 3, 4)
        try:
            asyncio.run(collect(root, f"export PYTHONPATH={tmp_path} DEAD={dead} STEP={step}"))
        except CkptError:
            dead.unlink()
        else:
            break
        left = trees.contents(root)
        assert files_of(layout, 3, 4).items() <= left.items()
        for doomed in (files_of(layout, 1), files_of(layout, 2)):
            have = sorted(doomed.keys() & left.keys())
            seen.add(len(have))
            assert all(left[name] == doomed[name] for name in have)
            # A group of files cannot go at one stroke. Its first file goes first, and no loader finds it then.
            assert len(have) in (0, len(doomed)) or (layout == "hulk" and min(doomed) not in have)
        for sign in root.glob(".ckpt/checkpoints/alive/*"):
            os.utime(sign, (0, 0))
        recovery = drive_on(InProcessHost(), RetentionRun, RetentionRequest.read(path=root, delete=True))
        assert asyncio.run(recovery)["errors"] == []
        assert trees.contents(root) == files_of(layout, 3, 4)
        assert not list(root.glob(".ckpt/checkpoints/*/**/files")), f"a kill at step {step} left something to purge"
        shutil.rmtree(root)
    assert step > 40
    assert seen == ({0, 3} if layout == "hf" else {0, 1, 2, 3})


def kills(tmp_path, prepare, work_type, request):
    """Yield after a kill at each step of the work, which begins from what ``prepare`` makes each time."""
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    for step in itertools.count(1):
        prepare()
        try:
            asyncio.run(drive(work_type, request, f"export PYTHONPATH={tmp_path} DEAD={tmp_path}/dead STEP={step}"))
        except CkptError:
            (tmp_path / "dead").unlink()
        else:
            return
        for sign in tmp_path.glob("work/run/.ckpt/checkpoints/alive/*"):
            os.utime(sign, (0, 0))
        yield


SLIM = {"keep_last": 1, "keep_steps": 1, "slim": "optimizer*:1", "proof": "size"}
DROPPED = {"checkpoint-1/optimizer.pt", "checkpoint-1/optimizer_state/a.pt"}


def start_over(archived):
    """Step 1 is to be slimmed and step 2 deleted. Returns the files of step 1."""
    for folder in (archived.root, archived.archive):
        shutil.rmtree(folder, ignore_errors=True)
    for step in (1, 2, 3):
        archived.save("hf", step)
        archived.write(trees.fakes({f"checkpoint-{step}/optimizer_state/a.pt": "a"}), trees.when(step))
    shutil.copytree(archived.root, archived.archive)
    archived.admin("pin", 3).finish()
    with open(archived.state / "reserve", "wb") as reserve:  # the kills in making one are tested above
        reserve.truncate(8 << 20)
    return {name: content for name, content in archived.contents().items() if name.startswith("checkpoint-1/")}


def test_kill_9_at_each_step_of_slimming_with_a_folder_archive(archived, tmp_path):
    first, whole, seen = start_over(archived), archived.contents(), set()
    request = RetentionRequest.read(path=archived.root, archive_root=archived.archive, delete=True, **SLIM)
    for _ in kills(tmp_path, lambda: start_over(archived), RetentionRun, request):
        left = archived.contents()
        missing = frozenset(first.keys() - left.keys())
        assert (missing <= DROPPED, left.items() <= whole.items(), archived.copies()) == (True, True, whole)
        row = archived.gc(delete=False, **SLIM).row(1)
        assert (row["complete"], row["slimmed"], archived.latest()["step"]) == (True, bool(missing), 3)
        if missing not in seen:
            seen.add(missing)
            archived.restore(1, proof="size")
            assert first.items() <= archived.contents().items()
            archived.admin("unpin", 1).finish()
        assert archived.gc(**SLIM)["errors"] == []
        assert {name for name in whole if "-2/" not in name} - DROPPED == archived.contents().keys()
        assert not list(archived.state.glob("*/**/files"))
    assert sorted(map(len, seen)) == [0, 1, 2]


def test_kill_9_at_each_step_of_undoing_it(archived, tmp_path):
    def slim():
        start_over(archived)
        assert archived.gc(undo_window="1h", **SLIM)["slimmed"] == ["checkpoint-1"]
        shutil.rmtree(archived.archive)

    first, seen = start_over(archived), set()
    for _ in kills(tmp_path, slim, Admin, AdminRequest.read(path=archived.root, action="restore", checkpoint=1)):
        seen.add(len(first.keys() - archived.contents().keys()))
        archived.restore(1)
        assert first.items() <= archived.contents().items()
    assert seen == {0, 1, 2}


@pytest.mark.parametrize("layout", ["hf", "hulk"])
def test_kill_9_at_each_step_of_a_copy_to_a_folder(tmp_path, layout):
    root, archive, files, seen = tmp_path / "run", tmp_path / "archive", files_of(layout, 1), set()
    trees.save(root, layout, 1)
    places = {"source": root, "target": archive, "mounted": archive / ".ckpt", "staging": archive / ".ckpt/incoming/a"}
    order = tmp_path / "order.json"
    order.write_text(json.dumps(places | {"names": list(files), "replace": False}, default=str))
    program = (
        f"import shutil, uuid, concurrent.futures.thread\n{SABOTAGE}{bundle('copier.main(sys.argv[1])', 'copier')}"
    )
    for step in itertools.count(1):
        (archive / ".ckpt").mkdir(parents=True)
        env = {"DEAD": str(tmp_path / f"dead{step}"), "STEP": str(step)}
        if not subprocess.run([sys.executable, "-SB", "-c", program, order], env=env, check=False).returncode:
            break
        copied = trees.contents(archive)
        seen.add(len(copied))
        assert copied.items() <= files.items()
        assert copied == files or min(files) not in copied
        assert (copier.main(str(order)), trees.contents(archive)) == (0, files)
        assert not list(archive.glob(".ckpt/incoming/*"))
        shutil.rmtree(archive)
    assert (trees.contents(root), trees.contents(archive)) == (files, files)
    assert seen == ({0, 3} if layout == "hf" else {0, 1, 2, 3})


@pytest.mark.parametrize("layout", ["hf", "hulk"])
def test_four_collectors_at_once(tmp_path, layout):
    async def race(root):
        return await asyncio.gather(*(collect(root) for _ in range(4)))

    for attempt in range(3):
        root = tmp_path / str(attempt)
        trees.save(root, layout, *range(1, 41))
        reports = asyncio.run(race(root))
        assert trees.contents(root) == files_of(layout, 39, 40)
        assert len([name for report in reports for name in report["deleted"]]) == 38
        assert not [error for report in reports for error in report["errors"]]
        assert not list(root.glob(".ckpt/checkpoints/*/**/files"))


def test_a_pin_that_races_a_collector_either_holds_or_fails(tmp_path):
    async def pin(root, step):
        await asyncio.sleep(step / 50)
        try:
            await drive(Admin, AdminRequest.read(path=root, action="pin", checkpoint=step))
        except InputError:
            return None
        return f"checkpoint-{step}"

    async def race(root):
        return (await asyncio.gather(collect(root), *(pin(root, step) for step in range(4))))[1:]

    for attempt in range(6):
        root = tmp_path / str(attempt)
        trees.save(root, "hf", *range(6))
        pinned = set(asyncio.run(race(root))) - {None}
        assert set(os.listdir(root)) == {".ckpt", "checkpoint-4", "checkpoint-5", *pinned}


def test_a_live_lease_is_waited_for_and_a_silent_one_taken_over(tmp_path):
    trees.save(tmp_path, "hf", 1, 2, 3)
    state = tmp_path / ".ckpt/checkpoints"
    lease = '{"format": 1, "sweep": {"id": "s", "holder": "another", "names": ["checkpoint-1"]}}'
    trees.write(state, {"ledger.1.json": lease, "alive/s": ""}, 2e9 + 1e9)

    async def meet():
        waiting = asyncio.create_task(collect(tmp_path))
        while not (state / "alive/clock").exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await drive(Admin, AdminRequest.read(path=tmp_path, action="pin", checkpoint=2))
        assert not waiting.done(), "and the pin has not queued behind it"
        os.utime(state / "alive/s", (0, 0))
        return await waiting

    assert asyncio.run(meet())["deleted"] == ["checkpoint-1"]
