"""A login node whose agent is the real one. Others act between its operations, and any of them may be its last."""

import asyncio
import functools
import json
from types import SimpleNamespace

from ckpt_provider._engine.agent import server
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import OutageError
from tests.arrays.simulation.clock import now

_WRITES = ("claim", "commit")
_CONSTANT = ("locate", "environment", "which")
"""These only check the user's input. A fault there shows nothing new, and they would take most of the time."""


@functools.cache
def _constant(name, arguments):
    return server.answer({"id": 0, "operations": [(name, json.loads(arguments))]})["results"][0]


class Killed(BaseException):
    """The process is gone, so nothing that it does on the way out reaches the cluster."""


class Login(Host):
    login = SimpleNamespace(allowed_paths=())

    def __init__(self, rng, risks, seen):
        super().__init__(None)
        self.rng, self.risks, self.seen = rng, risks, seen
        self._is_dead, self._last = False, ""

    async def _connect(self):
        return self

    async def request(self, operations, seconds, poll=""):
        results = []
        for name, arguments in json.loads(json.dumps(operations)):
            if name in _CONSTANT:
                results.append(_constant(name, json.dumps(arguments)))
                continue
            step = arguments["argv"][0] if "argv" in arguments else {"poll_cluster": "squeue"}.get(name, name)
            await self._hazard(step)
            reply = server.answer({"id": 0, "operations": [(name, arguments)]})
            assert "crash" not in reply, reply["crash"]
            if "results" not in reply:
                return reply | {"now": now()}
            results += reply["results"]
            self._last = step
        if operations and operations[-1][0] not in _CONSTANT:
            await self._hazard("the reply")
        return {"results": results, "now": now()}

    async def _hazard(self, step):
        """The moments around sbatch are few, and the ones that matter most."""
        if self._is_dead:
            raise Killed
        luck = self.rng.random() / (8 if "sbatch" in (step, self._last) else 3 if self._last in _WRITES else 1)
        if luck < self.risks.kill:
            self._is_dead = True
            self.seen["kill before sbatch" if step == "sbatch" else f"kill after {self._last}"] += 1
            raise Killed
        if luck < self.risks.kill + self.risks.drop:
            self.seen[f"drop after {self._last}"] += 1
            raise OutageError("the connection dropped before it answered")
        if luck < self.risks.kill + self.risks.drop + self.risks.stall:
            self.seen[f"stall after {self._last}"] += 1
            await asyncio.sleep(self.rng.choice([5, 40, 200]) * self.rng.random())
