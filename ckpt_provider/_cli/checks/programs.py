"""Run a check's program on the cluster."""

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import CommandResult
from ckpt_provider._engine.transport.host import Host

_SECONDS = 30


async def run(host: Host, *argv: str) -> CommandResult:
    return await host.one(api.run, argv=list(argv), seconds=_SECONDS, unset=[], env={"LC_ALL": "C"})
