"""kill -9 at each step of a deletion, and collectors that race."""

import asyncio
import itertools
import logging
import os
import shutil
import sys

import pytest

from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.executor import RetentionRun
from ckpt_provider._engine.checkpoints.stages.admin import Admin, AdminRequest
from ckpt_provider._engine.operation import TaskAttempt
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.transport.channel import Login
from ckpt_provider._engine.transport.host import Host
from ckpt_provider._engine.transport.local import ProcessChannel
from ckpt_provider.errors import CkptError, InputError
from tests.support import trees

# The helper dies before its n-th change to the disk, and stays dead, so the collector can tidy nothing up.
SABOTAGE = """
import itertools, os, signal, sys
if os.path.exists(os.environ["DEAD"]):
    os._exit(1)
count = itertools.count(1)
def hook(event, arguments):
    changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link")
    if (changes or (event == "open" and arguments[2] & os.O_CREAT)) and next(count) == int(os.environ["STEP"]):
        os.mkfifo(os.environ["DEAD"])
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
"""


async def drive(work_type, request, setup=""):
    async def login():
        return Login(lambda: ProcessChannel.start(["bash", "-s"]), "here", python=sys.executable, setup=setup)

    host = Host(login)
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
        assert asyncio.run(collect(root))["errors"] == []
        assert trees.contents(root) == files_of(layout, 3, 4)
        assert not list(root.glob(".ckpt/checkpoints/*/**/files")), f"a kill at step {step} left something to purge"
        shutil.rmtree(root)
    assert step > 40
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
