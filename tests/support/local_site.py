"""A site with no services, for tests that only need a folder: the login node's operations run in this process."""

import asyncio
import contextlib
import json

from anyio.from_thread import start_blocking_portal

from ckpt_provider._engine.agent import server
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.transport.host import Host
from ckpt_provider._engine.transport.local import local_login
from tests.support.driver import complete

_STARTS_PROGRAMS = {"run", "start_process", "poll_cluster"}


class _InProcessSession:
    login = local_login()

    def __init__(self, may_start):
        self._refused = _STARTS_PROGRAMS - may_start

    async def request(self, operations, seconds, poll=""):
        for name, _ in operations:
            assert name not in self._refused, f"{name} needs a cluster; give the test the fixture `site`"
        request = json.loads(json.dumps({"id": 0, "operations": operations}))
        return json.loads(json.dumps(await asyncio.to_thread(server.answer, request)))


class InProcessHost(Host):
    def __init__(self, may_start=frozenset()):
        super().__init__(find_login=None)
        self._may_start = may_start

    async def _connect(self):
        return _InProcessSession(self._may_start)


def no_s3(conn_id):
    raise AssertionError("this needs S3; give the test the fixture `bucket`")


class LocalSite(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.work = folder / "work"
        self.work.mkdir()
        self.portal = self.enter_context(start_blocking_portal())

    def reach(self):
        return Clients(InProcessHost(), no_s3)

    def run(self, coroutine):
        return complete(self.portal, coroutine)
